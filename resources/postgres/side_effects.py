"""Refusing a query that calls a function with a side effect, which a read-only transaction would allow.

Such functions take advisory locks, write to the WAL, end sessions, or run SQL that is given as text. The
server itself parses the query, so no spelling hides one, and it marks nearly all of them as volatile.
"""

import re

from resources.core.errors import UsageError
from resources.postgres.locks import Connection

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
        SELECT prosqlbody::text FROM pg_proc WHERE oid = 'pg_temp.parsed'::regproc
        UNION
        SELECT ev_action::text FROM trees, regexp_matches(tree, ':relid (\d+)', 'g') AS used (id)
        JOIN pg_class ON pg_class.oid = id[1]::oid AND relkind = 'v' AND pg_class.oid >= 16384
        JOIN pg_rewrite ON ev_class = pg_class.oid AND ev_type = '1'
    )
    SELECT proname, pg_proc.oid < 16384
    FROM trees, regexp_matches(tree, ':(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') AS called (id)
    JOIN pg_proc ON pg_proc.oid = id[1]::oid
    WHERE proname ~ ('(?x)' || %s)
        OR provolatile = 'v' AND NOT (pg_proc.oid < 16384 AND proname ~ ('(?x)' || %s))
    ORDER BY 1 LIMIT 1"""


def refuse_side_effects(connection: Connection, query: str) -> None:
    """`query` is known to be one statement. It is parsed as the body of a function, and is not run."""
    if _SHOW.match(query):
        return
    body = query[explain.end() :] if (explain := _EXPLAIN.match(query)) else query
    with connection.transaction(force_rollback=True):
        parsed = f"CREATE FUNCTION pg_temp.parsed() RETURNS void BEGIN ATOMIC {body}\n; END"
        connection.execute(parsed.encode(), binary=True)  # which allows only one statement
        connection.execute("SET LOCAL search_path = pg_catalog")
        found = connection.execute(_CALLED, [_HARMFUL, _HARMLESS]).fetchone()
    if found:
        name, built_in = found
        own = "" if built_in else " If it is your own and only reads, declare it STABLE."
        raise UsageError(
            f"`sql` only reads, and {name}() may do more than that.{own} `marketdata url` gives full access."
        )
