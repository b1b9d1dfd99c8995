"""A client's tool that is only written another way keeps the session's bytes."""

import json

from tests.support.world import ok

UNIT = {"type": "string", "enum": ["c", "f"]}
SCHEMAS = (
    {
        "type": "object",
        "properties": {"city": {"type": "string"}, "unit": UNIT},
        "required": ["city", "unit"],
    },
    {
        "required": ["unit", "city"],
        "properties": {"unit": UNIT | {"enum": ["f", "c"]}, "city": {"type": "string"}},
        "type": "object",
    },
    {"type": "object", "properties": {"city": {"type": "string"}, "unit": UNIT}, "required": ["city"]},
)


def assert_only_the_last_differs(world):
    world.expect_break("a parameter is no longer required")
    first, same, other = (json.dumps(request.json["tools"]) for request in world.sim.requests)
    assert first == same != other
    assert world.metric("cache_breaks_total") == 1


def test_on_turns(world):
    world.profile(toml='tool_updates = "between_turns"')
    session = world.session()
    for schema in SCHEMAS:
        world.turn(session, "Hello", tools=[{"name": "weather", "parameters": schema}])
    assert_only_the_last_differs(world)


def test_on_v1(world):
    messages = []
    for schema in SCHEMAS:
        messages.append({"role": "user", "content": f"Question {len(messages)}"})
        tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
        body = {"model": "default", "messages": messages, "tools": tools}
        messages.append(ok(world.http.post("/v1/chat/completions", json=body))["choices"][0]["message"])
    assert_only_the_last_differs(world)
