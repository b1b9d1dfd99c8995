"""What the endpoint does to a session that it has just made, since its client knows of no sessions."""

from app.store import erasure, history_index, memories, session_queue, sessions, skills
from app.store.history_index import HistoryIndexEntry
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.learning import Memory, Owner
from app.values.sessions import Session


def take_over(tx: Tx, fork_id: str, indexed: HistoryIndexEntry, *, side: bool) -> SessionSnapshot:
    """Let a fork stand in for the session that it was made from, at `mark`."""
    snapshot = session_queue.snapshot(tx, fork_id)
    fork = snapshot.session
    if fork.user is None:
        heir = Owner.of(fork)
        _copy_learning(tx, heir.replace(session_id=indexed.session_id), heir)
    if side:  # with its parent's count of turns, the side request could be the one that starts a review
        fork = fork.replace(state=fork.state.replace(turns=0), revision=fork.revision + 1)
        sessions.save(tx, fork, fence=0)
    else:  # so that a retry needs no second fork
        history_index.put(tx, indexed.replace(session_id=fork_id))
    return snapshot.replace(session=fork)


def erase_if_unused(tx: Tx, made: Session) -> bool:
    """False if somebody holds the session, or a turn has stored something in it."""
    return erasure.erase_if(tx, made.id, lambda now: now.state.last_turn == made.state.last_turn) is not None


def _copy_learning(tx: Tx, source: Owner, heir: Owner) -> None:
    memory = memories.get(tx, source)
    for target in memory.revisions:
        memories.put(tx, heir, Memory(memory.entries, {}), target)
    for skill in skills.learned(tx, source):
        skills.put(tx, heir, skill, exists=False)
