"""The wire format of each kind of provider, set up for its host."""

from app.providers.hosts.known import host_for
from app.providers.wires.base import Wire
from app.providers.wires.chat.signatures import checks_signatures
from app.providers.wires.chat.wire import ChatWire
from app.providers.wires.messages.wire import MessagesWire
from app.providers.wires.responses.wire import ResponsesWire
from app.values.prefix import RequestSettings
from app.values.profile import Kind

_FORMATS: dict[str, type[Wire]] = {wire.name: wire for wire in (MessagesWire, ResponsesWire, ChatWire)}
_WIRES = {kind: _FORMATS[host_for(kind).wire](host_for(kind)) for kind in Kind}


def wire_for(kind: Kind) -> Wire:
    return _WIRES[kind]


def wire_of(settings: RequestSettings) -> Wire:
    """Return the wire format in which a session with these settings writes its new messages."""
    wire = _WIRES[settings.kind]
    wire = wire.markable if settings.marker and settings.revision else wire
    return wire.signing if settings.revision >= 2 and checks_signatures(settings.known_as) else wire
