"""Sets each PostgreSQL connection up, whether it leads to the server or to a pooler such as PgBouncer.

A pooler in transaction mode lends a server's connection for one transaction. Whatever is left on it, a
setting or a prepared statement, reaches other clients and is missing from our next transaction.
"""

from typing import Any

from psycopg import Connection

_LEAST_LOCK_WAIT_MS = 5000


def is_pooled(connection: Connection[Any]) -> bool:
    """Tell whether a pooler answered. It greets its clients with a process id that it made up."""
    return connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,)


def set_up(connection: Connection[Any], *, lease_seconds: float, timeout: float) -> str | None:
    """Put time limits on a new connection or, behind a pooler, return the SQL that begins each transaction.

    A pipeline would save a read its BEGIN and COMMIT. But psycopg ends one with a Flush, for which PgBouncer
    lends a connection that nothing gives back.
    """
    connection.autocommit = True
    if is_pooled(connection):
        connection.prepare_threshold = None
        return f"BEGIN; {_limits(lease_seconds, timeout, local=True)}"
    connection.execute(_limits(lease_seconds, timeout, local=False))
    return None


def _limits(lease_seconds: float, timeout: float, *, local: bool) -> str:
    """Return a statement that sets the limits for the session or, if `local`, for the transaction.

    A replica that freezes inside a transaction must lose its row locks along with its leases. And the server
    would go on with a statement whose connection was cut at its deadline. An operator's own limit on
    statements stays.
    """
    lease = int(max(lease_seconds, 1) * 1000)
    return f"""SELECT set_config('idle_in_transaction_session_timeout', '{lease}', {local}),
        set_config('lock_timeout', '{max(2 * lease, _LEAST_LOCK_WAIT_MS)}', {local}),
        CASE current_setting('statement_timeout') WHEN '0'
            THEN set_config('statement_timeout', '{int(timeout * 1000)}', {local}) END"""
