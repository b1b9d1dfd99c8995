"""Sessions against real MCP servers. One takes a second to start, so each test puts it through a lot."""

import json
import threading

from app.simulator import Call, Reply
from tests.support.mcp import SteeredServer, is_running, tool
from tests.support.scenes import WEATHER, calling, post, talk, tool_lines
from tests.support.world import ok, until

EAGER = 'tool_updates = "between_turns"\n'


def pending(world, session):
    changes = ok(world.http.get(f"/sessions/{session}/prompt"))["pending"]["tools"]
    return {kind: names for kind, names in changes.items() if names}


def test_a_late_server_joins_at_the_next_free_moment_and_ends_with_the_service(world, tmp_path):
    server = SteeredServer(tmp_path / "late", ["about"], gated=True)
    world.profile(toml='toolsets = ["late", "memory"]\n' + server.toml("late") + 'timeout = "1s"')
    session = world.session(tools=[WEATHER])
    world.turn(session, "Hello.")
    assert world.last.tool_names == ["memory", "weather"]

    server.open_gate()
    until(lambda: pending(world, session) == {"added": ["about"]})
    assert world.turn(session, "Still warm.")["cache"]["prefix"] == "extended"

    world.clock.advance(400)
    world.expect_break("the late tools, on an expired cache")
    world.sim.script(calling("about"))
    cache = world.turn(session, "Who are you?")["cache"]
    assert (cache["cause"], cache["also"], cache["lost_tokens"] > 0) == (
        "cache_expired",
        ["toolset_change"],
        True,
    )
    assert world.last.tool_names == ["about", "memory", "weather"]
    assert world.environ["TEST_KEY"] not in json.loads(tool_lines(world, session)[0]["text"])["env"].values()

    world.stop()
    until(lambda: not is_running(server.pids[0]))


def test_a_server_that_reorders_changes_or_dies_breaks_only_what_is_declared(world, tmp_path):
    echo = tool("echo", text="string", loud="boolean")
    server = SteeredServer(tmp_path / "box", [echo, "die"], gated=True)
    world.profile(toml=EAGER + 'toolsets = ["box", "memory"]\n' + server.toml("box"))
    session, every = world.session(tools=[WEATHER]), ["die", "echo", "memory", "weather"]
    threading.Timer(2, server.open_gate).start()
    world.turn(session, "Hello.")
    assert world.last.tool_names == every, "the first turn waits for a server that is slow to start"

    server.offer("die", tool("echo", loud="boolean", text="string"))
    assert not any(post(world, session, "tools/reload").values())
    assert world.turn(session, "Reordered.")["cache"]["prefix"] == "extended"

    server.offer("die", tool("echo", text="string", times="integer"))
    until(lambda: pending(world, session) == {"changed": ["echo"]})
    world.expect_break("the changed schema")
    world.sim.script(Reply(calls=[Call("echo", '{"text": "Anyone?"}')]))
    assert world.turn(session, "Changed.")["cache"]["cause"] == "toolset_change"
    assert world.last.last_text == "Anyone?"

    server.break_starts()
    world.sim.script(calling("die"))
    assert world.turn(session, "Die.")["status"] == "completed"
    assert "outcome is unknown" in world.last.last_text

    world.restart()  # a process that has never heard from the server
    world.sim.script(calling("echo"))
    assert world.turn(session, "Down.")["cache"]["prefix"] == "extended"
    assert "was not run" in world.last.last_text
    assert [call["name"] for call in server.calls] == ["echo", "die"]
    assert all(request.tool_names == every for request in world.sim.requests)
    assert world.metric("cache_breaks_total") == 0


def test_a_reload_finds_a_new_server_and_one_that_is_removed_is_stopped(world, tmp_path):
    server = SteeredServer(tmp_path / "box", [])
    session = world.session(tools=[WEATHER])
    world.turn(session, "Hello.")
    world.profile(toml=EAGER + 'toolsets = ["box"]\n' + server.toml("box"))
    assert not any(post(world, session, "tools/reload").values())

    until(lambda: server.listings >= 2)  # the second follows the subscription
    talk(world, session, 10, tokens=1)
    assert server.listings <= 3, "a server with no tools causes no work for a turn"

    server.offer("echo", announce=False)
    assert post(world, session, "tools/reload")["added"] == ["echo"]
    world.clock.advance(200)
    world.run(world.services.mcp_roster.check())
    assert is_running(server.pids[0])

    world.profile()
    world.refresh(mode="new_sessions")
    world.clock.advance(200)
    world.run(world.services.mcp_roster.check())
    until(lambda: not is_running(server.pids[0]))
    assert post(world, session, "tools/reload")["removed"] == ["echo"]
