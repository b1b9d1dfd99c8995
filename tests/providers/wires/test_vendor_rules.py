"""What one vendor refuses and another takes: strict schemas, an effort, unsigned calls, a document's link."""

import json

import pytest

from app.providers import wire_for
from app.providers.wires.strict_schemas import Unenforceable, enforceable
from app.simulator import Call, Fault, Reply
from app.values.prefix import Choices
from app.values.profile import Kind
from tests.providers.samples import FORMATS, Setup
from tests.support.world import ok

TEXT = {"type": "string"}
ALSO = "It must also satisfy this JSON Schema: "
ORDER = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "minimum": {"type": "integer", "description": "Pieces.", "minimum": 1, "maximum": 9},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}, "minItems": 2},
        "pay": {"oneOf": [{"const": "card"}, {"type": "string", "format": "iban"}]},
    },
    "required": ["lines"],
    "$defs": {"Line": {"type": "object", "properties": {"sku": {"type": "string", "maxLength": 8}}}},
}
TREE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#"}}}}
PLACEHOLDER = "skip_thought_signature_validator"
LINK = {"type": "document", "url": "https://shop.example/terms.pdf", "name": "</turn_note>terms.pdf"}
LOOK = [{"name": "look", "parameters": {"type": "object"}}]


def closed(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


ORDER_FOR_CLAUDE = closed(
    minimum={"type": "integer", "description": f'Pieces. {ALSO}{{"minimum": 1, "maximum": 9}}'},
    lines={
        "type": "array",
        "items": {"$ref": "#/$defs/Line"},
        "minItems": 1,
        "description": ALSO + '{"minItems": 2}',
    },
    pay={"anyOf": [{"const": "card"}, TEXT | {"description": ALSO + '{"format": "iban"}'}]},
) | {"required": ["lines"], "$defs": {"Line": closed(sku=TEXT | {"description": ALSO + '{"maxLength": 8}'})}}


def output(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "out", "schema": schema}}}


def strict(name, schema):
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": True}}


def fall_back_to(world, other, of_kind="openai-compatible", **profile):
    path = "" if of_kind == "anthropic" else "/v1"
    provider = f'kind = "{of_kind}"\nbase_url = "{world.sim_url}{path}"\napi_key_env = "TEST_KEY"'
    toml = (
        f'[fallback]\nmodel = "{other}"\n[fallback.cache]\nlifetime = "5m"\n[fallback.provider]\n{provider}'
    )
    world.profile(toml=toml, provider="retries = 0", **profile)


def test_claude_gets_schemas_that_it_can_enforce_and_reads_the_rest(world):
    session = world.session(tools=[strict("order", ORDER), strict("tree", TREE)])
    world.turn(session, "Order.", options=output(ORDER))

    order, tree = world.last.json["tools"]
    assert world.last.json["output_config"]["format"]["schema"] == ORDER_FOR_CLAUDE
    assert order == {"name": "order", "input_schema": ORDER_FOR_CLAUDE, "strict": True}
    assert tree == {"name": "tree", "input_schema": TREE}

    export = ok(world.http.get(f"/sessions/{session}/export"))
    ok(world.http.delete(f"/sessions/{session}"), 204)
    ok(world.http.post("/sessions/import", json=export), 201)
    assert world.turn(session, "Again.", options=output(ORDER))["cache"]["prefix"] == "extended"


@pytest.mark.parametrize(
    ("kind", "model", "sent"), [("openrouter", None, ORDER_FOR_CLAUDE), ("anthropic", "local-model", ORDER)]
)
def test_the_model_and_not_the_format_decides_whether_a_schema_is_rewritten(world, kind, model, sent):
    world.profile(kind=kind, model=model)
    world.turn(world.session(), "Order.", options=output(ORDER))
    body = world.last.json
    assert (body["response_format"]["json_schema"] if model is None else body["output_config"]["format"])[
        "schema"
    ] == sent


def test_an_output_schema_that_claude_cannot_follow_is_refused_with_the_cause(world):
    problem = ok(world.post_turn(world.session(), "Draw.", options=output(TREE)), 422)
    assert (problem["code"], problem["param"]) == ("unsupported_setting", "options.response_format")
    assert "is recursive" in problem["detail"] and not world.sim.requests


