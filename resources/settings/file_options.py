"""The settings of a feed that say where its files are and how to read them."""

from resources.settings.values import Section, ZoneName


class FileOptions(Section):
    path: str | None = None
    layout: str = "auto"
    timezone: ZoneName | None = None
    columns: dict[str, str | int] | None = None
    time_format: str | None = None


# Changing one of these would give stored rows another meaning.
FILE_MEANING = ("timezone", "columns", "time_format")
