"""Finding and reading the settings file. Every mistake in it is reported at once."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from resources.calendars.names import calendar_name
from resources.core.errors import SettingsError, suggestion
from resources.core.times import DAY
from resources.kinds import Kind
from resources.project.links import continuous_problems, link_problems, with_followers_keys
from resources.providers.registry import BUILT_IN, provider_class, whose_key
from resources.settings.calendars import CalendarDefinition
from resources.settings.model import (
    ROLL_RULES,
    BackfillSettings,
    Continuous,
    DwdSettings,
    Feed,
    Settings,
    StorageSettings,
    Universe,
)
from resources.settings.values import NOT_KEYS, Section, explain

S = TypeVar("S", bound=Section)
MAX_BYTES = 10_000_000
FEED_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
# They stand in for wrong or absent values, so that the rest of a feed can still be checked.
_STAND_INS = {"kind": "candles", "venue": "-", "start": "1900-01-01", "path": "-"}


def settings_file() -> Path:
    return Path(os.environ.get("MARKETDATA_CONFIG") or "marketdata.toml").expanduser().absolute()


def home_of(file: Path) -> Path:
    return Path(os.environ.get("MARKETDATA_HOME") or file.parent / ".marketdata").expanduser().absolute()


def load_settings(file: Path | None = None) -> Settings:
    file = (file or settings_file()).absolute()
    return parse_settings(settings_text(file), file)


def storage_settings() -> Settings:
    """Only where things are kept, for work that a mistake in a feed must not stop."""
    file, problems = settings_file(), []
    tables = _tables(settings_text(file) if file.exists() else "", file, [])
    storage = _read_storage(tables["storage"], problems)
    if problems:
        raise SettingsError(file, problems)
    return replace(parse_settings("", file), storage=storage)


def settings_text(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise SettingsError(file, [f"it is larger than the limit of {MAX_BYTES:,} bytes."])
        return file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        way_out = "Run `marketdata init` or `marketdata add FILE`, or set MARKETDATA_CONFIG."
        raise SettingsError(file, [f"there is no such file. {way_out}"]) from None
    except UnicodeDecodeError:
        raise SettingsError(file, ["it is not UTF-8 text, as TOML must be. Save it as UTF-8."]) from None
    except OSError as error:
        raise SettingsError(file, [f"it cannot be read: {error.strerror}."]) from None


def _tables(text: str, file: Path, problems: list[str]) -> dict[str, dict[str, Any]]:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "Text goes in straight quotes, and a path with backslashes in single ones."
        if pasted := re.search(r"[^\S \t\r\n]|[\u200b\ufeff]", text):
            line = text.count("\n", 0, pasted.start()) + 1
            hint += f" Line {line} has a no-break or invisible space, as pasted text may. Type it again."
        raise SettingsError(file, [f"it is not valid TOML: {error}. {hint}"]) from None
    tables = {
        name: {} for name in ("feeds", "calendars", "universes", "continuous", "backfill", "storage", "dwd")
    }
    for name, table in document.items():
        if name not in tables:
            problems.append(f"{name}: unknown key.{suggestion(name, tables)}")
        elif not isinstance(table, dict):
            heading = f"{name}.NAME" if name in ("feeds", "calendars", "universes", "continuous") else name
            problems.append(f"{name}: it must be a table, headed [{heading}].")
        else:
            tables[name] = table
    return tables


def parse_settings(text: str, file: Path) -> Settings:
    problems: list[str] = []
    tables = _tables(text, file, problems)
    calendars = _read_calendars(tables["calendars"], problems)
    feeds = {
        n: _read_feed(n, with_followers_keys(n, tables["feeds"]), calendars, file.parent, problems)
        for n in tables["feeds"]
    }
    problems.extend([*_clashing_names(feeds), *link_problems(feeds)])
    _add_continuous(tables["continuous"], feeds, problems)
    universes = dict(_read_universes(tables["universes"], feeds, problems))
    backfill, _ = _read(BackfillSettings, tables["backfill"], "backfill", problems)
    storage = _read_storage(tables["storage"], problems)
    dwd, _ = _read(DwdSettings, tables["dwd"], "dwd", problems)
    if only := os.environ.get("DWD_ONLY_TABLES", "").replace(",", " ").split():
        dwd, _ = _read(DwdSettings, dwd.model_dump() | {"only_tables": only}, "DWD_ONLY_TABLES", problems)
    if problems:
        raise SettingsError(file, problems)
    settings = Settings(file, home_of(file), {}, backfill, storage, dwd, calendars, universes)
    in_lake = {"lake": settings.lake}
    sound = {n: f.model_copy(update=in_lake) if f.store == "parquet" else f for n, f in feeds.items() if f}
    return replace(settings, feeds=sound)


def _read(model: type[S], table: Mapping[str, Any], where: str, problems: list[str]) -> tuple[S, set[str]]:
    """The table's sound values, and the keys that were wrong."""
    try:
        return model.model_validate(table), set()
    except ValidationError as failure:
        mistakes = list(explain(failure, model))
    problems.extend(f"{where}.{key}: {problem}" for key, problem in mistakes)
    wrong = {key for key, _ in mistakes}
    sound = {key: value for key, value in table.items() if key not in wrong}
    stand_ins = {key: _STAND_INS[key] for key in wrong & _STAND_INS.keys() & model.model_fields.keys()}
    return model.model_validate(sound | stand_ins), wrong


