"""Inline system messages: those that a chat client puts among the others. Pure functions.

One that comes with the newest message follows the request's last cache marker, and stays out of the log.
If the client sends it again, it joins the log where it stood: just before the reply that it was given for.
"""

from collections.abc import Iterator, Sequence

from app.providers import Traits, Wire
from app.services import prompt
from app.values.calls import Reply
from app.values.messages import Entry, Message, Role


def fitting(message: Message, *, system_messages: bool) -> Message:
    """Turn a system message into a note that no user can forge, if the model takes no system messages."""
    if message.role is not Role.SYSTEM or system_messages:
        return message
    return Message.of(Role.USER, prompt.context_block({}, [message.text]))


def sendable(history: Sequence[Message]) -> Iterator[Message]:
    """Yield the messages, with a system message as the user's unless it is between a question and its reply.

    Providers take a system message in no other place.
    """
    roles = [None, *(message.role for message in history), None]
    for before, message, after in zip(roles, history, roles[2:], strict=False):
        fits = before not in (None, Role.ASSISTANT) and after is Role.ASSISTANT
        yield message.replace(role=Role.USER) if message.role is Role.SYSTEM and not fits else message


def for_one_call(wire: Wire, traits: Traits, text: str) -> Entry:
    message = Message.of(Role.SYSTEM, prompt.escape_service_tags(text))
    entry = wire.encode(fitting(message, system_messages=traits.system_messages))
    return wire.for_one_turn(entry) if traits.binds_reasoning else entry


def after_reply(wire: Wire, traits: Traits, trailing: Entry, reply: Reply) -> tuple[tuple[Entry, ...], Reply]:
    """Return what the log keeps of a trailing system message, and the reply as the log can hold it.

    Reasoning that is bound to its prefix is bound to that message too. So either the provider hides the
    message from now on, and both stay, or both go.
    """
    if reply.entry is None or not traits.binds_reasoning:
        return (), reply
    plain = wire.without_reasoning(reply.entry)
    if plain != reply.entry and wire.lasts_one_turn(trailing):
        return (trailing,), reply
    return (), reply.replace(entry=plain)
