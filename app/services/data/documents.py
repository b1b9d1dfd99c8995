"""Reads an export into values, and refuses anything that a real export would not hold."""

import re
import time
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from app.errors import Invalid
from app.providers import wire_for
from app.providers.wires.repair import portable_id
from app.services.conversation.text_files import check_files
from app.services.data.fragments import checked_log
from app.services.data.learned import Learned
from app.services.data.transcripts import imported_lines, imported_turns
from app.services.profiles import epochs
from app.services.tools.rounds import UNKNOWN_OUTCOME, refused
from app.settings import Settings
from app.store.history_index import HistoryIndexEntry
from app.values.export import ExportedBaseline, ExportedTool, SessionExport
from app.values.messages import CLIENT, Entry, Role, Tool
from app.values.nesting import check_embedded, excess
from app.values.parity import Baseline, Declared, Fingerprint
from app.values.prefix import Choices
from app.values.sessions import Caller, InstructionUpdate, OpenCall, Session, Setup, State

T = TypeVar("T")

SESSION_FIELDS = {
    *("id", "lineage", "profile", "user", "key", "chat_id"),
    *("status", "title", "metadata", "created_at", "started_at"),
}
"""The fields of a session that an export and an import carry over unchanged."""
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_NO_GENERATION = -1
_EMBEDDED_FACTOR = 4
"""How many times a request's JSON values an export may hold. It has its tools thrice, and a long log."""
MAX_COUNTER = 10**9
"""The cap on an imported counter, which leaves it room to grow and still fit the next export."""


def _invalid(place: str, cause: str) -> Invalid:
    return Invalid("invalid_export", f"{place}: {cause}.")


def _embedded_json(document: SessionExport) -> list[str]:
    prefix = document.prefix
    tools = (*document.setup.tools, *((*prefix.tools, *(prefix.listed_tools or ())) if prefix else ()))
    return [document.setup.choices, *(t.parameters for t in tools), *(e.fragment for e in document.log)]


