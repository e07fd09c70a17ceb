"""A Slack-compatible webhook that gets one message when a problem appears and one when it clears."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from pydantic import TypeAdapter

from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.operations.webhook import WEBHOOK_VARIABLE, Failure, post
from marketdata_assets.scheduling.work import RetryMode, is_wanted
from resources.core.intervals import Span, Spans, clip, subtract, union
from resources.core.times import HOUR, MINUTE, format_time
from resources.coverage.gaps import Reason, State
from resources.postgres.locks import Connection, lock
from resources.store.scheduler_state import OPEN_ALERTS, OVERDUE, WEBHOOK_PAUSE

LASTING_DELAY = HOUR  # beyond the feed's own delay
_LINES = 10


class Alert(NamedTuple):
    text: str
    symbol: str = ""
    hole: Span | None = None


_ALERTS = TypeAdapter(dict[str, Alert])


def problems(state: FeedState, sent: Mapping[str, Alert]) -> dict[str, Alert]:
    """By a key that stays the same for as long as each lasts."""
    found, holes = _errors(state, sent), []
    if clock := state.recorder.clock_problem(state.feed, state.now):
        found["clock"] = Alert(clock)
    sent_holes = {key: (alert.symbol, alert.hole) for key, alert in sent.items() if alert.hole}
    told = _by_symbol(sent_holes.values())
    for gap in state.owed:
        start, end = map(format_time, gap.span)
        if (
            gap.reason is Reason.PROVIDER_DELAY
            and state.now - state.feed.delay - gap.span.start > LASTING_DELAY
        ):
            found.setdefault("delay", Alert(f"provider delay: nothing for {gap.symbol} since {start}"))
            continue
        holes.append((gap.symbol, gap.span))
        if gap.state is not State.OPEN and subtract([gap.span], told.get(gap.symbol, ())):
            why = f", {gap.reason}" if gap.in_doubt else ""
            text = f"{gap.state} gap: {gap.symbol} from {start} to {end}{why}"
            found[f"gap {gap.span.start} {gap.span.end} {gap.symbol}"] = Alert(text, gap.symbol, gap.span)
    # A hole that is being asked for again, or is partly filled, has not cleared.
    lacking = _by_symbol(holes)
    return found | {
        key: sent[key] for key, (symbol, span) in sent_holes.items() if clip(lacking.get(symbol, ()), span)
    }


def _by_symbol(pieces: Iterable[tuple[str, Span]]) -> dict[str, Spans]:
    spans: dict[str, list[Span]] = defaultdict(list)
    for symbol, span in pieces:
        spans[symbol].append(span)
    return {symbol: union(each) for symbol, each in spans.items()}


def _errors(state: FeedState, sent: Mapping[str, Alert]) -> dict[str, Alert]:
    """One for each kind of cause, so that an old error hides no new one, and an outage is reported once.

    A failure that was reported lasts while its symbol fails at all, or any symbol fails in that way.
    """
    texts = [*state.problems, *filter(None, [state.calendar_problem])]
    found = {_kind_of(text): Alert(f"error: {text}") for text in texts}
    failures = [gap for gap in state.owed if gap.reason is Reason.FETCH_FAILED and gap.note not in texts]
    key_by_symbol = {alert.symbol: key for key, alert in sent.items() if not alert.hole}
    for gap in failures:
        key = key_by_symbol.get(gap.symbol) or _kind_of(gap.note.replace(gap.symbol, ""))
        found.setdefault(key, sent.get(key, Alert(f"error: {gap.symbol}: {gap.note}", gap.symbol)))
    return found


def _kind_of(cause: str) -> str:
    """Numbers are mostly times and places, but a status from 400 to 499 names the cause."""
    return "error " + re.sub(r"( 4\d\d\b)|\d+", r"\1", cause)


def _standstill(connection: Connection, state: FeedState) -> dict[str, Alert]:
    """Runs that die early or never start leave no failure in the ledger, and the feed only falls behind."""
    due = any(is_wanted(gap, RetryMode.DUE, state.now) for gap in state.pieces)
    since = OVERDUE.read(connection, state.feed.name).get("since")
    if due != bool(since):
        since = state.now if due else None
        OVERDUE.update(connection, {"since": since}, state.feed.name)
    latest = max([since or state.now, *(covered.asked_at for covered in state.coverage.values())])
    if state.problems or state.now - latest <= LASTING_DELAY:
        return {}
    return {
        "standstill": Alert("it is behind, and no run has asked for it in an hour. See its runs in the UI")
    }


def send_alerts(connection: Connection, state: FeedState, warn: Callable[[str], None]) -> None:
    """What could not be delivered is tried again later."""
    if not os.environ.get(WEBHOOK_VARIABLE):
        return
    name = state.feed.name
    with connection.transaction():
        lock(connection, "alerts")
        sent = _ALERTS.validate_python(OPEN_ALERTS.read(connection, name))
        now = problems(state, sent) | _standstill(connection, state)
        new = [alert.text for key, alert in now.items() if key not in sent]
        cleared = {key: f"cleared, {alert.text}" for key, alert in sent.items() if key not in now}
        # A webhook that hangs must not slow every tick.
        if not (new or cleared) or state.now < WEBHOOK_PAUSE.read(connection).get("not_before", 0):
            return
        lines = [*new, *cleared.values()]
        if len(lines) > _LINES:
            lines[_LINES:] = [f"and {len(lines) - _LINES} more"]
        if not (failure := post([f"{name}: {line}" for line in lines], warn)):
            OPEN_ALERTS.update(connection, now, name, remove=cleared)
        elif failure is Failure.TIMED_OUT:
            WEBHOOK_PAUSE.update(connection, {"not_before": state.now + 5 * MINUTE})
