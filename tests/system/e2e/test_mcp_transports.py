"""MCP over both transports and both protocol eras, and the end of a child whose service is killed."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from app.values.profile import McpConfig
from tests.support.mcp import ROOT, SteeredServer, is_running
from tests.support.mcp_pools import anyio_backend as anyio_backend
from tests.support.mcp_pools import offers, until
from tests.support.mcp_pools import pool as pool
from tests.support.scenes import calling, post
from tests.support.world import until as until_true

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("legacy", [False, True], ids=["current", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_list_follows_the_server_and_a_call_is_sent_once(pool, tmp_path, transport, legacy):
    server = SteeredServer(tmp_path, ["huge", "die", "about"], legacy=legacy, page_size=2)
    with ExitStack() as running:
        config = McpConfig(command=server.command)
        if transport == "http":
            config = McpConfig(url=running.enter_context(server.over_http()), token_env="STEERED_SECRET")
        assert await offers(pool, config, "about", "die", "huge")
        about = json.loads((await pool.call("p", "s", config, "about", {}))[0])
        assert about["token"] == ("Bearer s3cret" if transport == "http" else None)
        assert await pool.call("p", "s", config, "huge", {}) == ("x" * 2_000_000, False)

        server.offer("echo", "die")
        await until(lambda: offers(pool, config, "die", "echo"))

        server.break_starts()
        text, is_error = await pool.call("p", "s", config, "die", {})
        assert is_error and "outcome is unknown" in text
        text, is_error = await pool.call("p", "s", config, "echo", {})
        assert is_error and "was not run" in text
        assert await offers(pool, config, "die", "echo")

        server.offer("echo")
        server.mend()
        if transport == "http":
            running.enter_context(server.over_http())
        await until(lambda: offers(pool, config, "echo"))
        assert await pool.call("p", "s", config, "echo", {"text": "back\ud800"}) == ("back\ufffd", False)
        assert [call["name"] for call in server.calls] == ["about", "huge", "die", "echo"]


async def test_a_frozen_child_ends_when_the_service_is_killed(tmp_path):
    server = SteeredServer(tmp_path, ["freeze"])
    program = f"""
import asyncio, pathlib, sys, uvloop
from app.services.tools.mcp.pool import McpPool
from app.values.profile import McpConfig
assert "mcp" not in sys.modules, "the SDK slows start-up"
config = McpConfig(command={server.command!r})
uvloop.run(McpPool({{}}, pathlib.Path()).call("p", "s", config, "freeze", {{}}))
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT) as service:
        try:
            await until(lambda: server.calls or service.poll() is not None)
            assert is_running(server.pids[0])
        finally:
            service.kill()
    await until(lambda: not is_running(server.pids[0]))


def test_a_turn_calls_a_tool_over_http(world, tmp_path):
    server = SteeredServer(tmp_path / "web")
    with server.over_http() as url:
        world.profile(toml=f'toolsets = ["web"]\n[mcp.web]\nurl = "{url}"')
        session = world.session()
        until_true(lambda: post(world, session, "tools/reload")["added"] == ["echo"])
        world.sim.script(calling("echo"))
        assert world.turn(session, "Go.")["status"] == "completed"
    assert world.last.last_text == "echo"
