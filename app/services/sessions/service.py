"""Creating, reading, ending and erasing sessions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from app.errors import Invalid, NotFound
from app.providers import wire_for
from app.services.conversation import inline_system
from app.services.conversation.conversations import Conversations
from app.services.conversation.hooks import Hooks
from app.services.conversation.messages import numbered, transcript_of, with_tags_escaped
from app.services.conversation.text_files import work_in_history
from app.services.model_calls.targets import Targets
from app.services.profiles import epochs
from app.services.profiles.service import Profiles
from app.services.runtime.heavy import off_loop
from app.services.runtime.leases import Leases
from app.services.runtime.rates import Rates
from app.services.sessions.filling import Filling, History
from app.services.tools.toolsets import check_offered
from app.store import blocks, chats, erasure, notices, sessions, transcript, unused
from app.store.database import Database
from app.store.tx import Tx
from app.values.attachments import Attached
from app.values.base import Clock, Value, dumps, new_id
from app.values.messages import Message, Role
from app.values.profile import Kind
from app.values.sessions import (
    DEFAULT,
    Caller,
    Notice,
    OpenCall,
    Session,
    Setup,
    State,
    TranscriptRow,
    message_id,
)

_BATCH = 1000


class NewSession(Value):
    profile: str = DEFAULT
    user: str | None = None
    setup: Setup = Setup()
    metadata: dict[str, Any] = {}
    key: str | None = None
    chat_id: str | None = None
    history: tuple[Message, ...] = ()
    """Messages to start from, in an order that providers accept. The last may have open calls."""
    title: str | None = None
    affinity: str | None = None
    for_warming: bool = False
    """Whether nobody may ever write in it. Until somebody does, it is hidden and due to be erased."""


class Draft(Value):
    """A checked session that is ready to be inserted."""

    session: Session
    setup: Setup
    history: History
    admit: Callable[[Tx], None] | None = None
    """Counts it against a browser's rate, or raises 429."""
    for_warming: bool = False

    def insert(self, tx: Tx) -> bool:
        """Insert the session without its history. Returns False if its conversation key is taken."""
        session = self.session
        if not sessions.insert(tx, session):
            return False
        if self.for_warming:  # which has a rate of its own, so that it never keeps a chat from starting
            unused.mark(tx, session.id, session.created_at)
        elif self.admit is not None:
            self.admit(tx)
        blocks.put_setup(tx, session.id, self.setup)
        return True


