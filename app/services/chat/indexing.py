"""Records where a request's history ends once it has its reply, so that the chat's next request finds it."""

from app.services.chat.digests import Chain
from app.services.chat.matching import TRIMMED, Lookup, Match
from app.store import history_index
from app.store.history_index import HistoryIndexEntry, TurnRef
from app.store.tx import Tx
from app.values.messages import Message, Role, Text
from app.values.turns import Turn


def record(tx: Tx, lookup: Lookup, match: Match, turn: Turn, instructions: str, *, imported: bool) -> None:
    """`instructions` is a digest of the system prompt that is in force."""
    request, chain, calls = lookup.request, lookup.chain, turn.outcome.tool_calls
    text = (Text(turn.text),) if turn.text.strip() else ()
    after = chain.extended((Message(Role.ASSISTANT, (*text, *calls)),))

    def put(ending: Chain, digest: str, mark: HistoryIndexEntry) -> None:
        digest, extras = (
            digest if match.whole else lookup.private(digest),
            ending.ends[ending.digest].extras,
        )
        history_index.put(
            tx, mark.replace(digest=digest, session_id=turn.session_id, wording="", extras=extras)
        )

    replayed = bool(request.past or match.fork_at or imported)
    mark = HistoryIndexEntry(chain.root, turn.session_id, turn.id, instructions, replayed)
    put(after, after.digest if match.whole or request.past else turn.id, mark)
    respelled, *of_reply = after.hints()
    hints = [respelled] * bool(calls and match.whole) + of_reply * (len(after.ends) > len(after.empty))

    # So that a regeneration finds the history as the client has it now.
    before = match.mark if request.past else None
    if match.base is not None:
        hints.append(chain.digest)
    elif before and before.digest not in (chain.digest, lookup.private(chain.digest)):
        put(chain, chain.digest, before)
    trimmed = [TRIMMED] if request.past and not match.whole else []
    history_index.set_secondary_digests(
        tx, TurnRef(turn.session_id, turn.id), [*map(lookup.private, hints), *trimmed]
    )

    named = lookup.named.session if lookup.named and lookup.named.session.status == "open" else None
    if request.name and (named is None or (request.past and named.id != turn.session_id)):
        history_index.move(tx, mark)
