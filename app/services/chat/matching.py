"""Finds the places from which a client's history could go on. One read, and nothing changes."""

import math

from app.errors import Conflict, NotFound
from app.services.chat.digests import Chain
from app.services.chat.drift import small_drift
from app.services.chat.following import following
from app.services.chat.request import ChatRequest
from app.store import blocks, holds, marks
from app.store.holds import Standing
from app.store.marks import Mark
from app.store.tx import Tx
from app.values.base import Value
from app.values.sessions import Caller, Session

_MOST_CANDIDATES = 8
_MOST_TRIED = 2


class Place(Value):
    """A point in a session, and how the request relates to it."""

    standing: Standing
    stored: int = 0
    """How many of the request's messages the session has already."""
    mark: Mark | None = None
    replayed: bool = False
    whole: bool = True
    """False if the session holds messages that the request leaves out."""


class Found(Value):
    present: tuple[Place, ...] = ()
    """Sessions that stand where the history ends, best first."""
    past: tuple[Place, ...] = ()
    """Turns that could be forked, best first."""
    named: str | None = None
    """The open session that the request's name stands for."""


def check_named(session: Session, request: ChatRequest) -> None:
    if request.user not in (None, session.user) and session.user is not None:
        raise NotFound("session", session.id)
    if request.profile != session.profile:
        detail = (
            f"This session runs on the profile {session.profile!r}. Send that as `model`, or no X-Session-Id."
        )
        raise Conflict("wrong_profile", detail)


def find(tx: Tx, caller: Caller, request: ChatRequest, chain: Chain, instructions: str) -> Found:
    """`instructions` is the digest of the request's system prompt."""
    named = _named(tx, caller, request, chain)
    named_id = named.session.id if named and named.session.status == "open" else None

    def places(digest: str) -> list[Place]:
        found = marks.find(tx, digest, _MOST_CANDIDATES, session_id=named_id or "", instructions=instructions)
        return [
            Place(standing, chain.ends[digest], mark, replayed=True)
            for mark in found
            if (standing := _standing(tx, mark.session_id))
        ]

    def related(place: Place) -> bool:
        return named is None or place.standing.session.lineage == named.session.lineage

    digests = list(chain.ends)
    matches = places(digests.pop()) if digests else []
    if named and not any(map(related, matches)) and (found := following(tx, named.session, request)):
        return Found((Place(named, found.stored, found.mark, found.stored > 0, found.whole),), named=named_id)

    if not matches and digests and (known := marks.known(tx, digests)):
        matches = places(max(known, key=chain.ends.__getitem__))
    matches = _nearest(tx, list(filter(related, matches)) or matches, request.instructions, instructions)
    present = [place for place in matches if place.stored == request.past and _is_present(place)]
    present.sort(key=lambda place: place.standing.fence != 0)
    return Found(tuple(present[:_MOST_TRIED]), tuple(matches[:_MOST_TRIED]), named_id)


def _named(tx: Tx, caller: Caller, request: ChatRequest, chain: Chain) -> Standing | None:
    if request.session_id is not None:
        return holds.standing(tx, request.session_id, caller.tenant)
    found = marks.find(tx, chain.root, 1) if request.name else None
    return _standing(tx, found[0].session_id) if found else None


def _standing(tx: Tx, session_id: str) -> Standing | None:
    try:
        return holds.standing(tx, session_id)
    except NotFound:  # erased since its mark was read
        return None


def _is_present(place: Place) -> bool:
    session = place.standing.session
    return (
        place.mark is not None and session.status == "open" and session.state.last_turn == place.mark.turn_id
    )


def _nearest(tx: Tx, matches: list[Place], sent: str, digest: str) -> list[Place]:
    """Among chats with the same history, those whose system prompt is most like the request's."""
    if len(matches) < 2:
        return matches
    if same := [place for place in matches if place.mark and place.mark.instructions == digest]:
        return same

    def distance(setup: str) -> float:
        drift = small_drift(blocks.get_setup(tx, setup).instructions, sent)
        return math.inf if drift is None else drift.size

    setups = [place.standing.session.state.setup for place in matches]
    distances = {setup: distance(setup) for setup in set(setups)}
    least = min(distances.values())
    return [place for place, setup in zip(matches, setups, strict=True) if distances[setup] == least]
