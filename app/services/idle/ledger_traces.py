"""Turns a session's ledger rows into a trace, and says what its pings and summaries saved. Pure functions."""

from collections.abc import Sequence

from app.services.idle.replay import Terms
from app.store.idle import Call
from app.values.base import Value
from app.values.calls import Purpose
from app.values.idle import IdleSpend, Trace, TracedRequest
from app.values.parity import Cause


class Recorded(Value):
    trace: Trace
    """As it would have run with no idle summary."""
    pings: IdleSpend
    summaries: IdleSpend


def recorded(calls: Sequence[Call], terms: Terms, static_tokens: int, now: float) -> Recorded:
    """`calls` are one session's on one model, oldest first, and the first is a turn's."""
    requests: list[TracedRequest] = []
    saved = dict.fromkeys((Purpose.KEEP_WARM, Purpose.IDLE_SUMMARY), 0.0)
    last, between, removed = calls[0], list[Purpose](), 0
    cached_when_cold = last.cached_tokens if last.prefix == "new" else 0
    shared = max(static_tokens, cached_when_cold)
    for call in calls:
        if call.purpose != Purpose.TURN:
            between.append(Purpose(call.purpose))
            continue
        prices, expired = terms.prices(call.input_tokens), call.cause == Cause.CACHE_EXPIRED
        if expired:
            cached_when_cold = call.cached_tokens
            if call.prefix == "changed" and Purpose.IDLE_SUMMARY in between:
                removed += max(last.input_tokens + last.output_tokens - call.input_tokens, 0)
        elif call.cause == Cause.COMPRESSION:
            removed = 0
        elif between and call.at - last.at > terms.lifetime:
            saved[between[0]] += max(call.cached_tokens - cached_when_cold, 0) * (prices.write - prices.read)
        intact = call is not last and (call.prefix != "changed" or expired)
        saved[Purpose.IDLE_SUMMARY] += removed * (prices.read if intact and not expired else prices.write)
        requests.append(
            TracedRequest(
                seconds=call.at,
                input=call.input_tokens + removed,
                reusable=requests[-1].input if intact and expired else call.cached_tokens + intact * removed,
                shared=shared,
                output=call.output_tokens,
                awaits_tool=call.awaits_tool,
                cached_when_cold=cached_when_cold,
            )
        )
        last, between = call, []

    def spend(purpose: Purpose) -> IdleSpend:
        costs = [call.cost_usd for call in calls if call.purpose == purpose]
        return IdleSpend(len(costs), sum(costs), saved[purpose])

    trace = Trace(tuple(requests), until=now, owned=last.owned)
    return Recorded(trace, spend(Purpose.KEEP_WARM), spend(Purpose.IDLE_SUMMARY))
