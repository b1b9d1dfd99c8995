"""The stored records of a session's turns: reading them, and giving one a score."""

from app.errors import NotFound
from app.store import feedback, sessions, transcript, turns
from app.store.database import Database
from app.store.tx import Tx
from app.values.sessions import Caller, TranscriptRow
from app.values.turns import Feedback, FeedbackQuery, ScoredTurn, Turn


class TurnRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, caller: Caller, session_id: str, turn_id: str) -> Turn:
        return await self._database.read(lambda tx: _get(tx, caller, session_id, turn_id))

    async def page(
        self, caller: Caller, session_id: str, after: str | None, limit: int, *, newest_first: bool = False
    ) -> list[Turn]:
        def read(tx: Tx) -> list[Turn]:
            sessions.get(tx, session_id, caller.tenant)
            return turns.page(tx, session_id, after, limit, newest_first=newest_first)

        return await self._database.read(read)

    async def rows(self, turn: Turn) -> list[TranscriptRow]:
        """Return the messages that the turn has stored, even if they have left the history since."""
        return await self._database.read(lambda tx: transcript.of_turn(tx, turn))

    async def approval_ids(self, session_id: str) -> frozenset[str]:
        """Return the ids of all the calls that the session has ever put up for approval."""
        return await self._database.read(lambda tx: turns.approval_ids(tx, session_id))

    async def scored(
        self, caller: Caller, query: FeedbackQuery, after: str | None, limit: int
    ) -> list[ScoredTurn]:
        """Return a page of the turns that have feedback, newest first. A tenant gets only its own."""
        return await self._database.read(lambda tx: feedback.page(tx, caller.tenant, query, after, limit))

    async def give_feedback(self, caller: Caller, session_id: str, turn_id: str, given: Feedback) -> Turn:
        """Store feedback on a turn, in place of any that it had."""

        def write(tx: Tx) -> Turn:
            sessions.get(tx, session_id, caller.tenant).require_native()
            turn = _get(tx, caller, session_id, turn_id)
            turns.set_feedback(tx, session_id, turn_id, given)
            return turn.replace(feedback=given)

        return await self._database.write(write)


def _get(tx: Tx, caller: Caller, session_id: str, turn_id: str) -> Turn:
    sessions.get(tx, session_id, caller.tenant)
    if (turn := turns.find(tx, session_id, turn_id)) is None:
        raise NotFound("turn", turn_id)
    return turn
