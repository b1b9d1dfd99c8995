"""What goes in comes out, in both directions."""

import json
import threading

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.relay import PROTOCOLS, Agent, Canned, booked, relay_profile, sse
from tests.support.world import ok, until

MESSAGES = "/relay/default/v1/messages"
STREAM = {"content-type": "text/event-stream"}
HELLO = {"model": "claude-sonnet-4-6", "messages": [{"role": "user", "content": "Hello"}]}
START = {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 900, "output_tokens": 1}}}

_NAMES = st.sampled_from(
    (
        *("model", "messages", "input", "system", "instructions", "tools", "role", "content", "type", "text"),
        *("cache_control", "thread", "metadata", "user", "name", "tool_calls", "previous_response_id"),
    )
)
_WORDS = st.sampled_from(["user", "assistant", "system", "tool", "text", "tool_use", "12:30"])
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(), max_size=5) | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_NAMES, inner, max_size=4),
    max_leaves=12,
)
_PARTS = st.lists(st.dictionaries(_NAMES, _JSON, max_size=4) | _JSON, max_size=4) | _JSON
_REQUESTS = st.fixed_dictionaries(
    {}, optional=dict.fromkeys(("messages", "input", "system", "tools", "model"), _PARTS)
)
BODIES = st.binary() | _REQUESTS.map(lambda value: json.dumps(value, indent=1).encode())
PIECES = st.lists(
    st.binary(min_size=1) | _JSON.map(lambda v: b"data: %b\n\n" % json.dumps(v).encode()), max_size=5
)
QUICK = settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def test_any_body_in_any_chunks_passes_unchanged_and_is_booked(world, provider):
    @QUICK
    @given(BODIES, st.integers(1, 200), PIECES, st.sampled_from(list(PROTOCOLS)), st.booleans())
    def check(body, step, pieces, protocol, streamed):
        provider.reply = Canned(pieces, headers=STREAM if streamed else {})
        chunks = (body[at : at + step] for at in range(0, len(body), step))
        response = world.http.post(f"/relay/default{PROTOCOLS[protocol][1]}", content=chunks)
        assert (response.status_code, response.content) == (200, b"".join(pieces))
        assert provider.requests[-1].body == body

    check()
    assert len(booked(world)) == len(provider.requests)


def test_repairs_take_any_body(world, provider):
    relay_profile(world, url=provider.url, relay='repairs = ["markers", "tool_order", "clock"]')

    @QUICK
    @given(_REQUESTS, st.sampled_from(list(PROTOCOLS)))
    def check(body, protocol):
        body |= {"model": "claude-sonnet-5-5"}
        assert world.http.post(f"/relay/default{PROTOCOLS[protocol][1]}", json=body).status_code == 200
        assert json.loads(provider.requests[-1].body)["model"] == body["model"]

    check()
    assert len(booked(world)) == len(provider.requests)


def test_a_header_that_is_not_utf_8_leaves_the_others_whole(world, provider):
    ok(world.http.post(MESSAGES, json=HELLO, headers={b"x-a": "café".encode(), b"x-b": b"\xe9"}))
    assert provider.requests[0].headers["x-a"] == "café"


def test_the_query_and_the_vendors_headers_pass_both_ways(world, provider):
    limits = {"anthropic-ratelimit-tokens-remaining": "7", "retry-after": "3", "x-request-id": "theirs"}
    provider.reply = Canned([b"slow down"], 429, limits | {"set-cookie": "a=b"})
    sent = {"anthropic-beta": "one,two", "x-stainless-lang": "js", "user-agent": "agent/1"}
    private = {"cookie": "console=1", "x-forwarded-for": "192.0.2.1", "openai-project": "other"}
    response = world.http.post(f"{MESSAGES}?beta=true&x=%2F", json=HELLO, headers=sent | private)

    [received] = provider.requests  # no retry
    assert received.target == "/v1/messages?beta=true&x=%2F"
    assert sent.items() <= received.headers.items() and not private.keys() & received.headers.keys()
    assert (response.status_code, response.text) == (429, "slow down")
    assert {name: response.headers.get(name) for name in limits} == limits
    assert "set-cookie" not in response.headers and booked(world) == []


@pytest.mark.parametrize(
    "route",
    ["POST /v1/messages/count_tokens", "POST /v1/responses/input_tokens", "GET /v1/models"],
)
def test_free_calls_are_forwarded_and_not_booked(world, provider, route):
    method, path = route.split()
    assert ok(world.http.request(method, f"/relay/default{path}")) == {}
    assert (provider.requests[0].method, provider.requests[0].target, booked(world)) == (method, path, [])


def test_embeddings_are_booked_without_a_session(world, provider):
    relay_profile(world, "chat", url=f"{provider.url}/v1", toml="[prices]\ninput = 2\noutput = 0")
    provider.reply = Canned([b'{"data":[{"embedding":[0.5]}],"usage":{"prompt_tokens":500000}}'])
    ok(world.http.post("/relay/default/v1/embeddings", json={"model": "local-model", "input": ["a"]}))
    assert provider.requests[0].target == "/v1/embeddings"
    assert booked(world, "session_id, input_tokens, cost_usd") == [(None, 500_000, 1.0)]


def test_a_chunk_arrives_before_the_next_and_hanging_up_ends_the_call(world, provider):
    provider.reply = Canned(sse(START, {"type": "message_stop"}), headers=STREAM, hold=threading.Event())
    with world.http.stream("POST", MESSAGES, json=HELLO) as response:
        assert next(response.iter_raw()) == sse(START)[0]
    until(lambda: provider.requests[0].hung_up)
    assert until(lambda: booked(world, "input_tokens")) == [900]


def test_a_reply_that_breaks_off_does_so_for_the_client(world, provider):
    provider.reply = Canned(sse(START), headers=STREAM, cut=True)
    with pytest.raises(httpx.RemoteProtocolError):
        world.http.post(MESSAGES, json=HELLO)
    assert until(lambda: booked(world, "input_tokens")) == [900]


def test_a_body_that_cannot_be_read_is_counted_as_unobserved(world, provider):
    world.http.post(MESSAGES, content=b"\x28\xb5\x2f\xfd", headers={"content-encoding": "zstd"})
    assert provider.requests[0].headers["content-encoding"] == "zstd"
    assert world.metric("relay_unobserved_total", part="request") == 1


def test_a_clients_retry_avoids_an_endpoint_that_is_down(world, provider):
    down = type(provider)(world.loop)
    down.stop()
    relay_profile(world, url=[down.url, provider.url])
    statuses = [world.http.post(MESSAGES, json=HELLO, headers={"thread-id": str(n)}) for n in range(16)]
    [failed] = [response for response in statuses if response.status_code != 200]
    assert (failed.status_code, failed.json()["error"]["type"]) == (502, "api_error")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_it_works_on_the_built_in_simulator_with_no_key(world, protocol):
    world.write("profile.toml", "[relay]\n")
    agent = Agent(world, protocol)
    assert "You said: Hello" in json.dumps(agent.say("Hello"))
    agent.fields["stream"] = True
    agent.fields |= {"stream_options": {"include_usage": True}} if protocol == "chat" else {}
    agent.history.append({"role": "user", "content": "Again"})
    assert agent.post().headers["x-warmprefix-session"] == agent.sessions[0]
    (first, _), (_, cached) = booked(world, "input_tokens, cached_tokens")
    assert cached > 0.95 * first
