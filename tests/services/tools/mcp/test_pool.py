"""What the HTTP API cannot show of MCP connections: odd servers, hung calls and what a child is given."""

import asyncio
import json
import re

import pytest

from app.values.profile import McpConfig
from tests.support.mcp import SteeredServer, is_running, tool
from tests.support.mcp_pools import PATIENCE, until
from tests.support.mcp_pools import anyio_backend as anyio_backend
from tests.support.mcp_pools import pool as pool

pytestmark = pytest.mark.anyio


async def test_odd_names_and_results_are_made_fit_for_a_model(pool, tmp_path):
    odd = ["a.b", "a/b", "a_b", "é" * 70]
    server = SteeredServer(tmp_path, [*odd, "raw", "refuse"])
    config = McpConfig(command=server.command)
    names = [each.name for each in await pool.tools("p", "s", config, PATIENCE)][:-2]
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names)
    meanings = {(await pool.call("p", "s", config, name, {}))[0]: name for name in names}
    assert (sorted(meanings), meanings["a_b"]) == (odd, "a_b")

    image = {"type": "image", "data": "AAAA", "mimeType": "image/tiff"}
    result = {"content": [image], "structuredContent": {"n": 1}}
    assert await pool.call("p", "s", config, "raw", result) == (
        '[image not shown: image/tiff]\n{"n": 1}',
        False,
    )
    assert await pool.call("p", "s", config, "refuse", {}) == ("The call failed: Not like that.", True)

    server.offer(tool("a/b") | {"inputSchema": {"type": "object"}}, announce=False)
    [left] = await pool.rediscover("p", "s", config, PATIENCE)
    assert (left.name, left.source) == (meanings["a/b"], "s")
    assert left.parameters == {"type": "object", "properties": {}}


async def test_a_call_that_hangs_or_is_cancelled_leaves_the_connection_usable(pool, tmp_path):
    server = SteeredServer(tmp_path, ["hang", "echo"])
    config = McpConfig(command=server.command, timeout=600)
    await until(lambda: pool.tools("p", "s", config, 60))
    connected = pool._server("p", "s", config)
    with pytest.MonkeyPatch.context() as patch:  # only the call that hangs gets a short timeout
        patch.setattr(connected, "config", config.model_copy(update={"timeout": 0.2}))
        text, is_error = await connected.call("hang", {})
    cancelled = asyncio.create_task(pool.call("p", "s", config, "hang", {}))
    await until(lambda: len(server.calls) == 2)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    assert is_error and "timed out" in text and cancelled.cancelled()
    assert await pool.call("p", "s", config, "echo", {}) == ("echo", False)
    assert len(server.pids) == 1


async def test_a_server_that_cannot_start_is_logged_and_makes_nobody_wait(pool, tmp_path, caplog):
    server = SteeredServer(tmp_path)
    server.break_starts()
    configs = {
        "Broken on purpose. $STEERED_SECRET": McpConfig(command=server.command, pass_env=["STEERED_SECRET"]),
        "Cannot run ./absent": McpConfig(command=["./absent"]),
        "UNSET holds no token": McpConfig(url="http://mcp.invalid/", token_env="UNSET"),
    }
    async with asyncio.timeout(PATIENCE):
        for cause, config in configs.items():
            assert await pool.tools("p", cause[:3], config, 3600) is None
            assert await pool.tools("p", cause[:3], config, 3600) is None
            assert cause in caplog.text
    assert caplog.text.count("Cannot run ./absent") >= 2, "each first turn has it tried again"
    assert "s3cret" not in caplog.text


async def test_a_server_that_hangs_as_it_starts_is_waited_for_only_once(pool, tmp_path, monkeypatch):
    config = McpConfig(command=SteeredServer(tmp_path, gated=True).command, timeout=600)
    assert await pool.tools("p", "s", config, 0) is None
    await asyncio.sleep(0)
    server = pool._server("p", "s", config)
    server._attempt_began -= 600
    monkeypatch.setattr("app.services.tools.mcp.server._RETRY_SECONDS", 600)
    async with asyncio.timeout(PATIENCE):
        assert await pool.tools("p", "s", config, 600) is None
        server._tried.set()  # as when this is not its first attempt
        assert await pool.tools("p", "s", config, 600) is None


async def test_a_child_gets_only_what_it_is_given_and_ends_with_the_pool(pool, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "provider-key")
    server = SteeredServer(tmp_path, ["about"], gated=True)
    config = McpConfig(command=server.command, env={"MODE": "a"}, pass_env=["STEERED_SECRET"])
    assert await pool.tools("p", "s", config, 0.01) is None
    server.open_gate()
    about = json.loads((await pool.call("p", "s", config, "about", {}))[0])
    assert about["cwd"] == str(tmp_path / "profiles/p")
    assert (about["env"]["MODE"], about["env"]["STEERED_SECRET"]) == ("a", "s3cret")
    assert "provider-key" not in about["env"].values()

    await pool.aclose()
    await until(lambda: not is_running(about["pid"]))
