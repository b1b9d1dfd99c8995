"""A reply that is too large to hold fails its own call, and nothing else."""

import asyncio
import gzip
from contextlib import ExitStack, contextmanager
from unittest.mock import Mock

import anyio
import httpx2
import pytest

from app.services.tools.mcp import link
from app.services.tools.mcp.guard import MAX_MESSAGE_BYTES
from app.services.tools.mcp.oversize import TooLarge, limit_body
from app.values.profile import McpConfig
from tests.support.mcp import SteeredServer
from tests.support.mcp_pools import anyio_backend, offers, pool, until  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.fixture
def timeouts(monkeypatch):
    """Collect the cancel scope of each call's timeout, so that a test can make it run out."""
    scopes = []

    @contextmanager
    def fail_after(seconds):
        with anyio.fail_after(seconds) as scope:
            scopes.append(scope)
            yield

    monkeypatch.setattr(link, "anyio", Mock(wraps=anyio, fail_after=fail_after))
    return scopes


@pytest.mark.parametrize(("transport", "legacy"), [("stdio", False), ("http", False), ("http", True)])
async def test_a_huge_reply_fails_its_call_and_no_other(pool, tmp_path, timeouts, caplog, transport, legacy):  # noqa: F811
    server = SteeredServer(tmp_path, ["echo", "hang", "huge"], legacy=legacy)
    with ExitStack() as running:
        config = McpConfig(command=server.command)
        if transport == "http":
            config = McpConfig(url=running.enter_context(server.over_http()))
        assert await offers(pool, config, "echo", "hang", "huge")

        def call(tool, **arguments):
            return asyncio.create_task(pool.call("p", "s", config, tool, arguments))

        slow = call("hang")
        huge = [call("huge", size=MAX_MESSAGE_BYTES + 100_000) for _ in range(2)]
        await until(lambda: len(server.calls) == 3)
        assert await call("echo", text="meanwhile") == ("meanwhile", False)
        server.release()

        assert await slow == ("hang", False)
        if transport == "stdio":  # the dropped replies could have been any call's
            await until(lambda: caplog.text.count("byte limit") == 2)
            for scope in timeouts:
                scope.deadline = anyio.current_time()
        for text, is_error in await asyncio.gather(*huge):
            assert is_error and "8388608 byte limit" in text
        assert await call("huge", size=2_000_000) == ("x" * 2_000_000, False)
        assert len(server.pids) == 1


async def test_a_compressed_reply_is_limited_by_its_real_size():
    def answer(request):
        body = httpx2.ByteStream(gzip.compress(b"x" * int(request.url.path[1:]), 1))
        return httpx2.Response(200, headers={"content-encoding": "gzip"}, stream=body)

    hooks = {"response": [limit_body]}
    async with httpx2.AsyncClient(transport=httpx2.MockTransport(answer), event_hooks=hooks) as client:
        assert (await client.get("http://localhost/3")).content == b"xxx"
        with pytest.raises(TooLarge):
            await client.get(f"http://localhost/{MAX_MESSAGE_BYTES + 1}")


async def test_a_huge_reply_that_nobody_waits_for_fails_no_call(pool, tmp_path, caplog):  # noqa: F811
    server = SteeredServer(tmp_path, ["hang", "huge"])
    config = McpConfig(command=server.command)
    assert await offers(pool, config, "hang", "huge")
    slow = asyncio.create_task(pool.call("p", "s", config, "hang", {}))
    huge = asyncio.create_task(pool.call("p", "s", config, "huge", {"size": MAX_MESSAGE_BYTES + 1}))
    await until(lambda: "8388608 byte limit" in caplog.text)
    huge.cancel()
    server.release()
    assert await slow == ("hang", False)
