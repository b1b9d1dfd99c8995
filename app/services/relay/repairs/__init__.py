"""Opt-in repairs. Each is a pure function of one request, so nothing can pass between clients."""

from collections.abc import Collection

from app.services.model_calls.targets import Target
from app.services.relay.body import Body
from app.services.relay.items import Items
from app.services.relay.repairs import clock, markers, tool_order
from app.values.base import Value
from app.values.profile import Repair


class Repaired(Value):
    sent: Body
    cached: Body
    """The same without the moved clock, which the next request will not repeat."""
    clock_bytes: int = 0


def repair(body: Body, repairs: Collection[Repair], target: Target, items: Items) -> Repaired:
    """A body that needs nothing is returned itself, so that its own bytes are sent."""
    lines, needs_markers = "", Repair.MARKERS in repairs and markers.are_missing(body, target, items)
    if Repair.TOOL_ORDER in repairs:
        body = tool_order.sort(body, items)
    if Repair.CLOCK in repairs:
        body, lines = clock.take(body, target.traits, items)
    if needs_markers:
        body = markers.add(body, target.traits, items)
    return Repaired(clock.append(body, lines, target.traits) if lines else body, body, len(lines))
