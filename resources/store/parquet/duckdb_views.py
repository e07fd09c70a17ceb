"""DuckDB views over the files that the catalogue lists, and any rows that wait for `move`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem

from resources.core.intervals import Span
from resources.core.times import EPOCH
from resources.postgres.locks import Connection
from resources.records.columns import record_fields
from resources.records.decimals import PRECISION, Digits, needed_digits
from resources.records.trading_days import integers
from resources.settings.model import Feed
from resources.store.parquet import catalogue
from resources.store.parquet.catalogue import LakeFile
from resources.store.parquet.encoding import USUAL_DIGITS, to_public
from resources.store.parquet.filing import Filing
from resources.store.parquet.lake import Lake, LakeError
from resources.store.records import current_rows


class _CatalogueFiles(AbstractFileSystem):
    """Finds each file wherever it has been moved. Its connection's locks keep them from the sweep."""

    protocol, cachable = "marketdata", False

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection, self.files = connection, dict[str, tuple[Lake, LakeFile]]()

    def __del__(self) -> None:
        self._connection.close()

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": self._find(path)[1].bytes}

    def modified(self, path: str) -> Any:
        return EPOCH

    def _open(self, path: str, *_: Any, **__: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        lake, file = self._find(path)
        return lake.open(file)

    def _find(self, path: str) -> tuple[Lake, LakeFile]:
        return self.files[path.rpartition("/")[2]]


def open_duckdb(
    connection: Connection, feeds: Sequence[Feed], warn: Callable[[str], None]
) -> duckdb.DuckDBPyConnection:
    """The feeds as they are now. It takes the connection over. A feed that cannot be read has no view."""
    files, duck = _CatalogueFiles(connection), duckdb.connect()
    duck.register_filesystem(files)
    duck.execute("SET TimeZone = 'UTC'")
    for feed in feeds:
        catalogue.keep_files(connection, feed.name, until_closed=True)
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        for feed in feeds:
            filing = Filing(connection, feed)
            current = catalogue.current_files(connection, feed.name)
            files.files |= {file.name: (filing.lake, file) for file in current}
            try:
                _create_view(duck, filing, current, warn)
            except LakeError as error:
                warn(f"{feed.name} has no view. {error}")
    return duck


def _create_view(
    duck: duckdb.DuckDBPyConnection, filing: Filing, files: Sequence[LakeFile], warn: Callable[[str], None]
) -> None:
    """With the columns of history, and those that put the records of one instant in order."""
    feed, waiting = filing.feed, _waiting_rows(filing)
    columns = {
        name: f'"{name}"' for name in (*record_fields(feed.kind), *feed.kind.spec.identity, "replay_sequence")
    }
    for name in columns.keys() & feed.kind.decimals:
        sizes = [USUAL_DIGITS, *(file.digits[name] for file in files if name in file.digits)]
        digits = needed_digits(waiting[name], Digits(*map(max, zip(*sizes, strict=True))))
        if sum(digits) <= PRECISION:
            columns[name] += f'::DECIMAL({digits.type.precision}, {digits.scale}) AS "{name}"'
        else:
            why = f"it needs {sum(digits)} digits, and DECIMAL holds {PRECISION}"
            warn(f"The {name} of {feed.name} is DOUBLE in this view, since {why}.")
            columns[name] += f'::VARCHAR::DOUBLE AS "{name}"'
    # DuckDB would round the files of one read to the first one's digits.
    paths = defaultdict(list)
    for file in files:  # a symbol's quotation marks are escaped in its folder
        if str(file.digits) not in paths:
            filing.lake.open(file).close()  # DuckDB opens it at once, and would bury our error in its own
        paths[str(file.digits)].append(f"'marketdata://{filing.lake.folder_of(file)}/{file.name}'")
    options = "hive_partitioning = true, hive_types = {'symbol': VARCHAR}"
    sources = [f"read_parquet([{', '.join(alike)}], {options})" for alike in paths.values()]
    duck.register(in_postgres := f"{feed.name} in PostgreSQL", waiting)
    selects = (
        f"SELECT {', '.join(columns.values())} FROM {source}" for source in [*sources, f'"{in_postgres}"']
    )
    duck.sql(" UNION ALL ".join(selects)).create_view(feed.name)


def _waiting_rows(filing: Filing) -> pa.Table:
    """With numbers as text."""
    feed, parts = filing.feed, []
    for symbol, span in (catalogue.waiting_spans(filing.connection, feed.name) or {"": Span(0, 0)}).items():
        rows = current_rows(feed.kind, filing.table.rows(symbol, span))
        if feed.kind.spec.revised:  # a later revision may have its copy in a file already
            filed = [integers(filing.read(file)["replay_sequence"]) for file in filing.files([symbol], span)]
            rows = rows.filter(~np.isin(integers(rows["replay_sequence"]), np.concatenate([[], *filed])))
        parts.append(to_public(feed.kind, rows).append_column("symbol", pa.repeat(symbol, len(rows))))
    return pa.concat_tables(parts)
