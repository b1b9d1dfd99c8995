"""Replays recorded conversations under a policy, and adds up the bill. Pure functions."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from app.services.idle.policy import (
    SAMPLE,
    STEP,
    Action,
    Evidence,
    IdleSession,
    Rules,
    SummarySize,
    TokenPrices,
    decide,
)
from app.services.idle.tails import Tail
from app.services.prefix import summaries
from app.values.base import Value
from app.values.idle import Pause, Trace, TracedRequest


class Terms(Value):
    """What a model charges, and for how long it keeps a prompt."""

    lifetime: float
    prices: Callable[[int], TokenPrices]
    """The prices for a prompt of a given size."""
    summary_tokens: int
    longer: "Terms | None" = None
    """The terms under the longer lifetime that the provider offers."""


@dataclass
class Bill:
    """The cost of input, pings and summaries. The turns' own output is the same under any policy."""

    cost_usd: float = 0
    pings: int = 0
    summaries: int = 0


def replay(traces: Sequence[tuple[Trace, Terms]], rules: Rules) -> Bill:
    """Return the bill under these rules. The policy learns from earlier sessions only."""
    bill, history = Bill(), PastSessions()
    for trace, terms in traces:
        _replay_session(bill, trace, terms, rules, history)
        if rules.needs_evidence:
            history.add(trace, terms.lifetime)
    return bill


def oracle(traces: Sequence[tuple[Trace, Terms]]) -> Bill:
    """Return the least that pings could cost if the length of each pause were known."""
    bill = Bill()
    for trace, terms in traces:
        bill.cost_usd += input_cost(trace.requests[0], terms, warm=False)
        for last, request in pairwise(trace.requests):
            overdue = (request.seconds - last.seconds) / terms.lifetime - 1
            pings = math.floor(overdue / STEP) + 1 if overdue >= 0 else 0
            kept = input_cost(request, terms, warm=True) + pings * last.input * terms.prices(last.input).read
            lost = input_cost(request, terms, warm=False)
            bill.cost_usd += min(kept, lost)
            bill.pings += pings if kept < lost else 0
    return bill


def _replay_session(bill: Bill, trace: Trace, terms: Terms, rules: Rules, history: "PastSessions") -> None:
    removed, warm = 0, False
    tail = Tail(rules.summarise_from or 0)
    ends = [*(request.seconds for request in trace.requests[1:]), trace.until]
    last: TracedRequest | None = None
    for recorded, end in zip(trace.requests, ends, strict=True):
        if last is not None and recorded.input < last.input:  # the client has shortened its history itself
            removed = max(removed - (last.input - recorded.input), 0)
        if rules.summarise_from is not None:
            tail.add(last, recorded)
        last, request = recorded, shortened(recorded, removed)
        bill.cost_usd += input_cost(request, terms, warm=warm)

        pause = end - request.seconds
        if warm := pause < terms.lifetime * STEP:
            continue
        summary = summary_size(request, terms, rules, tail) if trace.owned else None
        last_use, summarised = follow_pause(bill, request, pause, summary, terms, rules, history)
        warm = pause < last_use + terms.lifetime
        if summary is not None and summarised and not warm:
            removed += request.input + request.output - summary.prompt


def follow_pause(
    bill: Bill,
    request: TracedRequest,
    pause: float,
    summary: SummarySize | None,
    terms: Terms,
    rules: Rules,
    history: "PastSessions",
) -> tuple[float, bool]:
    """Follow the policy through a pause. Returns when the cache was last used, and if by a summary."""
    prices, step, pings = terms.prices(request.input), terms.lifetime * STEP, 0
    while rules.go_on_after(pings) and (pings + 1) * step <= pause:
        session = IdleSession(request.input, pings, request.awaits_tool, summary)
        action = decide(rules, session, prices, history.evidence(terms.lifetime))
        if action is Action.NOTHING:
            break
        bill.cost_usd += request.input * prices.read
        if action is Action.SUMMARISE:
            bill.cost_usd += (request.output + summaries.INSTRUCTION_TOKENS) * prices.write
            bill.cost_usd += terms.summary_tokens * prices.output
            bill.summaries += 1
            return (pings + 1) * step, True
        pings += 1
        bill.pings += 1
    return pings * step, False


def summary_size(request: TracedRequest, terms: Terms, rules: Rules, tail: Tail) -> SummarySize | None:
    if rules.summarise_from is None:
        return None
    prompt = request.shared + tail.tokens(request) + terms.summary_tokens
    return SummarySize(terms.summary_tokens, prompt) if prompt < request.input else None


def shortened(request: TracedRequest, removed: int) -> TracedRequest:
    if not removed:
        return request
    least = min(request.shared, request.reusable)
    return request.replace(
        input=max(request.input - removed, request.shared), reusable=max(request.reusable - removed, least)
    )


def input_cost(request: TracedRequest, terms: Terms, *, warm: bool) -> float:
    prices = terms.prices(request.input)
    read = min(request.reusable if warm else request.cached_when_cold, request.input)
    return read * prices.read + (request.input - read) * prices.write


class PastSessions:
    """The evidence of the sessions that have been replayed, gathered anew each time it has grown a little."""

    def __init__(self) -> None:
        self._sessions: deque[tuple[list[Pause], int]] = deque(maxlen=SAMPLE)
        self._evidence: dict[float, Evidence] = {}
        self._added = 0

    def add(self, trace: Trace, lifetime: float) -> None:
        pauses = [pause for pause in _pauses(trace) if pause.seconds > lifetime * STEP]
        self._sessions.append((pauses, trace.requests[0].cached_when_cold))
        self._added += 1
        if self._added * 50 >= len(self._sessions):
            self._evidence, self._added = {}, 0

    def evidence(self, lifetime: float) -> Evidence:
        if lifetime not in self._evidence:
            pauses = (pause for found, _ in self._sessions for pause in found)
            shared = fmean([cached for _, cached in self._sessions] or [0])
            self._evidence[lifetime] = Evidence.of(pauses, lifetime, shared)
        return self._evidence[lifetime]


def _pauses(trace: Trace) -> Iterator[Pause]:
    for last, request in pairwise(trace.requests):
        yield Pause(request.seconds - last.seconds, last.awaits_tool, request.reusable * 2 >= last.input)
    last = trace.requests[-1]
    yield Pause(trace.until - last.seconds, last.awaits_tool, returned=False)