@dataclass
class Sessions:
    database: Database
    profiles: Profiles
    targets: Targets
    leases: Leases
    conversations: Conversations
    hooks: Hooks
    filling: Filling
    rates: Rates
    clock: Clock

    async def create(
        self, caller: Caller, new: NewSession, adopt: Callable[[Tx, Session], None] | None = None
    ) -> Session:
        """Create a session. `adopt` runs in the transaction that inserts it."""
        draft = await self.draft(caller, new)

        def insert(tx: Tx) -> Session:
            draft.insert(tx)
            if adopt is not None:
                adopt(tx, draft.session)
            return draft.session

        return await self.filling.store(insert, draft.history, lambda _, session: session)

    async def draft(self, caller: Caller, new: NewSession) -> Draft:
        """Check a new session. A user's is always that user's, on the profile that their token opens."""
        if caller.browser is not None:
            new = new.replace(profile=caller.browser.profile, user=caller.browser.user)
        config = (await self.profiles.default(new.profile, caller.own_tenant)).config
        kind = self.targets.provider(config).kind
        check_offered(config, new.setup.toolsets)
        if new.setup.model is not None:
            self.targets.check_model(config, kind, new.setup.model)

        now, session_id = self.clock(), new_id("ses")
        setup = new.setup.replace(tools=tuple(sorted(new.setup.tools, key=lambda tool: tool.name)))
        history = await off_loop(work_in_history(new.history), _encoded, new.history, kind, now)
        entries = history.entries
        state = State(setup=blocks.block_id(dumps(setup)), affinity=new.affinity)
        if entries:
            open_calls = tuple(OpenCall(call, for_client=True) for call in new.history[-1].calls)
            replies = [index for index, entry in enumerate(entries) if entry.role is Role.ASSISTANT]
            state = state.replace(
                kind=kind,
                length=len(entries),
                last_message_number=len(history.lines),
                round=open_calls,
                cached_length=max(replies, default=0),
            )
        session = Session(
            id=session_id,
            tenant=caller.own_tenant,
            profile=new.profile,
            user=new.user,
            key=new.key,
            chat_id=new.chat_id,
            lineage=session_id,
            bucket=epochs.bucket_of(caller.own_tenant, new.user, session_id),
            metadata=new.metadata,
            created_at=now,
            started_at=now,
            updated_at=now,
            state=state,
            title=new.title,
        )
        admit = partial(self.rates.admit_session, session=session, config=config) if caller.browser else None
        return Draft(session, setup, history, admit, new.for_warming)

    async def check_model(self, caller: Caller, profile: str, model: str | None) -> None:
        """Refuse a model that a new session of the profile could not run on."""
        if model is not None:
            config = (await self.profiles.default(profile, caller.own_tenant)).config
            self.targets.check_model(config, self.targets.provider(config).kind, model)

    async def check_toolsets(self, caller: Caller, profile: str, toolsets: tuple[str, ...] | None) -> None:
        if toolsets:
            check_offered((await self.profiles.default(profile, caller.own_tenant)).config, toolsets)

    async def get(self, caller: Caller, session_id: str) -> Session:
        return await self.database.read(lambda tx: sessions.get(tx, session_id, caller.tenant))

    async def page(
        self,
        caller: Caller,
        before: str | None,
        limit: int,
        *,
        user: str | None = None,
        by_activity: bool = False,
        **filters: str | None,
    ) -> list[Session]:
        """List sessions, newest first after the id `before`, or by activity after an `activity_cursor`.

        The other `filters` are `profile`, `status`, `version` and `key`. A user finds only their own.
        """
        filters |= {"tenant": caller.tenant, "user_id": user}
        if caller.browser is not None:
            own = {"user_id": caller.browser.user, "profile": caller.browser.profile, "kind": "native"}
            if any(filters.get(name) not in (None, value) for name, value in own.items()):
                return []
            filters |= own
        if by_activity:
            place = None if before is None else _activity_place(before)
            return await self.database.read(lambda tx: sessions.page_by_activity(tx, place, limit, **filters))
        return await self.database.read(lambda tx: sessions.page(tx, before, limit, **filters))

    async def messages(
        self, caller: Caller, session_id: str, after: int, limit: int, *, newest_first: bool = False
    ) -> list[TranscriptRow]:
        """Return a page of the transcript. `after` is a message's number, or 0 for the first page."""
        end = (await self.get(caller, session_id)).state.last_message_number + 1
        low, high = (1, min(after or end, end)) if newest_first else (after + 1, end)
        return await self.database.read(
            lambda tx: transcript.page_for_reading(
                tx, session_id, low, high, limit, newest_first=newest_first
            )
        )

    async def attachment(self, caller: Caller, session_id: str, number: int, index: int) -> Attached:
        await self.get(caller, session_id)
        message = await self.database.read(lambda tx: transcript.whole(tx, session_id, number))
        if message is None or index >= len(message.attachments) or message.attachments[index].url:
            raise NotFound("attachment", f"{message_id(number)}/{index}")
        return message.attachments[index]

    async def notices(self, caller: Caller, session_id: str, after: str | None, limit: int) -> list[Notice]:
        await self.get(caller, session_id)
        return await self.database.read(lambda tx: notices.page(tx, session_id, after, limit))

    async def end(self, caller: Caller, session_id: str) -> Session:
        """End a session once the turns ahead have finished. Ending it twice is harmless."""
        async with self.leases.hold(session_id, caller.tenant) as (lease, snapshot):
            if snapshot.session.status == "ended":
                return snapshot.session
            await self.leases.write(lease, lambda tx: sessions.end(tx, session_id, self.clock()))
        return await self.ended(snapshot.session)

    async def delete(self, caller: Caller, session_id: str, *, scrub: bool = True) -> None:
        """Erase the session, with every other branch of its chat on `/v1`, and stop their turns.

        Without `scrub`, the caller runs `Database.scrub` after its last erasure.
        """
        chat = await self.database.read(lambda tx: chats.of_session(tx, session_id))
        branches = partial(chats.session_ids, chat=chat, tenant=caller.tenant, limit=_BATCH)
        if not (left := await self.database.read(branches)):
            raise NotFound("session", session_id)
        while left:  # a request can fork a session until that one is gone
            # The id that was given goes last, so that it still serves if this is cut short.
            for each in sorted(left, key=lambda each: each == session_id):
                with suppress(NotFound):
                    await self._erase(each)
            left = await self.database.read(branches)
        if scrub:
            await self.database.scrub(at_once=caller.browser is None)

    async def _erase(self, session_id: str) -> None:
        async with self.leases.hold(session_id, None, interrupt=True) as (lease, snapshot):
            await self.leases.write(lease, lambda tx: erasure.erase_session(tx, snapshot.session))
        await self.ended(snapshot.session)

    async def ended(self, session: Session) -> Session:
        """Clear the caches and run the hooks, after the commit that ended or erased `session`."""
        self.conversations.forget(session.id)
        for forget in self.hooks.session_closed:
            forget(session.id)
        ended = session.replace(status="ended")
        if session.status == "open" and session.state.started:
            for hook in self.hooks.session_ended:
                await hook(ended)
        return ended


def _encoded(messages: Sequence[Message], kind: Kind, now: float) -> History:
    shown = (line for message in messages for line in transcript_of(message))
    return History(
        [wire_for(kind).encode(with_tags_escaped(message)) for message in inline_system.sendable(messages)],
        numbered(shown, now),
    )


def activity_cursor(session: Session) -> str:
    return f"{session.updated_at!r}_{session.id}"


def _activity_place(cursor: str) -> tuple[float, str]:
    at, _, session_id = cursor.partition("_")
    try:
        return float(at), session_id
    except ValueError:
        raise Invalid("invalid_request", "cursor: this is no next_cursor of this list.") from None
