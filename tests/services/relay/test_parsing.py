"""A relayed body is unpacked and parsed once, whichever steps need it."""

import asyncio
import gzip
import json
from collections import Counter

import pytest

from app.services.relay import body, items, layouts, parsing
from tests.support.edits import PRICES
from tests.support.idle import pause
from tests.support.relay import Agent, booked, relay_profile
from tests.support.world import ok


@pytest.fixture
def parses(monkeypatch):
    """For each function that parses, what it was given at each call."""
    calls = {}

    def record(module, name):
        real, given = getattr(module, name), calls.setdefault(name, [])
        monkeypatch.setattr(module, name, lambda data: given.append(bytes(data)) or real(data))

    record(parsing, "decoder")
    record(layouts, "_members")
    record(items, "_decode")
    record(body, "parse_leniently")
    return calls


def test_a_request_and_its_ping_parse_the_body_once_and_only_its_new_messages(world, parses):
    world.settings["api_keys"] = "acme:key-of-acme"
    toml = f'models = []\n[cache]\nlifetime = "5m"\nkeep_warm_pings = 1\n{PRICES}'
    relay_profile(world, "responses", toml=toml, relay='repairs = ["markers", "tool_order", "clock"]')
    agent = Agent(world, "responses", tools=("write", "read"))
    agent.headers["authorization"] = "Bearer key-of-acme"
    agent.say("Hello")
    for given in parses.values():
        given.clear()

    agent.history.append({"role": "user", "content": "More"})
    plain, headers = json.dumps(agent.body()).encode(), agent.headers | {"content-encoding": "gzip"}
    ok(world.http.post("/relay/default/v1/responses", content=gzip.compress(plain), headers=headers))
    [ping] = pause(world, 300)

    assert ping.json["input"] == agent.history
    assert booked(world, "purpose, prefix")[:2] == [("turn", "new"), ("turn", "extended")]
    assert (parses["decoder"], parses["_members"]) == ([b"gzip"], [plain])
    assert list(map(json.loads, parses["_decode"])) == agent.history[1:]
    assert Counter(parses["parse_leniently"]) == {b'"gpt-6.1-sol"': 1, b"false": 1}


@pytest.mark.parametrize("protocol", ["messages", "responses", "chat"])
def test_a_long_history_is_scanned_only_at_its_end_and_is_pinged_whole(world, parses, protocol):
    relay_profile(world, protocol, toml=f'[cache]\nlifetime = "5m"\nkeep_warm_pings = 1\n{PRICES}')
    agent = Agent(world, protocol)
    for number in range(12):
        agent.say(f"Part {number} goes on. " * 500)
    del agent.history[-1:]
    sent = agent.body()
    [ping] = pause(world, 300)

    assert len(parses["_members"][-1]) < len(json.dumps(sent)) // 2
    name = "input" if protocol == "responses" else "messages"
    assert ping.json[name] == sent[name]
    assert booked(world, "prefix")[:12] == ["new", *["extended"] * 11]


def test_a_compressed_body_that_has_to_wait_for_room_does_not_wait_unpacked(parses):
    async def hold(size):
        await asyncio.sleep(0)
        events.append((size, len(parses["decoder"])))

    events, plain = [], b"a" * 100_000
    packed = gzip.compress(plain)
    assert asyncio.run(parsing.uncompressed(packed, b"gzip", len(plain), hold)) == plain
    assert events == [(len(packed) + len(plain), 1)] and len(parses["decoder"]) == 2
