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
    """Called once the session's first prompt has been stored."""


@hookspec
def on_session_end(session: SessionInfo) -> None:
    """Called when a session that had started is ended, reset or erased."""


@hookspec
def prompt_sections(session: SessionInfo) -> dict[str, str] | None:
    """Return text for the system prompt, by title. It is called only when the prompt is built or rebuilt."""


@hookspec
def turn_context(session: SessionInfo, text: str) -> dict[str, Any] | None:
    """Return facts for this turn's context block, given the user's text."""


@hookspec
def list_tools(session: SessionInfo) -> list[dict[str, Any]] | None:
    """Return the tools of the toolset that has the plugin's name, each `{name, description, parameters}`."""


@hookspec
def call_tool(session: SessionInfo, name: str, arguments: dict[str, Any]) -> Any:
    """Run a tool and return its result: text, or anything that JSON can hold."""


@hookspec
def on_memory_write(write: MemoryWrite) -> None:
    """Called once a write to memory, which may be a batch, has been committed."""
