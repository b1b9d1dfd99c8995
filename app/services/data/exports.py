"""Writes a session's export."""

import msgspec

from app.errors import StoreUnavailable
from app.services.core import Core
from app.services.data import learned, transcripts
from app.services.data.documents import SESSION_FIELDS
from app.store import blocks, history_index, log, sessions
from app.store.tx import Tx
from app.values.base import dumps_text
from app.values.export import (
    FORMAT,
    ExportedPrefix,
    ExportedSetup,
    ExportedState,
    ExportedTool,
    SessionExport,
)
from app.values.messages import Tool
from app.values.prefix import Prefix
from app.values.sessions import Caller, Setup, State


async def export(core: Core, caller: Caller, session_id: str) -> SessionExport:
    """Export the session as of its last commit, without what a running turn has added since."""
    return await core.database.read(lambda tx: _export(tx, caller, session_id))


def _export(tx: Tx, caller: Caller, session_id: str) -> SessionExport:
    session = sessions.get(tx, session_id, caller.tenant)
    session.require_native()
    state = session.state
    prefix = blocks.get_prefix(tx, state.prefix)
    entries = log.read(tx, session_id, state.generation, state.length)
    if len(entries) != state.length:  # erased meanwhile, or damaged: a part would pass for the whole
        raise StoreUnavailable
    return SessionExport.model_validate(
        {
            "format": FORMAT,
            **{name: getattr(session, name) for name in SESSION_FIELDS},
            "tenant": session.tenant,
            "title_settled": session.title_state == "settled",
            "version": state.version,
            "touched_at": session.touched_at,
            "kind": state.kind,
            "setup": _setup(blocks.get_setup(tx, state.setup)),
            "prefix": prefix and _prefix(prefix, with_static=caller.admin is not None),
            "log": entries,
            **transcripts.exported(tx, session, entries),
            "state": _state(state),
            "marks": history_index.of_turn(tx, session_id, state.last_turn or ""),
            **learned.exported(tx, session),
        }
    )


def _tools(tools: tuple[Tool, ...]) -> list[ExportedTool]:
    return [
        ExportedTool.model_validate(
            msgspec.structs.asdict(tool) | {"parameters": dumps_text(tool.parameters)}
        )
        for tool in tools
    ]


def _setup(setup: Setup) -> ExportedSetup:
    as_text = {"choices": dumps_text(setup.choices), "tools": _tools(setup.tools)}
    fields = msgspec.structs.asdict(setup) | as_text
    del fields["has_frontend"]  # the next turn's client decides it again
    return ExportedSetup.model_validate(fields)


def _prefix(prefix: Prefix, *, with_static: bool) -> ExportedPrefix:
    return ExportedPrefix(
        model=prefix.settings.model,
        base_model=prefix.settings.base_model or None,
        revision=prefix.settings.revision,
        static=prefix.static if with_static else None,
        static_digest=blocks.block_id(prefix.static.encode()),
        session=prefix.session,
        tools=_tools(prefix.pin.tools),
        on_fallback=prefix.settings.on_fallback,
        listed_tools=None if prefix.pin.listed is None else _tools(prefix.pin.listed),
    )


def _state(state: State) -> ExportedState:
    if (baseline := state.baseline) is not None and baseline.generation != state.generation:
        state = state.replace(baseline=baseline.replace(length=0))
    calls = msgspec.json.decode(dumps_text(state.round))  # parts get their `type`
    return ExportedState.model_validate(state.replace(round=calls))
