"""Metadata for the UI, in which users' text stays text."""

import re
from collections.abc import Mapping, Sequence

import dagster as dg

from resources.orchestration.internals import accepting_previews


def plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*_{}\[\]()<>#+!|~&:@])", r"\\\1", " ".join(text.split()))


def table(rows: Sequence[Mapping[str, str | int]]) -> dg.MetadataValue:
    """Of at least one row. Its cells are never read as Markdown."""
    columns = [
        dg.TableColumn(name, "int" if isinstance(value, int) else "string") for name, value in rows[0].items()
    ]
    with accepting_previews():
        return dg.MetadataValue.table([dg.TableRecord(row) for row in rows], dg.TableSchema(columns))
