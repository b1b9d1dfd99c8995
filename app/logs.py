"""Structured logs: one JSON object a line, tied to its request, tenant, session and turn."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
tenant: ContextVar[str | None] = ContextVar("tenant", default=None)
profile: ContextVar[str | None] = ContextVar("profile", default=None)
session_id: ContextVar[str | None] = ContextVar("session_id", default=None)
turn_id: ContextVar[str | None] = ContextVar("turn_id", default=None)
_KNOWN = (request_id, tenant, profile, session_id, turn_id)

AUDIT = "app.audit"
"""The logger of admins' actions, which is written at every log level."""


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        line |= {known.name: value for known in _KNOWN if (value := known.get())}
        line |= getattr(record, "fields", {})
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(level: str) -> None:
    """Send JSON logs to stderr. Libraries stay at WARNING, since below it they log addresses and bodies."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None  # as the logging HOWTO advises, where no line says which code wrote it
    logging.getLogger("app").setLevel(level)
    logging.getLogger(AUDIT).setLevel(logging.INFO)
