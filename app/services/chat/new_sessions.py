"""Sets up and erases the sessions that `/v1` makes for a client that knows nothing of sessions."""

from app.services.chat.matching import Match
from app.store import erasure, history_index, memories, session_queue, sessions, skills, turns
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import is_older
from app.values.learning import LearnedSkill, Memory, Owner
from app.values.sessions import Session


def prepare_fork(tx: Tx, fork_id: str, match: Match) -> SessionSnapshot:
    """Give a new fork the memory, skills and index entry that it needs to continue its parent's chat."""
    snapshot = session_queue.snapshot(tx, fork_id)
    fork = snapshot.session
    if fork.user is None:
        memory, learned, _ = _shared_learning(tx, match)
        for target in memory.revisions:
            memories.put(tx, Owner.of(fork), memory.replace(revisions={}), target)
        for skill in learned:
            skills.put(tx, Owner.of(fork), skill, exists=False)
    if match.index_entry and match.edit_base is None:  # so that a retry needs no second fork
        history_index.put(tx, match.index_entry.replace(session_id=fork_id))
    if fork.state.setup != match.snapshot.session.state.setup:
        # With its baseline, a regeneration would count the break for its turn's new prompt again.
        fork = fork.replace(state=fork.state.replace(baseline=None), revision=fork.revision + 1)
        sessions.save(tx, fork, fence=0)
    return snapshot.replace(session=fork)


def has_learned_since(tx: Tx, match: Match) -> bool:
    """Return whether the session learned memory or skills after the point where the request leaves it."""
    return match.snapshot.session.user is None and _shared_learning(tx, match)[2]


def erase_if_unused(tx: Tx, made: Session) -> bool:
    """Erase the session, unless it is busy or a turn has been stored in it. Return whether it is gone."""
    return erasure.erase_if(tx, made.id, lambda now: now.state.last_turn == made.state.last_turn) is not None


def _shared_learning(tx: Tx, match: Match) -> tuple[Memory, list[LearnedSkill], bool]:
    """Return the memory and skills from the turns that the request shares, and whether there are others."""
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
