"""Which wire format each kind of provider speaks."""

from app.providers.wires.base import Wire
from app.providers.wires.chat.wire import ChatWire
from app.providers.wires.messages.wire import MessagesWire
from app.providers.wires.responses.wire import ResponsesWire
from app.values.profile import Kind

_WIRES: dict[Kind, Wire] = {
    **dict.fromkeys((Kind.ANTHROPIC, Kind.SIMULATOR), MessagesWire()),
    Kind.OPENAI: ResponsesWire(),
    **{kind: ChatWire(kind) for kind in (Kind.OPENAI_COMPATIBLE, Kind.OPENROUTER, Kind.DEEPSEEK)},
}


def wire_for(kind: Kind) -> Wire:
    return _WIRES[kind]
