"""Which wire format each kind of provider speaks."""

from app.providers.anthropic import Anthropic
from app.providers.chat import Chat
from app.providers.responses import Responses
from app.providers.wire import Wire
from app.values.profile import Kind

_WIRES: dict[Kind, Wire] = {
    **dict.fromkeys((Kind.ANTHROPIC, Kind.SIMULATOR), Anthropic()),
    Kind.OPENAI: Responses(),
    **{kind: Chat(kind) for kind in (Kind.OPENAI_COMPATIBLE, Kind.OPENROUTER, Kind.DEEPSEEK)},
}


def wire_for(kind: Kind) -> Wire:
    return _WIRES[kind]
