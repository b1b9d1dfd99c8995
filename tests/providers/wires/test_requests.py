import re

import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from app.errors import Invalid
from app.providers import wire_for
from app.simulator import Simulator
from app.values.calls import Sampling
from app.values.messages import Document, Image, Message, Opaque, Role, Text, ToolCall, ToolResult
from app.values.prefix import Choices
from app.values.profile import Kind
from tests.providers.samples import ARGUMENTS, CONVERSATION, FORMATS, HELLO, MODELS, Setup
from tests.support.sdk_types import read_as

MARKER = re.compile(rb',"(?:cache_control|prompt_cache_breakpoint)":\{[^}]*\}')
SAMPLING = Sampling(100, 0.5, 0.9, ("END",), 7, 0.1, 0.2)
SCHEMA = {
    "type": "json_schema",
    "json_schema": {"name": "answer", "schema": {"type": "object", "properties": {}}},
}
NAMED = {"type": "function", "function": {"name": "look"}}
SDK_TYPES = {
    Kind.ANTHROPIC: MessageCreateParamsStreaming,
    Kind.OPENAI: ResponseCreateParamsStreaming,
    Kind.OPENAI_COMPATIBLE: CompletionCreateParamsStreaming,
}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("choices", [Choices(), Choices(NAMED, False, SCHEMA, "high"), Choices("required")])
def test_bodies_fit_the_request_types_of_the_vendors_sdks(kind, choices):
    setup = Setup(kind, "claude-opus-5" if kind is Kind.ANTHROPIC else None, choices, lifetime="12h")
    body = setup.json(
        CONVERSATION, 3, stream=True, sampling=SAMPLING, diagnose=True, previous_response_id="r"
    )
    assert read_as(SDK_TYPES[kind], body) == body
    body.get("messages", body.get("input"))[-1]["surprise"] = 1
    assert read_as(SDK_TYPES[kind], body) != body


@pytest.mark.parametrize("kind", MODELS)
def test_a_body_is_a_literal_prefix_of_the_next_up_to_the_end_of_its_messages(kind):
    setup = Setup(kind, extra={"max_tokens": 50, "temperature": 1, "top_k": 3})
    first = MARKER.sub(b"", setup.body(CONVERSATION[:3], 1, stream=True, sampling=SAMPLING))
    history = setup.request(CONVERSATION[:3]).history
    second = MARKER.sub(b"", setup.body(CONVERSATION, 3))
    assert second.startswith(first[: first.index(history) + len(history)] + b",")
    assert second == setup.body(CONVERSATION, 3, markers=False)


@pytest.mark.parametrize("kind", [Kind.ANTHROPIC, Kind.OPENAI, Kind.OPENROUTER])
def test_markers_close_both_system_blocks_the_last_request_and_this_one(kind):
    before = MARKER.split(Setup(kind).body(CONVERSATION, 3))[:-1]
    assert [piece[-7:] for piece in before] == [b'lock. "', b'block."', b'":"two"', b'brief."']


def test_a_marker_passes_over_an_assistants_entry():
    before = MARKER.split(Setup(Kind.ANTHROPIC).body([HELLO, CONVERSATION[1]], 2))[2:-1]
    assert [piece[-7:] for piece in before] == [b'"Hello"']


@pytest.mark.parametrize("kind", [Kind.ANTHROPIC, Kind.OPENAI])
def test_thirty_parallel_calls_read_the_whole_previous_prompt(kind):
    setup, simulator = Setup(kind), Simulator()
    ids = [f"call_{n}" for n in range(30)]
    calls = Message(Role.ASSISTANT, tuple(ToolCall(id, "look", "{}") for id in ids))
    results = Message(Role.TOOL, tuple(ToolResult(id, "seen") for id in ids))
    first = setup.send(simulator.app)
    second = setup.send(simulator.app, [HELLO, calls, results], 1)
    assert 0 <= first.usage.input_tokens - second.usage.cached_tokens <= 16


def test_a_self_hosted_server_gets_one_system_message_and_nothing_of_a_vendors():
    chat = Setup(Kind.OPENAI_COMPATIBLE)
    assert chat.json()["messages"] == [
        {"role": "system", "content": f"{chat.prefix.static}\n\nSession block."},
        {"role": "user", "content": "Hello"},
    ]
    responses = Setup(Kind.OPENAI, "local", lifetime="12h")
    body = responses.json(ping=True, diagnose=True, previous_response_id="r")
    assert list(body) == ["model", "store", "tools", "input", "max_output_tokens"]
    assert not MARKER.search(responses.body())


@pytest.mark.parametrize("kind", MODELS)
def test_messages_survive_a_format(kind):
    wire = wire_for(kind)
    assert [wire.decode(wire.encode(message)) for message in CONVERSATION] == CONVERSATION
    assert wire.decode(wire.encode(CONVERSATION[1])).calls[0].arguments == ARGUMENTS


