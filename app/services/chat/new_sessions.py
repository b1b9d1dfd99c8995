"""What the endpoint does to a session that it has just made, since its client knows of no sessions."""

from app.services.chat.matching import Match
from app.store import erasure, history_index, memories, session_queue, sessions, skills, turns
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import is_older
from app.values.learning import LearnedSkill, Memory, Owner
from app.values.sessions import Session


def take_over(tx: Tx, fork_id: str, match: Match) -> SessionSnapshot:
    """Let a fork stand in for the session that it was made from."""
    snapshot = session_queue.snapshot(tx, fork_id)
    fork = snapshot.session
    if fork.user is None:
        memory, learned, _ = _learned_by(tx, match)
        for target in memory.revisions:
            memories.put(tx, Owner.of(fork), memory.replace(revisions={}), target)
        for skill in learned:
            skills.put(tx, Owner.of(fork), skill, exists=False)
    state = fork.state
    if state.setup != match.snapshot.session.state.setup:
        state = state.replace(baseline=None)  # or a regeneration would count its turn's new prompt again
    if match.mark and match.base is None:  # so that a retry needs no second fork
        history_index.put(tx, match.mark.replace(session_id=fork_id))
    if state is not fork.state:
        fork = fork.replace(state=state, revision=fork.revision + 1)
        sessions.save(tx, fork, fence=0)
    return snapshot.replace(session=fork)


def has_learned_since(tx: Tx, match: Match) -> bool:
    """Whether the session has memory or skills of its own from after the point that the request shares."""
    return match.snapshot.session.user is None and _learned_by(tx, match)[2]


def erase_if_unused(tx: Tx, made: Session) -> bool:
    """False if somebody holds the session, or a turn has stored something in it."""
    return erasure.erase_if(tx, made.id, lambda now: now.state.last_turn == made.state.last_turn) is not None


def _learned_by(tx: Tx, match: Match) -> tuple[Memory, list[LearnedSkill], bool]:
    """What was written before the first turn that the request does not share, and whether there is more."""
    session = match.snapshot.session
    memory, learned = memories.get(tx, Owner.of(session)), skills.learned(tx, Owner.of(session))
    if not memory.revisions and not learned:
        return memory, learned, False
    shared = match.edited_by or match.last_shared
    unshared = match.edited_by or turns.next_in_lineage(tx, session.lineage, shared or "")

    def is_shared(revision: str) -> bool:
        return shared is not None and (unshared is None or is_older(revision, unshared))

    entries = {
        target: tuple(entry for entry in entries if is_shared(entry.revision or memory.revisions[target]))
        for target, entries in memory.entries.items()
    }
    kept = [skill for skill in learned if is_shared(skill.revision)]
    return memory.replace(entries=entries), kept, (entries, kept) != (memory.entries, learned)
