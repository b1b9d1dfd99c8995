"""Decides whether a relayed request can be pinged, and turns it into its ping. Pure functions."""

from app.providers import host_for, pings
from app.providers.exchange import Outgoing
from app.providers.hosts.host import WireName
from app.providers.pings import ServerTools
from app.services.idle.skips import Skip
from app.services.model_calls.settle import Answer, ModelCall
from app.services.model_calls.targets import Target
from app.services.relay import headers
from app.services.relay.body import Body
from app.services.relay.paths import PROVIDER_KINDS
from app.services.relay.request import Observation
from app.values.base import dumps
from app.values.calls import Purpose
from app.values.json_access import as_object

_REPLY_OPTIONS = (
    *("stream", "stream_options", "background", "background_options"),
    *("n", "n_predict", "min_tokens", "prediction"),
)
_ONE_SHOT = ("fallback_credit_token", "resumption")
"""The members with a token that the first request has spent."""


def output_or_obstacle(
    seen: Observation, call: ModelCall, answer: Answer, *, is_side_call: bool
) -> int | Skip:
    """Return the most output that a ping of this answered request can buy, or why it gets none."""
    body, settings = seen.outline.body, call.version.config.relay
    if is_side_call:
        return Skip.SIDE_REQUEST
    if headers.is_subagent(seen.outgoing.headers) and not answer.awaits_tool:
        return Skip.SUBAGENT_DONE
    if settings is None or settings.credentials == "client":
        return Skip.CLIENT_KEY
    if body.stateful or body.value("thread"):
        return Skip.HELD_BY_PROVIDER
    defined = {tool.item.as_tool for tool in body.tools} | {entry.item.adds_tools for entry in body.history}
    tools = max(defined, default=ServerTools.NEVER)
    if answer.usage.passes and not tools:  # the provider compacted the history, or another model took over
        return Skip.WILL_BREAK
    most = pings.most_output(_wire(body), body.value, call.target.traits, tools)
    return Skip.SERVER_TOOL if most is None else most


def as_ping(seen: Observation, target: Target, session_id: str) -> Outgoing:
    """Return a request with the same prompt bytes that asks for the shortest reply."""
    sent, left_out = seen.outgoing, _REPLY_OPTIONS + _ONE_SHOT
    fields = {name: member for name, member in seen.members.items() if name not in left_out}
    kept = {name: value for name, value in sent.headers.items() if not name.endswith(b"idempotency-key")}
    kept[b"accept"] = b"application/json"
    kept[b"x-client-request-id"] = f"{session_id}.-.{Purpose.KEEP_WARM}".encode()
    return sent.replace(headers=kept, body=dumps(fields | _least_output(seen.outline.body, target)))


def _least_output(body: Body, target: Target) -> dict[str, object]:
    """Return the members that ask for the shortest reply, and that keep the provider from storing it."""
    limit = pings.output_limit(_wire(body), body.value, target.traits)
    if body.protocol == "messages":
        return {"max_tokens": limit}
    if body.protocol == "responses":
        least: dict[str, object] = {"max_output_tokens": limit, "store": False}
        if target.traits.markers:
            least["prompt_cache_options"] = as_object(body.value("prompt_cache_options")) | {"prewarm": True}
        return least
    usual = "max_completion_tokens" if host_for(target.provider.kind).wire == "responses" else "max_tokens"
    names: list[str] = [name for name in ("max_tokens", "max_completion_tokens") if name in body.fields]
    least = dict.fromkeys(names or [usual], limit)
    return least | {"store": False} if body.value("store") else least


def _wire(body: Body) -> WireName:
    return host_for(PROVIDER_KINDS[body.protocol]).wire
