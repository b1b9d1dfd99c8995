"""Lists the paths that the relay forwards. With any other, the operator's key could reach files too."""

from typing import Literal

from app.errors import Problem
from app.values.base import Value
from app.values.calls import Purpose
from app.values.profile import Kind

Protocol = Literal["messages", "responses", "chat"]

PROVIDER_KINDS: dict[Protocol, Kind] = {
    "messages": Kind.ANTHROPIC,
    "responses": Kind.OPENAI,
    "chat": Kind.OPENAI_COMPATIBLE,
}
"""For each protocol, a kind of provider whose wire format it is."""


class Operation(Value):
    """One of the providers' endpoints that the relay forwards."""

    method: str
    path: str
    protocol: Protocol
    purpose: Purpose | None = None
    """The purpose that the ledger records for it; None if it costs nothing."""
    embeds: bool = False


_OPERATIONS = {
    (operation.method, operation.path): operation
    for operation in (
        Operation("POST", "/v1/messages", "messages", Purpose.TURN),
        Operation("POST", "/v1/messages/count_tokens", "messages"),
        Operation("POST", "/v1/responses", "responses", Purpose.TURN),
        Operation("POST", "/v1/responses/compact", "responses", Purpose.COMPACTION),
        Operation("POST", "/v1/responses/input_tokens", "responses"),
        Operation("POST", "/v1/chat/completions", "chat", Purpose.TURN),
        Operation("POST", "/v1/embeddings", "chat", Purpose.TURN, embeds=True),
        Operation("GET", "/v1/models", "chat"),
    )
}


def operation_at(method: str, path: str) -> Operation:
    """Return the operation for a method and a path, or raise a 404 that lists those there are."""
    if (operation := _OPERATIONS.get((method, path))) is None:
        listed = ", ".join(" ".join(key) for key in _OPERATIONS)
        raise Problem(404, "path_not_relayed", f"After /relay/PROFILE, the relay forwards only {listed}.")
    return operation
