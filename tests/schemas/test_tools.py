"""The shapes of a client's tools and of their results."""

from tests.support.scenes import WEATHER, calling
from tests.support.world import ok

SCHEMA = WEATHER["parameters"]
NAMED = {"name": "weather", "description": "The weather tool."}


def test_a_tool_reaches_the_provider_the_same_in_every_shape(world):
    for tool in (
        WEATHER,
        {"type": "function", **WEATHER},
        {"type": "function", "function": WEATHER},
        NAMED | {"input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}},
        NAMED | {"parameters": {"properties": SCHEMA["properties"]}},
    ):
        world.turn(world.session(tools=[tool]), "Hello")
        assert world.last.json["tools"] == [NAMED | {"input_schema": SCHEMA}], tool


def test_a_tool_that_no_provider_would_take_is_refused_with_the_cause(world):
    for tools, cause in (
        ([WEATHER, WEATHER], "names weather more than once"),
        ([NAMED | {"parameters": {"type": "array"}}], 'JSON Schema of type "object"'),
        ([{"name": "the weather"}], "tools.0.name"),
        (["weather"], "tools.0"),
    ):
        assert cause in ok(world.http.post("/sessions", json={"tools": tools}), 422)["detail"]
    assert ok(world.http.get("/sessions"))["data"] == []


def test_a_result_has_content_or_parts_and_any_json_value_becomes_text(world):
    session = world.session(tools=[WEATHER])
    world.sim.script(calling("weather", "weather"))
    first, second = ({"id": call["id"]} for call in world.turn(session, "Go.")["tool_calls"])
    nothing = second | {"content": None}
    for fields, cause in (({}, "needs content or parts"), ({"content": "Rain.", "parts": []}, "not both")):
        assert cause in ok(world.post_turn(session, tool_results=[first | fields, nothing]), 422)["detail"]

    world.turn(session, tool_results=[first | {"content": {"in": "Köln", "mm": [1.5]}}, nothing])
    assert world.last.last_text == '{"in":"Köln","mm":[1.5]}\n\nnull'
