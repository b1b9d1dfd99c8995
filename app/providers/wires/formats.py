"""Which wire format each kind of provider speaks."""

from app.providers.wires.base import Wire
from app.providers.wires.chat.wire import Chat
from app.providers.wires.messages.wire import Anthropic
from app.providers.wires.responses.wire import Responses
from app.values.profile import Kind

_WIRES: dict[Kind, Wire] = {
    **dict.fromkeys((Kind.ANTHROPIC, Kind.SIMULATOR), Anthropic()),
    Kind.OPENAI: Responses(),
    **{kind: Chat(kind) for kind in (Kind.OPENAI_COMPATIBLE, Kind.OPENROUTER, Kind.DEEPSEEK)},
}


def wire_for(kind: Kind) -> Wire:
    return _WIRES[kind]
