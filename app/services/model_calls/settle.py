"""Works out what a model call cost and whether it broke the cache, for every way in. Pure functions."""

from typing import Any

from app.providers.pings import ping_output_tokens
from app.services.model_calls import conditions, estimates, parity
from app.services.model_calls.estimates import Prompt
from app.services.model_calls.parity import Comparison
from app.services.model_calls.pricing import as_served, base_cost, lost_cost, priced
from app.services.model_calls.targets import Target
from app.services.runtime.traces import CallSpan
from app.values.base import Value
from app.values.budgets import Cap, Scope, caps_on
from app.values.calls import COMMITTED, REHEARSING, Purpose, Usage
from app.values.parity import Baseline, Measure, Segment
from app.values.profile import Version
from app.values.turns import LedgerEntry


class ModelCall(Value):
    """A request as it was sent: for whom, why, where and when. It holds no text and no key."""

    session_id: str
    """Empty for a call that belongs to no conversation."""
    tenant: str
    user: str | None
    version: Version
    """The profile's newest version, whose budget the call counts against."""
    purpose: Purpose
    target: Target
    endpoint: str
    at: float
    span: CallSpan
    lineage: str
    """The session whose budget it counts against, which a fork shares with its parent. It may be empty."""
    person: Scope | None
    """The person whose budget it counts against, even if their session is erased meanwhile."""
    prompt: Prompt
    key: int = 0
    """A random number that identifies the call. `Ledger.begin` sets it."""
    turn_id: str | None = None
    prompt_version: str | None = None
    epoch: int = 0
    client: str | None = None
    """The program that made a relayed call."""
    ping_limit: int | None = 0
    """The most output that a ping of this request can buy, or None if it gets no pings."""
    allowance: Cap | None = None
    """One more cap, which must never be passed. Until its usage is known, the call counts at its dearest."""

    @property
    def caps(self) -> list[Cap]:
        budget, profile = self.version.config.budget, self.version.profile
        caps = caps_on(budget, self.tenant, profile, self.lineage, self.person, self.at)
        return [*caps, self.allowance] if self.allowance else caps


class Answer(Value):
    """What the ledger needs to know of a provider's reply."""

    usage: Usage = Usage()
    awaits_tool: bool = False
    response_id: str | None = None
    diagnostics: dict[str, Any] | None = None
    seen_tokens: int = 0
    """An estimate of the output that arrived. It counts if the usage gives none."""
    failed: bool = False
    """Whether the call left nothing that a later request could extend."""
    fetched_by: int | None = None
    """The key under which the usage is found later, for a call that goes on in the background."""

    @property
    def read_the_prompt(self) -> bool:
        """Whether the provider is known to have got through the prompt, and so to have cached it."""
        return not self.failed or self.usage.cached_tokens is not None or self.seen_tokens > 0


class Settled(Value):
    """A call with its row for the ledger, which `Ledger` then writes and counts."""

    call: ModelCall
    entry: LedgerEntry
    renewed_cache: bool
    """Whether the call restarted the lifetime of the cache that its session will read next."""
    baseline: Baseline | None = None
    """What the session's next request is compared with. Only a turn's call and a warming have one."""

    def without_verdict(self) -> "Settled":
        """Return the call as a cost alone, which says nothing of its session's cache."""
        entry = self.entry.replace(verdict=None, lost_usd=None, excerpt=None)
        return Settled(self.call, entry, renewed_cache=False)


def dearest_usage(call: ModelCall, comparison: Comparison | None) -> Usage:
    """Return the most that the call's prompt can be billed as, and under an allowance its reply too."""
    most = estimates.most_usage(call.prompt, call.target.traits, call.target.window, comparison)
    if call.allowance is None:
        return most
    # A ping's limit covers the thinking budget, which may come on top.
    return most.replace(output_tokens=call.target.max_output_tokens + (call.ping_limit or 0))


def settle(call: ModelCall, answer: Answer, comparison: Comparison | None = None) -> Settled:
    """Price the call, and judge it if it was compared with its session's last turn.

    Usage that the provider left out is estimated, but only after the verdict, which rests on reported counts.
    """
    settled = _as_reported(call, answer, comparison)
    usage = settled.entry.usage
    tokens = usage.prompt.input_tokens
    if tokens is None or usage.output_tokens is None:
        guess = estimates.prompt_usage(call.prompt, call.target.traits, call.endpoint, comparison)
        if call.allowance and answer.failed:  # the provider may have finished it, and billed all of it
            guess = dearest_usage(call, comparison)
            answer = answer.replace(seen_tokens=guess.output_tokens or 0)
        tokens = tokens or guess.input_tokens or 0
        if usage.input_tokens is None or usage.output_tokens is None:
            settled = settled.replace(entry=_estimated(settled.entry, call.target, answer, guess))
        else:  # the counts are sums over a tool loop, and a replay of the row needs the request's size
            ends = Usage(min(tokens, usage.input_tokens)), usage.context
            settled = settled.replace(entry=settled.entry.replace(usage=usage.replace(ends=ends)))
    if (baseline := settled.baseline) is None:
        return settled
    measure = Measure(call.prompt.tokens, tokens, settled.entry.usage.output_tokens or 0)
    base = None
    if call.turn_id is not None:
        base = base_cost(call.prompt.shared_tokens, settled.entry.usage, settled.call.target)
    entry = settled.entry.replace(
        ping_output_tokens=ping_output_tokens(call.ping_limit, measure.output_tokens), base_cost_usd=base
    )
    return settled.replace(entry=entry, baseline=baseline.replace(measure=measure))


