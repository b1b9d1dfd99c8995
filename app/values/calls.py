"""One call to a model: what goes out and what comes back."""

from enum import StrEnum
from typing import Any, Literal

from app.values.base import Value
from app.values.messages import Entry, ToolCall
from app.values.prefix import RequestSettings


class Purpose(StrEnum):
    TURN = "turn"
    COMPACTION = "compaction"
    REVIEW = "review"
    KEEP_WARM = "keep_warm"
    IDLE_SUMMARY = "idle_summary"
    PROBE = "probe"
    """Asks for no reply, only whether the provider accepts a request."""


class Request(Value):
    """The segments of a body, without cache markers. Parity hashes these and the body is made of them."""

    settings: RequestSettings
    tools: bytes
    system: tuple[bytes, ...]
    """The blocks of the system prompt, as the wire format spells them."""
    history: bytes
    """The entries' fragments, joined by commas."""
    breakpoints: tuple[int, ...] = ()
    """Offsets in `history` at which an entry ends that gets a cache marker, ascending."""
    trailing_system: bytes = b""
    """A fragment for this call alone. It follows the last marker, so no cache depends on it."""


class Sampling(Value):
    """Settings of one call that no provider's cache depends on."""

    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: tuple[str, ...] = ()
    seed: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    extra: dict[str, Any] = {}
    """More body fields, as the provider spells them."""


class CallOptions(Value):
    sampling: Sampling = Sampling()
    stream: bool = False
    ping: bool = False
    """Only renew the cache: ask for the smallest output that the provider allows."""
    markers: bool = True
    """False for a request that nothing will extend, so that no cache write is paid for."""
    diagnose: bool = False
    previous_response_id: str | None = None
    """The response that the provider's cache diagnostics compare this request with."""
    used_ids: frozenset[str] = frozenset()
    """Ids that the reply's tool calls must not have, beside those in the history."""


class Usage(Value):
    """A figure that the provider left out is None, never zero."""

    input_tokens: int | None = None
    """The whole prompt, cached and written tokens included."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    reasoning_tokens: int | None = None
    """A part of `output_tokens`. The ledger does not keep it."""
    long_write_tokens: int | None = None
    """The part of `cache_write_tokens` that has the longer lifetime. The ledger keeps only its cost."""

    def __add__(self, other: "Usage") -> "Usage":
        """Sum two calls. A figure that either lacks is unknown for both together."""

        def both(mine: Any, theirs: Any) -> Any:
            return None if mine is None or theirs is None else mine + theirs

        return Usage(*(both(getattr(self, name), getattr(other, name)) for name in self.__struct_fields__))


class Stop(StrEnum):
    END = "end"
    TOOLS = "tools"
    LENGTH = "length"
    REFUSAL = "refusal"
    PAUSED = "paused"
    """The provider interrupted a long reply, and goes on when it is sent back."""
    INVALID_OUTPUT = "invalid_output"
    """The provider found that the reply does not match the schema that was asked for."""
    CANCELLED = "cancelled"
    """A client stopped the turn, and the reply is its text up to then."""
    OTHER = "other"
    """A reason that the service does not know."""

    @property
    def voids_calls(self) -> bool:
        """Whether the reply's tool calls must not be run, however complete they look."""
        return self in (Stop.REFUSAL, Stop.INVALID_OUTPUT, Stop.OTHER)


class Delta(Value):
    """A piece of a streamed reply. A `call` begins a tool call, and its `text` is the tool's name."""

    kind: Literal["text", "reasoning", "call", "arguments"]
    text: str
    index: int = 0
    """Counts the reply's tool calls from zero."""
    call_id: str = ""


class Reply(Value):
    entry: Entry | None
    """What joins the log. None when the reply has nothing that its provider would take back."""
    text: str
    calls: tuple[ToolCall, ...]
    """Every call in `entry`, with the id and name that it has there."""
    malformed: dict[str, str]
    """By call id, why a call must not be run. `entry` holds it in a form that the provider accepts."""
    stop: Stop
    usage: Usage
    response_id: str | None = None
    diagnostics: dict[str, Any] | None = None
    reasoning: str = ""
    """What can be read of the model's reasoning, and of its commentary before an answer."""
    as_written: dict[str, ToolCall] = {}
    """By call id, each malformed call with the model's own name and arguments, for a client that wants it."""
