"""Reads a reply as it passes, for its usage and for what the next request will know it by."""

from contextlib import suppress

import msgspec

from app.providers import ProviderError, wire_for
from app.providers.errors import ReportedError
from app.providers.wires.base import elements_of
from app.providers.wires.sse import EventParser
from app.services.relay.items import reply_digest
from app.services.relay.paths import SPEAKERS, Operation
from app.values.base import Value
from app.values.calls import Reply, Usage

_BATCH_BYTES = 8192
"""A stream is read in batches, so that passing a chunk on costs next to nothing."""
_UNREADABLE = (ProviderError, ReportedError)


class Reading(Value):
    usage: Usage = Usage()
    awaits_tool: bool = False
    response_id: str | None = None
    digest: int | None = None


class _EmbeddingUsage(Value):
    prompt_tokens: int


class _Embeddings(Value):
    usage: _EmbeddingUsage


class ReplyTap:
    def __init__(self, operation: Operation, *, streamed: bool, limit: int) -> None:
        self._operation = operation
        self._reader = wire_for(SPEAKERS[operation.protocol]).reader(lambda _: False)
        self._parser = EventParser() if streamed else None
        self._chunks: list[bytes] = []
        self._size = 0
        self._limit = limit
        self._read_at = _BATCH_BYTES if streamed else limit

    def add(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._size += len(chunk)
        if self._size > self._read_at:
            self._read_batch()

    def finish(self) -> Reading:
        """As much as could be read. A reply that was cut short may still have said what its prompt cost."""
        with suppress(*_UNREADABLE, msgspec.DecodeError, RecursionError):
            if self._operation.embeds:
                usage = msgspec.json.decode(b"".join(self._chunks), type=_Embeddings).usage
                return Reading(Usage(max(min(usage.prompt_tokens, 2**31), 0), output_tokens=0))
            if self._parser is None:
                return _reading(self._reader.whole(b"".join(self._chunks)))
            self._chunks.append(b"\n\n")
            self._read_batch()
            if self._operation.protocol == "messages":
                self._reader.feed(b'{"type":"message_stop"}')
            return _reading(self._reader.finish())
        return Reading()

    def _read_batch(self) -> None:
        batch, self._chunks = self._chunks, []
        if self._parser is None or self._size > self._limit:
            return
        self._read_at = min(self._size + _BATCH_BYTES, self._limit)
        for event in self._parser.feed(b"".join(batch)):
            try:
                self._reader.feed(event)
            except _UNREADABLE:
                continue  # the usage may be in a later event


def _reading(reply: Reply) -> Reading:
    ids = [call.id for call in reply.calls]
    if reply.entry is not None and b'"call_id"' in reply.entry.fragment:  # custom and shell calls too
        ids = [item["call_id"] for item in elements_of(reply.entry.fragment) if item.get("call_id")] or ids
    return Reading(reply.usage, bool(ids), reply.response_id, reply_digest(ids and ids[0], reply.text))
