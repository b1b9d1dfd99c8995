"""Gives tools one order and one spelling, for a client that writes the same ones differently each time."""

import msgspec

from app.services.relay.body import Body
from app.services.relay.items import parsed
from app.values.base import Value


class _Named(Value):
    name: str = ""


class _Tool(_Named):
    function: _Named = _Named()


_decode = msgspec.json.Decoder(_Tool).decode


def sort(body: Body) -> Body:
    """Return the body with its tools in their normal form and sorted by name, or itself if they are so."""
    if (tools := list(map(body.cache.normalised, body.tools))) != body.tools:
        body = body.replace(tools=tools)
    opening = body.history[: body.messages_start]
    normal = [body.cache.normalised(part) if part.item.role == "tools" else part for part in opening]
    if normal != opening:
        body = body.replace(history=normal + body.history[len(opening) :])
    return _by_name(body)


def _by_name(body: Body) -> Body:
    """Sort the tools by name. A marker means "up to the end of the tools", so it moves to the last one."""
    known = [tool.item for tool in body.tools]
    try:
        names = [tool.name or tool.function.name for tool in (_decode(part.raw) for part in body.tools)]
    except (msgspec.DecodeError, ValueError):
        return body
    order = sorted(range(len(names)), key=lambda at: (names[at], known[at].digest))
    if order == list(range(len(names))):
        return body
    tools = list(body.tools)
    marked = [at for at, item in enumerate(known) if item.marker is not None]
    cached = [at for at in order if known[at].role != "ignored"]
    if marked and cached and isinstance(last := parsed(tools[cached[-1]].raw), dict):
        for at in marked:
            tool = parsed(tools[at].raw)
            last["cache_control"] = tool.pop("cache_control", None)
            tools[at] = body.cache.encode(tool)
        tools[cached[-1]] = body.cache.encode(last)
    return body.replace(tools=[tools[at] for at in order])
