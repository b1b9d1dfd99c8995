"""What changed between two requests, why, and what it cost."""

from enum import StrEnum
from typing import Any, Literal

from app.values.base import Value


class Cause(StrEnum):
    """Why a request lost cache. Of several changes, it counts the first in this order."""

    COMPRESSION = "compression"
    MODEL_SWITCH = "model_switch"
    SYSTEM_PROMPT_REBUILD = "system_prompt_rebuild"
    TOOLSET_CHANGE = "toolset_change"
    SETTINGS_CHANGE = "settings_change"
    HISTORY_EDIT = "history_edit"
    ROUTE_CHANGE = "route_change"
    CACHE_EXPIRED = "cache_expired"
    PROVIDER_REPORTED_MISS = "provider_reported_miss"
    UNEXPLAINED = "unexplained"


class Segment(StrEnum):
    """The parts of a request, in the order in which a provider reads them."""

    MODEL = "model"
    TOOLS = "tools"
    SYSTEM = "system"
    SETTINGS = "settings"
    MESSAGES = "messages"


class Timing(StrEnum):
    FORCED = "forced"
    WAITED = "waited"
    """The change only waited for a moment when the cache was lost anyway."""
    IMPLIED = "implied"
    """The change is part of another, and is named only if that one comes to nothing."""


class Declared(Value, array_like=True):
    cause: Cause
    timing: Timing = Timing.FORCED


class Fingerprint(Value, array_like=True):
    """A request's segments, each as an XXH3-64 digest of its bytes in order."""

    model: str
    tools: str
    system: str
    settings: str
    messages: str
    size: int
    """How many bytes of history `messages` covers."""


class Measure(Value, array_like=True):
    """A request's size as reckoned from its bytes, beside its tokens as counted, or else as estimated."""

    by_bytes: int
    tokens: int
    output_tokens: int


class Baseline(Value, array_like=True):
    """The last request that was committed: a turn's, with its reply, or a warming."""

    fingerprint: Fingerprint
    prefix: str
    generation: int
    length: int
    endpoint: str
    """A digest of the address."""
    at: float
    input_tokens: int | None
    held_tokens: int | None
    """How much of it the provider's cache can be expected to hold."""
    response_id: str | None
    lifetime: float | None = None
    """How long the provider keeps it. A later change of profile or model does not alter that."""
    conditions: dict[str, str] | None = None
    """What else may decide which cache serves a request, as a digest by name. None if it is not known."""
    measure: Measure | None = None
    """What the next request's usage is estimated from, if the provider does not report it."""

    def cut_back(self, fingerprint: Fingerprint, length: int) -> "Baseline":
        """Return the baseline of a log that was cut to `length`, for which the provider reported nothing."""
        return self.replace(
            fingerprint=fingerprint, length=length, input_tokens=None, held_tokens=0, response_id=None
        )


class Divergence(Value):
    segment: Segment
    offset: int | None


class Run(Value, array_like=True):
    kind: Literal["same", "removed", "added"]
    text: str


class Excerpt(Value):
    """What differs between two requests. It may quote the operator's prompt, which only admins see."""

    shared: str = ""
    before: str = ""
    after: str = ""
    """The first release stored these three in place of `runs`: the JSON around the first changed byte."""
    runs: tuple[Run, ...] = ()
    partial: bool = False
    """Whether there may be more changes than `runs` shows."""
    tools_only: bool = False
    """Whether it quotes a stored session's tools, and no prompt or settings that changed with them."""


class Verdict(Value):
    prefix: Literal["new", "extended", "changed"]
    rebuilt: bool = False
    cause: Cause | None = None
    also: tuple[Cause, ...] = ()
    lost_tokens: int | None = 0
    divergence: Divergence | None = None
    diagnostics: dict[str, Any] | None = None
    """The provider's own explanation. It is set only in a turn's outcome; the ledger has a column for it."""
    if_warm: Cause | None = None
    """For an expiry, the change that would have broken a warm cache as well."""
    prefix_digest: str = ""
    """Set for a call that no turn extends, so that the next call with its prefix does not count it again."""