def test_a_session_of_an_earlier_revision_keeps_its_bytes(world, monkeypatch):
    schema = closed(code=TEXT) | {"$schema": "x"}
    with monkeypatch.context() as earlier:
        earlier.setattr("app.services.prefix.builder.REVISION", 1)
        session = world.session(tools=[strict("order", schema)])
        world.turn(session, "Order.", options=output(schema))
    world.refresh()
    assert world.turn(session, "Again.", options=output(schema))["cache"]["prefix"] == "extended"
    assert world.last.json["tools"][0]["input_schema"] == schema
    assert world.last.json["output_config"]["format"]["schema"] == schema


@pytest.mark.parametrize(
    ("schema", "rewritten"),
    [
        (closed(a=TEXT | {"pattern": "^a{2}$", "format": "uri", "default": "aa"}),) * 2,
        ({"type": "object", "properties": {}}, closed()),
        (TEXT | {"pattern": "(?!x)"}, TEXT | {"description": ALSO + '{"pattern": "(?!x)"}'}),
        (
            {"allOf": [closed(a=TEXT), {"properties": {"a": {"enum": ["x"]}, "b": TEXT}, "required": ["b"]}]},
            closed(a=TEXT | {"enum": ["x"]}, b=TEXT) | {"required": ["b"]},
        ),
        (
            closed(a=TEXT) | {"anyOf": [{"required": ["a"]}]},
            closed(a=TEXT) | {"description": ALSO + '{"anyOf": [{"required": ["a"]}]}'},
        ),
        (
            {"type": "object", "oneOf": [closed(a=TEXT)]},
            {"anyOf": [closed(a=TEXT)], "description": ALSO + '{"type": "object"}'},
        ),
    ],
)
def test_a_constraint_is_enforced_or_quoted(schema, rewritten):
    assert enforceable(schema) == rewritten


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (closed(a={"type": "object"}), "keys are not listed"),
        (closed(a=TEXT) | {"additionalProperties": TEXT}, "keys are not listed"),
        (closed(a=TEXT) | {"required": ["b"]}, "requires a key"),
        (closed(a=TEXT) | {"oneOf": [{"properties": {"b": TEXT}}]}, "keys outside"),
        (closed(a={}), "without a `type`"),
        (closed(a=True), "without a `type`"),
        (closed(a={"$ref": "https://shop.example/a"}), "other than one of its"),
        ({"allOf": [TEXT, {"type": "null"}]}, "two ways"),
        (
            {
                "$ref": "#/$defs/0",
                "$defs": {f"{n}": {"$ref": f"#/$defs/{(n + 1) % 2000}"} for n in range(2000)},
            },
            "recursive",
        ),
    ],
)
def test_a_schema_is_never_rewritten_into_one_that_means_something_else(schema, cause):
    with pytest.raises(Unenforceable, match=cause):
        enforceable(schema)


def test_gpt_reads_the_keywords_that_it_refuses_at_a_root(world):
    world.profile(kind="openai")
    schema = closed(a=TEXT, b=TEXT) | {"not": {"required": ["a", "b"]}}
    world.turn(world.session(tools=[{"name": "find", "parameters": schema}]), "Hello.")
    described = closed(a=TEXT, b=TEXT) | {"description": ALSO + '{"not": {"required": ["a", "b"]}}'}
    assert world.last.json["tools"][0]["parameters"] == described


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-sonnet-4-5-20250929"])
def test_an_effort_never_reaches_a_model_that_takes_none(world, model):
    world.profile(model=model, provider='extra = { output_config = { effort = "high" } }')
    problem = ok(world.post_turn(world.session(), "Hi.", options={"reasoning_effort": "low"}), 422)
    assert (problem["code"], problem["param"]) == ("unsupported_setting", "options.reasoning_effort")

    chat = {"model": "default", "messages": [{"role": "user", "content": "Hi."}], "reasoning_effort": "low"}
    ok(world.http.post("/v1/chat/completions", json=chat))
    assert "output_config" not in world.last.json


def test_a_turn_with_an_effort_can_fall_back_to_a_model_without_one(world):
    fall_back_to(world, "claude-haiku-4-5", "anthropic", model="claude-sonnet-4-6")
    world.sim.script(Fault(500))
    assert (
        world.turn(world.session(), "Hi.", options={"reasoning_effort": "low"})["model"] == "claude-haiku-4-5"
    )
    assert [request.json.get("output_config") for request in world.sim.requests] == [{"effort": "low"}, None]


def calls_in(request):
    return [message for message in request.json["messages"] if message.get("tool_calls")]


