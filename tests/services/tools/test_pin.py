import random

import httpx
import pytest

from tests.support.process import ServiceProcess
from tests.support.scenes import (
    WEATHER,
    Workshop,
    answer_briefly,
    calling,
    client_tool,
    post,
    results,
    talk,
    tool_lines,
)
from tests.support.world import SOUL, ok

CLOCK = client_tool("clock", zone="string")
TOOLS = [client_tool(name, zz="string", aa="number", mm="boolean") for name in ("pear", "apple", "fig")]
UNCHANGED = {"added": [], "removed": [], "changed": []}


def shuffled(value, chance):
    if isinstance(value, list):
        return [shuffled(item, chance) for item in chance.sample(value, len(value))]
    if isinstance(value, dict):
        return {key: shuffled(value[key], chance) for key in chance.sample(list(value), len(value))}
    return value


def test_the_same_tools_in_another_order_change_nothing(world, kind):
    world.profile(kind=kind, toml='tool_updates = "between_turns"')
    session, chance = world.session(tools=TOOLS), random.Random(1)
    world.turn(session, "Hello.")
    for _ in range(3):
        assert world.turn(session, "Again.", tools=shuffled(TOOLS, chance))["cache"]["prefix"] == "extended"
    assert post(world, session, "tools/reload", tools=shuffled(TOOLS, chance)) == UNCHANGED
    assert world.last.tool_names == ["apple", "fig", "pear"]
    assert world.last.body.index(b'"zz"') < world.last.body.index(b'"aa"')


def test_a_process_with_another_hash_seed_pins_the_same_bytes(world, tmp_path, monkeypatch):
    world.profile(toml='toolsets = ["skills", "memory"]\ntool_updates = "between_turns"')
    session = world.session(tools=TOOLS)
    world.turn(session, "Hello.")
    monkeypatch.setenv("PYTHONHASHSEED", "4242")
    monkeypatch.setenv("TEST_KEY", "sk-test")
    with (
        ServiceProcess(world.home, tmp_path / "log", database_url=world.settings["database_url"]) as other,
        httpx.Client(base_url=other.url, trust_env=False, timeout=60) as http,
    ):
        body = {"input": "Again.", "tools": shuffled(TOOLS, random.Random(2))}
        assert ok(http.post(f"/sessions/{session}/turns", json=body))["cache"]["prefix"] == "extended"
        ok(http.post("/turns", json={"key": "new", "input": "Hello.", "tools": TOOLS[::-1]}))

    heads = {request.body.partition(b',"system"')[0] for request in world.sim.requests}
    assert len(heads) == 1 and b'"memory"' in heads.pop()


def test_the_pin_outlasts_a_refresh_and_a_restart(world):
    session = world.session(tools=[WEATHER])
    world.turn(session, "Hello.")
    world.turn(session, "More tools.", tools=[WEATHER, CLOCK])
    world.write("SOUL.md", SOUL + "Be kind.")
    world.refresh()
    world.restart()

    world.expect_break("the refresh")
    cache = world.turn(session, "Again.")["cache"]
    assert (cache["cause"], cache["also"], world.last.tool_names) == (
        "system_prompt_rebuild",
        [],
        ["weather"],
    )
    assert ok(world.http.get(f"/sessions/{session}/prompt"))["pending"]["tools"]["added"] == ["clock"]


@pytest.mark.parametrize(
    ("moment", "causes"),
    [
        ("compaction", ["compression", "toolset_change"]),
        ("expiry", ["cache_expired", "toolset_change"]),
        ("reload", ["toolset_change"]),
        ("between_turns", ["toolset_change"]),
    ],
)
def test_each_update_takes_every_source_in_one_break(world, moment, causes):
    world.profile(toml='tool_updates = "between_turns"' * (moment == "between_turns"))
    answer_briefly(world)
    workshop, session = Workshop(world), world.session(tools=[WEATHER])
    talk(world, session)
    workshop.names = ["echo", "saw"]
    if moment != "between_turns":
        world.turn(session, "Not yet.", tools=[CLOCK])
        assert world.last.tool_names == ["echo", "slow", "weather"]

    if moment == "compaction":
        post(world, session, "compact")
    elif moment == "expiry":
        world.clock.advance(400)
    elif moment == "reload":
        changes = post(world, session, "tools/reload")
        assert changes == {"added": ["clock", "saw"], "removed": ["slow", "weather"], "changed": []}

    world.expect_break(moment)
    cache = world.turn(session, "Now.", tools=[CLOCK])["cache"]
    assert [cache["cause"], *cache["also"]] == causes
    assert world.last.tool_names == ["clock", "echo", "saw"]
    assert world.turn(session, "And on.")["cache"]["prefix"] == "extended"
    assert world.metric("cache_breaks_total") == 1


def test_posting_results_updates_no_pin(world):
    world.profile(toml='tool_updates = "between_turns"')
    session = world.session(tools=[WEATHER])
    world.sim.script(calling("weather"))
    turn = world.turn(session, "Weather?")
    world.clock.advance(400)
    world.turn(session, tool_results=results(turn), tools=[WEATHER, CLOCK])
    assert world.last.tool_names == ["weather"]


def test_a_reload_in_an_open_round_keeps_the_round(world, kind):
    session = world.session(tools=[WEATHER])
    world.sim.script(calling("weather"))
    turn = world.turn(session, "Weather?")
    post(world, session, "tools/reload", tools=[CLOCK])
    world.expect_break("the reload")
    assert world.turn(session, tool_results=results(turn))["cache"]["cause"] == "toolset_change"


def test_a_tool_removed_or_forbidden_since_the_pin_is_refused_when_called(world):
    world.profile(toml='toolsets = ["memory"]')
    workshop, session = Workshop(world), world.session(tools=[WEATHER])
    world.turn(session, "Hello.")
    workshop.names = ["slow"]
    world.profile()
    world.refresh(mode="new_sessions")

    world.sim.script(calling("weather", "echo", "memory"))
    assert world.turn(session, "Use them.", tools=[])["status"] == "completed"
    assert world.last.tool_names == ["echo", "memory", "slow", "weather"]
    assert ["is not available" in line["text"] for line in tool_lines(world, session)] == [True] * 3
    assert workshop.ran == []


def test_a_session_gets_only_its_own_toolsets_until_a_reload_names_others(world):
    world.profile(toml='toolsets = ["memory", "skills"]\ntool_updates = "between_turns"')
    session = world.session(toolsets=[], tools=[WEATHER])
    talk(world, session, 2)
    assert world.last.tool_names == ["weather"]

    assert post(world, session, "tools/reload", 422, toolsets=["shell"])["code"] == "unknown_toolset"
    assert post(world, session, "tools/reload", toolsets=["memory"]) == UNCHANGED | {"added": ["memory"]}
    world.expect_break("the reload")
    talk(world, session, 2)
    assert world.last.tool_names == ["memory", "weather"]
