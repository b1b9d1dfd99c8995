"""Reads a Messages request as far as a cloud needs it, and defines what a cloud does with it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Raw

from app.providers.exchange import Outgoing, Response
from app.values.base import Value
from app.values.compression import decoder
from app.values.profile import ProviderConfig

_MESSAGES, _COUNT_TOKENS = "/v1/messages", "/v1/messages/count_tokens"
_FIRST_DATED_VERSION = "2026-10-21"
"""The first version that the clouds know by Anthropic's name for it."""
_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Refusal(Exception):
    """An error with the status that Anthropic's own API would give it."""

    def __init__(self, status: int, message: str, code: str = "") -> None:
        self.status, self.message, self.code = status, message, code


class Call(Value):
    """A Messages request whose body is split into its top-level members, each still the bytes that it was."""

    members: dict[str, Raw]
    headers: dict[bytes, bytes]
    model: str
    streamed: bool
    counts: bool
    """Whether it asks only for the number of its tokens."""

    def version(self, older: str) -> str:
        """Return the API version that the request asks for. `older` is the cloud's name for earlier ones."""
        asked = self.headers.get(b"anthropic-version", b"").decode(errors="replace")
        return asked if asked >= _FIRST_DATED_VERSION else older


class Identity(Value):
    """What proves to a cloud who is calling: a bearer token, or AWS's keys."""

    token: str
    """The bearer token, or the session token that goes with the keys. It may be empty."""
    access_key: str = ""
    secret_key: str = ""
    expires: float = 0
    """When the token ends, in seconds since 1970, or 0 if that is unknown."""


class Cloud(ABC):
    """One cloud's API. Only `response` and `refusal` run on the event loop, so the others may block."""

    name: ClassVar[str]

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._credentials: Any = None
        """What the cloud's library has found, which can renew itself."""

    @abstractmethod
    def check_region(self, region: str) -> None:
        """Load what the cloud needs, and raise `ProviderError` if that is missing or the region is wrong."""

    @abstractmethod
    def check_model(self, provider: ProviderConfig, model: str) -> None:
        """Raise `Refusal` for a name that is not fit to go into the cloud's path."""

    @abstractmethod
    def identity(self) -> Identity:
        """Return the service's own credentials, renewed if need be, or raise `ProviderError`."""

    def forget_identity(self) -> None:
        """Have the next call look for the credentials again."""
        self._credentials = None

    @abstractmethod
    def request(self, provider: ProviderConfig, call: Call) -> tuple[str, dict[bytes, bytes], bytes]:
        """Return the path, the headers and the body that the cloud takes for the call."""

    def authorise(self, request: Outgoing, url: str, region: str, identity: Identity) -> dict[bytes, bytes]:
        """Return the headers that prove the identity."""
        return {b"authorization": f"Bearer {identity.token}".encode()}

    async def response(self, response: Response, private: tuple[str, ...], *, counts: bool) -> Response:
        """Return a successful response as Anthropic's own API would have given it."""
        return response

    @abstractmethod
    def refusal(self, response: Response, error: dict[str, object]) -> Refusal:
        """Interpret an error that came in the cloud's own shape."""


def read_call(outgoing: Outgoing, cloud: str) -> Call:
    """Split a request, or raise `Refusal` if the cloud has nothing like it."""
    if outgoing.method != "POST" or outgoing.path not in (_MESSAGES, _COUNT_TOKENS):
        raise Refusal(404, f"{cloud} serves only POST {_MESSAGES} and POST {_COUNT_TOKENS}.")
    headers, body = dict(outgoing.headers), outgoing.body
    try:
        if (coding := headers.pop(b"content-encoding", None)) and (decode := decoder(coding)):
            body = b"".join(decode(body))  # the relay has checked what size this comes to
        members = _members(body)
        model = msgspec.json.decode(members.get("model", b"null"), type=str)
        streamed = msgspec.json.decode(members.get("stream", b"null"), type=bool | None)
    except (ValueError, RecursionError):
        detail = "The body must be a JSON object in UTF-8, whose `model` is a string and `stream` a boolean."
        raise Refusal(400, detail) from None
    headers[b"content-type"] = headers[b"accept"] = b"application/json"  # Bedrock refuses any other type
    return Call(members, headers, model, bool(streamed), counts=outgoing.path == _COUNT_TOKENS)
