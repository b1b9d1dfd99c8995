"""Holds a relayed body to the service's limits, without reading again what an earlier request held."""

from app.errors import Invalid
from app.services.relay.body import MAX_SLICES, Body, split
from app.services.relay.items import Items
from app.services.relay.paths import Protocol
from app.settings import Settings
from app.values.nesting import check_nesting, too_deep


def split_within_limits(protocol: Protocol, raw: bytes, items: Items, settings: Settings) -> Body | None:
    """None for a body that cannot be interpreted."""
    depth, values = settings.max_json_depth, settings.max_json_values
    if len(raw) > 2 * values and raw.count(b",") > values:  # splitting it would take too much memory
        check_nesting(raw, depth, values)
    try:
        body = split(protocol, raw)
    except RecursionError:
        raise too_deep(depth) from None
    if body is None:
        return None
    if len(body.tools) > settings.max_tools:
        detail = f"tools: there are {len(body.tools)}, and the limit is {settings.max_tools}."
        raise Invalid("too_many_tools", detail, param="tools")
    slices = body.tools + body.system + body.history
    if len(slices) + len(body.fields) > MAX_SLICES:
        return None
    # Fewer bytes than two for each level cannot be nested too deeply.
    for pieces, above in ((body.others(), 1), (items.unseen(slices), 2)):
        for piece in pieces:
            if len(piece) > 2 * (depth - above):
                check_nesting(bytes(piece), depth, values, above=above)
    return body
