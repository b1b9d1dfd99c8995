"""Sends several statements to PostgreSQL in one round trip, through libpq's pipeline mode.

psycopg's own pipeline does not do here, for two reasons. It ends with a Flush, for which PgBouncer lends a
connection that nothing gives back. And it has one Sync for all its statements, while the server times a
silent client only after a Sync, so a replica that froze halfway would keep its locks.
"""

import itertools
import selectors
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from psycopg import Connection, Error, errors, pq
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, PyFormat, Transformer
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import Int8BinaryDumper

from app.store.tx import Outcome

_MOST_PREPARED = 256
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
"""Unlike the default selector, these hold no file descriptor, which would outlive the connection."""
_Signature = tuple[bytes, tuple[int, ...]]
"""A statement's SQL, and the types of its parameters."""


@dataclass
class Statement:
    signature: _Signature
    values: Sequence[Buffer | None]
    formats: Sequence[int] | None
    outcome: Outcome | Error | None = None
    """None until it has been sent."""


class Pipeline:
    """One connection's pipeline. It `prepares` each statement at its first use, unless told not to."""

    def __init__(self, connection: Connection[Any], *, prepares: bool) -> None:
        self._libpq = connection.pgconn
        self._most_prepared = _MOST_PREPARED if prepares else 0
        self._prepared: dict[_Signature, bytes] = {}
        self._numbers = itertools.count()
        adapters = AdaptersMap(connection.adapters)
        adapters.register_dumper(int, Int8BinaryDumper)  # or a number's size would change the signature
        self._types = Transformer(adapters)
        self._selector = _Selector()
        self._selector.register(self._libpq.socket, selectors.EVENT_READ)

    def statement(self, sql: bytes, parameters: Sequence[Any] = ()) -> Statement:
        values = self._types.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
        return Statement((sql, self._types.types or ()), values, self._types.formats)

    def send(self, statements: Sequence[Statement]) -> None:
        """Run the statements, and give each its outcome. If this raises, the connection has been closed."""
        try:
            self._libpq.enter_pipeline_mode()
            preparing = [self._put(statement) for statement in statements]
            self._write()
            for statement, is_new in zip(statements, preparing, strict=True):
                statement.outcome = self._outcome(statement, is_new)
            self._libpq.exit_pipeline_mode()
        except BaseException:
            self._libpq.finish()
            raise

    def _put(self, statement: Statement) -> bool:
        """Add a statement to the pipeline, and return whether it is being prepared with this."""
        libpq, signature, binary = self._libpq, statement.signature, pq.Format.BINARY
        sql, types = signature
        # A prepared BEGIN fails once it has been dropped, and each statement behind it would commit alone.
        may_prepare = sql != b"BEGIN" and len(self._prepared) < self._most_prepared
        if is_new := may_prepare and signature not in self._prepared:
            self._prepared[signature] = b"warmprefix_%d" % next(self._numbers)
            libpq.send_prepare(self._prepared[signature], sql, types)
        if name := self._prepared.get(signature):
            libpq.send_query_prepared(name, statement.values, statement.formats, binary)
        else:
            libpq.send_query_params(sql, statement.values, types, statement.formats, binary)
        libpq.pipeline_sync()
        return is_new

    def _write(self) -> None:
        """Write what the socket had no room for. The server may need its answers read before it reads on."""
        while self._libpq.flush():
            self._selector.modify(self._libpq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._selector.select()
            self._selector.modify(self._libpq.socket, selectors.EVENT_READ)
            self._libpq.consume_input()

    def _outcome(self, statement: Statement, is_new: bool) -> Outcome | Error:
        results = list(iter(self._next_result, None))
        failed = next((each for each in results if each.status == pq.ExecStatus.FATAL_ERROR), None)
        if failed is None:
            return self._read(results[-1])
        error = errors.error_from_result(failed)
        if is_new and failed is results[0]:  # it could not be prepared
            self._prepared.pop(statement.signature, None)
        elif isinstance(error, errors.InvalidSqlStatementName) and statement.signature in self._prepared:
            self._prepared.clear()  # psycopg drops them all after its own rollback
        return error

    def _next_result(self) -> PGresult | None:
        """Wait for the next result, and return None at a statement's Sync."""
        while self._libpq.status == pq.ConnStatus.OK:
            if self._libpq.is_busy():
                self._selector.select()
                self._libpq.consume_input()
            elif (result := self._libpq.get_result()) is not None:
                return None if result.status == pq.ExecStatus.PIPELINE_SYNC else result
        raise errors.OperationalError("the connection is lost")

    def _read(self, result: PGresult) -> Outcome:
        if not result.ntuples:
            return result.command_tuples or 0, (), []
        names = [(result.fname(column) or b"").decode() for column in range(result.nfields)]
        self._types.set_pgresult(result)
        rows = self._types.load_rows(0, result.ntuples, tuple)
        self._types.set_pgresult(None)
        return result.command_tuples or 0, names, rows
