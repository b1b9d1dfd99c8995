"""A reply fails when its provider is silent for the timeout, and at no other time."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest

from app.providers.network import NetworkTransport

TIMEOUT = 30


class StillLoop(asyncio.SelectorEventLoop):
    """Its clock moves only in `wait`."""

    now = 0

    def time(self):
        return self.now


async def wait(seconds):
    for _ in range(seconds):
        asyncio.get_running_loop().now += 1
        for _ in range(5):
            await asyncio.sleep(0)


def run(scene):
    with asyncio.Runner(loop_factory=StillLoop) as runner:
        runner.run(scene())


@asynccontextmanager
async def provider():
    """Yield a function that makes a call. It returns the reply's chunks, and a function that sends one."""
    asked, pool, writers = asyncio.Queue(), NetworkTransport("http", None), []

    async def serve(reader, writer):
        writers.append(writer)
        while line := await reader.readline():
            if line == b"\r\n":
                writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
                asked.put_nowait(writer)

    async def call():
        extensions = {"timeout": {"read": TIMEOUT}, "on_sent": lambda: None}
        response = await pool.handle_async_request(httpx.Request("GET", url, extensions=extensions))
        writer = await asked.get()
        return response.aiter_raw(), lambda data: writer.write(b"%x\r\n%b\r\n" % (len(data), data))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server, pool:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield call
        [writer] = writers  # every call has used the same connection
        writer.close()


def test_only_a_whole_timeout_of_silence_fails_a_reply_even_on_a_connection_that_has_served_before():
    async def scene():
        async with provider() as call:
            chunks, send = await call()
            send(b"")
            assert [chunk async for chunk in chunks] == []

            chunks, send = await call()
            for _ in range(3):
                await wait(TIMEOUT - 1)
                send(b"piece")
                assert await anext(chunks) == b"piece"
            reading = asyncio.ensure_future(anext(chunks))
            await wait(TIMEOUT + 1)
            assert isinstance(reading.exception(), httpx.TimeoutException)

    run(scene)


@pytest.mark.parametrize("ended", [False, True])
def test_the_time_for_which_nobody_reads_a_reply_is_no_silence(ended):
    async def scene():
        async with provider() as call:
            chunks, send = await call()
            size = 5 if ended else 4_000_000
            send(b"x" * size)
            if ended:
                send(b"")
            received = len(await anext(chunks))
            await wait(3 * TIMEOUT)
            if not ended:
                send(b"")
            assert received + sum([len(chunk) async for chunk in chunks]) == size

    run(scene)
