"""Connections and transactions on PostgreSQL, whether they reach the server or a pooler such as PgBouncer.

A pooler in transaction mode lends a server's connection for one transaction. Whatever is left on it, a
setting or a prepared statement, reaches other clients and is missing from our next transaction.
"""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from psycopg import Connection, Error
from psycopg.pq import TransactionStatus
from sqlalchemy import Engine, PoolProxiedConnection

from app.store.orm import CLOCKS
from app.store.pipeline import Pipeline, Statement
from app.store.tx import Outcome, Result, Row, Tx, WrongAssumption

T = TypeVar("T")
_LEAST_LOCK_WAIT_MS = 5000
_UNICODE = ("UTF8", "SQL_ASCII")  # the second stores whatever bytes it is given


def is_pooled(connection: Connection[Any]) -> bool:
    """Tell whether a pooler answered. It greets its clients with a process id that it made up."""
    return connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,)


def set_up(connection: Connection[Any], *, lease_seconds: float, timeout: float) -> dict[str, Any]:
    """Set a new connection up, and return what its transactions need to know.

    The time limits are put on the connection or, behind a pooler, on each transaction.
    """
    connection.autocommit = True
    pooled = is_pooled(connection)
    limits = _limits(lease_seconds, timeout, local=pooled)
    if pooled:
        connection.prepare_threshold = None
    else:
        connection.execute(limits)
    return {
        "pipeline": Pipeline(connection, prepares=not pooled),
        "limits": limits if pooled else None,
        "holds_unicode": connection.info.parameter_status("server_encoding") in _UNICODE,
    }


class PostgresTx(Tx):
    """Holds plain statements back until a result is needed, so that they share a round trip."""

    sqlite = False

    def __init__(self, engine: Engine, pooled: PoolProxiedConnection, *, trusting: bool) -> None:
        super().__init__(engine, pooled)
        self._pipeline: Pipeline = pooled.info["pipeline"]
        self.holds_unicode = pooled.info["holds_unicode"]
        self._trusting = trusting
        self._waiting: list[Statement] = []
        self._assumed: list[tuple[object, Callable[[], object]]] = []

    def run(self, sql: str, /, **parameters: Any) -> Result:
        numbered, names = _for_postgresql(sql)
        statement = self._pipeline.statement(numbered, [parameters[name] for name in names])
        self._waiting.append(statement)
        return Result(lambda: self._outcome(statement))

    def run_many(self, sql: str, rows: Iterable[Row]) -> Result:
        results = [self.run(sql, **row) for row in rows]
        return Result(lambda: (sum([result.count() for result in results]), (), []))

    def assume(self, usual: T, actual: Callable[[], T]) -> T:
        if not self._trusting:
            return actual()
        self._assumed.append((usual, actual))
        return usual

    def flush(self) -> None:
        statements, assumed = self._waiting, self._assumed
        self._waiting, self._assumed = [], []
        if statements:
            self._pipeline.send(statements)
        error = next((each.outcome for each in statements if isinstance(each.outcome, Error)), None)
        for statement in statements:
            if isinstance(statement.outcome, Error):  # the later ones failed only because the first did
                statement.outcome = error
        # First, since a wrong assumption may be what made a later statement fail.
        if any(actual() != usual for usual, actual in assumed):
            raise WrongAssumption
        if error is not None:
            raise error

    def begin(self, *, reads: bool) -> None:
        """Begin, unless this is a read on a connection with limits. Each statement has its own snapshot."""
        limits = self._pooled.info["limits"]
        if limits or not reads:
            self.run("BEGIN")
        if limits:
            self.run(limits)

    def prepare_commit(self) -> None:
        """Send the waiting statements ahead of the COMMIT, if they hold an assumption or are the first.

        A pooled connection may have died while it was idle, and a COMMIT that fails on it cannot be repeated.
        """
        if self._assumed or not self._is_open:
            self.flush()

    def commit(self) -> None:
        self._end("COMMIT")

    def rollback(self) -> None:
        self._waiting, self._assumed = [], []
        self._end("ROLLBACK")

    @property
    def _is_open(self) -> bool:
        return bool(self._connection.pgconn.transaction_status != TransactionStatus.IDLE)

    def _end(self, command: str) -> None:
        if self._is_open:
            self.run(command)
            self.flush()

    def _outcome(self, statement: Statement) -> Outcome:
        if statement.outcome is None:
            self.flush()
        if isinstance(statement.outcome, Error):
            raise statement.outcome
        assert statement.outcome is not None, "its transaction was rolled back"
        return statement.outcome


@functools.lru_cache(maxsize=1024)
def _for_postgresql(sql: str) -> tuple[bytes, list[str]]:
    """Return the statement with numbered parameters, and their names in that order."""
    sql = re.sub(r"\bIN (:\w+)", r"= ANY(\1)", sql.replace("NOW()", CLOCKS["postgresql"]))
    names = list(dict.fromkeys(re.findall(r":(\w+)", sql)))
    return re.sub(r":(\w+)", lambda found: f"${names.index(found[1]) + 1}", sql).encode(), names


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
