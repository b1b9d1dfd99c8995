"""Spans in OpenTelemetry's GenAI conventions. They hold names, ids and figures, and never a text."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from urllib.parse import urlsplit

import msgspec
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, get_current_span

from app.services.runtime.traces import CallSpan, Traces
from app.values.calls import Purpose
from app.values.parity import Verdict
from app.values.profile import Kind
from app.values.turns import LedgerEntry, Turn

Attributes = Mapping[str, str | float | list[str] | None]


class Spans(Traces):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    @contextmanager
    def turn(self, profile: str, outcome: Callable[[], Turn]) -> Iterator[None]:
        with self._current("invoke_agent", profile, "gen_ai.agent.name") as span:
            yield
            turn = outcome()
            timing = msgspec.structs.asdict(turn.timing) if turn.timing else {}
            _describe(
                span,
                {
                    "gen_ai.conversation.id": turn.session_id,
                    "gen_ai.agent.version": turn.version,
                    "warmprefix.turn.id": turn.id,
                    "warmprefix.turn.status": turn.status.value,
                    **{f"warmprefix.turn.{name}": value for name, value in timing.items()},
                },
            )
            if turn.error is not None:
                mark_failed(span, turn.error.code)

    def model_call(self, kind: Kind, model: str, address: str, purpose: Purpose) -> CallSpan:
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": kind.value,
            "gen_ai.request.model": model,
            "server.address": urlsplit(address).hostname or "",
            "warmprefix.purpose": purpose.value,
        }
        return _CallSpan(
            self._tracer.start_span(f"chat {model}", kind=SpanKind.CLIENT, attributes=attributes)
        )

    def tool(self, name: str) -> AbstractContextManager[object]:
        return self._current("execute_tool", name, "gen_ai.tool.name")

    def tool_failed(self) -> None:
        mark_failed(get_current_span(), "tool_error")

    def _current(self, operation: str, name: str, named_as: str) -> AbstractContextManager[Span]:
        """Start a span and make it current. It records no exception, whose message may quote a user."""
        return self._tracer.start_as_current_span(
            f"{operation} {name}",
            attributes={"gen_ai.operation.name": operation, named_as: name},
            record_exception=False,
            set_status_on_exception=False,
        )


class _CallSpan(CallSpan):
    def __init__(self, span: Span) -> None:
        self._span = span
        self._answered_at: int | None = None

    def answered(self) -> None:
        self._answered_at = time.time_ns()

    def failed(self, code: str) -> None:
        if self._span.is_recording():
            mark_failed(self._span, code)
            self._span.end()

    def booked(self, call: LedgerEntry) -> None:
        if not self._span.is_recording():  # not sampled, or a relayed reply that broke off
            return
        usage = call.usage
        _describe(
            self._span,
            {
                "gen_ai.conversation.id": call.session_id or None,
                "gen_ai.response.id": call.response_id,
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
                "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "warmprefix.purpose": call.purpose.value,
                "warmprefix.profile": call.profile,
                "warmprefix.cost_usd": usage.cost_usd,
                **(_of_verdict(call.verdict) if call.verdict else {}),
            },
        )
        self._span.end(self._answered_at)


def mark_failed(span: Span, code: str) -> None:
    span.set_attribute("error.type", code)
    span.set_status(StatusCode.ERROR)


def _of_verdict(verdict: Verdict) -> Attributes:
    return {
        "warmprefix.cache.prefix": verdict.prefix,
        "warmprefix.cache.cause": verdict.cause and verdict.cause.value,
        "warmprefix.cache.also": [cause.value for cause in verdict.also] or None,
        "warmprefix.cache.lost_tokens": verdict.lost_tokens,
        "warmprefix.cache.segment": verdict.divergence.segment.value if verdict.divergence else None,
    }


def _describe(span: Span, attributes: Attributes) -> None:
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})
