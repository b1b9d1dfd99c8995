"""The hooks that a plugin may implement. Their names, arguments and results are a public interface."""

from dataclasses import dataclass
from typing import Any

import pluggy

from app.services.plugins import GROUP

hookspec = pluggy.HookspecMarker(GROUP)


@dataclass(frozen=True)
class SessionInfo:
    id: str
    tenant: str
    profile: str
    user: str | None
    metadata: dict[str, Any]


@dataclass(frozen=True)
class EntryChange:
    target: str
    action: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class MemoryWrite:
    tenant: str
    profile: str
    user: str | None
    session_id: str | None
    written_by: str
    changes: tuple[EntryChange, ...]


@hookspec
def on_session_start(session: SessionInfo) -> None:
    """The session's first prompt has been stored."""


@hookspec
def on_session_end(session: SessionInfo) -> None:
    """A session that had started was ended, reset or erased."""


@hookspec
def prompt_sections(session: SessionInfo) -> dict[str, str] | None:
    """Text for the system prompt, by title. Asked for only when the prompt is built or rebuilt."""


@hookspec
def turn_context(session: SessionInfo, text: str) -> dict[str, Any] | None:
    """Facts for this turn's context block, given the user's text."""


@hookspec
def list_tools(session: SessionInfo) -> list[dict[str, Any]] | None:
    """The tools of the toolset that has the plugin's name, each `{name, description, parameters}`."""


@hookspec
def call_tool(session: SessionInfo, name: str, arguments: dict[str, Any]) -> Any:
    """A tool's result: text, or anything that JSON can hold."""


@hookspec
def on_memory_write(write: MemoryWrite) -> None:
    """A write to memory, which may be a batch, has been committed."""
