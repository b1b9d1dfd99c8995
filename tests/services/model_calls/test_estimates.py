"""A call with no reported usage is booked by an estimate, which is close to the simulator's own bill."""

import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.errors import StoreUnavailable
from app.providers import Traits
from app.services.model_calls import estimates
from app.services.model_calls.estimates import Prompt
from app.services.model_calls.parity import Comparison
from app.services.relay.items import ItemCache
from app.services.runtime.leases import LeaseLost
from app.services.turns.commits import Commits
from app.simulator import Call, Fault, Reply
from app.values.calls import Usage
from app.values.messages import IMAGE_TOKENS
from app.values.parity import Baseline, Fingerprint, Measure
from tests.support.relay import PROTOCOLS, Agent, booked, relay_profile
from tests.support.world import ok, until

PRICES = "[prices]\ninput = 3.0\ncached = 0.3\ncache_write = 3.75\noutput = 15.0"
LONG = "A line of the report, with a few more words. " * 200
HALF = Reply(LONG, reasoning="Think it over. " * 100, calls=[Call("read", json.dumps({"path": LONG[:2000]}))])


def held_reply():
    return Reply(LONG * 2, chunks=2, gate=threading.Event())


def assert_booked_as_billed(world, estimated):
    """Compare the ledger with the bill, call by call. `estimated` has a digit for each billed call."""
    billed = [request.cost_usd for request in world.sim.requests if request.cost_usd]
    until(lambda: len(booked(world)) >= len(billed))
    rows = booked(world, "estimated, cost_usd, cause")
    assert "".join(str(row[0]) for row in rows) == estimated
    assert [row[1] for row in rows] == pytest.approx(billed, rel=0.2)
    assert [row[2] for row in rows] == [None] * len(rows)
    assert ok(world.http.get("/usage"))["total"]["estimated_calls"] == estimated.count("1")


def cancel(world, session):
    [running] = world.sql("SELECT id FROM holds WHERE session_id = :id", id=session)
    ok(world.http.post(f"/sessions/{session}/turns/{running[0]}/cancel"))


def test_turns_that_are_stopped_cut_or_uncounted_are_booked_and_refused_ones_are_not(world, kind):
    world.profile(kind=kind, toml=PRICES if kind == "openai-compatible" else "")
    session = world.session()
    world.turn(session, LONG)

    world.sim.script(stopped := held_reply())
    path = f"/sessions/{session}/turns"
    with world.http.stream("POST", path, json={"input": "Go on", "stream": True}) as response:
        lines = response.iter_lines()
        next(line for line in lines if "A line of the report" in line)
        cancel(world, session)
        list(lines)

    world.sim.script(unstreamed := held_reply())
    with ThreadPoolExecutor() as pool:
        pool.submit(world.post_turn, session, "Wait")
        until(lambda: len(world.sim.requests) == 3 and world.last.cost_usd)
        cancel(world, session)

    world.sim.script(Fault(cut=True, partial=HALF), Fault(in_stream=True, partial=HALF), Fault(400))
    for text in ("Cut", "Failed"):
        world.post_turn(session, text, stream=True)
    world.post_turn(world.session(), "Refused")

    world.sim.script(Fault(503), Fault(cut=True, before_output=True), Reply(LONG, usage=False))
    assert set(world.turn(session, LONG, stream=True)["usage"].values()) == {None}
    world.turn(session, "Thanks")

    assert_booked_as_billed(world, "01111110")
    stopped.gate.set(), unstreamed.gate.set()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_relayed_streams_that_are_stopped_cut_or_uncounted_are_booked(world, protocol):
    relay_profile(world, protocol, toml=PRICES if protocol == "chat" else "")
    agent, path = Agent(world, protocol), f"/relay/default{PROTOCOLS[protocol][1]}"
    agent.fields = {"max_tokens": 20_000} if protocol == "messages" else {}
    agent.say(LONG)

    def stream(client, *steps):
        world.sim.script(*steps)
        client.history.append({"role": "user", "content": "Go on"})
        body = json.dumps(client.body() | {"stream": True}).encode()
        with world.http.stream("POST", path, content=body, headers=client.headers) as response:
            if getattr(steps[0], "gate", None):
                next(line for line in response.iter_lines() if "A line of the report" in line)
            else:
                response.read()
        assert world.last.body == body
        until(lambda: len(booked(world)) == sum(bool(one.cost_usd) for one in world.sim.requests))

    stream(agent, stopped := held_reply())
    stream(agent, Fault(cut=True, partial=HALF))
    stream(agent, Fault(429))
    stream(agent, Reply("Short.", usage=False))
    newcomer = Agent(world, protocol)  # its first request reads the prompt that the other one cached
    newcomer.fields = agent.fields
    stream(newcomer, Reply("Short. " * 20, usage=False))

    assert_booked_as_billed(world, "01111")
    assert booked(world, "cached_tokens")[3:] == [None, None]
    stopped.gate.set()


