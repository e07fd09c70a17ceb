"""A tick's other time, in a file that has both the venue's clock and the time of arrival."""

import numpy as np
import pyarrow as pa

from resources.readers.formats.cells import CellError, as_mask, as_text, cells
from resources.readers.parsing.numbers import NULLS
from resources.readers.parsing.row_times import TimeParser, Times
from resources.records.columns import TIME
from resources.records.tables import pc

# Vendors write zero, or the largest unsigned integer, for a time that they lack.
_UNKNOWN = pa.array([*NULLS.to_pylist(), "", "0", str(2**64 - 1)])


def second_clock(times: TimeParser, block: pa.Table, first: Times) -> dict[str, pa.Array]:
    """The column under its field's name, if the file has it. A time with no zone is in that of the first."""
    if not (
        field := next((name for name in times.match.kind.spec.clocks if name in times.match.fields), None)
    ):
        return {}
    column = cells(block, times.match.fields[field])
    given = ~as_mask(pc.is_in(as_text(column), _UNKNOWN))
    instants = np.zeros(len(block), np.int64)
    if given.any():
        try:
            try:
                stamps = times.timestamps(column.filter(given), times.time_format)
            except CellError:  # the format was given for the first, and the two may be spelled differently
                stamps = times.timestamps(column.filter(given), None)
        except CellError as bad:
            bad.index, bad.field = int(np.flatnonzero(given)[bad.index]), field
            raise
        instants[given] = stamps.wall - np.where(
            stamps.naive, (first.wall - first.instants)[given], stamps.offset
        )
    return {field: pa.array(instants, TIME, mask=~given)}