def _read_storage(table: Mapping[str, Any], problems: list[str]) -> StorageSettings:
    storage, _ = _read(StorageSettings, table, "storage", problems)
    if "@" in (storage.lake or "").partition("://")[2]:
        problems.append("storage.lake: it must have no user or password. Keys come from the environment.")
    return storage


def _read_calendars(tables: Mapping[str, Any], problems: list[str]) -> dict[str, CalendarDefinition]:
    calendars = {}
    for given, table in tables.items():
        where = f"calendars.{given}"
        if not isinstance(table, dict):
            problems.append(f"{where}: a calendar is a table of its own, headed [calendars.NAME].")
            continue
        name = given if "sessions" in table else _library_name(given)
        if not name:
            problems.append(
                f"{where}.sessions: this setting is required, as no library has a calendar {given}."
            )
        elif "sessions" in table and not FEED_NAME.fullmatch(name):
            problems.append(f"{where}: a calendar's name has up to 63 ASCII letters, digits, _ and -.")
        elif name.casefold() in map(str.casefold, calendars):
            problems.append(f"{where}: another table is about {name} too. Make them one.")
        definition, wrong = _read(CalendarDefinition, table, where, problems)
        calendars[name or given] = definition
        if name and not wrong:
            problems.extend(f"{where}.{key}: {problem}" for key, problem in definition.contradictions(name))
    return calendars


def _add_continuous(tables: Mapping[str, Any], feeds: dict[str, Feed | None], problems: list[str]) -> None:
    """Each series goes into its feed."""
    for name, table in tables.items():
        where = f"continuous.{name}"
        if not isinstance(table, dict):
            problems.append(f"{where}: a series is a table of its own, headed [continuous.NAME].")
            continue
        series, wrong = _read(Continuous, {"root": name} | table, where, problems)
        if series.roll.lower() in ROLL_RULES:
            series = series.model_copy(update={"roll": series.roll.lower()})
        if found := [(key, why) for key, why in continuous_problems(name, series, feeds) if key not in wrong]:
            problems.extend(f"{where}.{key}: {why}" for key, why in found)
        elif feed := feeds.get(series.feed):
            feeds[series.feed] = feed.model_copy(update={"continuous": {**feed.continuous, name: series}})


def _read_universes(
    tables: Mapping[str, Any], feeds: Mapping[str, object], problems: list[str]
) -> Iterator[tuple[str, Universe]]:
    for name, table in tables.items():
        where = f"universes.{name}"
        if not isinstance(table, dict):
            problems.append(f"{where}: a universe is a table of its own, headed [universes.NAME].")
        elif name in feeds:
            problems.append(f"{where}: a feed has this name too. Rename one of them.")
        else:
            yield name, _read(Universe, table, where, problems)[0]


def _library_name(given: str) -> str | None:
    with suppress(ValueError):
        return calendar_name(given)


def defined_calendar(given: object, calendars: Mapping[str, CalendarDefinition]) -> dict[str, Any]:
    """The fields of a feed whose `calendar` is one of these; none if it is not."""
    if not calendars or not isinstance(given, str):
        return {}
    names, wanted = {name.casefold(): name for name in calendars}, given.strip()
    name = names.get(wanted.casefold()) or names.get((_library_name(wanted) or "").casefold())
    return {"calendar": name, "calendar_definition": calendars[name]} if name else {}


