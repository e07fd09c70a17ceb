"""The kinds of value that settings hold, each read as people type it."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Annotated, Any
from urllib.parse import urlsplit
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer, ValidationError

from resources.calendars.zones import split_zone
from resources.core.errors import suggestion
from resources.core.redaction import redacted
from resources.core.times import DAY, SECOND, parse_duration

# Fields of a feed that do not come from its own table, each with what to write in its place.
NOT_KEYS = {
    "unnamed_venue": "",
    "only_recorded": "",
    "name": " A feed is named in its heading.",
    "calendar_definition": " Write a table [calendars.NAME].",
    "continuous": " Write a table [continuous.NAME].",
    "lake": " Write it under [storage].",
    **dict.fromkeys(("ends_with_data", "data_end", "data_end_ns"), ' Write end = "data".'),
}


class Section(BaseModel):
    """A table of the settings file: frozen, and with no unknown key."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)


def explain(failure: ValidationError, model: type[Section]) -> Iterator[tuple[str, str]]:
    """Each mistake in a table, as its key and a sentence."""
    for error in failure.errors():
        key = str(error["loc"][0])
        if error["type"] == "extra_forbidden" and key in model.model_fields:
            inner: Any = model.model_fields[key].annotation
            yield key, f"it has no key {error['loc'][-1]!r}, only {' and '.join(inner.model_fields)}."
        elif error["type"] == "extra_forbidden":
            yield key, f"unknown key.{suggestion(key, model.model_fields.keys() - NOT_KEYS)}"
        elif error["type"] == "missing":
            yield key, "this setting is required."
        elif error["type"] == "value_error":
            yield key, str(error.get("ctx", {})["error"])
        else:
            given, rule = redacted(repr(error["input"])), error["msg"].replace("tuple", "list")
            yield key, f"{given} will not do. {rule}."


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


# For closed sets of words, in any letter case: Annotated[Literal["a", "b"], Word].
Word = BeforeValidator(_lower)
# For lists, where one item may be written without its brackets.
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str | int | date) else value)


def _duration(value: Any) -> int:
    return 0 if value in (0, "0") else parse_duration(str(value))


def as_day(value: Any) -> date:
    if isinstance(value, str | int):
        if parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", str(value).strip()):
            value = "{}-{:0>2}-{:0>2}".format(*parts.groups())
        try:
            value = datetime.fromisoformat(str(value).strip())
        except ValueError:
            raise ValueError(f"{value!r} is not a date. Write the year first, like 2024-01-31.") from None
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if type(value) is not date:
        raise ValueError(f"{value} is not a whole day. Write it like 2024-01-31.")
    if not 1850 <= value.year <= 2150:
        raise ValueError(f"{value} is outside the years 1850 to 2150.")
    return value


def _timeframe(value: Any) -> str:
    text = str(value).strip()
    try:
        step = parse_duration(text)
    except ValueError:
        step = 0
    if re.fullmatch(r"\d+M", text):
        raise ValueError(f'{text!r} is months at some vendors. For minutes write "{text.lower()}".')
    if not step or DAY % step:
        raise ValueError(f'{text!r} is not a timeframe. Use one that divides a day: "1s", "5m", "1h", "1d".')
    unit = next(unit for unit in "dhms" if step % parse_duration(f"1{unit}") == 0)
    return f"{step // parse_duration(f'1{unit}')}{unit}"


def _zone(name: str) -> str:
    known = {zone.casefold(): zone for zone in available_timezones()}
    if name.casefold() not in known:
        raise ValueError(
            f'{name!r} is not a time zone such as "America/New_York".{suggestion(name, known.values())}'
        )
    return known[name.casefold()]


def _base_url(text: str, scheme: str = "http") -> str:
    if set(text) & set("@?#"):
        raise ValueError("it must have no user, password or query. Keys come from the environment.")
    parts = urlsplit(text)
    if parts.scheme not in (scheme, f"{scheme}s") or not parts.hostname or parts.port == 0 or " " in text:
        raise ValueError(f'write it with its scheme and host, like "{scheme}://127.0.0.1:8080".')
    return text.rstrip("/")


def _clock(name: str) -> str:
    zone, ahead = split_zone(name)
    return f"{_zone(zone)}{ahead:+}h" if ahead else _zone(zone)


def read_tolerance(value: Any) -> float:
    if not (found := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(bps?|%)", str(value).strip().lower())):
        raise ValueError(f'{value!r} is not a tolerance. Write it with its unit, like "50bp" or "0.5%".')
    return round(float(found[1]) / (100 if found[2] == "%" else 10_000), 12)


def basis_points(fraction: float) -> str:
    return f"{fraction * 10_000:.4f}".rstrip("0").rstrip(".") + "bp"


Tolerance = Annotated[float, BeforeValidator(read_tolerance), PlainSerializer(basis_points)]
BaseUrl = Annotated[str, AfterValidator(_base_url)]
StreamUrl = Annotated[str, AfterValidator(lambda text: _base_url(text, "ws"))]
Duration = Annotated[int, BeforeValidator(_duration), PlainSerializer(lambda ns: f"{ns // SECOND}s")]
Day = Annotated[date, BeforeValidator(as_day)]
Timeframe = Annotated[str, BeforeValidator(_timeframe)]
ZoneName = Annotated[str, AfterValidator(_zone)]
ClockName = Annotated[str, AfterValidator(_clock)]  # a zone, or one moved by some hours
