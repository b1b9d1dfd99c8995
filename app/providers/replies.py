"""Reads a provider's HTTP response as a model's reply, or raises the error that it reports."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from app.providers.errors import Failure, ProviderError, ReportedError, refusal
from app.providers.exchange import Delivery, Response, connection_faults
from app.providers.wires.reader import Reader
from app.providers.wires.sse import EventParser
from app.values.calls import Delta, Reply


class Attempt:
    """Reads the response to one attempt at a call, and remembers whether any of it was passed on."""

    def __init__(self, reader: Reader, on_delta: Callable[[Delta], None] | None, limit: int) -> None:
        self.output_began = False
        self.delivery = Delivery()
        self.reader = reader
        self._on_delta = on_delta
        self._limit = limit

    @property
    def billable(self) -> bool:
        """Whether the provider may bill the attempt, however it ended."""
        return self.delivery.billable and not self.reader.refused

    async def read(self, response: Response, hostname: str, *, streamed: bool) -> Reply:
        """Return the reply. An error that quotes the provider shows neither `hostname` nor the key."""
        private = response.key, hostname
        if response.status != 200:
            raise refusal(response.status, await response.document(), response.text_headers(), private)
        try:
            if streamed and not (response.header(b"content-type") or b"").startswith(b"application/json"):
                # In a task of its own, a chunk resumes one coroutine and not the turn's dozen.
                return await asyncio.create_task(self._read_stream(response))
            return await self._read_whole(response, streamed)
        except ReportedError as error:
            raise refusal(None, error.document, {}, private) from None

    async def _read_whole(self, response: Response, streamed: bool) -> Reply:
        pieces, size = [], 0
        while chunk := await response.read():
            size += len(chunk)
            if size > self._limit:
                raise self._too_large()
            pieces.append(chunk)
        reply = self.reader.whole(b"".join(pieces))
        if streamed and reply.text and self._on_delta:  # the server ignored `stream`
            self._on_delta(Delta("text", reply.text))
        return reply

    async def _read_stream(self, response: Response) -> Reply:
        reader, on_delta, parser, size = self.reader, self._on_delta, EventParser(), 0
        while chunk := await response.read():
            size += len(chunk)
            if size > self._limit:
                raise self._too_large()
            for event in parser.feed(chunk):
                for delta in reader.feed(event):
                    if on_delta:
                        self.output_began = True
                        on_delta(delta)
            if reader.ended:
                # The connection can be used again only once its body has been read to the end.
                with suppress(ProviderError), connection_faults():
                    async with asyncio.timeout(0.25):
                        await response.read()
                break
        return reader.finish()

    def _too_large(self) -> ProviderError:
        error = ProviderError(Failure.OUTAGE, f"The provider's reply is larger than {self._limit} bytes.")
        error.transient = False
        return error