def _read_feed(
    name: str, table: Any, calendars: Mapping[str, CalendarDefinition], folder: Path, problems: list[str]
) -> Feed | None:
    where = f"feeds.{name}"
    if not isinstance(table, dict):
        problems.append(f"{where}: a feed is a table of its own, headed [feeds.NAME].")
        return None
    problems.extend(_wrong_names(name, table))
    named = str(table.get("provider", "")).strip()
    provider = named.lower() if named.lower() in BUILT_IN else named
    try:
        source = provider_class(provider, folder)
    except ValueError as error:
        source = None
        problems.append(f"{where}.provider: {error if named else 'this setting is required.'}")
    model = source.feed_model if source else Feed
    others = _others_keys(table, model, provider)
    own = {key: value for key, value in table.items() if key not in others}
    feed, wrong = _read(model, own | _derived(table, provider, calendars) | {"name": name}, where, problems)
    found = list(_contradictions(feed, wrong))
    if source:
        found.extend(others.items())
        if "kind" not in wrong:
            found.extend(source.check_settings(feed))
        feed = source.with_defaults(feed)
    problems.extend(f"{where}.{key}: {problem}" for key, problem in found if key not in wrong)
    return feed


def _wrong_names(name: str, table: Mapping[str, Any]) -> Iterator[str]:
    if not FEED_NAME.fullmatch(name):
        yield f"feeds.{name}: a feed's name has up to 63 ASCII letters, digits, _ and -, like btc_1m."
    yield from (f"feeds.{name}.{key}: unknown key.{hint}" for key, hint in NOT_KEYS.items() if key in table)


def _others_keys(table: Mapping[str, Any], model: type[Feed], provider: str) -> dict[str, str]:
    """Those of another provider, each with what to say."""
    owners = {key: whose_key(key, provider) for key in table if key not in model.model_fields}
    return {key: problem for key, problem in owners.items() if problem}


def _derived(
    table: Mapping[str, Any], provider: str, calendars: Mapping[str, CalendarDefinition]
) -> dict[str, Any]:
    """The fields of a feed that its table does not spell out."""
    fields = {"provider": provider} | defined_calendar(table.get("calendar"), calendars)
    if str(table.get("end")).strip().lower() == "data":
        fields |= {"end": None, "ends_with_data": True}
    if "store" not in table and str(table.get("kind")).strip().lower() == Kind.BOOK:
        fields["store"] = "parquet"
    if table.get("live") is True and "start" not in table:  # until `pin_starts` writes it down
        fields["start"] = datetime.now(UTC).date()
    if "venue" not in table:
        fields["venue"] = fields["unnamed_venue"] = provider.lower().rpartition(":")[2] or _STAND_INS["venue"]
    return fields


def _contradictions(feed: Feed, wrong: set[str]) -> Iterator[tuple[str, str]]:
    if feed.end and feed.end < feed.start:
        yield "end", f"{feed.end} is before start, {feed.start}."
    if feed.ends_with_data and not feed.from_files:
        yield "end", '"data" is for files. Give a date, or leave it out to keep up with the present.'
    if feed.recheck > 28 * DAY:
        yield "recheck", 'the limit is "28d". For older days use `marketdata sync --refetch`.'
    if feed.retention is not None and feed.retention < max(feed.recheck, 1):
        yield "retention", "it must be longer than zero, and no shorter than recheck."
    if "kind" not in wrong:
        yield from _not_for_its_kind(feed)
    if feed.kind.spec.cumulative and feed.store != "parquet":
        yield "store", "a book is always kept in Parquet. Remove it."


def _not_for_its_kind(feed: Feed) -> Iterator[tuple[str, str]]:
    if feed.on_grid and not feed.timeframe:
        yield "timeframe", f'{feed.kind} need one, such as "1m", "1h" or "1d".'
    if not (feed.on_grid or feed.kind.spec.cadence) and feed.timeframe:
        yield "timeframe", f"{feed.kind} have none. Remove it."
    if feed.series != "trades" and not feed.on_grid:
        yield "series", f"it says which candles a feed has, and this one has {feed.kind}. Remove it."
    if getattr(feed, "dated_by", None) == "open" and not feed.on_grid:
        yield "dated_by", f'"open" is for bars, and this feed has {feed.kind}. Remove it.'
    for table in set(feed.dwd or ()) - {*feed.kind.spec.facts, "dim_instrument"}:
        others = " and ".join(feed.kind.spec.facts) or "dim_instrument"
        yield "dwd", f"{feed.kind} cannot fill {table}, only {others}."


def _clashing_names(names: Mapping[str, object]) -> Iterator[str]:
    """Dagster's step names cannot tell - from _."""
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(name.replace("-", "_"), name)) != name:
            yield f"feeds.{name}: it differs from {other} only in - and _. Rename one of them."
