"""Listing gaps, and settling them: gaps, and gaps accept, exclude, retract and reopen."""

import json
import shutil
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from marketdata_assets.cli.common import Feeds, Jsonl, note, project, project_to_read
from marketdata_assets.cli.freshness import conclude, read_range
from resources.core.errors import UsageError, suggestion
from resources.core.wording import counted

if TYPE_CHECKING:
    from marketdata_assets.freshness.feed_state import FeedState
    from marketdata_assets.freshness.triage import Cause
    from marketdata_assets.operations.acceptance import Amended
    from resources.coverage.advice import Advice
    from resources.coverage.gaps import Gap, Reason

_MOST_ADVISED = 50  # gaps of a feed, where the list goes to a pipe and their advice to the screen
_MOST_CAUSES = 5  # under each heading of the summary
_LISTED_BY_RECORDS = "listed from its first record to its last"

_Feed = Annotated[str, typer.Argument(metavar="FEED")]
_Symbols = Annotated[list[str] | None, typer.Option("--symbol", help="Only this symbol; may be repeated.")]
_Reasons = Annotated[list[str] | None, typer.Option("--reason", help="Only this reason; may be repeated.")]
_FROM = typer.Option("--from", help="A date or a time.")
_TO = typer.Option("--to", help="A date or a time, not included.")
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what it would do, and change nothing.")]


def gaps(
    feeds: Feeds = None,
    symbols: _Symbols = None,
    reasons: _Reasons = None,
    start: Annotated[str | None, _FROM] = None,
    end: Annotated[str | None, _TO] = None,
    everything: Annotated[bool, typer.Option("--all", help="Settled and accepted gaps too.")] = False,
    summary: Annotated[
        bool | None,
        typer.Option(help="Group them by cause. The default on a terminal that the list would overflow."),
    ] = None,
    jsonl: Jsonl = False,
) -> None:
    """List what is lacking or in doubt, with its reason and the command that settles it."""
    from marketdata_assets.freshness.reading import read_feed_state, read_quiet
    from marketdata_assets.freshness.triage import matching
    from resources.coverage.gaps import Reason

    settings, database = project_to_read()
    wanted, worst = _read_reasons(reasons), 0
    with database.connect() as connection:
        states = [read_feed_state(connection, settings, feed) for feed in settings.select(feeds)]
        _refuse_unknown(symbols or (), states)
        for state in states:
            span = read_range(state.feed, start, end)
            found = state.gaps if everything or wanted else state.owed
            if Reason.NO_TRADES in wanted or (everything and not wanted):
                found = [*found, *read_quiet(connection, state, span)]
            found = sorted(matching(found, set(symbols or ()), wanted, span), key=lambda gap: gap[:2])
            _print_gaps(state, found, summary=summary, jsonl=jsonl, name_all=bool(symbols))
            worst = max(worst, conclude(connection, state))
    raise typer.Exit(worst)


def accept(
    feed: _Feed,
    why: Annotated[
        str | None, typer.Option("--note", help="Why the gaps are real. Every plan over them shows it.")
    ] = None,
    start: Annotated[str | None, _FROM] = None,
    end: Annotated[str | None, _TO] = None,
    symbols: _Symbols = None,
    reasons: _Reasons = None,
    delisted: Annotated[
        bool, typer.Option("--delisted", help="End a symbol that has stopped, for good.")
    ] = False,
    listings: Annotated[
        bool, typer.Option("--listings", help="Take each late start and early stop for a listing's.")
    ] = False,
    dry_run: _DryRun = False,
) -> None:
    """Record that the gaps now in a range, or of a reason, are real, so that the feed counts as fresh."""
    from marketdata_assets.operations.acceptance import accept_gaps, confirm_listings, delist_symbols

    if bool(reasons) + delisted + listings > 1:
        raise UsageError(
            "--reason, --delisted and --listings each choose the gaps, so give only one of them."
        )
    if not ((start and end) or reasons or listings or (delisted and symbols)):
        raise UsageError(
            "Give both --from and --to. Only --reason, --listings and --delisted --symbol need no range."
        )
    act, verbs = partial(accept_gaps, reasons=_read_reasons(reasons)), ("Accepted {}", "Would accept {}")
    if delisted:
        act, verbs = delist_symbols, ("Ended the listing", "Would end the listing")
    elif listings:
        act, verbs = confirm_listings, ("Confirmed the listing", "Would confirm the listing")
        why = why or _LISTED_BY_RECORDS
    settings, database = project()
    chosen = settings.feed(feed)
    span = read_range(chosen, start, end)
    with database.connect() as connection:
        done = act(connection, settings, chosen, symbols or (), span, why or "", dry_run=dry_run)
    _tell(done, verbs[dry_run].format(counted(len(done.gaps), "gap")))


