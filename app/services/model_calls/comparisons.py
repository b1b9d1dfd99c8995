"""Compares a stored session's request with the last one that it committed."""

from app.providers import wire_for
from app.services.conversation.conversations import Conversation
from app.services.model_calls import parity
from app.services.model_calls.parity import Comparison
from app.services.model_calls.settings import share_a_cache
from app.store import blocks, calls, log
from app.store.database import Database
from app.values.calls import COMMITTED, Purpose, Request
from app.values.parity import Divergence, Segment


def compare(
    conversation: Conversation, request: Request, length: int, purpose: Purpose, now: float
) -> Comparison:
    """Compare the request, which holds `length` log entries, with the session's baseline."""
    state, last = conversation.state, conversation.state.baseline
    return parity.compare(request, last.fingerprint if last else None).replace(
        length=length,
        last=last,
        declared=state.declared,
        # A summary or a review may change the request for itself, such as by lifting a forced tool.
        undeclared={} if purpose in COMMITTED else parity.PLAIN_CAUSES,
        idle=now - (conversation.session.touched_at or now),
        transient_tokens=len(request.trailing) // 2,  # few tokens are shorter than two bytes
        rebuilt=state.rebuilt,
        prefix=state.prefix or "",
        generation=state.generation,
    )


async def located(
    database: Database, session_id: str, request: Request, comparison: Comparison
) -> Comparison:
    """Add the session's newest verdict, and where the request diverges from the last one that is stored."""
    verdict = await database.read(lambda tx: calls.newest_verdict(tx, session_id))
    comparison = comparison.replace(last_verdict=verdict)
    if (last := comparison.last) is None or not comparison.changed:
        return comparison
    segment = comparison.changed[0]
    length = last.length if segment is Segment.MESSAGES else 0
    prefix, entries = await database.read(
        lambda tx: (blocks.get_prefix(tx, last.prefix), log.read(tx, session_id, last.generation, length))
    )
    old = None if prefix is None else wire_for(prefix.settings.kind).assemble(prefix, entries, 0)
    if old is None or segment in parity.compare(old, last.fingerprint).changed:
        return comparison.replace(divergence=Divergence(segment, None))  # the stored copy is what changed
    if comparison.changed == (Segment.SETTINGS,) and share_a_cache(old.settings, request.settings):
        return comparison.replace(changed=())
    divergence, excerpt = parity.locate(old, request, segment)
    return comparison.replace(divergence=divergence, excerpt=excerpt)
