"""Prometheus metrics. No label holds a session, a user or unbounded client text."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from app.values.parity import Cause
from app.values.turns import LedgerEntry, Status

_PROMPT_STATES = ("present", "missing", "null", "empty")
MAX_MODELS = 50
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
        self.turns = self.counter("turns", "Turns that have ended.", "profile", "status")
        self.tokens = self.counter(
            "tokens", "Tokens that providers reported.", "kind", "purpose", "profile", "model"
        )
        self.cost = self.counter("cost_usd", "Dollars spent on calls whose price is known.", "profile")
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
        self.store_errors = self.counter("store_errors", "Failed database reads and writes.")
        self.epoch = self.gauge("refresh_epoch", "The profile's newest refresh epoch.", "profile")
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
        return Counter(f"warmprefix_{name}_total", meaning, labels, registry=self.registry)

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"warmprefix_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        name = f"warmprefix_{name}_seconds"
        return Histogram(name, meaning, ["profile"], buckets=buckets, registry=self.registry)

    def add_profile(self, profile: str) -> None:
        """Start the profile's series at zero, since Prometheus misses the first increase of an absent one."""
        if profile in self._profiles:
            return
        self._profiles.add(profile)
        counters = (self.cost, self.rebuilds, self.absorbed)
        for metric in (*counters, self.running, self.first_token, self.overhead):
            metric.labels(profile)
        for result in ("hit", "miss"):
            self.lookups.labels(profile, result)
        for cause in Cause:
            self.breaks.labels(cause.value, profile)
            self.lost_tokens.labels(cause.value, profile)
        for status in Status:
            if status.finished:
                self.turns.labels(profile, status.value)

    def count_call(self, call: LedgerEntry, *, known_model: bool) -> None:
        """Count a call's tokens, cost and cache break. An unknown model gets the label `other`."""
        if known_model and len(self._models) < MAX_MODELS:
            self._models.add(call.model)
        model = call.model if call.model in self._models else "other"
        usage = call.usage
        for kind, tokens in (
            ("input", usage.input_tokens),
            ("cached", usage.cached_tokens),
            ("cache_write", usage.cache_write_tokens),
            ("output", usage.output_tokens),
        ):
            if tokens is not None:
                self.tokens.labels(kind, call.purpose.value, call.profile, model).inc(max(tokens, 0))
        if usage.cost_usd:
            self.cost.labels(call.profile).inc(usage.cost_usd)
        if call.verdict and call.verdict.cause:
            self.breaks.labels(call.verdict.cause.value, call.profile).inc()
            self.lost_tokens.labels(call.verdict.cause.value, call.profile).inc(call.verdict.lost_tokens or 0)
