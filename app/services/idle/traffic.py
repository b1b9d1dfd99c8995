"""Makes a profile's ledger rows ready for a replay, and sets the advice beside what really happened. Pure."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import fmean

from app.services.cache_model import relayed
from app.services.cache_model.replay import replay
from app.services.cache_model.stored import StoredSessions
from app.services.cache_model.terms import Terms, token_prices
from app.services.idle import comparison
from app.services.model_calls.targets import Target
from app.store.idle import Call
from app.store.openings import Opening
from app.values.base import Value
from app.values.calls import Purpose
from app.values.idle import AdviceOut, IdleSpendOut, Trace
from app.values.parity import Cause
from app.values.profile import ProfileConfig, Repair
from app.values.shapes import ShapedCall
from app.values.usage import IDLE


class Model(Value):
    """A model without the longer lifetime, which its terms name if there is one."""

    target: Target
    terms: Terms

    @property
    def is_known(self) -> bool:
        return self.target.rates is not None and self.target.traits.lifetime is not None


class Traffic:
    def __init__(
        self,
        config: ProfileConfig,
        calls: Sequence[Call],
        openings: Mapping[str, Opening],
        models: Mapping[str, Model],
        versions: Mapping[str, ProfileConfig],
        now: float,
    ) -> None:
        """`versions` has the settings of each version that the stored sessions' calls were made on."""
        self._config, self._versions, self._now = config, versions, now
        self._models = {name: model for name, model in models.items() if model.is_known}
        self._targets = {name: model.target for name, model in self._models.items()}
        # A relayed turn without a shape does not say which lifetime its client asked for.
        unknown = {c.session_id for c in calls if c.relayed and c.purpose is Purpose.TURN} - {
            c.session_id for c in calls if c.shaped
        }
        self._calls = [
            call.replace(lifetime=_lifetime(call, self._models[call.model].terms, versions))
            for call in calls
            if call.model in self._models and call.session_id not in unknown
        ]
        self._turns = sum(call.purpose is Purpose.TURN for call in calls)
        self._stored = StoredSessions([c for c in self._calls if not c.relayed], openings, self._targets)
        self._relayed = list(self._relayed_traces())

    def advice(self, profile: str) -> AdviceOut:
        found = comparison.compare(profile, self._config, self._traces(with_summaries=False))
        facts = {
            "skipped_requests": self._turns - found.requests,
            "booked_usd": sum(map(self._booked, self._calls)),
            "pings": self._spend(Purpose.KEEP_WARM),
            "summaries": self._spend(Purpose.IDLE_SUMMARY),
        }
        return found.model_copy(update=facts)

    def _traces(self, *, with_summaries: bool) -> list[tuple[Trace, Terms]]:
        """Return all conversations, at the sizes that they had with their idle summaries or without."""
        terms = {name: model.terms for name, model in self._models.items()}
        written = [
            c.output_tokens for c in self._calls if c.purpose in (Purpose.IDLE_SUMMARY, Purpose.COMPACTION)
        ]
        if written:
            terms = {name: each.replace(summary_tokens=round(fmean(written))) for name, each in terms.items()}
        undone = {} if with_summaries else self._versions
        when_idle = {id: config.compaction.when_idle for id, config in undone.items()}
        return [
            (trace, terms[model]) for trace, model in self._stored.traces(self._now, when_idle)
        ] + self._relayed

    def _relayed_traces(self) -> Iterator[tuple[Trace, Terms]]:
        """Yield the relayed conversations under the repairs in force, but for the longer lifetime."""
        stated, listed = self._config.cache.lifetime, self._config.relay.repairs if self._config.relay else ()
        ends = {call.session_id: call.ended_at for call in self._calls if call.ended_at}
        # A provider may keep a prompt beyond its lifetime, and then a ping would have saved nothing.
        outlived = {
            (call.session_id, call.at): call.cached_tokens
            for call in self._calls
            if call.was_cold and (call.prefix, call.cause) == ("extended", None)
        }
        groups = defaultdict[tuple[str, bool], list[ShapedCall]](list)
        for call in relayed.without_stripped_lines([call.shaped for call in self._calls if call.shaped]):
            groups[call.model, call.shape.unmarked and Repair.MARKERS in listed].append(call)
        for (name, we_mark), calls in groups.items():
            usual = self._models[name].terms
            is_short = stated is not None and stated <= usual.lifetime
            repairs = [repair for repair in listed if repair is not Repair.LIFETIME or is_short]
            repaired = [relayed.with_repairs(call, repairs, usual.lifetime) for call in calls]
            for trace, terms in relayed.traces(repaired, self._targets, self._now):
                longer = usual.longer_lifetime if terms.lifetime <= usual.lifetime else None
                until = min(trace.until, ends.get(trace.session, trace.until))
                requests = tuple(
                    request.replace(cached_when_cold=outlived.get((trace.session, request.seconds), 0))
                    for request in trace.requests
                )
                # The markers that a repair adds ask for the profile's lifetime by themselves.
                yield (
                    trace.replace(requests=requests, until=until, relayed=not we_mark),
                    terms.replace(longer_lifetime=longer),
                )

    def _booked(self, call: Call) -> float:
        rates = self._targets[call.model].rates
        prices = token_prices(rates and rates.under(call.mode), call.input_tokens)
        return call.cost_usd - prices.of(output=call.output_tokens * (call.purpose is Purpose.TURN))

    def _spend(self, purpose: Purpose) -> IdleSpendOut:
        """Return what the calls of one purpose cost, and how much more the turns would have cost without."""
        costs = [call.cost_usd for call in self._calls if call.purpose is purpose]
        saved = self._turns_cost(IDLE - {purpose}) - self._turns_cost(IDLE) if costs else 0
        return IdleSpendOut(calls=len(costs), cost_usd=sum(costs), saved_usd=round(saved, 12))

    def _turns_cost(self, made: Collection[Purpose]) -> float:
        """Replay the turns with the idle calls that were really made for these purposes, at no charge."""
        times = defaultdict[str, list[float]](list)
        for call in self._calls:
            if call.purpose in made:
                times[call.session_id].append(call.at)
        traces = self._traces(with_summaries=Purpose.IDLE_SUMMARY in made)
        # These are the lifetimes that the turns really had, whatever the settings have become since.
        had = {call.session_id: call.lifetime for call in self._calls if call.purpose is Purpose.TURN}
        renewed = [
            (
                _renewed(trace, times[trace.session]),
                terms.lengthened() if had[trace.session] > terms.lifetime else terms,
            )
            for trace, terms in traces
        ]
        return replay(renewed).cost_usd


def _lifetime(call: Call, usual: Terms, versions: Mapping[str, ProfileConfig]) -> float:
    if call.shaped:
        return relayed.lifetime_of(call.shaped.shape) or math.inf
    config = versions.get(call.version or "")
    asked_for_more = config is not None and (config.cache.lifetime or 0) > usual.lifetime
    return usual.longer_lifetime if asked_for_more and usual.longer_lifetime else usual.lifetime


def _renewed(trace: Trace, times: Sequence[float]) -> Trace:
    """Add a free repeat of the newest request at each of these times."""
    requests = []
    ends = [*(request.seconds for request in trace.requests[1:]), trace.until]
    for request, end in zip(trace.requests, ends, strict=True):
        again = request.replace(reusable=request.input, cause=Cause.UNEXPLAINED, price_factor=0)
        between = times[bisect_right(times, request.seconds) : bisect_right(times, end)]
        requests += [request, *(again.replace(seconds=at) for at in between)]
    return trace.replace(requests=tuple(requests))
