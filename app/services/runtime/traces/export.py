"""Where spans go, by OpenTelemetry's own environment variables. Its SDK is loaded only if they ask for it."""

import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple

from opentelemetry import trace

from app import __version__

logger = logging.getLogger(__name__)

_NAME = "warmprefix"


class Export(NamedTuple):
    tracer: trace.Tracer
    close: Callable[[], object]
    """Sends the spans that are still waiting. It blocks."""


def export_from(environ: Mapping[str, str]) -> Export | None:
    """Return the tracer, or None if tracing is off. A provider that the host program set up is used."""
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return Export(trace.get_tracer(_NAME, __version__), lambda: None)
    base = environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    endpoint = environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or (base and f"{base.rstrip('/')}/v1/traces")
    if not endpoint or environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:  # a platform may set these variables for every program that it runs
        logger.warning("an OTLP endpoint is set, but no traces are sent: install warmprefix[otel]")
        return None

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": _NAME}))
    # It is not made the global provider, because the MCP SDK's own spans quote servers' error messages.
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
    return Export(provider.get_tracer(_NAME, __version__), provider.shutdown)
