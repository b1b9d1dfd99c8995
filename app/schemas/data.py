"""What an import takes: an export, or a list of messages."""

from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from app.schemas.chat_completions.messages import ChatMessage, conversation_of
from app.schemas.sessions import SessionIn
from app.services.sessions.service import NewSession
from app.values.export import SessionExport

_Messages = Annotated[list[ChatMessage], Field(min_length=1, fail_fast=True)]


class MessagesIn(SessionIn):
    """A new session that starts from these messages. Leading system messages join its instructions."""

    messages: _Messages

    def new(self) -> NewSession:
        new = super().new()
        leading, history = conversation_of(self.messages)
        instructions = "\n\n".join(filter(None, (new.setup.instructions, leading)))
        return new.replace(setup=new.setup.replace(instructions=instructions), history=history)


def _form(given: Any) -> str | None:
    if not isinstance(given, dict):
        return "[list]" if isinstance(given, list) and given else None
    return "[export]" if "format" in given else "[messages]" if "messages" in given else None


# Errors leave a step in brackets out of a field's path.
ImportIn = Annotated[
    Annotated[SessionExport, Tag("[export]")]
    | Annotated[MessagesIn, Tag("[messages]")]
    | Annotated[_Messages, Tag("[list]")],
    Discriminator(
        _form,
        custom_error_type="unknown_import",
        custom_error_message="must be a session's export, a list of messages, or an object with `messages`",
    ),
]
