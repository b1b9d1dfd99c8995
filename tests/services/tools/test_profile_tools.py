"""The tools that a profile declares for a page to run."""

import pytest

from tests.support.scenes import calling, client_tool, post, results, talk
from tests.support.world import KINDS, ok

PICK_DATE = """
[client_tools.pick_date]
description = "Lets the customer choose a day."
parameters = {properties = {latest = {type = "string"}, earliest = {type = "string"}}}
"""
LOCATE = "[client_tools.locate]\n"


def chat(world, question="When?", **headers):
    body = {"model": "default", "messages": [{"role": "user", "content": question}]}
    return ok(world.http.post("/v1/chat/completions", json=body, headers=headers))["choices"][0]["message"]


def test_a_declared_tool_is_sent_and_answered_like_the_sessions_own(world):
    schema = {"properties": {"latest": {"type": "string"}, "earliest": {"type": "string"}}}
    own = {"name": "pick_date", "description": "Lets the customer choose a day.", "parameters": schema}
    for kind in KINDS:
        world.profile(kind, kind=kind)
        world.turn(world.session(profile=kind, tools=[own]), "When?")
        expected = world.last.body

        world.profile(kind, kind=kind, toml=PICK_DATE)
        session = world.session(profile=kind)
        world.sim.script(calling("pick_date"))
        turn = world.turn(session, "When?")
        assert (world.last.body, turn["status"]) == (expected, "requires_action")
        assert world.turn(session, tool_results=results(turn, "Friday"))["cache"]["prefix"] == "extended"
        assert world.last.last_text == "Friday"


def test_a_name_goes_to_the_session_then_to_the_profile_and_then_to_a_toolset(world):
    world.profile(toml=f'toolsets = ["memory"]\n{PICK_DATE}[client_tools.memory]')
    world.sim.script(calling("memory"))
    turn = world.turn(world.session(tools=[client_tool("pick_date")]), "Hello.")
    assert world.last.tool_names == ["memory", "memory_memory", "pick_date"]
    assert world.last.json["tools"][2]["description"] == "The pick_date tool."
    assert [call["name"] for call in turn["tool_calls"]] == ["memory"]


def test_an_edit_waits_for_a_refresh_which_lists_and_prices_it(world):
    world.profile(toml=PICK_DATE)
    session = world.session()
    talk(world, session, 2)
    chat(world, "A long question. " * 500)  # the refresh will not break this one
    world.profile(toml=LOCATE)
    world.session()
    world.sim.script(calling("pick_date"))
    assert world.turn(session, "When?")["cache"]["prefix"] == "extended"
    assert (world.last.tool_names, "not available" in world.last.last_text) == (["pick_date"], True)

    refresh = world.refresh(mode="next_turn")
    assert refresh["change"]["settings"] == ["client_tools.locate", "client_tools.pick_date"]
    world.expect_break("the refresh, and its rollback", 2)
    cache = world.turn(session, "Where?")["cache"]
    assert (cache["cause"], world.last.tool_names) == ("toolset_change", ["locate"])
    assert refresh["estimate"]["tokens"] == pytest.approx(cache["lost_tokens"], rel=0.02)

    world.refresh(mode="next_turn", version=refresh["previous_version"])
    world.sim.script(calling("pick_date"))
    assert world.turn(session, "When?")["status"] == "requires_action"
    assert world.metric("cache_breaks_total", cause="toolset_change") == 2


def test_an_appended_edit_costs_nothing(world):
    world.profile(toml=f'tool_updates = "append"\n{PICK_DATE}')
    session = world.session()
    world.turn(session, "Hello.")
    world.profile(toml=f'tool_updates = "append"\n{PICK_DATE}{LOCATE}')
    assert world.refresh(mode="next_turn")["estimate"]["tokens"] == 0
    world.sim.script(calling("locate"))
    turn = world.turn(session, "Where?")
    assert (turn["cache"]["prefix"], turn["status"]) == ("extended", "requires_action")


def test_a_client_of_v1_is_never_asked_to_run_one(world):
    world.profile(toml=PICK_DATE)
    chat(world)
    assert world.last.tool_names == []
    assert post(world, world.last.session_id, "tools/reload")["added"] == []

    session = world.session()
    world.turn(session, "Hello.")
    world.sim.script(calling("pick_date"))
    assert not chat(world, **{"x-session-id": session}).get("tool_calls")
    assert (world.last.session_id, "not available" in world.last.last_text) == (session, True)
    world.sim.script(calling("pick_date"))
    assert world.turn(session, "When?")["status"] == "requires_action"
