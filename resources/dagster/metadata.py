"""Metadata for the UI, in which users' text stays text."""

import re
from collections.abc import Mapping, Sequence

import dagster as dg

from resources.dagster.internals import accepting_previews

_MARKUP = r"[\\`*\[\]<>#|~&@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."


def plain(text: str) -> str:
    """Text that Markdown shows as it is. Some pages show it raw, so no more is escaped than need be."""
    return re.sub(_MARKUP, r"\\\g<0>", " ".join(text.split()))


def table(rows: Sequence[Mapping[str, str | int | None]]) -> dg.MetadataValue:
    """Its cells are never read as Markdown. A row may lack some of the columns."""
    samples = {name: value for row in rows for name, value in row.items()}
    columns = [
        dg.TableColumn(name, "int" if isinstance(value, int) else "string") for name, value in samples.items()
    ]
    records = [dg.TableRecord({name: row.get(name) for name in samples}) for row in rows]
    with accepting_previews():
        return dg.MetadataValue.table(records, dg.TableSchema(columns))