def exclude(
    feed: _Feed,
    start: Annotated[str, _FROM],
    end: Annotated[str, _TO],
    why: Annotated[
        str, typer.Option("--note", help="What is wrong with them. Every plan over them shows it.")
    ],
    symbols: _Symbols = None,
    field: Annotated[
        str | None, typer.Option(help="Keep the bars, and blank only this, such as low.")
    ] = None,
    dry_run: _DryRun = False,
) -> None:
    """Retract the wrong records in a range, and accept the hole that they leave."""
    from marketdata_assets.operations.acceptance import exclude_records

    settings, database = project()
    chosen = settings.feed(feed)
    span = read_range(chosen, start, end)
    with database.connect() as connection:
        done = exclude_records(
            connection, settings, chosen, symbols or (), span, why, field=field, dry_run=dry_run
        )
    verb = "Would retract" if dry_run else "Retracted"
    if field:
        verb = f"{'Would blank' if dry_run else 'Blanked'} the {field} of"
    _tell(done, f"{verb} {counted(done.records, 'record')}")


def retract(
    feed: _Feed,
    start: Annotated[str, _FROM],
    end: Annotated[str, _TO],
    why: Annotated[str, typer.Option("--note", help="Why they should go. The ledger keeps it.")],
    symbols: _Symbols = None,
) -> None:
    """Retract the records in a range that none of the feed's files holds, however many they are."""
    from marketdata_assets.operations.acceptance import retract_unheld

    settings, database = project()
    chosen = settings.feed(feed)
    counts = retract_unheld(settings, database, chosen, symbols or (), read_range(chosen, start, end), why)
    note(f"Retracted {counted(sum(counts.values()), 'record')} of {counted(len(counts), 'symbol')}.")


def reopen(
    feed: _Feed,
    start: Annotated[str, _FROM],
    end: Annotated[str, _TO],
    symbols: _Symbols = None,
    dry_run: _DryRun = False,
) -> None:
    """Undo what was accepted or excluded in a range."""
    from marketdata_assets.operations.acceptance import reopen_gaps

    settings, database = project()
    chosen = settings.feed(feed)
    span = read_range(chosen, start, end)
    with database.connect() as connection:
        done = reopen_gaps(connection, settings, chosen, symbols or (), span, dry_run=dry_run)
    restored = f"Restored {counted(done.records, 'record')}, and reopened" if done.records else "Reopened"
    _tell(done, f"{'Would reopen' if dry_run else restored} {counted(len(done.gaps), 'gap')}")


def _read_reasons(words: Sequence[str] | None) -> "set[Reason]":
    from resources.coverage.gaps import Reason

    known = [reason.value for reason in Reason]
    if unknown := set(words or ()).difference(known):
        word = min(unknown)
        raise UsageError(f"--reason {word} is not one of {', '.join(known)}.{suggestion(word, known)}")
    return set(map(Reason, words or ()))


def _tell(done: "Amended", what: str) -> None:
    for gap in done.gaps:
        print(_line(done.state, gap))
    sys.stdout.flush()
    note(f"{what} of {counted(len({gap.symbol for gap in done.gaps}), 'symbol')}.")


def _refuse_unknown(symbols: Sequence[str], states: "Sequence[FeedState]") -> None:
    known = sorted({symbol for state in states for symbol in state.symbols})
    if unknown := set(symbols).difference(known):
        raise UsageError(
            f"None of the feeds has the symbol {min(unknown)!r}.{suggestion(min(unknown), known)}"
        )


def _print_gaps(
    state: "FeedState", found: "Sequence[Gap]", *, summary: bool | None, jsonl: bool, name_all: bool
) -> None:
    if on_screen := sys.stdout.isatty() and not jsonl:
        _draw(state)
    if summary is None:
        summary = on_screen and len(found) > shutil.get_terminal_size().lines
    if summary:
        _print_summary(state, found, jsonl=jsonl, name_all=name_all)
    else:
        _print_list(state, found, jsonl=jsonl)


