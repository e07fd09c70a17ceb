"""What `marketdata inspect` prints: a file's records, or a summary of how it was understood."""

import json
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa

from replay.history.output import json_objects
from resources.core.times import format_time
from resources.kinds import Kind
from resources.readers.file_names import symbol_in
from resources.readers.parsing.spacing import timeframe_name
from resources.readers.reader import RecordFile
from resources.records.tables import pc

_FIELDS = {
    Kind.CANDLES: (*Kind.CANDLES.decimals, "trade_count"),
    Kind.TRADES: (*Kind.TRADES.decimals, "side", "trade_id"),
    Kind.QUOTES: Kind.QUOTES.decimals,
}
_SHOWN_ROWS = 5


def json_lines(file: RecordFile, path: Path) -> Iterator[str]:
    """The records, a batch of lines at a time."""
    for table in _tables(file):
        for start in range(0, len(table), 10_000):
            records = _records(file, table.slice(start, 10_000), _named_symbol(path))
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
    facts = {"file": str(path), "format": file.format}
    if match := file.match:
        used = {at: field for field, at in match.fields.items() if field != "only"}
        ignored = [match.column_name(at) for at in range(match.width) if at not in match.used]
        facts |= {
            "layout": file.layout + ("" if match.header else ", with no header"),
            "kind": file.kind,
            "used": ", ".join(f"{used[at]} = {match.column_name(at)}" for at in sorted(used)),
            "ignored": _some(ignored, 30) or "none",
        }
    facts["records"] = f"{count:,}" + (", newest first" if file.newest_first else "")
    if count:
        named = _named_symbol(path)
        facts["symbols"] = _some(sorted(symbols), 10) or (
            f"{named}, from its name" if named else "not stated"
        )
        facts["zone"] = _zone(file)
        if file.kind is Kind.CANDLES:
            stamp = ", stamped at the close" if file.stamped_at_close and not file.dates_only else ""
            facts["timeframe"] = timeframe_name(file.step) + stamp if file.step else "unknown"
        facts["span"] = f"{_time(file, min(bounds))} to {_time(file, max(bounds))}"
    lines = [f"{name:<10} {value}" for name, value in facts.items()] + _first_rows(shown)
    # A file's text must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _tables(file: RecordFile) -> Iterator[pa.Table]:
    for table in file.batches():
        if table := table.filter(pc.invert(table["void"])) if "void" in table.column_names else table:
            yield table


def _named_symbol(path: Path) -> str | None:
    named = symbol_in(path.name)
    return named.symbol if named and named.evident else None


def _time(file: RecordFile, ns: int) -> str:
    return format_time(ns)[: len("2024-01-31")] if file.dates_only else format_time(ns)


def _records(file: RecordFile, table: pa.Table, symbol: str | None) -> pa.RecordBatch:
    def column(name: str, absent: str | None = None) -> Any:
        if name in table.column_names:
            return table[name].combine_chunks()
        return pa.repeat(pa.scalar(absent, pa.string()), len(table))

    times = column(file.kind.time_field)
    columns = {
        "kind": column("kind", file.kind.spec.singular),
        "symbol": column("symbol", symbol),
        file.kind.time_field: times.cast(pa.date32()) if file.dates_only else times,
    }
    for name in _FIELDS[file.kind]:
        columns[name] = _written_out(column(name)) if name in file.kind.decimals else column(name)
    return pa.record_batch(columns)


def _written_out(numbers: Any) -> Any:
    """With no exponent, plus sign or spare zero in front, as PostgreSQL will give them back."""
    odd = pc.invert(pc.match_substring_regex(numbers, r"^-?(0|[1-9]\d*)(\.\d+)?$")).fill_null(False)
    if not odd.true_count:
        return numbers
    coded = numbers.filter(odd).dictionary_encode()
    distinct = pa.array([f"{Decimal(text):f}" for text in coded.dictionary.to_pylist()])
    return pc.replace_with_mask(numbers, odd, distinct.take(coded.indices))


def _zone(file: RecordFile) -> str:
    if file.dates_only:
        return "none: the file has dates only"
    if not file.naive:
        return "stated by the times themselves"
    return file.zone or "not stated, so read as UTC; --timezone gives another"


def _some(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _first_rows(records: list[dict[str, Any]]) -> list[str]:
    if not records:
        return []
    names = [name for name in records[0] if name != "kind" and any(r[name] is not None for r in records)]
    rows = [names, *(["-" if r[name] is None else str(r[name]) for name in names] for r in records)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
