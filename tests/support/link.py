"""A TCP relay on loopback whose open connections can be made to go silent, as when a route is lost."""

import asyncio
from contextlib import suppress


class Link:
    def __init__(self, loop, port):
        self._loop, self._target = loop, port
        self._open, self._silent = set(), set()
        self._server = loop.run(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]
        self.silence_at = None
        """A connection goes silent in one direction, just before these bytes would cross it."""

    def silence(self):
        """What is open stays open and carries nothing more. New connections work."""
        self._silent |= self._open

    def close(self):
        async def close():
            self._server.close()
            for writer in self._open:
                writer.close()

        self._loop.run(close())

    async def _serve(self, near_reader, near):
        far_reader, far = await asyncio.open_connection("127.0.0.1", self._target)
        self._open |= {near, far}
        await asyncio.gather(self._carry(near_reader, far), self._carry(far_reader, near))

    async def _carry(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if self.silence_at and self.silence_at in data and writer not in self._silent:
                    writer.write(data.partition(self.silence_at)[0])
                    self._silent.add(writer)
                if writer not in self._silent:
                    writer.write(data)
        if writer not in self._silent:
            writer.close()