@pytest.mark.parametrize("kind", MODELS)
def test_messages_that_a_provider_would_refuse_are_made_acceptable(kind):
    foreign = ToolCall("functions.look:0", "look up", '{"cut": ')
    history = [
        Message(Role.USER, (Text(" \n"), Text("half \ud83d"))),
        Message(Role.ASSISTANT, (Text(""), foreign)),
        Message(Role.TOOL, (ToolResult(foreign.id, "", is_error=True),)),
        Message(Role.ASSISTANT),
        Message.of(Role.USER, ""),
    ]
    assert Setup(kind).send(Simulator().app, history).text


def test_an_image_is_not_counted_as_its_base64():
    image = Message(Role.USER, (Image("data:image/png;base64," + "A" * 10**6),))
    assert all(1000 < wire_for(kind).encode(image).tokens < 2000 for kind in FORMATS)


def test_a_calls_sampling_overrides_the_profiles_without_a_duplicate_key():
    setup = Setup(Kind.OPENAI_COMPATIBLE, extra={"max_tokens": 9, "temperature": 0, "seed": 1})
    assert setup.json()["max_tokens"] == 9
    body = setup.json(sampling=Sampling(20, 0.7))
    assert (body["max_tokens"], body["temperature"], body["seed"]) == (20, 0.7, 1)


def test_anthropic_gets_a_temperature_only_under_the_version_that_takes_one():
    assert "temperature" not in Setup(Kind.ANTHROPIC).json(sampling=SAMPLING)
    older = Setup(Kind.ANTHROPIC, extra={"temperature": 0})
    assert older.prefix.settings.headers == {"anthropic-version": "2023-06-01"}
    assert older.json(sampling=SAMPLING)["temperature"] == 0.5


@pytest.mark.parametrize(
    ("kind", "extra", "field", "smallest"),
    [
        (Kind.ANTHROPIC, {}, "max_tokens", 0),
        (Kind.ANTHROPIC, {"thinking": {"type": "enabled", "budget_tokens": 2000}}, "max_tokens", 2001),
        (Kind.OPENAI, {}, "prompt_cache_options", {"mode": "explicit", "prewarm": True}),
        (Kind.DEEPSEEK, {}, "max_tokens", 1),
    ],
)
def test_a_ping_asks_for_the_least_that_is_allowed(kind, extra, field, smallest):
    simulator = Simulator()
    Setup(kind, extra=extra).send(simulator.app, ping=True, stream=True)
    assert simulator.requests[0].json[field] == smallest
    assert "stream" not in simulator.requests[0].json


@pytest.mark.parametrize("kind", FORMATS)
def test_tool_choices_are_left_out_without_tools(kind):
    body = Setup(kind, choices=Choices("required", False), tools=()).json()
    assert not {"tools", "tool_choice", "parallel_tool_calls"} & body.keys()


@pytest.mark.parametrize(
    ("kind", "choices", "field"),
    [
        (Kind.ANTHROPIC, Choices("required"), "tool_choice"),
        (Kind.ANTHROPIC, Choices(response_format={"type": "json_object"}), "response_format"),
        (Kind.ANTHROPIC, Choices(reasoning_effort="vast"), "reasoning_effort"),
        (Kind.OPENAI, Choices({"type": "function"}), "tool_choice"),
    ],
)
def test_a_choice_that_cannot_be_expressed_is_named(kind, choices, field):
    with pytest.raises(Invalid, match=field):
        Setup(kind, choices=choices)


PDF = Document("data:application/pdf;base64,JVBERi0xLjQK", "terms.pdf")
CHART = Image("data:image/png;base64,AAAA")
ATTACHED = [
    Message(Role.USER, (Text("Compare these."), PDF)),
    Message(Role.ASSISTANT, (ToolCall("a", "look", "{}"),)),
    Message(Role.TOOL, (ToolResult("a", (Text("Found:"), CHART, PDF)),)),
]


@pytest.mark.parametrize("kind", FORMATS)
def test_documents_and_results_with_attachments_fit_the_vendors_sdks(kind):
    body = Setup(kind).json(ATTACHED, stream=True)
    assert read_as(SDK_TYPES[kind], body) == body


@pytest.mark.parametrize("kind", FORMATS)
def test_attachments_come_back_from_the_log_in_order(kind):
    wire = wire_for(kind)
    for message in ATTACHED:
        entry = wire.encode(message)
        decoded = wire.decode(entry)
        assert decoded.attachments == message.attachments
        assert wire.encode(decoded) == entry


@pytest.mark.parametrize("kind", FORMATS)
def test_an_opaque_block_is_kept_in_its_own_format_and_named_as_missing_in_another(kind):
    wire, sound = wire_for(kind), b'{"type":"input_audio","input_audio":{"data":"AAAA"}}'
    own = Message(Role.USER, (Text("Listen."), Opaque(wire.name, sound)))
    assert wire.decode(wire.encode(own)) == own
    foreign = wire.encode(Message(Role.USER, (Opaque("another", sound),))).fragment
    assert b"left out" in foreign and b"AAAA" not in foreign
