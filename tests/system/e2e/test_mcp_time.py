"""The published mcp-server-time, installed in an environment of its own."""

import json

from app.simulator import Call, Reply
from tests.support.mcp import time_server_command
from tests.support.scenes import WEATHER, post


def test_the_time_server_answers_and_a_restart_keeps_its_pin(world, kind):
    server = f"[mcp.time]\ncommand = {json.dumps(time_server_command())}"
    world.profile(kind=kind, toml=f'toolsets = ["time"]\ntool_updates = "between_turns"\n{server}')
    session = world.session(tools=[WEATHER])
    assert post(world, session, "tools/reload")["added"] == ["convert_time", "get_current_time", "weather"]
    arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}

    for _ in range(2):
        world.sim.script(Reply(calls=[Call("convert_time", json.dumps(arguments))]))
        assert world.turn(session, "What is noon in Tokyo?")["cache"]["cause"] is None
        assert "T21:00:00+09:00" in world.last.last_text
        world.restart()
    assert not any(post(world, session, "tools/reload").values())
