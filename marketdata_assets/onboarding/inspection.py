"""What `marketdata inspect` prints: a file's records, or a summary of how it was understood."""

import json
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa

from replay.results.output import json_objects
from resources.core.times import format_time
from resources.core.wording import listing
from resources.readers.file_names import symbol_in
from resources.readers.formats.cells import Skipped, map_distinct
from resources.readers.matching.layout_match import LayoutMatch
from resources.readers.parsing.spacing import symbols_of, timeframe_name
from resources.readers.reader import RecordFile
from resources.records.tables import conform, pc

_SHOWN_ROWS = 5


def json_lines(file: RecordFile, path: Path) -> Iterator[str]:
    """The records, a batch of lines at a time."""
    for table in _tables(file):
        for start in range(0, len(table), 10_000):
            records = _records(file, table.slice(start, 10_000), file.symbol or _named_symbol(path))
            yield "".join(json_objects(records).to_pylist())


def summary(file: RecordFile, path: Path) -> str:
    count, bounds, symbols, shown = 0, [], set(), []
    for table in _tables(file):
        count += len(table)
        bounds += pc.min_max(table.column(0).cast(pa.int64())).as_py().values()
        if "symbol" in table.column_names:
            symbols.update(pc.unique(table["symbol"]).to_pylist())
        if not shown:
            lines = json_objects(_records(file, table.slice(0, _SHOWN_ROWS), None))
            shown = [json.loads(line) for line in lines.to_pylist()]
    facts = {"file": str(path), "format": file.format} | _reading(file, count)
    if count:
        symbol = file.symbol or _named_symbol(path)
        named = f"{symbol}, from its name" if symbol else "not stated"
        facts["symbols"] = listing(sorted(symbols)) or named
        facts |= _times(file, min(bounds), max(bounds))
    lines = [f"{name:<10} {value}" for name, value in facts.items()] + (_first_rows(shown) if shown else [])
    return "\n".join(map(printable, lines))


def _reading(file: RecordFile, count: int) -> dict[str, str]:
    facts = {}
    if file.recording:
        facts = {"layout": file.layout, "venue": file.recording.venue, "kind": file.kind}
    elif match := file.match:
        facts["layout"] = file.layout + ("" if match.header else ", with no header")
        facts["kind"], facts["used"] = file.kind, columns_used(match)
        facts["ignored"] = listing([match.column_name(at) for at in match.unused], 30) or "none"
    facts["records"] = f"{count:,}" + (", newest first" if file.newest_first else "")
    facts["skipped"] = skipped_lines(file.skipped) or "none"
    if file.passed_over:
        facts["beside it"] = listing(file.passed_over)
    if file.open_end:
        facts["end"] = f"no line end follows {file.open_end!r}, so check that it is whole"
    if chosen := guesses(file):
        facts["guessed"] = chosen
    return facts


def _times(file: RecordFile, first: int, last: int) -> dict[str, str]:
    facts, ends = {"zone": "stated by the times themselves"}, [format_time(first), format_time(last)]
    if file.dates_only or file.kind.spec.day_field:
        facts["zone"], ends = "none: the file has dates only", [end.partition("T")[0] for end in ends]
    elif file.naive:
        facts["zone"] = file.zone or "not stated, so read as UTC; --timezone gives another"
    if file.kind.spec.on_grid:
        stamp = ", stamped at the close" if file.stamped_at_close and not file.dates_only else ""
        facts["timeframe"] = timeframe_name(file.step) + stamp if file.step else "unknown"
    return facts | {"span": " to ".join(ends)}


def printable(line: str) -> str:
    """A file's text must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in line)


def columns_used(match: LayoutMatch) -> str:
    used = [(at, field) for field, at in match.fields.items()] + [(at, "symbol") for at in match.series]
    return ", ".join(f"{field} = {match.column_name(at)}" for at, field in sorted(used))


def skipped_lines(skipped: Skipped) -> str:
    return "; ".join(
        f"{what}: {count:,}" + (f" ({'from ' if count > 1 else ''}line {line:,})" if line else "")
        for what, (count, line) in skipped.items()
    )


def guesses(file: RecordFile) -> str:
    """What a feed must say, since its loads do not guess."""
    return "; ".join(f'{key} = "{file.readings[key]}", as {why}' for key, why in file.guesses.items())


def _tables(file: RecordFile) -> Iterator[pa.Table]:
    for table in file.batches():
        if table := table.filter(pc.invert(table["void"])) if "void" in table.column_names else table:
            yield table


def _named_symbol(path: Path) -> str | None:
    named = symbol_in(path.name)
    return named.symbol if named and named.evident else None


def _records(file: RecordFile, table: pa.Table, symbol: str | None) -> pa.RecordBatch:
    spec, records = file.kind.spec, conform(file.kind, table).combine_chunks().to_batches()[0]
    columns = {
        "kind": pa.repeat(spec.singular, len(table)),
        "symbol": symbols_of(table) or pa.repeat(pa.scalar(symbol, pa.string()), len(table)),
        spec.time_field: records[0].cast(pa.date32()) if file.dates_only else records[0],
    }
    if spec.day_field:  # its time depends on the feed's calendar
        del columns[spec.time_field]
    for name in (f.name for f in spec.fields if f.stored and f.shown and f.name not in spec.identity[1:]):
        if name in table.column_names or name not in (*spec.clocks, *spec.remarks):
            columns[name] = _written_out(records[name]) if name in spec.decimals else records[name]
    return pa.record_batch(columns)


def _written_out(numbers: Any) -> Any:
    """With no exponent, plus sign or spare zero in front, as PostgreSQL will give them back."""
    odd = pc.invert(pc.match_substring_regex(numbers, r"^-?(0|[1-9]\d*)(\.\d+)?$")).fill_null(False)
    plain = map_distinct(numbers.filter(odd), lambda text: f"{Decimal(text):f}", pa.string())
    return pc.replace_with_mask(numbers, odd, plain)


def _first_rows(records: list[dict[str, Any]]) -> list[str]:
    names = [name for name in records[0] if name != "kind" and any(r[name] is not None for r in records)]
    rows = [names, *(["-" if r[name] is None else str(r[name]) for name in names] for r in records)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
