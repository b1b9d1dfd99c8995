from itertools import permutations

import pytest

from app.simulator import Call, Reply
from tests.support.scenes import WEATHER, results
from tests.support.world import KINDS, SOUL

CHAT_KINDS = [
    ("openai-compatible", "deepseek"),
    ("deepseek", "openrouter"),
    ("openrouter", "openai-compatible"),
]
IMAGE = {"type": "image", "url": "data:image/png;base64,iVBORw0KGgo="}


@pytest.mark.parametrize(("old", "new"), [*permutations(KINDS, 2), *CHAT_KINDS])
def test_a_provider_switch_converts_the_history_once(world, old, new):
    world.profile(kind=old)
    session = world.session(tools=[WEATHER])
    world.sim.script(
        Reply("Checking.", "A private thought.", [Call("weather", '{"city": "Oslo"}')]), Reply("Wet.")
    )
    turn = world.turn(session, [{"type": "text", "text": "Is it like this?"}, IMAGE])
    world.turn(session, tool_results=results(turn, "Heavy rain."))
    world.sim.script(Reply(calls=[Call("weather", '{"city": "Lima"}')]))
    world.turn(session, "And Lima?")

    world.profile(kind=new)
    world.refresh()
    world.expect_break("the switch")
    assert world.turn(session, "Never mind.")["cache"]["cause"] == "model_switch"

    body = world.last.body
    kept = [
        b"Is it like this?",
        b"iVBORw0KGgo=",
        b"Checking.",
        b"Oslo",
        b"Heavy rain.",
        b"Wet.",
        b"outcome is unknown",
    ]
    assert [body.index(text) for text in kept] == sorted(body.index(text) for text in kept)
    assert b"A private thought." not in body and world.last.tool_names == ["weather"]
    assert world.metric("cache_breaks_total") == 1
    assert world.turn(session, "Go on.")["cache"]["prefix"] == "extended"
    assert {request.status for request in world.sim.requests} == {200}
    assert len(world.sql("SELECT DISTINCT generation FROM entries")) == 2


def test_an_appended_instruction_survives_a_switch_to_a_model_without_late_system_messages(world):
    session = world.session()
    world.turn(session, "Hello.")
    world.write("SOUL.md", SOUL + "Be kind.")
    world.refresh(mode="append")
    world.turn(session, "Again.")
    assert world.last.messages[-1]["role"] == "system"

    world.profile(kind="openai-compatible", model="qwen3.5", soul=SOUL + "Be kind.")
    world.refresh()
    world.expect_break("the switch")
    world.turn(session, "Go on.")
    assert "system" not in [message["role"] for message in world.last.messages]
    assert "Be kind." in str(world.last.messages)
