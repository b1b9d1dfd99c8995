from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.scenes import WEATHER, calling, post, results
from tests.support.world import ok

HOUR = 3600


def say(world, text="Hello.", key="chat-1", status=200, headers=None, **body):
    return ok(world.http.post("/turns", json={"key": key, "input": text, **body}, headers=headers), status)


def test_a_key_keeps_one_session_for_each_tenant_and_profile(world):
    world.settings["api_keys"] = f"a:{'a' * 32},b:{'b' * 32}"
    world.profile("other")
    a, b = ({"authorization": f"Bearer {tenant * 32}"} for tenant in "ab")
    first = say(world, headers=a)["session_id"]
    world.clock.advance(1000 * HOUR)
    assert say(world, headers=a)["session_id"] == first
    others = [
        say(world, headers=b),
        say(world, key="chat-2", headers=a),
        say(world, profile="other", headers=a),
    ]
    assert len({first, *(turn["session_id"] for turn in others)}) == 4


def test_an_idle_reset_starts_afresh_with_a_note_on_the_first_message_only(world, kind):
    world.profile(kind=kind, toml='[reset]\nidle = "24h"')
    old = say(world, "An old secret.", user="ann", tools=[WEATHER], model="another-model")["session_id"]
    for _ in range(2):
        world.clock.advance(23 * HOUR)
        assert say(world)["session_id"] == old
    world.clock.advance(24 * HOUR)

    turn = say(world, "A new day.")
    assert (turn["cache"]["prefix"], turn["cache"]["cause"]) == ("new", None)
    assert "reset after a long pause" in world.last.last_text and "reset" not in world.last.system_text
    assert "Conversation started: Monday, December 28, 2026" in world.last.system_text
    assert (len(world.last.messages), world.last.tool_names) == (1, []) and turn["model"] != "another-model"
    before, after = (ok(world.http.get(f"/sessions/{each}")) for each in (old, turn["session_id"]))
    assert (before["status"], after["status"], after["user"]) == ("ended", "open", "ann")

    say(world, "And more.")
    assert world.last.body.count(b"was reset") == 1 and "was reset" not in world.last.last_text
    assert world.messages(after["id"])[0]["text"] == "A new day."


def test_a_reset_keeps_the_instructions_and_grants_no_toolset(world):
    world.profile(toml='toolsets = ["memory"]\n[reset]\nidle = "1h"')
    say(world, instructions="Speak Danish.", toolsets=[])
    say(world, instructions="Speak Dutch.")
    world.clock.advance(2 * HOUR)
    assert say(world)["cache"]["prefix"] == "new"
    assert "Speak Dutch." in world.last.system_text and world.last.tool_names == []

    world.clock.advance(2 * HOUR)
    say(world, instructions="", toolsets=["memory"])
    assert "Speak" not in world.last.system_text and world.last.tool_names == ["memory"]


def test_the_daily_reset_follows_the_profiles_time_zone(world):
    world.profile(toml='timezone = "America/New_York"\n[reset]\ndaily_at = "05:00"')
    first = say(world)["session_id"]  # 04:30 there
    world.clock.advance(29 * 60)
    assert say(world)["session_id"] == first
    world.clock.advance(60)
    second = say(world)["session_id"]
    assert second != first and "daily reset" in world.last.last_text
    world.clock.advance(23 * HOUR)
    assert say(world)["session_id"] == second
    world.clock.advance(5 * 24 * HOUR)
    assert say(world)["session_id"] != second


def test_results_reach_their_session_however_late(world):
    world.profile(toml='[reset]\nidle = "1h"')
    world.sim.script(calling("weather"))
    asked = say(world, tools=[WEATHER])
    world.clock.advance(2 * HOUR)
    assert say(world, None, tool_results=results(asked))["session_id"] == asked["session_id"]
    say(world, None, key="unknown", status=404, tool_results=results(asked))
    assert len(ok(world.http.get("/sessions"))["data"]) == 1


def test_a_key_whose_session_was_ended_or_erased_gets_a_new_one(world):
    first = say(world)["session_id"]
    post(world, first, "end")
    second = say(world)["session_id"]
    ok(world.http.delete(f"/sessions/{second}"), 204)
    assert len({first, second, say(world)["session_id"]}) == 3


def test_a_key_cannot_change_its_user(world):
    say(world, user="ann")
    assert say(world, user="bob", status=409)["code"] == "key_has_another_user"


def test_a_retry_after_a_reset_is_due_gets_the_first_answer(world):
    world.profile(toml='[reset]\nidle = "1h"')
    first = say(world, headers={"idempotency-key": "m1"})
    world.clock.advance(2 * HOUR)
    assert say(world, headers={"idempotency-key": "m1"}) == first
    assert len(world.sim.requests) == 1


@pytest.mark.store
def test_messages_racing_on_two_replicas_make_one_session_and_one_reset(world):
    world.profile(toml='[reset]\nidle = "1h"')
    world.http.get("/healthz")
    replicas, sessions = [world, world.replica()] * 3, []
    for _ in range(2):
        with ThreadPoolExecutor(len(replicas)) as threads:
            sessions += {turn["session_id"] for turn in threads.map(say, replicas)}
        world.clock.advance(2 * HOUR)
    assert len(set(sessions)) == len(sessions) == len(ok(world.http.get("/sessions"))["data"]) == 2
    assert [len(world.messages(session)) for session in sessions] == [12, 12]
    assert world.last.body.count(b"was reset") == 1
