"""Connecting to the user's database or the private one, with the schema brought up to date."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict

from resources.core.errors import DatabaseError, UsageError
from resources.core.redaction import checked_url
from resources.postgres.locks import Connection
from resources.postgres.migrate import migrate, schema_version
from resources.postgres.server.private import PrivateServer

URL_VARIABLE = "MARKETDATA_DATABASE_URL"
# A user's server may have other defaults, and text that it prints is parsed.
_SESSION = "SET timezone = 'UTC'; SET datestyle = 'ISO'; SET default_transaction_isolation = 'read committed'"
# Waits for locks, backups and runs outlast a managed server's limits. Each is given with its first version.
_TIMEOUTS = {
    "statement": 0,
    "lock": 0,
    "idle_in_transaction_session": 0,
    "idle_session": 0,
    "transaction": 17,
}
_POOLED = (
    f"{URL_VARIABLE} leads to a pooler in transaction mode, such as PgBouncer, which would hand marketdata's "
    "locks and settings to other clients. Nothing was changed. Give the server's own address, or a pool in "
    "session mode: on Neon the host without -pooler, and on Supabase port 5432."
)
_keeps_sessions: set[str] = set()  # the URLs of proxies that have been seen to


def session_settings(server_version: int) -> str:
    known = (name for name, first in _TIMEOUTS.items() if server_version >= first * 10_000)
    return "; ".join([_SESSION, *(f"SET {name}_timeout = 0" for name in known)])


@dataclass(frozen=True)
class Database:
    home: Path
    external_url: str | None = field(default=None, repr=False)

    @classmethod
    def at(cls, home: Path) -> "Database":
        """The one that the environment names, or else the private one under `home`."""
        url = re.sub(r"^postgres(ql)?\+\w+:", "postgresql:", os.environ.get(URL_VARIABLE, "").strip())
        try:
            conninfo_to_dict(checked_url(url, URL_VARIABLE, delimiters="/@"))
        except (psycopg.Error, UnicodeError):  # their own messages would repeat the password
            raise UsageError(
                f"{URL_VARIABLE} is not a PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST:5432/NAME, "
                "with any special character in the password percent-encoded."
            ) from None
        return cls(home, url or None)

    @property
    def server(self) -> PrivateServer | None:
        return None if self.external_url else PrivateServer(self.home)

    @property
    def exists(self) -> bool:
        return self.server is None or self.server.exists

    def is_set_up(self) -> bool:
        """Whether any command has used it. Asking sets nothing up."""
        if not self.exists:
            return False
        with self.connect(migrated=False) as connection:
            return schema_version(connection) > 0

    def url(self) -> str:
        """The owner's connection string. The private server is started if it is not running."""
        return self.external_url or PrivateServer(self.home).start()

    def open(self, *, migrated: bool = True) -> Connection:
        """An autocommit connection, which the caller closes."""
        connection = self._connected()
        try:
            self._refuse_shared_sessions(connection)
            connection.execute(session_settings(connection.info.server_version).encode())
            if migrated:
                migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _refuse_shared_sessions(self, connection: Connection) -> None:
        """It sets nothing. A proxy makes up a process id, and then two clients must not share one."""
        if not self.external_url or self.external_url in _keeps_sessions:
            return
        if (own := _process(connection)) == connection.info.backend_pid:
            return
        with closing(self._connected()) as other:
            for _ in range(3):  # a pool gives its processes in turn, or else the one that was last used
                if _process(connection) != own or _process(other) == own:
                    raise UsageError(_POOLED)
        _keeps_sessions.add(self.external_url)

    def _connected(self) -> Connection:
        url = self.url()
        defaults = {"connect_timeout": 20, "fallback_application_name": "marketdata", "keepalives_idle": 60}
        unset = {key: value for key, value in defaults.items() if key not in conninfo_to_dict(url)}
        try:
            return psycopg.connect(
                url, autocommit=True, prepare_threshold=None, client_encoding="UTF8", **unset
            )
        except psycopg.Error as error:
            where = URL_VARIABLE if self.external_url else f"the private server in {self.home}"
            raise DatabaseError(f"Cannot connect to PostgreSQL ({where}): {error}") from None

    @contextmanager
    def connect(self, *, migrated: bool = True) -> Iterator[Connection]:
        """As `open`, closed on leaving, with psycopg's errors turned into `DatabaseError`."""
        with database_errors(), closing(self.open(migrated=migrated)) as connection:
            yield connection


def _process(connection: Connection) -> int:
    return connection.execute("SELECT pg_backend_pid()").fetchall()[0][0]


@contextmanager
def database_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise DatabaseError(f"PostgreSQL: {error}") from error
