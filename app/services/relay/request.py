"""The values that hold a relayed request: as it came in, as it is sent on, and as the watcher sees it."""

from collections.abc import Mapping

from app.providers.exchange import Outgoing
from app.services.model_calls.settle import ModelCall
from app.services.model_calls.targets import Target
from app.services.relay.body import Body
from app.services.relay.headers import Headers
from app.services.relay.matching import Scope
from app.services.relay.outline import Outline
from app.services.relay.paths import Operation
from app.services.relay.repairs import Repaired
from app.services.runtime.traces import CallSpan
from app.values.base import Value
from app.values.parity import Divergence, Excerpt
from app.values.profile import RelayConfig, Version
from app.values.shapes import Shape


class Incoming(Value):
    """A request as it came in, from a tenant who may use the profile."""

    tenant: str
    version: Version
    operation: Operation
    query: bytes
    headers: Headers
    """The client's headers, without any key of this service."""
    raw: bytes
    plain: bytes
    """The bytes of `raw` without their compression."""

    @property
    def settings(self) -> RelayConfig:
        return self.version.config.relay or RelayConfig()


class Prepared(Value):
    """A request that is ready to be authorised and sent."""

    incoming: Incoming
    body: Body | None
    """The body as the client wrote it; None if it is not a JSON object."""
    repaired: Repaired | None
    model: str
    target: Target
    endpoint: str
    outgoing: Outgoing
    shared: bool
    """Whether other tenants may use the same account at the provider."""
    at: float
    span: CallSpan


class Observation(Value):
    """What the watcher keeps of a request, to match it, compare it and ping with it."""

    outline: Outline
    scope: Scope
    shape: Shape
    clock_bytes: int
    outgoing: Outgoing
    """The request that the provider got, without its body and without any key."""
    members: Mapping[str, object]
    """The top-level members of the body that the provider got, from which a ping is made."""
    conditions: dict[str, str]
    """The digests of what may decide, outside the prompt, which cache serves it."""


class Watch(Value):
    """A call whose session has been found, with what the watcher saw of its request."""

    call: ModelCall
    seen: Observation | None
    difference: tuple[Divergence, Excerpt] | None = None
    """Where it differs from the session's last request, if this replica still holds that one."""
    is_side_call: bool = False
    """Whether it begins a session only to ask something about another, such as a title."""
