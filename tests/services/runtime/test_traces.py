"""Spans reach an OTLP receiver, and hold figures but no text."""

import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from app.simulator import Call, Fault, Reply
from tests.support.edits import edit
from tests.support.relay import Agent, Canned, RawProvider, relay_profile
from tests.support.world import ok

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


@pytest.fixture
def collector(world):
    receiver = RawProvider(world.loop)
    receiver.reply = Canned([b""], headers={"content-type": "application/x-protobuf"})
    world.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
    yield receiver
    world.stop()
    receiver.stop()


def received(world, collector):
    """Stop the service, which sends what is waiting. Each span as a dict, in order of their starts."""
    world.stop()
    assert {request.target for request in collector.requests} == {"/v1/traces"}
    batches = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    found = [
        values(span)
        | values(resource.resource)
        | {"name": span.name, "start": span.start_time_unix_nano, "end": span.end_time_unix_nano}
        | {name: getattr(span, f"{name}_id").hex() for name in ("trace", "span", "parent_span")}
        for batch in batches
        for resource in batch.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    return sorted(found, key=lambda span: span["start"])


def values(message):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in message.attributes}


def test_a_turn_joins_its_callers_trace_with_a_span_for_each_call_and_tool(world, collector):
    world.profile(toml='toolsets = ["memory"]')
    session = world.session(user="ada")
    world.turn(session, "Hello")
    edit(world)
    world.refresh()
    world.expect_break("the refresh")
    world.sim.script(Reply(calls=[Call("memory", '{"action": "nonsense"}')]), Reply("Done."))
    turn = world.turn(session, "Go on", headers=TRACEPARENT, stream=True)

    request, agent, first, tool, second = (s for s in received(world, collector) if s["trace"] == TRACE)
    assert (request["name"], request["parent_span"]) == ("POST /sessions/{session_id}/turns", PARENT)
    assert (request["http.response.status_code"], request["service.name"]) == (200, "warmprefix")
    assert (agent["name"], agent["parent_span"]) == ("invoke_agent default", request["span"])
    assert agent["warmprefix.turn.total_ms"] == turn["timing"]["total_ms"]
    assert {span["parent_span"] for span in (first, tool, second)} == {agent["span"]}
    assert first["end"] <= tool["start"] <= tool["end"] <= second["start"]
    assert (tool["name"], tool["error.type"]) == ("execute_tool memory", "tool_error")
    assert (first["name"], first["gen_ai.conversation.id"]) == ("chat claude-sonnet-5-5", session)
    assert first["warmprefix.cache.cause"] == "system_prompt_rebuild"
    assert first["warmprefix.cache.lost_tokens"] == turn["cache"]["lost_tokens"] > 0
    assert second["warmprefix.cache.prefix"] == "extended" and "warmprefix.cache.cause" not in second
    assert second["gen_ai.usage.input_tokens"] == world.last.input_tokens
    assert second["gen_ai.usage.cache_read.input_tokens"] == world.last.cached_tokens
    assert first["gen_ai.usage.cache_write.input_tokens"] == world.sim.requests[-2].cache_write_tokens > 0


def test_no_span_holds_a_text_a_users_name_or_a_token(world, collector):
    world.settings["api_keys"] = "acme:secret-key"
    world.profile(toml='toolsets = ["memory"]', soul="The secret prompt. " * 300)
    world.http.headers["authorization"] = "Bearer secret-key"
    session = world.session(user="secret-user", instructions="secret rules")
    token = ok(world.http.post(f"/sessions/{session}/tokens", json={}), 201)["token"]
    world.sim.script(Reply("secret", calls=[Call("memory", '{"secret": 1}')]), Reply("A secret reply."))
    turn = world.turn(session, "A secret question")
    world.sim.script(*[Fault(500, "a secret complaint")] * 3)
    assert "secret" in ok(world.post_turn(session, "secret"), 502)["detail"]
    world.http.get(f"/sessions/{session}/turns/{turn['id']}/events", params={"access_token": token})
    world.http.get("/users/secret-user/memory")
    world.http.get("/secret/path")

    failed = [
        span["name"]
        for span in received(world, collector)
        if span.get("error.type") == "provider_unavailable"
    ]
    assert failed == ["invoke_agent default", "chat claude-sonnet-5-5"]
    sent = b"".join(request.body for request in collector.requests)
    assert b"/events" in sent and b"secret" not in sent and token.encode() not in sent


def test_a_relayed_call_has_its_verdict_and_a_ping_is_a_trace_of_its_own(world, collector):
    relay_profile(world, toml="[cache]\nkeep_warm_pings = 1")
    agent = Agent(world, "messages", name="one")
    agent.headers |= TRACEPARENT
    agent.say("Hello")
    agent.tools.append("search")
    agent.say("Go on")
    world.clock.advance(275)
    world.settle()
    world.sim.script(Fault(529))
    assert agent.post().status_code == 529

    calls = [span for span in received(world, collector) if span["name"] == "chat claude-sonnet-4-6"]
    assert [span.get("warmprefix.cache.cause") for span in calls] == [None, "toolset_change", None, None]
    assert [span["trace"] == TRACE for span in calls] == [True, True, False, True]
    assert (calls[2]["warmprefix.purpose"], calls[3]["error.type"]) == ("keep_warm", "529")


def test_with_tracing_off_a_turn_runs_no_code_of_a_tracer(world):
    session, files = world.session(), set()

    async def watch(profiler):
        sys.setprofile(profiler)

    world.run(watch(lambda frame, *_: files.add(frame.f_code.co_filename)))
    world.turn(session, "Hello", headers=TRACEPARENT)
    world.run(watch(None))
    assert any(name.endswith("turns/run.py") for name in files)
    tracers = ("opentelemetry/sdk", "opentelemetry/trace/propagation", "traces/spans.py", "http/tracing.py")
    assert [name for name in files if any(part in name for part in tracers)] == []


def test_a_warming_joins_its_callers_trace_and_shows_in_the_sessions_timeline(world, collector):
    session = world.session()
    warmed = ok(world.http.post(f"/sessions/{session}/warm", headers=TRACEPARENT))
    world.turn(session, "Hello")
    assert "Call 1 (warm)" in world.http.get(f"/console/sessions/{session}").text
    request, call = (span for span in received(world, collector) if span["trace"] == TRACE)
    assert (request["name"], call["parent_span"]) == ("POST /sessions/{session_id}/warm", request["span"])
    assert call["gen_ai.usage.input_tokens"] == warmed["usage"]["input_tokens"]
