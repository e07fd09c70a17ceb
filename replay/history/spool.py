"""Tables that wait on disk, for work that must see all of them before it can give the first."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from replay.history.ordering import merged
from resources.core.errors import MarketdataError
from resources.core.times import FOREVER
from resources.records.decimals import Scales, float_schema, in_schema
from resources.records.trading_days import integers

_QUICK = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Spool:
    """With `time`, they come back as `merged` gives them. Memory then holds only the tables that overlap."""

    def __init__(self, folder: Path, time: str | None = None) -> None:
        self._folder, self._time = folder, time
        self._firsts: list[int] = []
        self.longest = 1  # the most rows in any table

    def add(self, table: pa.Table) -> None:
        if not len(table):
            return
        times = integers(table[self._time]) if self._time else np.zeros(1, np.int64)
        if (np.diff(times) < 0).any():
            table = table.take(np.argsort(times, kind="stable"))
        _write(self._path(len(self._firsts)), table.schema, [table])
        self._firsts.append(int(times.min()))
        self.longest = max(self.longest, len(table))

    def tables(self) -> Iterator[pa.Table]:
        """Each is deleted as it is read."""
        order = sorted(range(len(self._firsts)), key=self._firsts.__getitem__)
        tables, later = map(self._take, order), [*sorted(self._firsts)[1:], FOREVER]
        return merged(zip(tables, later, strict=False), self._time) if self._time else tables

    def _take(self, number: int) -> pa.Table:
        with pa.OSFile(str(self._path(number))) as file:
            table = pa.ipc.open_stream(file).read_all()
        self._path(number).unlink()
        return table

    def _path(self, number: int) -> Path:
        return self._folder / f"{number}.arrows"


@contextmanager
def scratch(beside: Path | None = None) -> Iterator[Path]:
    """A private folder in `beside`, or else in the system's temporary one."""
    try:
        with tempfile.TemporaryDirectory(prefix=".marketdata-", dir=beside) as folder:
            yield Path(folder)
    except OSError as error:
        where = beside or f"{tempfile.gettempdir()}, which TMPDIR sets"
        raise MarketdataError(
            f"Records cannot be set aside in {where}: {error.strerror or error}."
        ) from error


def as_numbers(
    schema: pa.Schema, tables: Iterable[pa.Table], folder: Path, *, floats: bool
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """With `DECIMAL` or doubles for decimal text. A scale is known only when every row has been seen."""
    if floats:
        typed = float_schema(schema)
    else:
        spool, scales = Spool(folder), Scales("Ask for floats, or for CSV, or leave that day out.")
        for table in tables:
            scales.add(table)
            spool.add(table)
        typed, tables = scales.schema(schema), spool.tables()
    return typed, (in_schema(table, typed) for table in tables)


def native_reader(schema: pa.Schema, tables: Iterable[pa.Table], folder: Path) -> pa.RecordBatchReader:
    """It calls no Python and holds no connection, so any thread may read it. It outlives the folder."""
    _write(folder / "all.arrows", schema, tables)
    return pa.ipc.open_stream(pa.OSFile(str(folder / "all.arrows")))


def _write(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema, options=_QUICK) as stream:
        for table in tables:
            stream.write_table(table)
