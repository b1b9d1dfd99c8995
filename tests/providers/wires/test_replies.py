import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app import simulator as sim
from app.providers import ProviderError, wire_for
from app.providers.wires.sse import EventParser
from app.values.base import replace_lone_surrogates
from app.values.calls import Sampling, Stop, Usage
from app.values.messages import Message, Role, ToolResult
from app.values.profile import Kind
from tests.providers.samples import ARGUMENTS, FORMATS, HELLO, MODELS, Setup

quick = settings(max_examples=50, deadline=None, database=None)
cuts = st.lists(st.integers(0, 1500), max_size=12)
pieces = st.lists(
    st.text(st.sampled_from('ab é"\\\n\u2028\ud83d\ude00😀'), max_size=4), min_size=1, max_size=5
)


def chunks(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


def stream(kind, events, cuts=()):
    data = b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)
    parser, reader = EventParser(), wire_for(kind).reader(lambda _: False)
    deltas = [d for chunk in chunks(data, cuts) for event in parser.feed(chunk) for d in reader.feed(event)]
    return reader.finish(), deltas


def whole(kind, document):
    return wire_for(kind).reader(lambda _: False).whole(json.dumps(document).encode())


def chat_events(*deltas):
    return [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": "stop"}]}]


def spoken(kind, pieces):
    """A reply of these pieces of text, as events and as one document."""
    text = "".join(pieces)
    if kind is Kind.ANTHROPIC:
        start = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        events = [
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}
            for piece in pieces
        ]
        document = {"content": [{"citations": None, "text": text, "type": "text"}]}
        return [start, {"type": "ping"}, *events, {"type": "message_stop"}], document
    if kind is Kind.OPENAI:
        document = {"output": [{"type": "message", "content": [{"type": "output_text", "text": text}]}]}
        events = [{"type": "response.output_text.delta", "delta": piece} for piece in pieces]
        return [*events, {"type": "response.completed", "response": document}], document
    return chat_events(*({"content": piece} for piece in pieces)), {
        "choices": [{"message": {"content": text}}]
    }