def _estimated(entry: LedgerEntry, target: Target, answer: Answer, prompt: Usage) -> LedgerEntry:
    """Fill in the missing counts. Guessed reads and writes shape the cost, and are left out of the row."""
    usage = reported = answer.usage
    if reported.input_tokens is None:
        usage = usage.replace(
            input_tokens=prompt.input_tokens,
            cached_tokens=prompt.cached_tokens,
            cache_write_tokens=prompt.cache_write_tokens,
        )
    if reported.output_tokens is None:
        usage = usage.replace(output_tokens=answer.seen_tokens)
    usage, uncached_cost = priced(usage, target)
    usage = usage.replace(
        cached_tokens=reported.cached_tokens, cache_write_tokens=reported.cache_write_tokens
    )
    return entry.replace(usage=usage, uncached_cost_usd=uncached_cost, estimated=True)


def _as_reported(call: ModelCall, answer: Answer, comparison: Comparison | None) -> Settled:
    usage, uncached_cost = priced(answer.usage, call.target)
    call = call.replace(target=as_served(call.target, answer.usage))
    entry = LedgerEntry(
        session_id=call.session_id,
        turn_id=call.turn_id,
        tenant=call.tenant,
        profile=call.version.profile,
        version=call.prompt_version,
        epoch=call.epoch,
        purpose=call.purpose,
        model=call.target.model,
        at=call.at,
        usage=usage,
        uncached_cost_usd=uncached_cost,
        response_id=answer.response_id,
        diagnostics=answer.diagnostics,
        awaits_tool=answer.awaits_tool,
        client=call.client,
        key=answer.fetched_by or call.key,
    )
    if comparison is None or call.purpose in REHEARSING:
        return Settled(call, entry, renewed_cache=answer.read_the_prompt)
    return _judged(call, entry, answer, comparison)


def _judged(call: ModelCall, entry: LedgerEntry, answer: Answer, comparison: Comparison) -> Settled:
    """Add the verdict. A call that no turn will extend, such as a summary's, keeps it only if it missed."""
    target, last, changed = call.target, comparison.last, comparison.changed
    before = None if Segment.MODEL in changed else last
    moved = before is not None and before.endpoint != call.endpoint
    now = comparison.conditions | conditions.of_call(target, answer.usage)
    suspects, named = conditions.changes(before.conditions if before else None, now)
    sent = _as_sent(answer.usage)
    verdict = parity.judge(comparison, moved=moved, usage=sent, traits=target.traits, suspects=suspects)
    lost = verdict.lost_tokens or 0
    missed = lost > target.traits.block_tokens
    judged = entry.replace(
        verdict=verdict,
        lost_usd=lost_cost(lost, sent, target) if lost else None,
        excerpt=comparison.excerpt or (named if missed else None),
    )
    if answer.failed or call.purpose not in COMMITTED:
        # A probe tries out a change, which counts on the turn that keeps it.
        if missed and not (changed and call.purpose is Purpose.PROBE):
            entry = judged.replace(verdict=verdict.replace(prefix_digest=comparison.prefix_digest))
        # After a compaction's request, what the next one loses is the compaction's, whatever this one read.
        same_cache = last is not None and not moved and not parity.undeclared_segments(comparison)
        renewed = same_cache or call.purpose is Purpose.COMPACTION
        return Settled(call, entry, renewed_cache=renewed and answer.read_the_prompt)
    extended = None if changed or moved else last
    if call.purpose is Purpose.WARM:  # a regeneration goes back behind it, and so meets its break again
        judged = judged.replace(verdict=verdict.replace(prefix_digest=comparison.prefix_digest))
    baseline = Baseline(
        fingerprint=comparison.fingerprint,
        prefix=comparison.prefix,
        generation=comparison.generation,
        length=comparison.length,
        endpoint=call.endpoint,
        at=call.at,
        input_tokens=entry.usage.prompt.input_tokens,
        held_tokens=parity.held_tokens(
            entry.usage.context, target.traits, extended, comparison.transient_tokens
        ),
        response_id=entry.response_id if call.purpose is Purpose.TURN else None,
        lifetime=target.traits.lifetime,
        conditions=now,
    )
    return Settled(call, judged, renewed_cache=True, baseline=baseline)


def _as_sent(usage: Usage) -> Usage:
    """Return the counts that show how much of the request, as it was sent, came from the cache."""
    if usage.passes and not usage.substitute:  # the provider may have summarised it before it answered
        return usage.passes[0].usage
    # Sums over a tool loop can only overstate what was read, so a miss that they show is real.
    return usage if usage.prompt.input_tokens is None else usage.prompt
