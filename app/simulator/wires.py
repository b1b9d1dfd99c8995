"""The three wire formats, by path."""

import re

from app.simulator.anthropic import reply as anthropic_reply
from app.simulator.anthropic import request as anthropic_request
from app.simulator.exchange import Wire
from app.simulator.openai import chat_reply, chat_request, errors, responses_reply, responses_request

WIRES = {
    "/v1/messages": Wire(
        format="anthropic",
        id_prefix="msg_",
        read=anthropic_request.read,
        whole=anthropic_reply.whole,
        events=anthropic_reply.events,
        error=anthropic_reply.error,
        error_event=anthropic_reply.error,
        overflow=anthropic_reply.overflow,
    ),
    "/v1/responses": Wire(
        format="responses",
        id_prefix="resp_",
        read=responses_request.read,
        whole=responses_reply.whole,
        events=responses_reply.events,
        error=errors.error,
        error_event=errors.responses_error_event,
        overflow=errors.overflow,
    ),
    "/v1/chat/completions": Wire(
        format="chat",
        id_prefix="chatcmpl-",
        read=chat_request.read,
        whole=chat_reply.whole,
        events=chat_reply.events,
        error=errors.error,
        error_event=errors.error,
        overflow=errors.overflow,
    ),
}


def wire_at(path: str) -> Wire | None:
    """Return the format for a path, under any prefix or Azure's, so one server can play several endpoints."""
    path = re.sub("/deployments/[^/]+", "/v1", path)
    return next((wire for suffix, wire in WIRES.items() if path.endswith(suffix)), None)
