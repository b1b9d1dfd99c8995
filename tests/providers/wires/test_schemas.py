"""Tool schemas, as each model gets them."""

import json

import pytest

from app.providers.wires.schemas import adapted
from tests.support.world import ok

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
EITHER = {
    "type": "object",
    "properties": {"tags": {"type": "array", "default": {"type": "array"}}},
    "anyOf": [{"properties": {"id": NUMBER}, "required": ["id"]}, {"$ref": "#/$defs/Named"}],
    "$defs": {"Named": {"properties": {"id": TEXT, "name": TEXT}, "required": ["name"]}},
}


def sent_schema(request):
    (tool,) = request.json["tools"]
    return tool.get("input_schema") or tool.get("function", tool)["parameters"]


@pytest.mark.parametrize(
    ("kind", "model", "items"),
    [
        ("anthropic", None, False),
        ("openrouter", None, False),
        ("openai", None, True),
        ("openai-compatible", "gpt-4o", True),
    ],
)
def test_a_schema_is_adapted_for_the_model_the_same_way_each_time(world, kind, model, items):
    world.profile(kind=kind, model=model)
    session = world.session(tools=[{"name": "find", "parameters": EITHER}])
    world.turn(session, "Hello.")

    schema = sent_schema(world.last)
    assert schema["properties"] == {
        "tags": EITHER["properties"]["tags"] | ({"items": {}} if items else {}),
        "id": {"anyOf": [NUMBER, TEXT]},
        "name": TEXT,
    }
    assert schema["description"] == "Give one of these sets of arguments: id; name."
    assert schema.keys().isdisjoint({"anyOf", "required"})

    export = ok(world.http.get(f"/sessions/{session}/export"))
    ok(world.http.delete(f"/sessions/{session}"), 204)
    ok(world.http.post("/sessions/import", json=export), 201)
    assert world.turn(session, "Again.")["cache"]["prefix"] == "extended"


def test_other_models_get_the_schema_as_it_is(world):
    world.profile(kind="openai-compatible")
    world.turn(world.session(tools=[{"name": "find", "parameters": EITHER}]), "Hello.")
    assert json.dumps(sent_schema(world.last)) == json.dumps(EITHER)


def test_what_every_branch_requires_stays_required():
    schema = {
        "allOf": [{"required": ["a"]}, {"oneOf": [{"required": ["b", "c"]}, {"required": ["b"]}]}],
        "required": ["d"],
    }
    assert adapted(schema, "anthropic") == {"required": ["d", "a", "b"], "properties": {}}


def test_arrays_get_items_at_any_depth():
    def schema(**items):
        inner = {"anyOf": [{"type": ["array", "null"], **items}]}
        return {"properties": {"type": {"type": "array", "items": inner}}, "$defs": {"a": inner}}

    assert adapted(schema(), "openai") == schema(items={})


@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}] * 2}}},
        {
            "allOf": [{"$ref": "#/$defs/0"}],
            "$defs": {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(5000)},
        },
        {"anyOf": [True, None, {"required": 3, "properties": [], "$ref": []}], "oneOf": {}, "$defs": 1},
    ],
    ids=["a cycle", "a long chain", "nonsense"],
)
def test_an_awkward_schema_is_adapted_too(schema):
    assert adapted(schema, "openai").keys() == {"$defs", "properties"}
