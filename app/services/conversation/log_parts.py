"""Finds where a log can be split, and which part of it to keep or to summarise. Pure functions."""

from collections.abc import Sequence
from itertools import accumulate

from app.providers import Wire
from app.values.messages import Block, Entry, Image, Message, Role, Text, ToolCall, ToolResult


def tokens(entries: Sequence[Entry]) -> int:
    return sum([entry.tokens for entry in entries])


def size(entries: Sequence[Entry]) -> int:
    return sum([len(entry.fragment) for entry in entries])


def tail_start(log: Sequence[Entry], wanted: float, most: float) -> int:
    """Return where the longest tail within `wanted` tokens starts, or the last exchange if within `most`."""
    start, taken = len(log), 0
    for cut in reversed(_cuts(log)):
        taken += tokens(log[cut:start])
        if taken > (most if start == len(log) else wanted):
            break
        start = cut
    return start


def oldest_part(wire: Wire, log: Sequence[Entry], limit: int) -> tuple[Entry, ...]:
    """Return the log's first entries, up to about `limit` bytes.

    Bytes, because a provider may cap the body as well as the tokens. If one exchange is in the way of
    a part worth summarising, it is taken in abridged: otherwise it would block the session for good.
    """
    sizes = [0, *accumulate(len(entry.fragment) for entry in log)]
    ends = [*_cuts(log), len(log)]
    end = max((end for end in ends if sizes[end] <= limit), default=0)
    if sizes[end] >= limit / 2 or end == len(log):
        return tuple(log[:end])
    blocking = log[end : min(later for later in ends if later > end)]
    share = (limit - sizes[end]) // len(blocking)
    return (*log[:end], *(wire.encode(_abridged(wire.decode(entry).portable(), share)) for entry in blocking))


def shortened(text: str, most: int) -> str:
    """Cut the middle out of a long text. Both ends stay, since a question often follows its subject."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out.]\n{text[len(text) - half :]}"


def _abridged(message: Message, most: int) -> Message:
    each = most // max(len(message.blocks), 1)

    def abridged(block: Block) -> Block:
        match block:
            case Text():
                return Text(shortened(block.text, each))
            case ToolCall():
                return block if len(block.arguments) <= each else block.replace(arguments="{}")
            case ToolResult():
                return block.replace(content=shortened(block.text, each))
        return Text("[An image, left out.]" if isinstance(block, Image) else "[An attachment, left out.]")

    return message.replace(blocks=tuple(map(abridged, message.blocks)))


def _cuts(log: Sequence[Entry]) -> list[int]:
    """Return where a log can be split without parting a call from its result, or a note from its message."""
    return [
        position
        for position in range(1, len(log))
        if log[position].role is Role.USER
        or (log[position].role, log[position - 1].role) == (Role.ASSISTANT, Role.TOOL)
    ]
