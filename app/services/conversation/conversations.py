"""Loads a session with its prefix and log, caches it in memory, and saves changes to it."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Self

from cachetools import LRUCache
from xxhash import xxh3_64_hexdigest

from app.errors import Conflict, SessionEnded, StoreUnavailable
from app.providers import Wire, wire_of
from app.services.profiles import epochs
from app.services.profiles.service import Profiles
from app.services.runtime.leases import Lease, LeaseLost
from app.services.runtime.metrics import Metrics
from app.store import blocks, log, session_queue, sessions, uptakes
from app.store import epochs as epoch_rows
from app.store.database import Database
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Value
from app.values.epochs import Head
from app.values.messages import Entry, Tool
from app.values.parity import Declared
from app.values.prefix import Prefix
from app.values.profile import Version
from app.values.sessions import Session, Setup, State

logger = logging.getLogger(__name__)

_ENTRY_OVERHEAD = 120
_LONGEST_TAIL = 64
"""A longer tail is read after the claim, so that the session's row is not locked meanwhile."""


class Conversation(Value):
    """A session with its prefix and log. It is immutable, so a ping or a summary can hold one safely."""

    session: Session
    setup: Setup
    prefix: Prefix | None
    log: tuple[Entry, ...]
    pinned_version: Version
    """The version that the prompt is built from."""
    current_version: Version
    """The profile as it stands now, which decides addresses, permissions and budgets."""
    head: Head
    newest_epoch: int
    replaces: "Conversation | None" = None
    """The stored conversation, while this one is a rewrite that only a turn's commit will store."""

    @property
    def state(self) -> State:
        return self.session.state

    @property
    def pinned(self) -> Prefix:
        if self.prefix is None:
            raise Conflict("no_prompt_yet", "This session has no prompt yet. Send it a turn first.")
        return self.prefix

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The pinned tools, of which there are none before the first prompt."""
        return self.prefix.pin.tools if self.prefix else ()

    @property
    def client_tools(self) -> dict[str, Tool]:
        """The tools that the client runs now, by name: the profile's, and over them the session's own."""
        declared = self.current_version.config.declared_tools if self.setup.has_frontend else {}
        return declared | {tool.name: tool for tool in self.setup.tools}

    @property
    def on_fallback(self) -> bool:
        return self.prefix is not None and self.prefix.settings.on_fallback

    @property
    def wire(self) -> Wire:
        return wire_of(self.pinned.settings)

    def with_state(self, **changes: Any) -> Self:
        return self.replace(session=self.session.replace(state=self.state.replace(**changes)))

    def extended(self, entries: Sequence[Entry]) -> Self:
        return self.replace(log=(*self.log, *entries)).with_state(length=len(self.log) + len(entries))

    def rewritten(self, entries: Sequence[Entry]) -> Self:
        """Start a new generation, named after the revision that will store it. The old one is kept."""
        return self.replace(log=tuple(entries)).with_state(
            generation=self.session.revision + 1, length=len(entries)
        )

    def with_log(self, entries: Sequence[Entry]) -> Self:
        """Return the conversation rewritten to these entries, or the same object if they are its log."""
        return self if tuple(entries) == self.log else self.rewritten(entries)

    def declaring(self, *causes: Declared) -> Self:
        return self.with_state(declared=tuple(dict.fromkeys((*self.state.declared, *causes))))


class _Warm(Value):
    revision: int
    state: State
    setup: Setup
    prefix: Prefix | None
    log: tuple[Entry, ...]
    log_bytes: int = 0

    def size(self) -> int:
        size = 1000 + self.log_bytes + len(self.setup.instructions)
        if (prefix := self.prefix) is not None:
            size += len(prefix.static) + len(prefix.session) + 4 * len(prefix.pin.rendered)
        return size


class Conversations:
    def __init__(self, database: Database, profiles: Profiles, metrics: Metrics, warm_bytes: int) -> None:
        self._database = database
        self._profiles = profiles
        self._lookups = metrics.lookups
        self._warm: LRUCache[str, _Warm] = LRUCache(warm_bytes, _Warm.size)

    def cached_state(self, session_id: str) -> State | None:
        warm = self._warm.get(session_id)
        return None if warm is None else warm.state

    async def load(self, snapshot: SessionSnapshot) -> Conversation:
        session = snapshot.session
        warm = self._warm.get(session.id)
        if warm is not None and warm.revision == session.revision:
            self._lookups.labels(session.profile, "hit").inc()
        else:
            self._lookups.labels(session.profile, "miss").inc()
            held = warm and warm.revision
            logger.debug("warm cache miss: held revision %s, stored revision %d", held, session.revision)
            warm = _caught_up(session, warm, snapshot.tail()) or await self._database.read(
                lambda tx: _read_missing(tx, session, warm)
            )
            self._keep(session.id, warm)
        return await self._with_versions(snapshot, warm)

    async def load_open(self, snapshot: SessionSnapshot) -> Conversation:
        """Load a conversation that is about to be changed, and refuse one that has ended."""
        snapshot.session.require_native()
        if snapshot.session.status != "open":
            raise SessionEnded
        return await self.load(snapshot)

    async def peek(self, session_id: str, tenant: str | None = None) -> Conversation:
        """Load the conversation without its lease, for reading and for pings, summaries and reviews."""
        return await self.load(
            await self._database.read(lambda tx: session_queue.snapshot(tx, session_id, tenant))
        )

    async def as_of(self, snapshot: SessionSnapshot, state: State) -> Conversation:
        """Load the conversation as it stood at a checkpoint."""
        then = snapshot.replace(session=snapshot.session.replace(state=state))
        return await self._with_versions(then, await self._database.read(lambda tx: _read(tx, then.session)))

    async def save(
        self,
        lease: Lease,
        stored: Conversation,
        changed: Conversation,
        also: Callable[[Tx], object] | None = None,
    ) -> Conversation:
        """Store a change, and run `also` in the same transaction. A pending rewrite is not stored."""
        if stored.replaces is not None:
            return changed

        def write(tx: Tx) -> Conversation:
            saved, _ = write_changes(tx, lease, stored, changed)
            if also is not None:
                also(tx)
            return saved

        saved = await self._database.write(write)
        self.remember(stored, saved)
        return saved

    def remember(self, stored: Conversation, saved: Conversation) -> None:
        """Keep in memory what `write_changes` has saved, once its transaction has committed."""
        session, warm = saved.session, self._warm.get(saved.session.id)
        appended = saved.state.generation == stored.state.generation
        if appended and warm is not None and warm.revision == stored.session.revision:
            log_bytes = warm.log_bytes + _size(saved.log[len(stored.log) :])
        else:
            log_bytes = _size(saved.log)
        self._keep(
            session.id, _Warm(session.revision, saved.state, saved.setup, saved.prefix, saved.log, log_bytes)
        )

    def forget(self, session_id: str) -> None:
        self._warm.pop(session_id, None)

    def _keep(self, session_id: str, warm: _Warm) -> None:
        self.forget(session_id)
        if warm.size() <= self._warm.maxsize:
            self._warm[session_id] = warm

    async def _with_versions(self, snapshot: SessionSnapshot, warm: _Warm) -> Conversation:
        session, head = snapshot.session, snapshot.head
        pinned_version = await self._profiles.version(
            session.profile, session.state.version or head.default_version
        )
        current_version = await self._profiles.in_force(pinned_version, head)
        return Conversation(
            session,
            warm.setup,
            warm.prefix,
            warm.log,
            pinned_version,
            current_version,
            head,
            snapshot.newest_epoch,
        )


def write_changes(
    tx: Tx, lease: Lease, stored: Conversation, changed: Conversation
) -> tuple[Conversation, int]:
    """Write what differs from `stored` as the session's next revision, or raise if the lease is lost.

    Returns the saved conversation, and the number of notices that no turn has carried yet.
    """
    session = changed.session.replace(revision=stored.session.revision + 1)
    saved = put_blocks(tx, changed.replace(session=session), stored)
    if (unread := sessions.save(tx, saved.session, lease.ticket)) is None:
        raise LeaseLost
    _write_uptakes(tx, lease, stored, saved.state)
    _write_log(tx, stored, saved)
    return saved, unread


def _write_uptakes(tx: Tx, lease: Lease, stored: Conversation, after: State) -> None:
    """Record the epochs that a running session has got, or remove those that this lease has undone."""
    session, before = stored.session, stored.state
    if after.epoch < before.epoch:
        uptakes.take_back(tx, lease.session_id, lease.ticket)
    elif after.epoch > before.epoch and before.version is not None:
        since = epoch_rows.between(tx, session.profile, session.id, before.epoch, stored.newest_epoch)
        taken = epochs.taken(epochs.dues(since, session), before.epoch, after.epoch)
        uptakes.record(tx, lease.session_id, lease.ticket, taken)


def _write_log(tx: Tx, stored: Conversation, saved: Conversation) -> None:
    """Append the new entries, or write a new generation whole.

    A failed turn may return to an earlier generation, which is stored already and needs no write.
    """
    session, generation = saved.session, saved.state.generation
    if generation == stored.state.generation:
        if added := saved.log[len(stored.log) :]:
            log.append(tx, session.id, generation, len(stored.log), added)
    elif generation == session.revision and saved.log:  # see `Conversation.rewritten`
        log.write(tx, session.id, generation, saved.log)


def put_blocks(tx: Tx, conversation: Conversation, stored: Conversation | None = None) -> Conversation:
    """Store the setup and prefix where they differ from `stored`, and point the state at them."""
    session_id, setup, prefix = conversation.session.id, conversation.setup, conversation.prefix
    if stored is None or setup is not stored.setup:
        conversation = conversation.with_state(setup=blocks.put_setup(tx, session_id, setup))
    if prefix is not None and (stored is None or prefix is not stored.prefix or stored.state.prefix is None):
        conversation = conversation.with_state(prefix=blocks.put_prefix(tx, session_id, prefix))
    return conversation


def _size(entries: Sequence[Entry]) -> int:
    return sum([len(entry.fragment) for entry in entries]) + _ENTRY_OVERHEAD * len(entries)


def with_tail(tx: Tx, snapshot: SessionSnapshot, cached: State | None) -> SessionSnapshot:
    """Ask for the entries that another replica has added to the cached log, if they are few."""
    session, state = snapshot.session, snapshot.session.state
    if cached is None or not 0 < state.length - cached.length <= _LONGEST_TAIL or not _extends(state, cached):
        return snapshot
    return snapshot.replace(tail=log.tail(tx, session.id, state.generation, state.length, cached.length))


def _extends(state: State, cached: State) -> bool:
    """Return whether the stored log may be the cached one with entries added."""
    return (
        state.baseline is not None
        and cached.length <= state.baseline.length <= state.length
        and (cached.setup, cached.prefix, cached.generation) == (state.setup, state.prefix, state.generation)
    )


def _read_missing(tx: Tx, session: Session, held: _Warm | None) -> _Warm:
    state = session.state
    if held is None or not _extends(state, held.state):
        return _read(tx, session)
    added = log.read(tx, session.id, state.generation, state.length, start=len(held.log))
    return _caught_up(session, held, added) or _read(tx, session)


def _caught_up(session: Session, held: _Warm | None, added: tuple[Entry, ...]) -> _Warm | None:
    """Return the cached log plus another replica's new turns, if the last request's digest confirms it."""
    state, baseline = session.state, session.state.baseline
    if held is None or baseline is None or not _extends(state, held.state):
        return None
    if len(entries := held.log + added) != state.length:
        return None
    sent = b",".join([entry.fragment for entry in entries[: baseline.length]])
    if xxh3_64_hexdigest(sent) != baseline.fingerprint.messages:
        return None
    return held.replace(
        revision=session.revision, state=state, log=entries, log_bytes=held.log_bytes + _size(added)
    )


def _read(tx: Tx, session: Session) -> _Warm:
    session.require_native()
    state = session.state
    entries = log.read(tx, session.id, state.generation, state.length)
    if len(entries) != state.length:
        sessions.get(tx, session.id, None)  # it may just have been erased
        logger.warning("session %s has %d of its %d log entries", session.id, len(entries), state.length)
        raise StoreUnavailable
    prefix = blocks.get_prefix(tx, state.prefix)
    return _Warm(session.revision, state, blocks.get_setup(tx, state.setup), prefix, entries, _size(entries))
