import json
import socket
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.values import nesting
from tests.support.world import ok


def first_reply(world, head, body=b""):
    """The status line that comes while the request is still unfinished."""
    with socket.create_connection((world.http.base_url.host, world.http.base_url.port), timeout=20) as peer:
        peer.sendall(b"POST /sessions HTTP/1.1\r\nHost: localhost\r\n%b\r\n\r\n%b" % (head, body))
        return peer.recv(12)


def test_a_body_is_refused_by_its_declared_size_before_it_is_sent(world):
    assert first_reply(world, b"Content-Length: %d" % (32 * 2**20 + 1)) == b"HTTP/1.1 413"


def test_a_chunked_body_is_refused_as_soon_as_it_passes_the_limit(world):
    world.settings["max_body_bytes"] = 1000
    chunks = b"64\r\n%b\r\n" % (b" " * 100) * 11

    assert first_reply(world, b"Transfer-Encoding: chunked", chunks) == b"HTTP/1.1 413"
    ok(world.http.post("/sessions", content=iter([b"{", b" " * 998, b"}"])), 201)


def test_a_strangers_body_is_never_read(locked):
    assert first_reply(locked, b"Content-Length: 1000") == b"HTTP/1.1 401"


def test_json_may_be_exactly_as_deep_as_the_limit(world):
    def nested(depth):
        return b'{"metadata":{"a":%b%b}}' % (b"[" * (depth - 2), b"]" * (depth - 2))

    ok(world.http.post("/sessions", content=nested(128)), 201)
    for path in ("/sessions", "/sessions/import", "/turns", "/v1/chat/completions"):
        for depth in (129, 1_000_000):
            response = world.http.post(path, content=nested(depth))
            assert (response.status_code, "json_too_deep" in response.text) == (422, True)


def test_brackets_in_text_are_no_nesting(world):
    text = '\\"[{' * 500

    world.turn(world.session(), text)

    assert world.last.last_text.endswith(text)


@pytest.mark.parametrize("value", [b"[],", b"0,"])
def test_a_body_of_tiny_values_is_refused_before_parsing_swells_it(world, value):
    body = b'{"metadata":{"a":[%b0]}}' % (value * 2_000_000)
    world.session()

    tracemalloc.start()
    try:
        refused = world.http.post("/sessions", content=body)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert ok(refused, 413)["code"] == "too_many_values"
    assert peak < 5 * len(body)


def test_a_flood_of_faults_is_counted_and_not_described(world):
    refused = ok(world.http.post("/sessions", json={"tools": [dict.fromkeys(range(199), 0)] * 100}), 422)
    many = [{"role": "user", "content": "Hello"}] * 6000

    assert ("20000 faults" in refused["detail"], "errors" in refused) == (True, False)
    ok(world.http.post("/sessions/import", json={"messages": many}), 201)
    assert ok(world.http.post("/sessions/import", json={"messages": many, "user": 1}), 422)["errors"]


def test_tools_are_counted_on_every_route_that_takes_them(world):
    tools = [{"name": f"tool_{number}"} for number in range(513)]
    session = world.session(tools=tools[:512])
    own = (f"/sessions/{session}/turns", f"/sessions/{session}/tools/reload")

    for path in ("/sessions", "/sessions/import", "/turns", "/v1/chat/completions", *own):
        response = world.http.post(path, json={"tools": tools})
        assert (response.status_code, "too_many_tools" in response.text) == (422, True), path


def test_messages_are_counted_on_every_route_that_takes_them(world):
    world.settings["max_messages"] = 3
    messages = [{"role": ("user", "assistant")[number % 2], "content": f"{number}"} for number in range(5)]
    ok(world.http.post("/sessions/import", json=messages[:3]), 201)
    ok(world.http.post("/v1/chat/completions", json={"model": "default", "messages": messages[:3]}))

    # On /v1, the messages that the request before held count too.
    for path, body in (
        ("/sessions/import", messages[:4]),
        ("/sessions/import", {"messages": messages[:4]}),
        ("/v1/chat/completions", {"model": "default", "messages": messages}),
    ):
        response = world.http.post(path, json=body)
        assert (response.status_code, "too_many_messages" in response.text) == (422, True), path
    assert len(world.sim.requests) == 1


