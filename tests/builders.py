"""Files and feeds for tests, with defaults, so that a test shows only what matters to it."""

import json
from datetime import UTC, datetime, timedelta

CANDLE_HEADER = "time,open,high,low,close,volume"


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def times(first, last, minutes=1, without=()):
    """ISO times from `first` to `last`, both included, less those in the half-open ranges `without`."""
    at, cuts = moment(first), [(moment(start), moment(end)) for start, end in without]
    while at <= moment(last):
        if not any(start <= at < end for start, end in cuts):
            yield f"{at:%Y-%m-%dT%H:%M:%SZ}"
        at += timedelta(minutes=minutes)


def candles_csv(*groups, close=100):
    rows = (f"{time},{close},{close},{close},{close},1" for group in groups for time in group)
    return "\n".join([CANDLE_HEADER, *rows, ""])


def lines(*rows):
    return "\n".join([*rows, ""])


def feed(name="f", **settings):
    """A `[feeds.NAME]` table; 1m candles of symbol A from files in data/, unless told otherwise."""
    given = {"kind": "candles", "provider": "files", "venue": "x", "symbols": ["A"]} | settings
    usual = {"timeframe": "1m"} if given["kind"].lower() == "candles" else {}
    usual |= {"path": "data/*"} if given["provider"].lower() == "files" else {}
    pairs = (f"{key} = {_toml(value)}" for key, value in (usual | given).items() if value is not None)
    return lines(f"[feeds.{name}]", *pairs)


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
