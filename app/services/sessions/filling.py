"""Stores a new session's history in short transactions, so that others can write between them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from app.errors import NotFound, StoreUnavailable
from app.services.runtime.jobs import Jobs
from app.settings import MIB
from app.store import erasure, jobs, log, sessions, transcript, turns
from app.store.database import Database
from app.store.tx import Tx
from app.values.base import Clock, Value
from app.values.messages import Entry
from app.values.sessions import Session, TranscriptRow
from app.values.turns import Turn

T = TypeVar("T")
_Step = Callable[[Tx, Session], None]

BATCH_ROWS = 500
BATCH_BYTES = 4 * MIB
_STEPS_AT_ONCE = 3
"""An ordinary history has one batch each of messages, turns and log entries."""
_UNFINISHED = "unfinished_import"
_ABANDONED_SECONDS = 60


class History(Value):
    entries: Sequence[Entry] = ()
    lines: Sequence[TranscriptRow] = ()
    turns: Sequence[Turn] = ()

    def steps(self) -> list[_Step]:
        """Return the batches of writes. The log comes last, since the session is unusable without it."""
        return [
            *(partial(_write_lines, batch) for _, batch in _batches(self.lines, _size_of_line)),
            *(partial(_write_turns, batch) for _, batch in _batches(self.turns, lambda turn: 0)),
            *(partial(_write_log, *each) for each in _batches(self.entries, lambda e: len(e.fragment))),
        ]


class Filling:
    """Writes a history in batches, and erases a session that an error or a crash leaves half written."""

    def __init__(self, database: Database, background: Jobs, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        background.handlers[_UNFINISHED] = lambda job: self._erase(job.session_id, job.id)

    async def store(
        self, insert: Callable[[Tx], Session], history: History, finish: Callable[[Tx, Session], T]
    ) -> T:
        """Store a session and its history. `insert` runs in the first transaction, `finish` in the last."""
        steps = history.steps()

        def end(tx: Tx, session: Session) -> T:
            for step in steps:
                step(tx, session)
            return finish(tx, session)

        if len(steps) <= _STEPS_AT_ONCE:
            return await self._database.write(lambda tx: end(tx, insert(tx)))

        def begin(tx: Tx) -> tuple[Session, str]:
            session = insert(tx)
            return session, jobs.schedule(tx, session.id, _UNFINISHED, self._clock() + _ABANDONED_SECONDS)

        session, job_id = await self._database.write(begin)

        def go_on(step: _Step, tx: Tx) -> None:
            sessions.lock(tx, session.id)
            if not jobs.postpone(tx, session.id, job_id, self._clock() + _ABANDONED_SECONDS):
                raise NotFound("session", session.id)
            step(tx, session)

        def complete(tx: Tx) -> T:
            go_on(lambda tx, _: None, tx)
            jobs.withdraw(tx, session.id, job_id)
            return end(tx, session)

        try:
            while len(steps) > 1:
                await self._database.write(partial(go_on, steps.pop(0)))
            return await self._database.write(complete)
        except Exception:
            with suppress(StoreUnavailable):  # the job is still due
                await self._erase(session.id, job_id)
            raise

    async def _erase(self, session_id: str, job_id: str) -> None:
        def erase(tx: Tx) -> None:
            sessions.lock(tx, session_id)
            if jobs.withdraw(tx, session_id, job_id):
                erasure.erase_session(tx, sessions.get(tx, session_id, None))

        await self._database.write(erase)
        await self._database.scrub()


def _batches(items: Sequence[T], size_of: Callable[[T], int]) -> Iterator[tuple[int, Sequence[T]]]:
    """Yield batches of the items, each with the index of its first item."""
    start = size = 0
    for stop, item in enumerate(items, 1):
        size += size_of(item)
        if stop - start == BATCH_ROWS or size >= BATCH_BYTES or stop == len(items):
            yield start, items[start:stop]
            start, size = stop, 0


def _size_of_line(line: TranscriptRow) -> int:
    return len(line.message.text) + sum(each.size for each in line.message.attachments)


def _write_lines(lines: Sequence[TranscriptRow], tx: Tx, session: Session) -> None:
    transcript.write(tx, session.id, lines)


def _write_turns(imported: Sequence[Turn], tx: Tx, session: Session) -> None:
    turns.restore(tx, session, [turn.replace(session_id=session.id) for turn in imported])


def _write_log(start: int, entries: Sequence[Entry], tx: Tx, session: Session) -> None:
    log.write(tx, session.id, session.state.generation, entries, start)
