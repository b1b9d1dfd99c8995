"""Sets each PostgreSQL connection up, whether it leads to the server or to a pooler such as PgBouncer.

A pooler in transaction mode lends a server's connection for one transaction. Whatever is left on it, a
setting or a prepared statement, reaches other clients and is missing from our next transaction.
"""

from typing import Any, Self

from psycopg import Connection, Cursor
from psycopg.pq import TransactionStatus

_LEAST_LOCK_WAIT_MS = 5000


def is_pooled(connection: Connection[Any]) -> bool:
    """Tell whether a pooler answered. It greets its clients with a process id that it made up."""
    return connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,)


def set_up(connection: Connection[Any], *, lease_seconds: float, timeout: float) -> str:
    """Put time limits on all that a new connection runs, and return the SQL that begins its transactions.

    The limits cost no round trip. A statement outside a transaction commits by itself.
    """
    connection.autocommit = True
    pooled = is_pooled(connection)
    limits = _limits(lease_seconds, timeout, local=pooled)
    if not pooled:
        connection.execute(limits)
        return "BEGIN"

    class LimitedCursor(Cursor[Any]):
        def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
            if query == begin or self.connection.info.transaction_status != TransactionStatus.IDLE:
                return super().execute(query, params, **options)
            # The statements of a pipeline are one transaction, and one round trip.
            with self.connection.pipeline():
                Cursor(self.connection).execute(limits)
                return super().execute(query, params, **options)

    begin = f"BEGIN; {limits}"
    connection.prepare_threshold = None
    connection.cursor_factory = LimitedCursor
    return begin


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
