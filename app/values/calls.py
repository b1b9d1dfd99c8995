"""One call to a model: what goes out and what comes back."""

from collections.abc import Callable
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
    WARM = "warm"
    """A call that has the next turn's prompt read ahead, while the person types."""
    IDLE_SUMMARY = "idle_summary"
    TITLE = "title"
    AUXILIARY = "auxiliary"
    """A relayed request that its client labels as no step of the conversation, such as one for a title."""
    PROBE = "probe"
    """A call that only tests whether the provider accepts a request."""
    REHEARSAL = "rehearsal"
    JUDGE = "judge"
    """A call that compares two replies in a rehearsal."""


COMMITTED = (Purpose.TURN, Purpose.WARM)
"""The session's next request extends such a call, which is booked by the commit that records this."""
REHEARSING = (Purpose.REHEARSAL, Purpose.JUDGE)
"""These calls belong to no session, so they count in no break, hit rate or saving."""


class Request(Value):
    """The segments that a request's body is made of, without cache markers. Parity checks hash them."""

    settings: RequestSettings
    tools: bytes
    system: tuple[bytes, ...]
    """The blocks of the system prompt, as the wire format spells them."""
    history: bytes
    """The entries' fragments, joined by commas."""
    breakpoints: tuple[int, ...] = ()
    """Offsets in `history` at which an entry ends that gets a cache marker, ascending."""
    trailing: bytes = b""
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
    """More fields for the body, in the provider's own format."""


class CallOptions(Value):
    sampling: Sampling = Sampling()
    stream: bool = False
    ping: bool = False
    """Whether the call only renews the cache, and so asks for the smallest output that is allowed."""
    markers: bool = True
    """Whether to send cache markers. A request that nothing will extend saves the write without them."""
    diagnose: bool = False
    previous_response_id: str | None = None
    """The response that the provider's cache diagnostics compare this request with."""
    used_ids: frozenset[str] = frozenset()
    """Ids that the reply's tool calls must not have, beside those in the history."""


class Mode(Value):
    """How a call is served, as far as its price depends on that. The fields are named as in requests."""

    speed: str | None = None
    service_tier: str | None = None
    inference_geo: str | None = None

    @classmethod
    def of(cls, field: Callable[[str], object]) -> "Mode":
        """Read the mode from a request or a reply. `auto` leaves the choice open, so it names none."""
        given = map(field, cls.__struct_fields__)
        return cls(*[name[:32] if isinstance(name, str) and name != "auto" else None for name in given])

    def over(self, other: "Mode") -> "Mode":
        """Return this mode, with the other's values wherever it names none."""
        return Mode(
            self.speed or other.speed,
            self.service_tier or other.service_tier,
            self.inference_geo or other.inference_geo,
        )


class Unit(StrEnum):
    """Something that has a price of its own, beside the text that a model reads and writes."""

    WEB_SEARCH = "web_search"
    FILE_SEARCH = "file_search"
    AUDIO_INPUT = "audio_input"
    AUDIO_OUTPUT = "audio_output"
    """Audio is counted in tokens, which are also part of the call's input or output."""


class Pass(Value):
    """One run of a model within a call, such as a step of a server tool's loop or a provider's summary."""

    usage: "Usage"
    model: str | None = None
    """The model that ran, if the provider names it."""
    advises: bool = False
    """Whether it was an advisor, which the call's speed and tier do not apply to."""
    free: bool = False
    """Whether it was refused in a way that the provider does not bill."""


class Usage(Value):
    """The tokens and cost of a call. A figure that the provider left out is None, never zero.

    Where a model ran several times in one call, the counts are sums. Take sizes from `prompt` and `context`.
    """

    input_tokens: int | None = None
    """The whole prompt, cached and written tokens included."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    reasoning_tokens: int | None = None
    """The part of `output_tokens` that was reasoning. The ledger does not keep it."""
    long_write_tokens: int | None = None
    """The part of `cache_write_tokens` that has the longer lifetime. The ledger keeps only its cost."""
    mode: Mode = Mode()
    """The mode that the reply names. Once the call is settled, it is the mode that was billed."""
    units: dict[Unit, int] = {}
    passes: tuple[Pass, ...] = ()
    """Every run of a model, where the counts above are not the whole bill."""
    substitute: str | None = None
    """The model that answered, if the provider chose another than the one that was asked for."""
    cleared: int = 0
    """How many tokens of the history the provider's context editing left out of the prompt."""
    ends: "tuple[Usage, Usage] | None" = None
    """The first and the last run of the model that answered, if it may have run more than once."""

    @property
    def prompt(self) -> "Usage":
        """The counts for the request as it was sent, before the provider's own tools added to it."""
        return self.ends[0] if self.ends else self

    @property
    def context(self) -> "Usage":
        """The counts for all that the model had read when it gave its answer, which the cache now holds."""
        return self.ends[1] if self.ends else self

    def figures(self) -> dict[str, Any]:
        """Return the counts of tokens and the cost, by name."""
        return {name: getattr(self, name) for name in _FIGURES}

    def __add__(self, other: "Usage") -> "Usage":
        """Sum the figures of two calls. A figure that either lacks is unknown for both together."""

        def both(mine: Any, theirs: Any) -> Any:
            return None if mine is None or theirs is None else mine + theirs

        return Usage(*map(both, self.figures().values(), other.figures().values()))


_FIGURES = [name for name in Usage.__struct_fields__ if name.endswith(("_tokens", "_usd"))]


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
    """The position of the tool call in the reply, from zero."""
    call_id: str = ""


class Reply(Value):
    entry: Entry | None
    """The reply as a log entry. It is None if it has nothing that its provider would accept back."""
    text: str
    calls: tuple[ToolCall, ...]
    """Every call in `entry`, with the id and name that it has there."""
    malformed: dict[str, str]
    """The reason why a call must not run, by call id. `entry` has the call in a form that is accepted."""
    stop: Stop
    usage: Usage
    response_id: str | None = None
    diagnostics: dict[str, Any] | None = None
    reasoning: str = ""
    """The readable part of the model's reasoning, and of its commentary before an answer."""
    as_written: dict[str, ToolCall] = {}
    """Each malformed call as the model wrote it, by call id, for clients that want the original."""
