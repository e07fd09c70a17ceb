"""Refusing a query that calls a function with a side effect, which a read-only transaction would allow.

Such functions take advisory locks, write to the WAL, end sessions, or run SQL that is given as text. The
server itself parses the query, so no spelling hides one, and it marks nearly all of them as volatile.
"""

import re

from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus

from resources.core.errors import UsageError
from resources.postgres.locks import Connection

ONLY_QUERIES = "`sql` runs one read-only query, such as a SELECT. `marketdata url` gives full access."
_COMMENTS = r"(?:\s|--[^\r\n]*+)*+"
_SHOW = re.compile(rf"{_COMMENTS}show\b", re.IGNORECASE)
_EXPLAIN = re.compile(
    rf"{_COMMENTS}explain\b\s*(?:\([\w\s,]*\)|(?:(?:analy[sz]e|verbose)\b\s*)*)", re.IGNORECASE
)
# Built in and volatile, but only because their answers change.
_HARMLESS = """^(random|random_normal|setseed|array_sample|array_shuffle|gen_random_uuid|uuidv[47]
    |clock_timestamp|timeofday|current_query|pg_sleep.*|pg_[a-z_]+_size|pg_partition_(tree|ancestors)
    |pg_is_in_recovery|pg_blocking_pids|pg_current_wal_.*)$"""
# Not marked as volatile, though they run other SQL or use up a transaction id.
_HARMFUL = """^(crosstab[0-9]?|connectby|xpath_table|(table|schema|database)_to_xml.*
    |txid_current|pg_current_xact_id)$"""
# The parse tree of the query, and of each view that it reads. PostgreSQL's own views have oids below 16384.
_CALLED = r"""
    WITH RECURSIVE trees (tree) AS (
        SELECT %s::text COLLATE "C"
        UNION
        SELECT ev_action::text FROM trees, regexp_matches(tree, ':relid\s+(\d+)', 'g') AS used (id)
        JOIN pg_class ON pg_class.oid = id[1]::oid AND relkind = 'v' AND pg_class.oid >= 16384
        JOIN pg_rewrite ON ev_class = pg_class.oid AND ev_type = '1'
    )
    SELECT proname, pg_proc.oid < 16384
    FROM trees, regexp_matches(tree, ':(?:funcid|opfuncid|aggfnoid|winfnoid)\s+(\d+)', 'g') AS called (id)
    JOIN pg_proc ON pg_proc.oid = id[1]::oid
    WHERE proname ~ ('(?x)' || %s)
        OR provolatile = 'v' AND NOT (pg_proc.oid < 16384 AND proname ~ ('(?x)' || %s))
    ORDER BY 1 LIMIT 1"""


def refuse_side_effects(connection: Connection, query: str, *, on_standby: bool) -> None:
    """`query` is known to be one statement. It is parsed, and is not run."""
    if _SHOW.match(query):
        return
    body = query[explain.end() :] if (explain := _EXPLAIN.match(query)) else query
    with connection.transaction(force_rollback=True):
        tree = _logged_tree(connection, body) if on_standby else _stored_tree(connection, body)
        connection.execute("SET LOCAL search_path = pg_catalog")
        found = connection.execute(_CALLED, [tree, _HARMFUL, _HARMLESS]).fetchone()
    if found:
        name, built_in = found
        own = "" if built_in else " If it is your own and only reads, declare it STABLE."
        raise UsageError(
            f"`sql` only reads, and {name}() may do more than that.{own} `marketdata url` gives full access."
        )


def parse(connection: Connection, query: str) -> None:
    """As the connection's unnamed statement."""
    parsed = connection.pgconn.prepare(b"", query.encode())
    if parsed.status != ExecStatus.COMMAND_OK:
        raise error_from_result(parsed)


def _stored_tree(connection: Connection, query: str) -> str:
    function = f"CREATE FUNCTION pg_temp.parsed() RETURNS void BEGIN ATOMIC {query}\n; END"
    connection.execute(function.encode(), binary=True)  # which allows only one statement
    stored = "SELECT prosqlbody::text FROM pg_catalog.pg_proc WHERE oid = 'pg_temp.parsed'::regproc"
    return connection.execute(stored).fetchall()[0][0]


def _logged_tree(connection: Connection, query: str) -> str:
    """A standby can store nothing, but it can report the tree, which then goes to its log too."""
    trees: list[str] = []
    connection.add_notice_handler(lambda notice: trees.append(notice.message_detail or ""))
    connection.execute("SET LOCAL client_min_messages = log; SET LOCAL debug_print_rewritten = on")
    trees.clear()
    parse(connection, query)
    tree = " ".join(trees)
    connection.execute("SET LOCAL debug_print_rewritten = off")
    if not re.match(r"\s*\(\s*\{QUERY\s+:commandType\s+1\s", tree):  # which is SELECT
        raise UsageError(ONLY_QUERIES)
    return tree
