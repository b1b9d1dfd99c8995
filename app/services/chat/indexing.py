"""Indexes a finished turn by its history, so that the chat's next request finds the session."""

from app.services.chat.digests import Chain
from app.services.chat.matching import TRIMMED, Lookup, Match
from app.store import history_index
from app.store.history_index import HistoryIndexEntry, TurnRef
from app.store.tx import Tx
from app.values.messages import Message, Role, Text
from app.values.turns import Turn


def record(tx: Tx, lookup: Lookup, match: Match, turn: Turn, instructions: str, *, imported: bool) -> None:
    """Write the turn's index entries and secondary digests. `instructions` is the system prompt's digest."""
    request, asked = lookup.request, lookup.chain
    text = (Text(turn.text),) if turn.text.strip() else ()
    answered = asked.extended((Message(Role.ASSISTANT, (*text, *turn.outcome.tool_calls)),))
    replayed = bool(request.has_history or match.fork_at or imported)
    entry = HistoryIndexEntry(asked.root, turn.session_id, turn.id, instructions, replayed)

    def put(entry: HistoryIndexEntry, digest: str, extras: str) -> None:
        key = digest if match.is_whole else lookup.scoped(digest)
        entry = entry.replace(digest=key, session_id=turn.session_id, wording="", extras=extras)
        history_index.put(tx, entry)

    # A message sent alone is no history to look up, but the next request still reads the turn's entry.
    sent_alone = not match.is_whole and not request.has_history
    put(entry, turn.id if sent_alone else answered.digest, answered.extras)

    # Index the turn before under the client's present copy of the history, which a regeneration will send.
    followed = match.index_entry if request.has_history and match.edit_base is None else None
    if followed and followed.digest not in (asked.digest, lookup.scoped(asked.digest)):
        put(followed, asked.digest, asked.extras)

    secondary = _secondary_digests(lookup, match, turn, answered)
    history_index.set_secondary_digests(tx, TurnRef(turn.session_id, turn.id), secondary)
    if _takes_chat_name(lookup, turn):
        history_index.move(tx, entry)


def _secondary_digests(lookup: Lookup, match: Match, turn: Turn, answered: Chain) -> list[str]:
    """Return the digests by which a request can find this turn although its history is not the same."""
    secondary, digests = answered.secondary_digests(), []
    if turn.outcome.tool_calls and match.is_whole:
        digests.append(secondary.history_without_last_ids)
    if answered.has_nonempty_reply:
        digests += secondary.reply, secondary.reply_without_ids
    if match.edit_base is not None:  # so that a repeat of this edit is recognised
        digests.append(lookup.chain.digest)
    scoped = list(map(lookup.scoped, digests))
    is_trimmed = lookup.request.has_history and not match.is_whole
    return [*scoped, TRIMMED] if is_trimmed else scoped


def _takes_chat_name(lookup: Lookup, turn: Turn) -> bool:
    """Return whether the client's name for the chat should lead to the turn's session from now on."""
    if not lookup.request.chat_name:
        return False
    named = lookup.named_session
    if named is None or named.session.status != "open":
        return True
    # A request without a history may be a side request, which must not take the name from a live chat.
    return lookup.request.has_history and named.session.id != turn.session_id
