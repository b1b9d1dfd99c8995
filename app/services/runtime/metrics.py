"""Prometheus metrics. No label holds a session, a user or unbounded client text."""

from collections.abc import Iterator
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.registry import Collector

from app.values.parity import Cause
from app.values.turns import LedgerEntry, Status

_PROMPT_STATES = ("present", "missing", "null", "empty")
MAX_MODELS = 50

M = TypeVar("M", Counter, Histogram)


class _Total(Collector):
    """Serves `warmprefix_profile_NAME` as `warmprefix_NAME` too, summed over profiles at each scrape."""

    def __init__(self, metric: Counter | Histogram) -> None:
        self._metric = metric

    def collect(self) -> Iterator[Metric]:
        for family in self._metric.collect():
            parts: dict[tuple[str, tuple[tuple[str, str], ...]], list[float]] = {}
            for sample in family.samples:
                labels = tuple(label for label in sample.labels.items() if label[0] != "profile")
                parts.setdefault((sample.name.replace("profile_", "", 1), labels), []).append(sample.value)
            total = Metric(family.name.replace("profile_", "", 1), family.documentation, family.type)
            for (name, labels), values in parts.items():
                total.add_sample(
                    name, dict(labels), min(values) if name.endswith("_created") else sum(values)
                )
            yield total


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
        self.cost = self._by_profile("cost_usd", "Dollars spent on calls whose price is known.")
        self.restores = self.counter(
            "prompt_restores", "Turns, by the state of their stored prompt.", "state"
        )
        self.rebuilds = self._by_profile("prompt_rebuilds", "Stored prompts that were built again.")
        self.absorbed = self._by_profile(
            "drift_absorbed", "Chat requests whose changed system prompt was sent as a note."
        )
        self.lookups = self._by_profile(
            "warm_cache_lookups", "Lookups in the in-memory cache of logs.", "result"
        )
        self.store_errors = self.counter("store_errors", "Failed database reads and writes.")
        self.epoch = self.gauge("refresh_epoch", "The newest refresh epoch.")
        self.running = self.gauge("turns_running", "Turns that are running or queued on this replica.")
        self.profile_epoch = self.gauge("profile_refresh_epoch", "The profile's newest epoch.", "profile")
        self.profile_running = self.gauge("profile_turns_running", "Turns running or queued.", "profile")
        self.first_token = self._histogram(
            "time_to_first_token",
            "From a streamed call's start to its first output.",
            0.05,
            0.25,
            1,
            2.5,
            10,
            60,
        )
        self.overhead = self._histogram(
            "overhead",
            "A turn's time outside the queue, providers and tools.",
            0.002,
            0.005,
            0.01,
            0.05,
            0.25,
            1,
        )
        for state in _PROMPT_STATES:
            self.restores.labels(state)

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"warmprefix_{name}_total", meaning, labels, registry=self.registry)

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"warmprefix_{name}", meaning, labels, registry=self.registry)

    def _by_profile(self, name: str, meaning: str, *labels: str) -> Counter:
        return self._with_total(self.counter(f"profile_{name}", meaning, "profile", *labels))

    def _histogram(self, name: str, meaning: str, *buckets: float) -> Histogram:
        name = f"warmprefix_profile_{name}_seconds"
        return self._with_total(
            Histogram(name, meaning, ["profile"], buckets=buckets, registry=self.registry)
        )

    def _with_total(self, metric: M) -> M:
        self.registry.register(_Total(metric))
        return metric

    def add_profile(self, profile: str) -> None:
        """A series that is absent at the start hides its first increase."""
        if profile in self._profiles:
            return
        self._profiles.add(profile)
        counters = (self.cost, self.rebuilds, self.absorbed)
        for metric in (*counters, self.profile_running, self.first_token, self.overhead):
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
