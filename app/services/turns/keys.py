"""Conversation keys: a chat bot names a conversation, and gets its current session."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import TypeVar
from zoneinfo import ZoneInfo

from app.errors import Conflict, NotFound, Problem
from app.services.prefix import instructions
from app.services.prefix.setup_changes import SetupChange
from app.services.profiles.service import Profiles
from app.services.runtime.leases import Leases
from app.services.sessions.service import NewSession, Sessions
from app.services.turns.feeds import Feed
from app.services.turns.request import TurnRequest
from app.services.turns.service import Turns
from app.store import blocks, profiles, sessions, unused
from app.store.database import Database
from app.store.tx import Tx
from app.values.base import Clock
from app.values.profile import ProfileConfig
from app.values.sessions import Caller, Session, Setup

T = TypeVar("T")

_ATTEMPTS = 3


def reset_reason(config: ProfileConfig, last_turn_at: float, now: float) -> str | None:
    if config.reset is None:
        return None
    if config.reset.idle is not None and now - last_turn_at >= config.reset.idle:
        return "after a long pause"
    if config.reset.daily_at is not None:
        zone, at = ZoneInfo(config.timezone), time.fromisoformat(config.reset.daily_at)
        today = datetime.fromtimestamp(now, zone).date()
        resets = (datetime.combine(day, at, zone).timestamp() for day in (today, today - timedelta(days=1)))
        if any(last_turn_at < reset <= now for reset in resets):
            return "by the daily reset"
    return None


def _with_rules_of(old: Setup, new: NewSession, change: SetupChange, config: ProfileConfig) -> NewSession:
    """Keep the old instructions and the limit on toolsets through a reset, unless the turn has others."""
    setup = new.setup
    if change.appended_instructions is None:
        setup = setup.replace(instructions=instructions.wanted(old))
    if setup.toolsets is None and old.toolsets is not None:
        setup = setup.replace(toolsets=tuple(name for name in old.toolsets if name in config.toolsets))
    return new.replace(setup=setup, for_warming=False)  # erasing it would lose those


@dataclass
class ConversationKeys:
    database: Database
    profiles: Profiles
    leases: Leases
    sessions: Sessions
    turns: Turns
    clock: Clock

    async def submit(self, caller: Caller, new: NewSession, request: TurnRequest) -> Feed:
        """Submit a turn to the key's session. `new` names the key, and describes a new session for it."""
        if feed := await self.turns.repeated(caller.own_tenant, request.idempotency):
            return feed
        may_start = not (request.input.results or request.input.approvals)

        async def submit(session: Session) -> Feed:
            return await self.turns.submit(caller, session.id, request)

        return await self.with_session(caller, new, request.setup_change, submit, lambda _: may_start)

    async def with_session(
        self,
        caller: Caller,
        new: NewSession,
        change: SetupChange,
        act: Callable[[Session], Awaitable[T]],
        may_start: Callable[[Session | None], bool],
    ) -> T:
        """Act on the key's session. `may_start` says whether a new one may follow the one that it has."""
        await self.sessions.check_toolsets(caller, new.profile, change.toolsets)
        for _ in range(_ATTEMPTS):
            try:
                if session := await self._current(caller, new, change, may_start):
                    return await act(session)
            except Problem as problem:
                if problem.code not in ("session_ended", "session_not_found"):
                    raise
        raise Conflict("session_busy", "This key's session keeps being replaced. Try again.", retry_after=1)

    async def _current(
        self,
        caller: Caller,
        new: NewSession,
        change: SetupChange,
        may_start: Callable[[Session | None], bool],
    ) -> Session | None:
        """Return the key's session, started or reset if need be. None if another request got there first."""

        def read(tx: Tx) -> tuple[Session | None, str | None]:
            head = profiles.head(tx, new.profile)
            session = sessions.by_key(tx, caller.own_tenant, new.profile, new.key or "")
            return session, head.current_version if head else None

        session, version = await self.database.read(read)
        if session is None or version is None:
            if not may_start(None):
                raise NotFound("key", new.key)
            await self.sessions.check_model(caller, new.profile, change.model)
            draft = await self.sessions.draft(caller, new)
            return draft.session if await self.database.write(draft.insert) else None
        if not session.state.length and not await self._take_over(caller, session, new):
            return None
        if new.user not in (None, session.user):
            raise Conflict(
                "key_has_another_user", "user: this key's session has another user. Use another key."
            )
        config = (await self.profiles.version(new.profile, version)).config
        is_due = session.state.length and reset_reason(config, session.updated_at, self.clock())
        if is_due and may_start(session):
            await self.sessions.check_model(caller, new.profile, change.model)
            return await self._reset(caller, session, new.replace(user=session.user), change, config)
        return session

    async def _take_over(self, caller: Caller, session: Session, new: NewSession) -> bool:
        """Fit a session that was only warmed to what `new` would have started, or end it and return False."""

        def is_for_another(tx: Tx) -> bool:
            if not unused.is_unused(tx, session.id):
                return False
            given = instructions.wanted(blocks.get_setup(tx, session.state.setup))
            return new.user != session.user or new.setup.instructions not in ("", given)

        if await self.database.read(is_for_another):
            async with self.leases.hold(session.id, caller.tenant) as (lease, snapshot):
                if not await self.database.read(is_for_another):
                    return False
                await self.leases.write(lease, lambda tx: sessions.end(tx, session.id, self.clock()))
            await self.sessions.ended(snapshot.session)
            return False
        if session.state.warming is not None and new.metadata not in ({}, session.metadata):
            await self.database.write(lambda tx: sessions.set_metadata(tx, session.id, new.metadata))
        return True

    async def _reset(
        self, caller: Caller, old: Session, new: NewSession, change: SetupChange, config: ProfileConfig
    ) -> Session | None:
        async with self.leases.hold(old.id, caller.tenant) as (lease, snapshot):
            old = snapshot.session
            reason = reset_reason(config, old.updated_at, self.clock())
            if old.status != "open" or reason is None:
                return None
            note = f"The previous conversation was reset {reason}. This is a new one, without its messages."
            before = await self.database.read(lambda tx: blocks.get_setup(tx, old.state.setup))
            draft = await self.sessions.draft(caller, _with_rules_of(before, new, change, config))
            draft = draft.replace(
                session=draft.session.replace(state=draft.session.state.replace(opening_note=note))
            )

            def replace(tx: Tx) -> None:
                sessions.end(tx, old.id, self.clock())
                draft.insert(tx)

            await self.leases.write(lease, replace)
        await self.sessions.ended(old)
        return draft.session