def test_a_call_that_times_out_or_whose_commit_fails_is_booked_once(world, monkeypatch):
    world.profile("slow", provider="timeout = 1\nretries = 0")  # it must have time to connect
    world.sim.script(never := held_reply())
    assert world.post_turn(world.session(profile="slow"), "Hello").status_code == 504
    assert booked(world, "estimated, output_tokens") == [(1, 0)]

    session, save = world.session(), Commits.save
    for error, committed in ((LeaseLost, False), (StoreUnavailable, False), (StoreUnavailable, True)):

        async def fail(*given, error=error, committed=committed):
            if committed:
                await save(*given)
            raise error

        monkeypatch.setattr(Commits, "save", fail)
        world.post_turn(session, "Hello")
    world.run(world.services.ledger.catch_up())

    assert sorted(booked(world, "cost_usd")[1:]) == pytest.approx(
        sorted(request.cost_usd for request in world.sim.requests[1:])
    )
    never.gate.set()


def test_a_row_that_waits_in_memory_is_written_before_the_replica_stops(world, monkeypatch):
    def fail(*_):
        raise RuntimeError

    relay_profile(world, toml="[budget]\ndaily_usd = 5")
    monkeypatch.setattr(world.services.relay.watcher, "answered", fail)
    Agent(world, "messages").say("Hello")
    world.restart()
    assert booked(world, "input_tokens") == [world.last.input_tokens]
    assert world.sql("SELECT * FROM reservations") == []


def test_the_estimate_follows_the_last_counted_request():
    fingerprint = Fingerprint("", "", "", "", "", 0)
    last = Baseline(fingerprint, "", 0, 0, "here", 0, 3000, 3000, None, 300, measure=Measure(2000, 3000, 70))
    traits, prompt = Traits(markers=True, min_tokens=1024), Prompt(2100, 1500, ((2, 2100), (1, 1500)))

    def usage(prompt=prompt, endpoint="here", **changes):
        return estimates.prompt_usage(prompt, traits, endpoint, Comparison(fingerprint, last=last, **changes))

    assert usage() == Usage(3100, 3000, 100)
    assert usage(idle=400) == usage(endpoint="there") == Usage(3100, 0, 3100)
    assert usage(prompt.replace(tokens=1600, warm_tokens=1500), changed=("messages",)) == Usage(
        2400, 2250, 150
    )
    assert usage(prompt.replace(tokens=1510, continues=True)) == Usage(3080, 3000, 80)
    assert usage(prompt.replace(reads=())) == Usage(3100, 0, 0)


def test_a_relayed_file_counts_as_an_image_and_not_by_its_base64_text():
    data = base64.b64encode(bytes(300_000)).decode()
    image = {"type": "image", "source": {"type": "base64", "data": data}}
    for part, expected in (
        ({"type": "tool_result", "content": [image, image]}, 2 * IMAGE_TOKENS),
        ({"type": "input_file", "file_data": data}, IMAGE_TOKENS),
        ({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}, IMAGE_TOKENS),
        ({"type": "document", "source": {"type": "text", "data": "word" * 5000}}, 5000),
    ):
        tokens = ItemCache().encode({"role": "user", "content": [part]}).item.tokens
        assert tokens == pytest.approx(expected, abs=30)
