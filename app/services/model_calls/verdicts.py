"""Says of a turn's call whether it broke the cache, why, where, and at what cost."""

import logging

from app.providers import wire_for
from app.services.conversation.conversations import Conversation
from app.services.model_calls import parity
from app.services.model_calls.result import CallResult
from app.store import blocks, log
from app.store.database import Database
from app.values.parity import Baseline, Cause, Divergence, Excerpt, Segment

logger = logging.getLogger(__name__)


class Verdicts:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def judge(self, conversation: Conversation, call_result: CallResult) -> tuple[CallResult, Baseline]:
        """Give a turn's call its verdict, and make its request the baseline of the next."""
        state, call, target = conversation.state, call_result.ledger_entry, call_result.target
        baseline, changed = state.baseline, call_result.comparison.changed
        moved = (
            baseline is not None
            and baseline.endpoint != call_result.endpoint
            and Segment.MODEL not in changed
        )
        verdict = parity.judge(
            baseline,
            changed,
            state.declared,
            moved=moved,
            idle=call.at - (conversation.session.touched_at or call.at),
            usage=call.usage,
            traits=target.traits,
        )
        if state.rebuilt:
            verdict = verdict.replace(rebuilt=True)
        if baseline is not None and changed:
            divergence, excerpt = await self._locate(conversation, baseline, call_result)
            verdict, call = verdict.replace(divergence=divergence), call.replace(excerpt=excerpt)
        if verdict.cause is Cause.UNEXPLAINED:
            logger.error("unexplained cache break in session %s: %s", call.session_id, verdict.divergence)
        if verdict.lost_tokens:
            call = call.replace(lost_usd=target.rewrite_cost(verdict.lost_tokens))
        held = parity.held_tokens(call.usage, target.traits, None if changed or moved else baseline)
        if (
            held
            and call_result.request.trailing_system
            and not (target.traits.markers and target.traits.reports_writes)
        ):
            held -= min(
                len(call_result.request.trailing_system) // 2, held
            )  # few tokens are shorter than two bytes
            held *= held >= target.traits.min_tokens
        return call_result.replace(ledger_entry=call.replace(verdict=verdict)), Baseline(
            fingerprint=call_result.comparison.fingerprint,
            prefix=state.prefix or "",
            generation=state.generation,
            length=len(conversation.log) + len(call_result.sent),
            endpoint=call_result.endpoint,
            at=call.at,
            input_tokens=call.usage.input_tokens,
            held_tokens=held,
            response_id=call_result.reply.response_id,
            lifetime=target.traits.lifetime,
        )

    async def _locate(
        self, conversation: Conversation, baseline: Baseline, call_result: CallResult
    ) -> tuple[Divergence, Excerpt | None]:
        segment = call_result.comparison.changed[0]
        length = baseline.length if segment is Segment.MESSAGES else 0
        prefix, entries = await self._database.read(
            lambda tx: (
                blocks.get_prefix(tx, baseline.prefix),
                log.read(tx, conversation.session.id, baseline.generation, length),
            )
        )
        old = None if prefix is None else wire_for(prefix.settings.kind).assemble(prefix, entries, 0)
        if old is None or segment in parity.compare(old, baseline.fingerprint).changed:
            return Divergence(segment, None), None  # the stored copy is itself what changed
        return parity.locate(old, call_result.request, segment)
