"""Prometheus metrics. No label holds a session, a user or unbounded client text."""

from functools import cache
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from app.values.calls import REHEARSING
from app.values.parity import Cause
from app.values.turns import LedgerEntry, Status
from app.values.usage import UPKEEP

M = TypeVar("M", Counter, Gauge, Histogram)

_PROMPT_STATES = ("present", "missing", "null", "empty")
MAX_MODELS = 50
_USUAL_STATUSES = (200, 502)
_LIMITS = (
    *("turns_per_minute", "sessions_per_minute", "warmings_per_minute", "requests_per_minute"),
    *("session_usd", "user_daily_usd", "daily_usd", "monthly_usd"),
)
_FIRST_TOKEN_BUCKETS = (0.05, 0.25, 1, 2.5, 10, 60)
_OVERHEAD_BUCKETS = (0.002, 0.005, 0.01, 0.05, 0.25, 1)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._profiles: set[str] = set()
        self._models: set[str] = set()

        self.breaks = self.counter("cache_breaks", "Cache breaks, one a request at most.", "cause", "profile")
        self.lost_tokens = self.counter("cache_lost_tokens", "Tokens prefilled again.", "cause", "profile")
        self.lost_usd = self.counter("cache_lost_usd", "Dollars that breaks cost.", "cause", "profile")
        self.saved = self.counter(
            "cache_saved_usd", "Dollars by which calls cost less than with no cache.", "profile"
        )
        self.invested = self.counter(
            "cache_invested_usd", "Dollars by which cache writes and pings cost more.", "profile"
        )
        self.calls = self.counter("calls", "Model calls, by the source of their usage.", "profile", "usage")
        self.relayed = self.counter(
            "relay_requests", "Relayed requests, by the status that the client got.", "profile", "status"
        )
        self.relay_broken = self.counter(
            "relay_broken_replies", "Relayed replies that failed after a successful status.", "profile"
        )
        self.account_refusals = self.counter(
            "relay_account_refusals",
            "Relayed requests that the provider refused for the profile's key, credit or rate.",
            "profile",
        )
        self.turns = self.counter("turns", "Turns that have ended.", "profile", "status")
        self.limit_refusals = self.counter(
            "limit_refusals", "Requests and model calls that a rate or a budget refused.", "profile", "limit"
        )
        self.tokens = self.counter(
            "tokens", "Tokens that providers reported.", "kind", "purpose", "profile", "model"
        )
        self.estimated_tokens = self.counter(
            "estimated_tokens", "Tokens of the calls whose usage was estimated.", "kind", "profile"
        )
        self.cost = self.counter("cost_usd", "Dollars spent on calls whose price is known.", "profile")
        self.overestimated = self.counter(
            "overestimated_usd", "Dollars of that cost which a provider's later report took back.", "profile"
        )
        self.restores = self.counter(
            "prompt_restores", "Turns, by the state of their stored prompt.", "state"
        )
        self.rebuilds = self.counter("prompt_rebuilds", "Stored prompts that were built again.", "profile")
        self.absorbed = self.counter(
            "drift_absorbed", "Chat requests whose changed system prompt was sent as a note.", "profile"
        )
        self.lookups = self.counter(
            "warm_cache_lookups", "Lookups in the in-memory cache of logs.", "profile", "result"
        )
        self.fallbacks = self.counter("fallbacks", "Moves of a session to its profile's fallback.", "profile")
        self.followed = self.counter("warmings_followed", "Warmings whose prompt a turn has read.")
        self.store_errors = self.counter("store_errors", "Failed database reads and writes.")
        self.epoch = self.gauge("refresh_epoch", "The profile's newest refresh epoch.", "profile")
        self.automatic_rollbacks = self.counter(
            "automatic_rollbacks", "Guarded rollouts that this replica rolled back.", "profile"
        )
        self.last_automatic_rollback = self.gauge(
            "last_automatic_rollback_timestamp_seconds", "When the guard last rolled back, or 0.", "profile"
        )
        self.running = self.gauge("turns_running", "Turns running or queued on this replica.", "profile")
        self.first_token = self._histogram(
            "time_to_first_token", "From a streamed call's start to its first output.", _FIRST_TOKEN_BUCKETS
        )
        self.overhead = self._histogram(
            "overhead", "A turn's time outside the queue, providers and tools.", _OVERHEAD_BUCKETS
        )
        for state in _PROMPT_STATES:
            self.restores.labels(state)

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return _remembering(Counter(f"warmprefix_{name}_total", meaning, labels, registry=self.registry))

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return _remembering(Gauge(f"warmprefix_{name}", meaning, labels, registry=self.registry))

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        name = f"warmprefix_{name}_seconds"
        return _remembering(Histogram(name, meaning, ["profile"], buckets=buckets, registry=self.registry))

    def add_profile(self, profile: str) -> None:
        """Start the profile's series at zero, since Prometheus misses the first increase of an absent one."""
        if profile in self._profiles:
            return
        self._profiles.add(profile)
        counters = (self.cost, self.overestimated, self.saved, self.invested, self.rebuilds, self.absorbed)
        of_the_relay = (self.relay_broken, self.account_refusals)
        of_the_guard = (self.automatic_rollbacks, self.last_automatic_rollback)
        for metric in (
            *counters,
            *of_the_relay,
            *of_the_guard,
            self.fallbacks,
            self.running,
            self.first_token,
            self.overhead,
        ):
            metric.labels(profile)
        for result in ("hit", "miss"):
            self.lookups.labels(profile, result)
        for source in ("reported", "estimated"):
            self.calls.labels(profile, source)
        for limit in _LIMITS:
            self.limit_refusals.labels(profile, limit)
        for code in _USUAL_STATUSES:
            self.relayed.labels(profile, code)
        for cause in Cause:
            for lost in (self.breaks, self.lost_tokens, self.lost_usd):
                lost.labels(cause.value, profile)
        for status in Status:
            if status.finished:
                self.turns.labels(profile, status.value)

    def count_relayed(self, profile: str, status: int) -> None:
        """Count a relayed request. Anyone can make up a profile's name, so an unknown one is left empty."""
        known = profile if profile in self._profiles else ""
        self.relayed.labels(known, status if 200 <= status < 600 else "other").inc()

    def count_call(self, call: LedgerEntry, *, known_model: bool) -> None:
        """Count a call with its tokens, cost, saving and break. An unknown model gets the label `other`."""
        if known_model and len(self._models) < MAX_MODELS:
            self._models.add(call.model)
        self.calls.labels(call.profile, "estimated" if call.estimated else "reported").inc()
        self._count_figures(call)

    def count_revision(self, old: LedgerEntry, new: LedgerEntry) -> None:
        """Count how far a call's estimate was from its cost, and its tokens if they are now reported."""
        more = (new.usage.cost_usd or 0) - (old.usage.cost_usd or 0)
        (self.cost if more >= 0 else self.overestimated).labels(new.profile).inc(abs(more))
        if not new.estimated:
            self._count_figures(new, with_cost=False)

    def _count_figures(self, call: LedgerEntry, *, with_cost: bool = True) -> None:
        model = call.model if call.model in self._models else "other"
        usage, profile = call.usage, call.profile
        for kind, tokens in (
            ("input", usage.input_tokens),
            ("cached", usage.cached_tokens),
            ("cache_write", usage.cache_write_tokens),
            ("output", usage.output_tokens),
        ):
            if tokens is not None and call.estimated:
                self.estimated_tokens.labels(kind, profile).inc(max(tokens, 0))
            elif tokens is not None:
                self.tokens.labels(kind, call.purpose.value, profile, model).inc(max(tokens, 0))
        if usage.cost_usd and with_cost:
            self.cost.labels(profile).inc(usage.cost_usd)
        if saving := _saving(call):  # a counter cannot fall, so a loss has its own
            (self.saved if saving > 0 else self.invested).labels(profile).inc(abs(saving))
        if call.verdict and (cause := call.verdict.cause):
            self.breaks.labels(cause.value, profile).inc()
            self.lost_tokens.labels(cause.value, profile).inc(call.verdict.lost_tokens or 0)
            self.lost_usd.labels(cause.value, profile).inc(max(call.lost_usd or 0, 0))


def _remembering(metric: M) -> M:
    """Have `labels` check each set of values only once, since a turn asks for nine. No series is removed."""
    metric.labels = cache(metric.labels)  # type: ignore[method-assign]
    return metric


def _saving(call: LedgerEntry) -> float:
    """Return the call's part of `saved_usd`, by the rule that `store.usage` applies to the ledger's rows."""
    if (cost := call.usage.cost_usd) is None or call.purpose in REHEARSING:
        return 0
    if call.purpose in UPKEEP:
        return -cost
    return 0 if call.estimated or call.uncached_cost_usd is None else call.uncached_cost_usd - cost