def _print_list(state: "FeedState", found: "Sequence[Gap]", *, jsonl: bool) -> None:
    """Standard output has one line for each gap, so advice goes to standard error."""
    from marketdata_assets.freshness.decision import gap_fields
    from resources.coverage.advice import advise

    advised = 0
    most = len(found) if sys.stdout.isatty() else _MOST_ADVISED
    for gap in found:
        if jsonl:
            fields = (
                {"feed": state.feed.name} | gap_fields(gap) | _days(state, gap) | {"note": gap.note or None}
            )
            _print_json(fields, advise(state.feed, state.calendar, gap))
            continue
        print(_line(state, gap))
        if gap.owed and (advised := advised + 1) <= most:
            sys.stdout.flush()
            note("\n".join(f"  {line}" for line in advise(state.feed, state.calendar, gap).lines))
    if advised > most:
        sys.stdout.flush()
        note(f"--summary and --jsonl have the commands for the other {counted(advised - most, 'gap')}.")


def _print_summary(state: "FeedState", found: "Sequence[Gap]", *, jsonl: bool, name_all: bool) -> None:
    from marketdata_assets.freshness.triage import causes, overview

    grouped = causes(state, found)
    if jsonl:
        for cause in grouped:
            _print_json(_cause_fields(cause), cause.advice(name_all=name_all))
        return
    print(f"{state.feed.name}: {overview(state, found) if found else 'no gaps.'}")
    for heading, alike in groupby(grouped, key=lambda cause: cause.heading):
        shown = list(alike)
        print(f"\n{heading}")
        for cause in shown[:_MOST_CAUSES]:
            print("  " + "\n    ".join(cause.advice(name_all=name_all).lines))
        if rest := shown[_MOST_CAUSES:]:
            print(
                f"  And {len(rest):,} more, with {overview(state, [g for each in rest for g in each.gaps])}"
            )
    if found:
        print("\nA gap that you mend at its source goes with the next `marketdata sync`.")
        print("--symbol, --reason, --from and --to narrow this down, and --no-summary lists every gap.")


def _cause_fields(cause: "Cause") -> dict[str, object]:
    from marketdata_assets.freshness.decision import gap_fields

    fields = gap_fields(cause.hull)
    return {
        "feed": cause.state.feed.name,
        "shared": cause.shared.value,
        "symbols": cause.symbols,
        **{name: fields[name] for name in ("from", "to", "reason", "state")},
        **_days(cause.state, cause.hull),
        "gaps": len(cause.gaps),
        "days": cause.days,
    }


def _days(state: "FeedState", gap: "Gap") -> dict[str, str]:
    first, last = state.calendar.days_of(gap.span)
    return {"first_day": first.isoformat(), "last_day": last.isoformat()}


def _print_json(fields: Mapping[str, object], advice: "Advice") -> None:
    said = {"sentence": advice.sentence, "remedies": [remedy._asdict() for remedy in advice.remedies]}
    print(json.dumps({**fields, **said}, ensure_ascii=False))


def _line(state: "FeedState", gap: "Gap") -> str:
    from marketdata_assets.freshness.decision import gap_fields
    from resources.coverage.advice import bound

    fields = {"feed": state.feed.name} | gap_fields(gap) | ({"note": gap.note} if gap.note else {})
    if state.feed.daily:
        fields |= {"from": bound(state.calendar, gap.span.start), "to": bound(state.calendar, gap.span.end)}
    return " ".join(f"{name}={_word(value)}" for name, value in fields.items())


def _word(value: object) -> str:
    """Quoted where it would otherwise read as several fields or lines."""
    text = str(value)
    return text if text.isprintable() and not set(text) & set(' "=') else json.dumps(text, ensure_ascii=False)


def _draw(state: "FeedState") -> None:
    from rich.console import Console
    from rich.text import Text

    from marketdata_assets.freshness.heatmap import SHADES, heatmap

    console = Console(highlight=False)
    if not (grid := heatmap(state, rows=12, columns=max(console.width - 20, 10))):
        return
    wide = max(1, min(4, (console.width - 20) // len(grid.days)))
    console.print(Text(f"{state.feed.name}, {grid.days[0]} to {grid.last_day}", "bold"))
    for label, row in zip(grid.labels, grid.cells.tolist(), strict=True):
        cells = ((SHADES[level].mark * wide, f"black on {SHADES[level].colour}") for level in row)
        console.print(Text.assemble(f"{label[:17]:>17} ", *cells))
    legend = (
        part
        for shade in grid.legend
        for part in ((shade.mark, f"black on {shade.colour}"), f" {shade.label}  ")
    )
    console.print(Text.assemble(" " * 18, *legend))
