"""Reads what stored sessions' prompts open with, which is the part that sessions can share in a cache."""

from collections import Counter

from sqlmodel import select

from app.store import blocks
from app.store.sessions import decode_state
from app.store.tables import SessionRow
from app.store.tx import Tx
from app.values.base import Value
from app.values.messages import text_tokens
from app.values.sessions import State


class Opening(Value):
    """The sizes are in tokens, and are estimated from the bytes."""

    key: tuple[str, ...]
    """Sessions with equal keys have the same model, tools and settings, and so share a version's start."""
    tools: int
    static: int
    system_key: str | None
    """The digest of the whole system prompt if another session has it too, as chats on `/v1` often do."""
    session: int
    """The size of the session block, if there is a `system_key`."""


def of_sessions(tx: Tx, sessions: list[str]) -> dict[str, Opening]:
    """Return the opening of each of these sessions that has had a turn. Relayed ones have none."""
    states = _states(tx, sessions)
    systems = Counter(state.baseline.fingerprint.system for state in states.values() if state.baseline)
    found, known = dict[str, Opening](), dict[object, Opening]()
    for session_id, state in states.items():
        if (last := state.baseline) is None:
            continue
        key = last.fingerprint.model, last.fingerprint.tools, last.fingerprint.settings
        system = last.fingerprint.system if systems[last.fingerprint.system] > 1 else None
        if (kind := (state.version, key, system)) not in known and (
            prefix := blocks.get_prefix(tx, last.prefix)
        ):
            sizes = text_tokens(prefix.pin.rendered), text_tokens(prefix.static)
            known[kind] = Opening(key, *sizes, system, text_tokens(prefix.session) if system else 0)
        if kind in known:
            found[session_id] = known[kind]
    return found


def with_frontend(tx: Tx, sessions: list[str]) -> list[str]:
    """Return those of the sessions that are offered the profile's `[client_tools]`."""
    states = _states(tx, sessions)
    return [name for name, state in states.items() if blocks.get_setup(tx, state.setup).has_frontend]


def _states(tx: Tx, sessions: list[str]) -> dict[str, State]:
    query = select(SessionRow.id, SessionRow.state).where(tx.orm.among(SessionRow.id, sessions))
    return {name: decode_state(state.encode()) for name, state in tx.orm.all(query.filter_by(kind="native"))}
