"""Makes a session from an export. What the operator decides comes from the profile, never the export."""

import asyncio
from contextlib import suppress
from functools import partial

from app.errors import NotFound
from app.providers import wire_for
from app.services.conversation.conversations import Conversation, put_blocks
from app.services.core import Core
from app.services.data.documents import Reading
from app.services.model_calls import parity
from app.services.prefix.builder import same_model
from app.services.sessions.filling import History
from app.services.tools import approvals
from app.services.tools.toolsets import check_offered
from app.store import blocks, history_index, page_chats, sessions
from app.store import epochs as epoch_rows
from app.store.tx import Tx
from app.values.base import new_id
from app.values.export import ExportedPrefix, SessionExport
from app.values.page_chats import ChatName
from app.values.parity import Declared, Timing
from app.values.prefix import Prefix, RequestSettings
from app.values.profile import Kind, Version
from app.values.sessions import Caller, Session


class Importer:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def load(self, caller: Caller, document: SessionExport) -> Session:
        """Import a session. The document's tenant counts only for an admin who has chosen none."""
        core, caller = self._core, caller.replace(tenant=caller.tenant or document.tenant)
        current_version = await core.profiles.default(document.profile, caller.own_tenant)
        read = await asyncio.to_thread(Reading, document, caller, core.settings, core.clock())
        check_offered(current_version.config, read.setup.toolsets)
        head = await core.profiles.head(document.profile)
        default = await core.profiles.version(document.profile, head.default_version)
        pinned_version = await self._known(document.profile, document.version) or default
        conversation = Conversation(
            read.session, read.setup, None, read.log, pinned_version, current_version, head, 0
        )
        self._check_model(conversation, read.setup.model)

        if document.prefix is not None and document.kind is not None:
            conversation = await self._with_applied_epoch(conversation, document.state.noted_version)
            conversation = await self._with_prefix(conversation, caller, document.prefix, document.kind, read)
            conversation = _declaring_differences(conversation)
        else:
            conversation = conversation.with_state(baseline=None, declared=())
        return await core.sessions.filling.store(
            lambda tx: _insert(tx, conversation),
            History(conversation.log, read.lines, read.turns),
            lambda tx, session: _finish(tx, session, read),
        )

    async def _known(self, profile: str, version_id: str | None) -> Version | None:
        with suppress(NotFound):
            return await self._core.profiles.version(profile, version_id) if version_id else None
        return None

    def _check_model(self, conversation: Conversation, model: str | None) -> None:
        """Refuse a model that the profile forbids. That of the session's own version is always allowed."""
        targets, config = self._core.targets, conversation.current_version.config
        kind = conversation.state.kind or targets.provider(config).kind
        own = targets.model(conversation.pinned_version.config)
        if model is not None and not same_model(kind, model, own):
            targets.check_model(config, kind, model)

    async def _with_applied_epoch(
        self, conversation: Conversation, noted_version: str | None
    ) -> Conversation:
        """Set the session's epoch, so that the refreshes recorded here after its version apply to it."""
        pinned_version, applied_epoch = conversation.pinned_version, conversation.head.default_epoch
        noted = await self._known(pinned_version.profile, noted_version)
        for held in {pinned_version.id, (noted or pinned_version).id} - {conversation.head.default_version}:
            reflected = await self._core.database.read(
                partial(epoch_rows.last_within, profile=pinned_version.profile, version=held)
            )
            applied_epoch = min(applied_epoch, reflected)
        return conversation.with_state(
            version=pinned_version.id,
            applied_epoch=applied_epoch,
            noted_version=noted and noted.id,
            noted_epoch=applied_epoch if noted else 0,
        )

    async def _with_prefix(
        self, conversation: Conversation, caller: Caller, given: ExportedPrefix, kind: Kind, read: Reading
    ) -> Conversation:
        """Restore the exported prefix, or build one if its static block or kind of provider is not here."""
        prefixes, versions = self._core.prefixes, (conversation.pinned_version, conversation.current_version)
        statics = {blocks.block_id(version.static.encode()): version.static for version in versions}
        static = (given.static if caller.admin else None) or statics.get(given.static_digest)
        # Body fields and headers are left out here, and worked out from the profile below.
        settings = RequestSettings(
            kind,
            given.model,
            base_model=given.base_model or "",
            revision=given.revision,
            on_fallback=given.on_fallback,
        )
        tools = read.pinned
        pin = wire_for(kind).pin(read.listed or tools, settings).replace(tools=tools, listed=read.listed)
        prefix = Prefix(static or "", given.session, pin, settings)
        conversation = conversation.replace(prefix=prefix)
        if given.on_fallback:
            if static is not None and self._core.fallbacks.is_offered(conversation):
                return prefixes.repin(conversation, tools)
            return await prefixes.rebuild(conversation, tools, refreshed=True, on_fallback=False)
        own_kind, live_kind = (self._core.targets.provider(version.config).kind for version in versions)
        if static is None or kind not in (own_kind, live_kind):
            if kind is not own_kind:
                conversation = conversation.replace(setup=conversation.setup.replace(model=None))
            return await prefixes.rebuild(conversation, tools, refreshed=True)
        self._check_model(conversation, given.model)
        return prefixes.repin(conversation, tools)


def _declaring_differences(conversation: Conversation) -> Conversation:
    """Declare a cause for each segment that the move, or an edit of the export, has changed."""
    if (baseline := conversation.state.baseline) is None:
        return conversation
    request = conversation.wire.assemble(conversation.pinned, conversation.log, 0)
    changed = parity.compare(request, baseline.fingerprint).changed
    return conversation.declaring(
        *(Declared(parity.PLAIN_CAUSES[segment], Timing.IMPLIED) for segment in changed)
    )


def _insert(tx: Tx, conversation: Conversation) -> Session:
    """Insert the session. It keeps its id, its conversation key and its chat's id if they are free."""
    session = conversation.session
    if session.key is not None and sessions.by_key(tx, session.tenant, session.profile, session.key):
        session = session.replace(key=None)
    if session.chat_id and page_chats.find(
        tx, ChatName(session.tenant, session.profile, session.user, session.chat_id)
    ):
        session = session.replace(chat_id=None)
    if sessions.find(tx, session.id, None) is not None:
        session = session.replace(id=new_id("ses"), state=approvals.withdrawn(session.state))
    while not sessions.insert(tx, session):  # another request took one of them just now
        session = session.replace(id=new_id("ses"), key=None, chat_id=None)
    stored = put_blocks(tx, conversation.replace(session=session))
    if (baseline := stored.state.baseline) is not None and not stored.state.declared:
        stored = stored.with_state(baseline=baseline.replace(prefix=stored.state.prefix or ""))
    session = stored.session.replace(revision=session.revision + 1)
    sessions.save(tx, session, fence=0)
    return session


def _finish(tx: Tx, session: Session, read: Reading) -> Session:
    read.learned.put(tx, session)
    for entry in read.index_entries:
        history_index.put(tx, entry.replace(session_id=session.id))
    return session
