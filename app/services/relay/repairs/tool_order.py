"""Gives tools one order and one spelling, for a client that writes the same ones differently each time."""

import msgspec
from msgspec import Raw

from app.services.relay.body import Body
from app.services.relay.items import Items, parsed
from app.services.relay.outline import leading
from app.values.base import Value, dumps


class _Named(Value):
    name: str = ""


class _Tool(_Named):
    function: _Named = _Named()


_decode = msgspec.json.Decoder(_Tool).decode


def sort(body: Body, items: Items) -> Body:
    if (tools := items.respelled(body.tools)) != body.tools:
        body = body.replace(tools=tools)
    known = items.of(body.history)
    history = list(body.history)
    for at in range(leading(known)):
        if known[at].role == "tools":
            [history[at]] = items.respelled([history[at]])
    return _by_name(body if history == body.history else body.replace(history=history), items)


def _by_name(body: Body, items: Items) -> Body:
    """A marker on a tool means "up to the end of the tools", so it moves to the one that is now last."""
    known = items.of(body.tools)
    try:
        names = [tool.name or tool.function.name for tool in map(_decode, body.tools)]
    except (msgspec.DecodeError, ValueError):
        return body
    order = sorted(range(len(names)), key=lambda at: (names[at], known[at].digest))
    if order == list(range(len(names))):
        return body
    tools = list(body.tools)
    marked = [at for at, item in enumerate(known) if item.marker is not None]
    cached = [at for at in order if known[at].role != "ignored"]
    if marked and cached and isinstance(last := parsed(tools[cached[-1]]), dict):
        for at in marked:
            tool = parsed(tools[at])
            last["cache_control"] = tool.pop("cache_control", None)
            tools[at] = Raw(dumps(tool))
        tools[cached[-1]] = Raw(dumps(last))
    return body.replace(tools=[tools[at] for at in order])
