"""Changes to a session that call no model: its labels, its instructions, and an added message."""

from dataclasses import dataclass
from typing import Any

from app.errors import Conflict
from app.providers import wire_for
from app.services.conversation.conversations import Conversation, Conversations
from app.services.conversation.messages import numbered, transcript_of, with_tags_escaped
from app.services.model_calls.targets import Targets
from app.services.prefix import instructions
from app.services.runtime.heavy import off_loop
from app.services.runtime.leases import Leases
from app.services.tools import rounds
from app.store import sessions, transcript
from app.store.database import Database
from app.store.tx import Tx
from app.values.base import Clock, Value
from app.values.epochs import Mode
from app.values.messages import Message
from app.values.sessions import Caller, Session, TranscriptRow


class SessionChange(Value):
    labels: dict[str, Any] = {}
    """A new `title` or `metadata`, which the model never sees."""
    instructions: str | None = None
    mode: Mode = Mode.APPEND


@dataclass
class SessionEdits:
    database: Database
    leases: Leases
    conversations: Conversations
    targets: Targets
    clock: Clock

    async def change(self, caller: Caller, session_id: str, change: SessionChange) -> Session:
        """Change a session's labels or instructions. Only new instructions wait for the turns ahead."""

        def relabel(tx: Tx) -> Session:
            sessions.lock(tx, session_id)
            session = sessions.get(tx, session_id, caller.tenant).replace(**change.labels)
            session.require_native()
            if "title" in change.labels:
                session = session.replace(title_state="settled")
            sessions.set_labels(tx, session)
            return session

        if change.instructions is None:
            return await self.database.write(relabel)
        async with self.leases.hold(session_id, caller.tenant) as (lease, snapshot):
            stored = await self.conversations.load_open(snapshot)
            setup = instructions.updated(stored.setup, change.instructions, change.mode)
            await self.conversations.save(lease, stored, stored.replace(setup=setup), relabel)
            return await self.database.read(lambda tx: sessions.get(tx, session_id, caller.tenant))

    async def add_message(self, caller: Caller, session_id: str, message: Message) -> TranscriptRow:
        """Append a message to the log and transcript. The next request sends it after what is cached."""
        async with self.leases.hold(session_id, caller.tenant) as (lease, snapshot):
            stored = await self.conversations.load_open(snapshot)
            changed, rows = await off_loop(len(message.text), self._with_message, stored, message)
            await self.conversations.save(
                lease, stored, changed, lambda tx: transcript.append(tx, session_id, rows)
            )
        return rows[-1]

    def _with_message(
        self, stored: Conversation, message: Message
    ) -> tuple[Conversation, tuple[TranscriptRow, ...]]:
        state, now = stored.state, self.clock()
        if state.awaits_client:
            detail = "The model waits for tool_results or approvals. Send those, or a turn with input, first."
            raise Conflict("requires_action", detail)
        kind = state.kind or self.targets.provider(stored.pinned_version.config).kind
        wire = stored.wire if stored.prefix else wire_for(kind)
        entries = map(wire.encode, (*rounds.closing_messages(state), with_tags_escaped(message)))
        lines = (*rounds.closing_lines(state), *transcript_of(message))
        rows = numbered(lines, now, after=state.last_message_number)
        changed = stored.replace(session=stored.session.replace(updated_at=now)).extended(list(entries))
        return changed.with_state(kind=kind, round=(), last_message_number=rows[-1].number), rows
