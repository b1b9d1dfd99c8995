"""What an import takes: an export, or a list of messages."""

from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from app.schemas.openai_messages import ChatMessage, conversation_of
from app.schemas.sessions import SessionIn
from app.services.sessions import NewSession
from app.values.export import SessionExport


class MessagesIn(SessionIn):
    """A new session that starts from these messages. Leading system messages join its instructions."""

    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)

    def new(self, most_tools: int) -> NewSession:
        new = super().new(most_tools)
        leading, history = conversation_of(self.messages)
        instructions = "\n\n".join(filter(None, (new.setup.instructions, leading)))
        return new.but(setup=new.setup.but(instructions=instructions), history=history)


def _form(given: Any) -> str | None:
    if not isinstance(given, dict):
        return None
    return "[export]" if "format" in given else "[messages]" if "messages" in given else None


# Errors leave a step in brackets out of a field's path.
ImportIn = Annotated[
    Annotated[SessionExport, Tag("[export]")] | Annotated[MessagesIn, Tag("[messages]")],
    Discriminator(
        _form,
        custom_error_type="unknown_import",
        custom_error_message="must be a session's export, or an object with a list of `messages`",
    ),
]