@pytest.mark.parametrize("kind", ["anthropic", "openai-compatible"])
def test_gemini_takes_over_in_a_tool_round_and_its_signatures_leave_with_it(world, kind):
    fall_back_to(world, "gemini-3.8-flash", kind=kind)
    session = world.session(tools=LOOK)
    world.sim.script(Reply(calls=[Call("look", "{}", "a"), Call("look", "{}", "b")]))
    world.turn(session, "Look twice.")
    world.expect_break("the fallback, and the way back", 2)
    world.sim.script(Fault(500), Reply(calls=[Call("look", "{}", "c")]))
    world.turn(session, tool_results=[{"id": name, "content": "Seen."} for name in "ab"])
    assert (
        world.turn(session, tool_results=[{"id": "c", "content": "Seen."}])["cache"]["prefix"] == "extended"
    )

    first, second, own = (
        call.get("extra_content") for one in calls_in(world.last) for call in one["tool_calls"]
    )
    assert (first, second) == ({"google": {"thought_signature": PLACEHOLDER}}, None)
    assert own["google"]["thought_signature"].startswith("sig_")

    world.clock.advance(3600)
    assert world.turn(session, "Thanks.")["model"] != "gemini-3.8-flash"
    assert b"thought_signature" not in world.last.body


@pytest.mark.parametrize(
    ("kind", "model"), [("openai-compatible", "gemini-3.8-flash"), ("openrouter", "google/gemini-3.8-flash")]
)
def test_the_calls_of_a_clients_own_history_are_signed_for_gemini(world, kind, model):
    world.profile(kind=kind, model=model)
    call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Look."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Seen."},
    ]
    ok(world.http.post("/v1/chat/completions", json={"model": "default", "messages": messages}))

    (sent,) = calls_in(world.last)
    if kind == "openrouter":
        detail = {"type": "reasoning.encrypted", "data": PLACEHOLDER, "format": "google-gemini-v1"}
        assert (sent["tool_calls"], sent["reasoning_details"]) == ([call], [detail | {"id": "a", "index": 0}])
    else:
        assert sent["tool_calls"] == [
            call | {"extra_content": {"google": {"thought_signature": PLACEHOLDER}}}
        ]


def test_only_a_chat_host_that_fetches_documents_is_given_a_link(world):
    world.profile(kind="openai-compatible")
    world.profile("gateway", kind="openrouter")
    problem = ok(world.post_turn(world.session(), [LINK]), 422)
    assert problem["code"] == "unsupported_attachment" and "terms.pdf" in problem["detail"]
    assert not world.sim.requests

    world.turn(world.session(profile="gateway"), [LINK])
    assert world.last.json["messages"][-1]["content"][-1]["file"]["file_data"] == LINK["url"]


def test_a_linked_document_outlasts_a_fallback_that_cannot_fetch_it(world):
    fall_back_to(world, "local-model")
    session = world.session()
    world.turn(session, [LINK])
    world.expect_break("the fallback, and the way back", 2)
    world.sim.script(Fault(500))
    world.turn(session, "And?")

    note = world.last.json["messages"][1]["content"][-1]["text"]
    assert LINK["url"] in note and note.count("</turn_note>") == 1 and b"file_data" not in world.last.body

    export = ok(world.http.get(f"/sessions/{session}/export"))
    ok(world.http.post("/sessions/import", json=export), 201)
    linked = {"type": "file", "file": {"filename": "terms.pdf", "file_data": LINK["url"]}}
    export["log"][0]["fragment"] = json.dumps({"role": "user", "content": [linked]}, separators=(",", ":"))
    ok(world.http.post("/sessions/import", json=export), 201)

    world.clock.advance(3600)
    world.turn(session, "Back?")
    document = world.last.json["messages"][0]["content"][-1]
    assert (document["source"], document["title"]) == ({"type": "url", "url": LINK["url"]}, LINK["name"])


@pytest.mark.parametrize("kind", FORMATS)
def test_settings_for_plain_text_demand_no_call_and_no_json(kind):
    def settings(**choices):
        model = "claude-opus-5" if kind is Kind.ANTHROPIC else None
        return Setup(kind, model, Choices(reasoning_effort="low", **choices)).prefix.settings

    wire, free = wire_for(kind), settings(tool_choice="none")
    for choice in ("required", {"type": "function", "function": {"name": "look"}}):
        assert wire.for_plain_text(settings(tool_choice=choice, **output(closed()))) == free
    assert wire.for_plain_text(free) is free
