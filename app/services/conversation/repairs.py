"""Ways to change a conversation whose stored part a provider refuses. Pure functions.

Each function that yields gives the changes worth a try, the smallest first, and each declares its break.
"""

from collections.abc import Container, Iterable, Iterator

from app.providers import is_inline
from app.services.conversation import history, updates
from app.services.conversation.conversations import Conversation
from app.values.base import dumps_text
from app.values.messages import CLIENT, Attachment, Block, Entry, Image, Message, Role, Text, Tool, ToolResult
from app.values.parity import Cause, Declared, Timing
from app.values.prefix import REVISION, Pin

_LINKS_TRIED_ALONE = 4
_REFUSED_RESULT = "[This result is left out, because the provider refused it.]"


def attachments(conversation: Conversation) -> list[Attachment]:
    """Those in the log and in the results that wait to join it, oldest first."""
    messages = [conversation.wire.decode(entry) for entry in conversation.log if _may_attach(entry)]
    waiting = tuple(opened.result for opened in conversation.state.round if opened.result)
    return [found for message in (*messages, Message(Role.TOOL, waiting)) for found in message.attachments]


def of_attachments(conversation: Conversation, refusal: str, *, adds_one: bool) -> Iterator[Conversation]:
    """A link can expire at any time, but only a request that `adds_one` can newly pass a cap on images."""
    found = attachments(conversation)
    links = [n for n, attachment in enumerate(found) if not is_inline(attachment)]
    choices = [[n for n in links if found[n].url in refusal]]
    if adds_one:
        choices.append(list(range((len(found) + 1) // 2)))
    else:
        choices += [[n] for n in links[:_LINKS_TRIED_ALONE]]
    for places in dict.fromkeys(map(frozenset, (*choices, links, range(len(found))))):
        if places:
            yield _edited(without_attachments(conversation, places))


def of_reasoning(conversation: Conversation, refusal: str) -> Iterator[Conversation]:
    if (thoughtless := history.without_reasoning(conversation)) is not conversation:
        yield _edited(thoughtless)
    if "without its required" in refusal or "not found" in refusal:  # ids that have outlived their reasoning
        yield from _plain_replies(conversation, 0)


def of_new_replies(conversation: Conversation) -> Iterator[Conversation]:
    """The provider has taken the older ones back before."""
    baseline = conversation.state.baseline
    accepted = baseline.length if baseline and baseline.generation == conversation.state.generation else 0
    yield from _plain_replies(conversation, accepted)


def of_schemas(conversation: Conversation, refusal: str) -> Iterator[Conversation]:
    """Today's adaptations, and then server tools' schemas put in words. A client can mend its own.

    Each lists all the tools, which is also the repair for a model that refuses appended updates.
    """
    prefix = conversation.pinned
    if prefix.pin.listed is not None:
        conversation = updates.left_out(conversation, Timing.FORCED)
    served = [(n, tool.name) for n, tool in enumerate(prefix.pin.tools) if tool.source != CLIENT]
    named = {
        n for n, name in served if any(s in refusal for s in (f"'{name}'", f"tools.{n}.", f"tools[{n}]"))
    }
    tried = {prefix.pin.rendered}
    for loose in (set(), named, {n for n, _ in served}):
        tools = [_in_words(tool) if n in loose else tool for n, tool in enumerate(prefix.pin.tools)]
        rendered = conversation.wire.pin(tools, prefix.settings.replace(revision=REVISION)).rendered
        if rendered not in tried:
            tried.add(rendered)
            repinned = prefix.replace(pin=Pin(prefix.pin.tools, rendered))
            yield conversation.replace(prefix=repinned).declaring(Declared(Cause.TOOLSET_CHANGE))


def of_results(conversation: Conversation) -> Iterator[Conversation]:
    """A server tool's result is stored before it is sent, so a refused one would be sent for ever."""
    calls = conversation.state.round
    if any(opened.result for opened in calls):
        withheld = tuple(
            opened.replace(result=opened.result and opened.result.replace(content=_REFUSED_RESULT))
            for opened in calls
        )
        yield _edited(conversation.with_state(round=withheld))


def without_history(conversation: Conversation) -> Conversation:
    """The least that the next messages can follow. It is only ever a trial."""
    if not conversation.state.round:
        return conversation.replace(log=())
    wire = conversation.wire
    calls = wire.encode(wire.decode(conversation.log[-1]).portable())
    return conversation.replace(log=(wire.encode(Message.of(Role.USER, "Go on.")), calls))


def without_attachments(conversation: Conversation, places: Container[int]) -> Conversation:
    """With a placeholder for each attachment at one of these places in `attachments`."""
    wire, place = conversation.wire, -1

    def kept(blocks: Iterable[Block]) -> Iterator[Block]:
        nonlocal place
        for block in blocks:
            if isinstance(block, ToolResult) and not isinstance(block.content, str):
                block = block.replace(content=tuple(kept(block.content)))
            elif isinstance(block, Attachment) and (place := place + 1) in places:
                kind = "An image" if isinstance(block, Image) else "A document"
                block = Text(f"[{kind} that is no longer available.]")
            yield block

    def rewritten(entry: Entry) -> Entry:
        message = wire.decode(entry)
        blocks = tuple(kept(message.blocks))
        return entry if blocks == message.blocks else wire.encode(message.replace(blocks=blocks))

    log = tuple(rewritten(entry) if _may_attach(entry) else entry for entry in conversation.log)
    calls = tuple(
        opened.replace(result=next(kept([opened.result]))) if opened.result else opened
        for opened in conversation.state.round
    )
    return (conversation if log == conversation.log else conversation.rewritten(log)).with_state(round=calls)


def _plain_replies(conversation: Conversation, start: int) -> Iterator[Conversation]:
    """With only the text and the calls of each reply from `start` on."""
    wire, log = conversation.wire, conversation.log
    plain = tuple(
        wire.encode(wire.decode(entry).portable()) if entry.role is Role.ASSISTANT else entry
        for entry in log[start:]
    )
    if plain != log[start:]:
        yield _edited(conversation.rewritten((*log[:start], *plain)))


def _may_attach(entry: Entry) -> bool:
    return entry.role in (Role.USER, Role.TOOL)


def _in_words(tool: Tool) -> Tool:
    description = f"{tool.description}\nIts arguments follow this JSON Schema: {dumps_text(tool.parameters)}"
    open_object = {"type": "object", "properties": {}, "additionalProperties": True}
    return tool.replace(description=description.strip(), parameters=open_object, strict=False)


def _edited(conversation: Conversation) -> Conversation:
    return conversation.declaring(Declared(Cause.HISTORY_EDIT))
