"""Step 7 of a turn: store its progress. The commit that ends a turn also hands its lease on."""

from collections.abc import Callable
from dataclasses import dataclass

from app.services.conversation.conversations import Conversation, Conversations, write_changes
from app.services.conversation.hooks import Hooks
from app.services.model_calls.ledger import Ledger
from app.services.model_calls.parity import is_cold
from app.services.runtime.leases import Lease
from app.services.turns.progress import Progress, settled
from app.store import blocks, calls, notices, session_queue, transcript, turns, uptakes
from app.store.database import Database
from app.store.tx import Tx
from app.values.sessions import State
from app.values.turns import LedgerEntry, Turn

Finishing = Callable[[Tx, Conversation, Turn], None]


@dataclass
class Commits:
    database: Database
    conversations: Conversations
    ledger: Ledger
    hooks: Hooks

    async def save(
        self, lease: Lease, stored: Conversation, progress: Progress, finishing: Finishing | None
    ) -> tuple[Conversation, Turn]:
        """Store everything in one transaction. `finishing` runs inside it, if the turn ends there."""
        if stored.replaces is not None:
            stored = stored.replaces
            progress = progress.replace(conversation=progress.conversation.replace(replaces=None))
        progress = settled(progress)
        warming = _warming_read(stored.state, progress.call.entry) if progress.call else None
        saved, turn = await self.database.write(
            lambda tx: self._write(tx, lease, stored, progress, warming, finishing)
        )
        self.conversations.remember(stored, saved)
        if progress.call is not None:
            self.ledger.count(progress.call)
        if warming is not None:
            self.ledger.count_followed()
        return saved, turn

    async def save_round(self, lease: Lease, stored: Conversation, progress: Progress) -> Conversation:
        """Store the decisions and results that come before a turn's first reply."""

        def append(tx: Tx) -> None:
            if progress.rows:
                transcript.append(tx, lease.session_id, progress.rows)

        return await self.conversations.save(lease, stored, progress.conversation, append)

    async def follows_a_refusal(self, turn: Turn) -> bool:
        """Return whether the provider rejected the session's turn before this one."""
        error = await self.database.read(lambda tx: turns.error_before(tx, turn.session_id, turn.id))
        return error is not None and error.code == "provider_rejected"

    def _write(
        self,
        tx: Tx,
        lease: Lease,
        stored: Conversation,
        progress: Progress,
        warming: int | None,
        finishing: Finishing | None,
    ) -> tuple[Conversation, Turn]:
        turn = progress.turn
        changed = progress.conversation
        if changed.prefix is not stored.prefix and (baseline := changed.state.baseline):
            # A repaired prefix was sent before it was stored.
            block = blocks.put_prefix(tx, turn.session_id, changed.pinned)
            changed = changed.with_state(baseline=baseline.replace(prefix=block))
        saved, unread_notices = write_changes(tx, lease, stored, changed)
        if turn.status.finished and unread_notices:
            turn = turn.replace(outcome=turn.outcome.replace(notices=notices.deliver(tx, turn.session_id)))
        turns.update(tx, turn, saved.state)  # first, so that the transcript can reuse the pages of its input
        if progress.last_kept is not None:
            transcript.rewind(tx, turn.session_id, progress.last_kept)
        if progress.replaced:
            turns.mark_replaced(tx, turn.session_id, list(progress.replaced), turn.id)
        if progress.rows:
            transcript.append(tx, turn.session_id, progress.rows, saved.log)
        if progress.call is not None:
            self.ledger.write(tx, progress.call)
        if warming is not None:
            calls.credit(tx, turn.session_id, warming, turn.id)
        if progress.note is not None:
            uptakes.add_note(tx, turn.session_id, saved.state.noted_epoch, progress.note)
        if turn.status.finished:
            for hook in (*self.hooks.turn_finishing, finishing):
                if hook is not None:
                    hook(tx, saved, turn)
            session_queue.release(tx, turn.session_id, lease.ticket)
        return saved, turn


def _warming_read(before: State, call: LedgerEntry) -> int | None:
    """Return the key of the warming that a turn's call has followed in time and without a break, if any."""
    warming, last, verdict = before.warming, before.baseline, call.verdict
    if warming is None or last is None or verdict is None or verdict.prefix == "new" or verdict.cause:
        return None
    return None if is_cold(call.at - last.at, last.lifetime) else warming.key