@quick
@given(
    st.lists(st.lists(st.text("a :é\u2028\x85", min_size=1), min_size=1, max_size=3), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    cuts,
)
def test_events_do_not_depend_on_line_ends_or_chunk_boundaries(events, end, bom, cuts):
    lines = [line for event in events for line in (*(f"data: {d}" for d in event), ": note", "event: x", "")]
    parser = EventParser()
    data = (bom + "".join(line + end for line in lines) + "data: unfinished").encode()
    parsed = [event for chunk in chunks(data, cuts) for event in parser.feed(chunk)]
    assert parsed == ["\n".join(event).encode() for event in events]


@pytest.mark.parametrize("kind", FORMATS)
@quick
@given(pieces, cuts)
def test_any_text_reads_the_same_streamed_and_whole(kind, pieces, cuts):
    events, document = spoken(kind, [*pieces, "."])
    reply, deltas = stream(kind, events, cuts)
    assert reply == whole(kind, document)
    assert (
        reply.text
        == "".join(delta.text for delta in deltas)
        == replace_lone_surrogates("".join(pieces) + ".")
    )
    assert wire_for(kind).decode(reply.entry).text == reply.text
    assert reply.usage == Usage()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_stream_without_its_last_event_fails(kind):
    with pytest.raises(ProviderError, match="ended before"):
        stream(kind, spoken(kind, ["Hi"])[0][:-1])


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("document", [7, {}, {"content": [1], "output": [1], "choices": [1]}])
def test_a_reply_in_another_shape_is_a_provider_error(kind, document):
    with pytest.raises(ProviderError, match="not in the format"):
        whole(kind, document)


def exchange(kind, scripted, **options):
    """Get the scripted reply, then send it back: the simulator refuses what a provider would."""
    setup, simulator = Setup(kind), sim.Simulator()
    simulator.script(scripted)
    reply = setup.send(simulator.app, **options)
    deltas = setup.deltas
    results = Message(Role.TOOL, tuple(ToolResult(call.id, "seen") for call in reply.calls))
    if reply.entry:
        setup.send(simulator.app, [HELLO, reply.entry, results if reply.calls else HELLO], 1)
        assert reply.entry.fragment in simulator.requests[-1].body
    return reply, deltas


@pytest.mark.parametrize("kind", MODELS)
def test_reasoning_whitespace_and_argument_text_are_replayed(kind):
    scripted = sim.Reply(
        " Looking.\n", "Let me think.", [sim.Call("look", "{}"), sim.Call("look", ARGUMENTS)]
    )
    (plain, _), (streamed, deltas) = exchange(kind, scripted), exchange(kind, scripted, stream=True)
    assert plain.usage == streamed.usage != Usage()
    assert "".join(d.text for d in deltas if d.kind == "arguments" and d.index == 1) == ARGUMENTS
    assert "".join(d.text for d in deltas if d.kind == "reasoning") == "Let me think."
    wire = wire_for(kind)
    for reply in plain, streamed:
        assert (reply.text, reply.stop, reply.malformed) == (" Looking.\n", Stop.TOOLS, {})
        assert reply.calls[1].arguments == ARGUMENTS
        bare = wire.without_reasoning(reply.entry)
        assert b"Let me think." in reply.entry.fragment and b"Let me think." not in bare.fragment
        assert wire.decode(bare).calls == reply.calls
        assert wire.without_reasoning(bare) is bare


@pytest.mark.parametrize("kind", [Kind.ANTHROPIC, Kind.OPENAI_COMPATIBLE, Kind.DEEPSEEK])
def test_streamed_and_whole_replies_give_the_same_bytes_unknown_fields_included(kind):
    scripted = sim.Reply("Hi", "Hm", [sim.Call("look", ARGUMENTS, "call_1")], extra={"novel": {"a": 1}})
    simulator = sim.Simulator()
    simulator.script(scripted, scripted)
    plain, streamed = (Setup(kind).send(simulator.app, stream=on).entry for on in (False, True))
    assert plain == streamed
    assert b'"novel":{"a":1}' in plain.fragment


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("streamed", [False, True])
def test_faulty_calls_are_repaired_and_the_unusable_ones_reported(kind, streamed):
    calls = [
        sim.Call("look", r'{"a": "\ud83d \\ud83d"}', "twice"),
        sim.Call("look", "{}", "twice"),
        sim.Call("look", "{}", "from_an_earlier_turn"),
        sim.Call("look", "{}", "nöt valid"),
        sim.Call("look up", "{}", "bad_name"),
        sim.Call("look", "[1]", "not_an_object"),
    ]
    reply, _ = exchange(kind, sim.Reply(" ", calls=calls), stream=streamed, taken={"from_an_earlier_turn"})
    ids = {call.id for call in reply.calls}
    assert len(ids) == 6 and ids.isdisjoint({"from_an_earlier_turn", "nöt valid"})
    assert reply.malformed.keys() == {"bad_name", "not_an_object"}
    assert json.loads(reply.calls[0].arguments) == {"a": "\ufffd \\ud83d"}


def test_a_call_that_has_no_id_keeps_the_one_of_its_first_piece():
    function = {"name": "look", "arguments": "{}"}
    item = {"type": "function_call", **function}
    streams = {
        Kind.OPENAI_COMPATIBLE: chat_events({"tool_calls": [{"index": 0, "function": function}]}),
        Kind.OPENAI: [
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.completed", "response": {"status": "completed", "output": [item]}},
        ],
        Kind.ANTHROPIC: [
            {
                "type": "content_block_start",
                "index": 0,
                "content_block": {"type": "tool_use", "name": "look"},
            },
            {"type": "message_stop"},
        ],
    }
    for kind, events in streams.items():
        reply, (first, *_) = stream(kind, events)
        assert (first.kind, first.call_id, first.text) == ("call", reply.calls[0].id, "look")
        assert first.call_id.startswith("call_") and first.call_id.encode() in reply.entry.fragment


@pytest.mark.parametrize("kind", FORMATS)
def test_blank_arguments_are_an_empty_object_and_cut_off_ones_are_malformed(kind):
    calls = [sim.Call("look", "", "blank"), sim.Call("look", '{"a": "unfini', "cut")]
    reply, _ = exchange(kind, sim.Reply(calls=calls, stop="length"), stream=True)
    assert [call.arguments for call in reply.calls] == ["{}", "{}"]
    assert (list(reply.malformed), reply.stop) == (["cut"], Stop.LENGTH)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_reply_of_only_reasoning_has_no_entry_but_keeps_its_usage(kind):
    reply, _ = exchange(kind, sim.Reply("\n", "Hm"))
    assert reply.entry is None and reply.usage.input_tokens > 1000


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("streamed", [False, True])
def test_input_tokens_include_cached_ones_in_every_format(kind, streamed):
    scripted = sim.Reply("Hi", usage={"input": 1000, "cached": 700, "write": 200, "output": 5})
    usage = exchange(kind, scripted, stream=streamed)[0].usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (1000, 700, 5)


@pytest.mark.parametrize(("output", "stop"), [(49, Stop.END), (50, Stop.LENGTH)])
def test_a_completed_response_that_used_the_whole_limit_was_cut_off(output, stop):
    scripted = sim.Reply("Hi", usage={"input": 1000, "output": output})
    assert exchange(Kind.OPENAI, scripted, sampling=Sampling(50))[0].stop is stop


def test_calls_without_an_index_stay_apart_and_keep_their_signature():
    call = {"function": {"name": "look", "arguments": "{}"}}
    signed = call | {"extra_content": {"google": {"thought_signature": "sig"}}}
    reply, _ = stream(Kind.OPENAI_COMPATIBLE, chat_events({"tool_calls": [signed]}, {"tool_calls": [call]}))
    assert len({call.id for call in reply.calls}) == 2 and reply.stop is Stop.TOOLS
    assert reply.entry.fragment.count(b'"thought_signature":"sig"') == 1


def test_openrouters_pieces_of_reasoning_are_joined_under_their_signature():
    parts = [{"text": "Let "}, {"text": "me."}, {"signature": "sig"}]
    deltas = [{"reasoning_details": [{"type": "reasoning.text", "index": 0} | part]} for part in parts]
    reply, _ = stream(Kind.OPENROUTER, chat_events(*deltas, {"content": "Hi"}))
    assert json.loads(reply.entry.fragment)["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Let me.", "signature": "sig"}
    ]
