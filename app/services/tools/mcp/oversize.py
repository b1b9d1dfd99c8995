"""Cuts an MCP server's oversized messages while they are read, since the SDK would hold each one whole.

guard.py runs this too, so it imports only the standard library.
"""

import json
import re

MAX_MESSAGE_BYTES = 8 * 1024 * 1024
CUT = "warmprefix/cut"
"""In the `_meta` of a result that stands in for an oversized one, whose start is that result's text."""

_TAIL_BYTES = 1024
# A response has three members, in any order, so its id stands either before its result or at its very end.
_ID = rb'"id"\s*:\s*(\d{1,18}|"[\w-]*")'
_OPENING = re.compile(rb'(data:)?\s*\{(?:\s*(?:"jsonrpc"\s*:\s*"2.0"|%b)\s*,)*\s*"(?:result|error)"' % _ID)
_CLOSING = re.compile(rb'%b\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*\Z' % _ID)
_FAILED = re.compile(rb'"isError"\s*:\s*true')


class Cutter:
    """Passes messages on as they are, except for those over MAX_MESSAGE_BYTES."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = b""
        self._size = 0

    def lines(self, chunk: bytes) -> bytes:
        """For a stream with a message on each line: the lines that this chunk completes."""
        done = []
        for piece in chunk.splitlines(keepends=True):
            self.add(piece)
            if piece.endswith((b"\n", b"\r")):
                done.append(self.end())
        return b"".join(done)

    def add(self, piece: bytes) -> None:
        self._head += piece[: MAX_MESSAGE_BYTES - len(self._head)]
        self._tail = (self._tail + piece[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self._size += len(piece)

    def end(self) -> bytes:
        """The message that was added since the last one ended, or what stands in for it."""
        head, tail, size = bytes(self._head), self._tail, self._size
        self._head, self._tail, self._size = bytearray(), b"", 0
        return head if size <= MAX_MESSAGE_BYTES else _stand_in(head, tail, size)


def _stand_in(head: bytes, tail: bytes, size: int) -> bytes:
    """Nothing stands in for a message that answers no request."""
    opening, closing = _OPENING.match(head), _CLOSING.search(tail)
    if not opening or not (request := opening[2] or (closing and closing[1])):
        return b""
    field = opening[1] or b""
    result = {
        "resultType": "complete",
        "content": [{"type": "text", "text": head[len(field) :].decode(errors="ignore")}],
        "isError": bool(_FAILED.search(tail)),
        "_meta": {CUT: size},
    }
    response = {"jsonrpc": "2.0", "id": json.loads(request), "result": result}
    line_end = tail[len(tail.rstrip(b"\r\n")) :]
    return field + json.dumps(response, ensure_ascii=False).encode() + line_end