def test_an_export_opens_whatever_its_messages_and_metadata_come_to(world):
    world.settings["max_messages"] = 1
    world.turn(session := world.session(), "Hello")
    export = ok(world.http.get(f"/sessions/{session}/export")) | {"metadata": {"seen": [0] * 20_000}}

    imported = ok(world.http.post("/sessions/import", json=export), 201)

    assert (imported["metadata"], len(world.messages(imported["id"]))) == (export["metadata"], 2)


@pytest.mark.parametrize(
    ("field", "most", "code", "make"),
    [
        ("context", 1000, "too_many_keys", lambda count: {f"k{number}": 1 for number in range(count)}),
        ("metadata", 10_000, "too_many_values", lambda count: {"a": [[0] * (count - 2)]}),
    ],
)
def test_a_turns_field_is_taken_at_its_limit_and_refused_past_it(world, field, most, code, make):
    session = world.session()

    refused = ok(world.post_turn(session, "Hello", **{field: make(most + 1)}), 422)
    world.turn(session, "Hello", **{field: make(most)})

    assert (refused["code"], refused["param"], len(world.sim.requests)) == (code, field, 1)


def test_fields_and_the_values_of_schemas_are_counted(world):
    schema, session = {"enum": [0] * 100_000}, world.session()
    shape = {"type": "json_schema", "json_schema": {"schema": schema}}

    for body in (
        {"tools": [{"name": "look", "parameters": schema}]},
        {"options": {"response_format": shape}},
    ):
        assert ok(world.post_turn(session, "Hello", **body), 422)["code"] == "too_many_values"
    assert ok(world.http.post("/sessions", json=dict.fromkeys(range(1001))), 422)["code"] == "too_many_fields"


def test_json_that_a_body_holds_as_text_is_counted(world):
    world.settings["max_body_bytes"] = 2**20

    def imported(rows):
        call = {
            "id": "a",
            "type": "function",
            "function": {"name": "look", "arguments": json.dumps({"a": rows})},
        }
        messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
        return world.http.post("/sessions/import", json=messages)

    assert ok(imported([0] * 66_000), 413)["code"] == "too_many_values"
    export = ok(world.http.get(f"/sessions/{ok(imported('0,' * 66_000), 201)['id']}/export"))
    export["setup"]["choices"] = json.dumps({"tool_choice": {"a": [0] * 263_000}}, separators=(",", ":"))
    assert ok(world.http.post("/sessions/import", json=export), 413)["code"] == "too_many_values"


def test_approvals_and_toolsets_are_counted(world):
    approvals = [{"id": "call", "approved": True}] * 1001

    assert ok(world.post_turn(world.session(), approvals=approvals), 422)["code"] == "too_many_approvals"
    assert (
        ok(world.http.post("/sessions", json={"toolsets": ["a"] * 513}), 422)["code"] == "too_many_toolsets"
    )


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"user": }', "line 1, column 10"),
        (b'{"user": "\xff"}', "not UTF-8"),
        ('{"user": "ada"}'.encode("utf-16"), "not UTF-8"),
        (b'{"metadata": {"a": NaN}}', "NaN"),
    ],
)
def test_a_malformed_body_is_told_why(world, body, cause):
    assert cause in ok(world.http.post("/sessions", content=body), 400)["detail"]


def depth_of(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)
    return 0


TRICKY = st.text('[]{}",\\a', max_size=6)


@settings(deadline=None, max_examples=150)
@given(
    st.recursive(
        TRICKY, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY, inner, max_size=3)
    ),
    st.integers(1, 9),
)
def test_depth_is_exact_wherever_the_scan_cuts_the_body(value, chunk):
    data, depth = json.dumps([value]).encode(), depth_of([value])

    with mock.patch.object(nesting, "_CHUNK", chunk):
        assert (nesting.excess(data, depth), nesting.excess(data, depth - 1)) == (None, "depth")
