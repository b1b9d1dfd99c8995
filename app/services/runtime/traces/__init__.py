"""OpenTelemetry spans for turns, model calls and tools. `Traces` itself is tracing that is off."""

from app.services.runtime.traces.base import UNTRACED, CallSpan, Traces

__all__ = ["UNTRACED", "CallSpan", "Traces"]