class Reading:
    """A checked export, not yet fitted to this service's profile. Building it takes CPU, and no I/O."""

    def __init__(self, document: SessionExport, caller: Caller, settings: Settings, now: float) -> None:
        self._document = document
        self._limits = settings
        if document.kind is None and (document.log or document.prefix):
            raise _invalid("kind", "a session with a log or a prefix needs one")
        files = sum(len(message.attachments) for message in document.transcript)
        check_files(files, settings.max_parts, "transcript")
        most = _EMBEDDED_FACTOR * settings.max_json_values
        check_embedded(_embedded_json(document), most, "The export's log and schemas")
        self.log: tuple[Entry, ...] = ()
        if document.kind is not None:
            wire, trusted = wire_for(document.kind), caller.admin is not None
            self.log = checked_log(wire, document.log, settings.max_json_depth, trusted=trusted)
        self.setup = self._setup()
        self.pinned = self._tools(document.prefix.tools, "prefix.tools") if document.prefix else ()
        listed = document.prefix and document.prefix.listed_tools
        self.listed = self._tools(listed, "prefix.listed_tools") if listed else None
        self.learned = Learned.of(document)
        self.index_entries = [
            HistoryIndexEntry(**entry.model_dump(), session_id=document.id) for entry in document.marks
        ]
        self.lines = imported_lines(document, self.log)
        self.turns = imported_turns(document, self.lines)
        self.session = Session(
            **document.model_dump(include=SESSION_FIELDS),
            tenant=caller.own_tenant,
            bucket=epochs.bucket_of(caller.own_tenant, document.user, document.lineage),
            title_state="settled" if document.title_settled else None,
            updated_at=now,
            touched_at=document.touched_at and min(document.touched_at, now),
            # A replica may still hold an erased session of this id warm, under any revision that it reached.
            revision=time.time_ns() // 1000,
            state=self._state(),
        )

    def _setup(self) -> Setup:
        given = self._document.setup
        tools = self._tools(given.tools, "setup.tools")
        if any(tool.source != CLIENT or tool.served_as for tool in tools):
            raise _invalid("setup.tools", "these can only be the client's own tools")
        toolsets = None if given.toolsets is None else tuple(given.toolsets)
        choices = self._parsed(given.choices, Choices, "setup.choices")
        update = InstructionUpdate(**given.update.model_dump()) if given.update else None
        return Setup(given.instructions, given.model, choices, tools, toolsets, update)

    def _tools(self, given: Sequence[ExportedTool], place: str) -> tuple[Tool, ...]:
        if sum(tool.source == CLIENT for tool in given) > self._limits.max_tools:
            raise Invalid("too_many_tools", f"{place}: a session may have {self._limits.max_tools} tools.")
        names = [tool.name for tool in given]
        if names != sorted(set(names)) or not all(map(_TOOL_NAME.fullmatch, names)):
            raise _invalid(place, "names must be valid, distinct and in order")
        schemas = (
            self._parsed(tool.parameters, dict[str, Any], f"{place}.{index}.parameters")
            for index, tool in enumerate(given)
        )
        return tuple(
            Tool(**tool.model_dump(exclude={"parameters"}), parameters=schema)
            for tool, schema in zip(given, schemas, strict=True)
        )

    def _parsed(self, text: str, kind: type[T], place: str) -> T:
        if excess(text.encode(), self._limits.max_json_depth):
            raise _invalid(place, f"this is nested more than {self._limits.max_json_depth} deep")
        try:
            return msgspec.json.decode(text, type=kind)
        except msgspec.DecodeError as fault:
            raise _invalid(place, str(fault)) from None

    def _state(self) -> State:
        given = self._document.state
        return State(
            **given.model_dump(include={"started", "opening_note", "compacted_at", "affinity"}),
            turns=min(given.turns, MAX_COUNTER),
            compactions=min(given.compactions, MAX_COUNTER),
            setup="",
            kind=self._document.kind,
            length=len(self.log),
            last_message_number=self.lines[-1].number if self.lines else 0,
            last_turn=self.index_entries[0].turn_id if self.index_entries else None,
            baseline=self._baseline(given.baseline) if given.baseline else None,
            declared=tuple(dict.fromkeys(Declared(change.cause, change.timing) for change in given.declared)),
            round=self._round(),
        )

    def _baseline(self, given: ExportedBaseline) -> Baseline:
        return Baseline(
            **given.model_dump(exclude={"fingerprint"}),
            fingerprint=Fingerprint(**given.fingerprint.model_dump()),
            prefix="",
            generation=0 if 0 < given.length <= len(self.log) else _NO_GENERATION,
        )

    def _round(self) -> tuple[OpenCall, ...]:
        """Return the open tool calls. A server's may have run before the export, so it never runs here."""
        calls = [msgspec.convert(opened.model_dump(), OpenCall) for opened in self._document.state.round]
        kind, awaited = self._document.kind, []
        if kind is not None and self.log and self.log[-1].role is Role.ASSISTANT:
            awaited = [portable_id(call.id) for call in wire_for(kind).decode(self.log[-1]).calls]
        answers_others = any(opened.result and opened.result.id != opened.call.id for opened in calls)
        if answers_others or [portable_id(opened.call.id) for opened in calls] != awaited:
            raise _invalid("state.round", "this must list the tool calls of the log's last entry")
        pinned = {tool.name: tool.source for tool in self.pinned}
        for opened in calls:
            served = pinned.get(opened.call.name, CLIENT) != CLIENT and not opened.for_client
            if opened.approval == "pending" and (opened.result or not served):
                raise _invalid("state.round", "only an open call of a server's tool can wait for approval")
        return tuple(refused(opened.call, UNKNOWN_OUTCOME) if opened.runs_now else opened for opened in calls)
