"""Signals, sent to the service as a process of its own."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from app.simulator import Call, Reply
from tests.support.faults import begin, finished, hold_up, key, refused, said
from tests.support.mcp import SteeredServer
from tests.support.process import ServiceProcess
from tests.support.relay import relay_profile
from tests.support.world import events, ok, until

ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}


@pytest.fixture
def process(world, database_url, tmp_path):
    """Not yet started."""
    process = ServiceProcess(world.home, tmp_path / "log", database_url=database_url, drain_seconds=60)
    process.environ |= world.environ
    with httpx.Client(base_url=process.url, timeout=60, trust_env=False, verify=False) as process.http:
        yield process
    process.kill()


@pytest.mark.store
def test_after_kill_9_between_two_tool_results_nothing_runs_twice(world, process, tmp_path):
    tools = SteeredServer(tmp_path / "tools", ["echo", "hang"])
    with tools.over_http() as url:
        world.profile(toml=f'toolsets = ["t"]\n[mcp.t]\nurl = "{url}"')
        process.start()
        session = ok(process.http.post("/sessions", json={}), 201)["id"]
        until(lambda: ok(process.http.post(f"/sessions/{session}/tools/reload"))["added"], seconds=60)
        world.sim.responder = lambda request: Reply(
            calls=[Call(name, '{"text": "it ran"}') for name in request.tool_names]
        )
        address = begin(process, session, "go", key("k"))
        with process.http.stream("GET", f"{address}/events") as response:
            next(event for event in events(response.iter_lines()) if event[1] == "tool.result")
        until(lambda: len(tools.calls) == 2)
        process.kill()
        world.sim.responder = None
        tools.release()

        world.sql("UPDATE holds SET expires_at = NOW() - 1")
        retry = world.post_turn(session, "go", key("k"))
        assert refused(retry, 503) == "lease_lost" and "retry-after" not in retry.headers
        assert world.turn(session, "what happened?")["cache"]["prefix"] == "extended"
        assert ok(world.http.get(address))["status"] == "failed"
        ran, unknown = [line["text"] for line in world.messages(session) if line["role"] == "tool"]
        assert ran == "it ran" and "outcome is unknown" in unknown
        assert world.last.body.count(b"outcome is unknown") == 1
        assert sorted(call["name"] for call in tools.calls) == ["echo", "hang"]
        assert said(world, session) == ["go", "what happened?"]


@pytest.mark.store
def test_after_kill_9_in_a_tool_an_approval_stands_and_a_regeneration_is_on_record(world, process, tmp_path):
    tools = SteeredServer(tmp_path / "tools", ["hang"])
    with tools.over_http() as url:
        toml = f'turn_clock = false\ntoolsets = ["t"]\n[mcp.t]\nurl = "{url}"'
        world.profile(toml=toml)
        world.profile("guarded", toml=f'{toml}\napprove = ["hang"]')
        process.start()
        plain, guarded = world.session(), world.session(profile="guarded")
        for session in (plain, guarded):
            ok(process.http.post(f"/sessions/{session}/tools/reload"))
        old = world.turn(plain, "go")
        world.sim.script(*[Reply(calls=[Call("hang")])] * 2)
        approvals = [{"id": world.turn(guarded, "go")["approvals"][0]["id"], "approved": True}]
        begin(process, guarded, None, approvals=approvals)
        regenerate = f"/sessions/{plain}/turns/{old['id']}/regenerate"
        with process.http.stream("POST", regenerate, json={"stream": True}, headers=key("k")):
            until(lambda: len(tools.calls) == 2)
        process.kill()
        tools.release()

        world.sql("UPDATE holds SET expires_at = NOW() - 1")
        world.turn(guarded, approvals=approvals)
        assert "outcome is unknown" in world.last.last_text
        assert [line["tool_calls"][0]["name"] for line in world.messages(plain)[1:]] == ["hang"]
        assert world.turn(plain, "again")["cache"]["cause"] is None
        assert b"outcome is unknown" in world.last.body
        assert refused(world.http.post(regenerate, headers=key("k")), 422) == "idempotency_key_spent"
        assert len(tools.calls) == 2


def test_after_sigterm_only_readiness_fails_and_kept_connections_are_told_to_close(world, process):
    process.environ["WARMPREFIX_SHUTDOWN_DELAY_SECONDS"] = "3600"
    relay_profile(world)
    process.start()
    session = world.session()
    assert "connection" not in process.http.get("/healthz").headers
    process.terminate()
    until(lambda: any("no longer ready" in record["message"] for record in process.records))

    said_hello = {"model": "default", "messages": [{"role": "user", "content": "Hello"}]}
    relayed = said_hello | {"model": "claude-sonnet-5-5", "max_tokens": 100}
    for response in (
        process.http.post(f"/sessions/{session}/turns", json={"input": "Hello"}),
        process.http.post("/v1/chat/completions", json=said_hello),
        process.http.post("/relay/default/v1/messages", json=relayed, headers=ANTHROPIC_VERSION),
        process.http.get("/healthz"),
    ):
        assert (response.status_code, response.headers["connection"]) == (200, "close"), response.text
    assert refused(process.http.get("/readyz"), 503) == "shutting_down"


def test_ctrl_c_waits_for_no_balancer_and_the_drain_ends_with_the_last_request(world, process):
    process.environ |= {"WARMPREFIX_SHUTDOWN_DELAY_SECONDS": "3600", "WARMPREFIX_DRAIN_SECONDS": "3600"}
    process.start()
    session, gate = world.session(), threading.Event()
    for text in ("one", "two", "three"):
        world.turn(session, text)
    world.sim.script(Reply("A summary.", gate=gate))
    with ThreadPoolExecutor() as pool:
        compaction = pool.submit(process.http.post, f"/sessions/{session}/compact")
        until(lambda: world.last.purpose == "compaction")
        process.interrupt()
        # Nothing but time shows that a request is not cut off with the three seconds for the last bytes.
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(4)
        gate.set()
        ok(compaction.result())
    assert process.wait() == 0


def test_the_drain_finishes_running_and_queued_turns_and_takes_no_new_ones(world, process):
    process.start()
    session = world.session()
    running, gate = hold_up(world, session, on=process)
    second = {"input": "second", "stream": True}
    request = process.http.build_request("POST", f"/sessions/{session}/turns", json=second)
    queued = events(process.http.send(request, stream=True).iter_lines())
    next(queued)
    process.terminate()
    until(lambda: any("stopping" in record["message"] for record in process.records))
    assert refused(process.http.get("/readyz"), 503) == "shutting_down"
    late = process.http.post(f"/sessions/{session}/turns", json={"input": "late"})
    assert (refused(late, 503), late.headers["retry-after"]) == ("shutting_down", "1")

    with process.http.stream("GET", f"{running}/events") as response:
        gate.set()
        *_, (_, _, turn) = events(response.iter_lines())
    *_, (_, name, last) = queued
    assert (turn["text"], name, last["status"]) == ("one two three", "turn.finished", "completed")
    assert process.wait() == 0
    assert [record for record in process.records if record["level"] in (None, "ERROR")] == []
    assert said(world, session) == ["first", "second"]


def test_a_turn_that_outlasts_the_drain_fails_and_frees_its_session_and_key(world):
    world.settings["drain_seconds"] = 0
    session = world.session()
    address, _ = hold_up(world, session, headers=key("k"))
    world.restart()
    assert finished(world, address)["error"]["code"] == "shutting_down"
    world.turn(session, "first", headers=key("k"), on_busy="reject")
    assert said(world, session) == ["first"]
