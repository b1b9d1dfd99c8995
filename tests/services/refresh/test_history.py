"""What "previous" means, what a rollback takes back, and who is counted as having had an epoch."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Fault, Reply
from tests.support.edits import (
    EXPIRED,
    NEW_RULE,
    OLD_RULE,
    PRICES,
    edit,
    progress,
    prompt_after_turn,
    started,
)
from tests.support.scenes import WEATHER, calling, results
from tests.support.world import KINDS, SOUL, ok, until

NEW = SOUL.replace(OLD_RULE, NEW_RULE)
KEYS = {"admin_keys": "maria:admin", "api_keys": "web:web,app:app"}


def roll_back(world, report, **body):
    return world.refresh(version=report["previous_version"], **body)


def counts(world, report):
    found = progress(world, report)
    return found["applied"], found["pending"], found["superseded_by"]


@pytest.mark.store
@pytest.mark.parametrize("reader", ["a listing", "a session with no turn"])
def test_previous_is_what_the_sessions_had_and_no_draft(world, reader):
    sessions = [started(world), started(world)]
    edit(world, "Rule 7: a draft.")
    if reader == "a listing":
        world.http.get("/v1/models")
    else:
        world.session()
    edit(world)
    assert f"\n-{OLD_RULE}\n+{NEW_RULE}\n" in world.refresh(dry_run=True)["change"]["diff"]

    report = world.refresh()
    world.turn(sessions[0], "Again")
    roll_back(world, report)
    world.expect_break("the refresh and the rollback", times=2)
    for session in (*sessions, world.session()):
        assert OLD_RULE in prompt_after_turn(world, session)


def test_a_rollback_holds_through_a_refresh_of_one_session_and_a_change_of_settings(world):
    session = started(world)
    edit(world)
    roll_back(world, world.refresh())
    assert "rollback stands" in world.refresh(session_id=session)["warnings"][0]
    assert OLD_RULE in prompt_after_turn(world, session)

    world.profile(soul=NEW, toml="[budget]\nsession_usd = 5")
    world.restart()
    assert OLD_RULE in prompt_after_turn(world, world.session())
    edit(world, "Rule 7: mended.")
    assert "mended" in prompt_after_turn(world, world.session())


@pytest.mark.store
@pytest.mark.parametrize("publish", ["auto", "refresh"])
def test_a_rollback_takes_back_the_prompt_and_model_and_leaves_access_and_address(world, publish):
    world.settings |= KEYS
    world.profile(toml=f'publish = "{publish}"\ntenants = ["web"]')

    def as_caller(key):
        world.http.headers["authorization"] = f"Bearer {key}"
        return world

    removed = started(as_caller("web"))
    moved, url = world.provider()
    world.profile(
        soul=NEW, model="claude-haiku-5-5", toml=f'publish = "{publish}"\ntenants = ["app"]', url=url
    )
    report = as_caller("admin").refresh()
    added = started(as_caller("app"))
    roll_back(as_caller("admin"), report)
    world.restart()

    world.expect_break("the rollback")
    for session in (added, as_caller("app").session()):
        assert world.turn(session, "Again")["model"] == "claude-sonnet-5-5"
        assert OLD_RULE in moved.requests[-1].system_text
    assert as_caller("web").post_turn(removed, "Again").status_code == 404
    versions = ok(as_caller("admin").http.get("/profiles/default/versions"))["data"]
    assert {each["id"]: each["default"] for each in versions} == {
        report["previous_version"]: True,
        report["version"]: False,
    }


@pytest.mark.store
def test_an_epoch_that_nobody_got_says_so_and_names_what_superseded_it(world):
    sessions = [started(world) for _ in range(3)]
    edit(world)
    report = world.refresh(mode="when_cold")
    world.turn(sessions[0], "Still warm")
    assert counts(world, report) == (0, 3, None)

    world.clock.advance(60)
    back = roll_back(world, report)
    for session in sessions:
        assert OLD_RULE in prompt_after_turn(world, session)
    assert (counts(world, report), counts(world, back)) == ((0, 0, back["epoch"]), (3, 0, None))
    assert progress(world, report)["superseded_at"] == "2026-12-25T09:31:00Z"


@pytest.mark.store
def test_those_who_got_an_epoch_stay_counted_and_repeating_it_supersedes_nothing(world):
    early, late, never = (started(world) for _ in range(3))
    edit(world)
    first = world.refresh()
    world.turn(early, "Again")
    second = world.refresh()
    world.turn(late, "Again")
    assert (counts(world, first), counts(world, second)) == ((2, 1, None), (1, 2, None))

    back = roll_back(world, first)
    world.turn(never, "Again")
    world.expect_break("the refresh", times=2)
    assert counts(world, first) == (2, 0, back["epoch"])
    on = [
        {
            each["id"]
            for each in ok(world.http.get("/sessions", params={"version": report["version"]}))["data"]
        }
        for report in (first, back)
    ]
    assert on == [{early, late}, {never}]


@pytest.mark.store
def test_a_session_is_pending_until_a_slow_provider_has_shown_the_cost(world):
    world.profile(toml=PRICES)
    session, gate = started(world), threading.Event()
    edit(world)
    report = world.refresh()
    world.sim.script(Reply("Slowly.", gate=gate))
    world.expect_break("the refresh")
    with ThreadPoolExecutor() as threads:
        running = threads.submit(world.turn, session, "Again")
        until(lambda: len(world.sim.requests) == 2)
        meanwhile = counts(world, report)
        world.clock.advance(200)
        gate.set()
    assert (meanwhile, counts(world, report)) == ((0, 1, None), (1, 0, None))
    lost = running.result()["cache"]["lost_tokens"]
    assert progress(world, report)["actual"] == {"tokens": lost, "usd": pytest.approx(lost * 3.45e-6)}


@pytest.mark.store
def test_the_cost_of_an_append_is_that_of_its_notes(world):
    world.profile(toml=PRICES)
    sessions = [started(world), started(world)]
    edit(world)
    report = world.refresh(mode="append")
    for session in (*sessions, *sessions):
        assert world.turn(session, "Again")["version"] == report["version"]
    assert report["estimate"]["usd"] > 0
    assert progress(world, report)["actual"] == pytest.approx(report["estimate"])

    world.clock.advance(EXPIRED)
    world.expect_break("the rebuild, which is free")
    assert NEW_RULE in prompt_after_turn(world, sessions[0])
    assert progress(world, report)["actual"] == pytest.approx(report["estimate"])
    assert counts(world, report) == (2, 0, None)


@pytest.mark.parametrize("to", KINDS)
def test_a_session_that_awaits_tool_results_moves_with_its_provider(world, kind, to):
    world.sim.script(calling("weather"))
    session = world.session(tools=[WEATHER])
    waiting = world.turn(session, "Is it raining?")
    new, url = world.provider()
    world.profile(kind=to, model="claude-haiku-5-5", url=url + KINDS[to][1])
    world.refresh()

    turn = world.turn(session, tool_results=results(waiting, "Drizzle"))
    [request] = new.requests
    assert (turn["cache"]["cause"], request.json["model"]) == ("model_switch", "claude-haiku-5-5")
    assert (b"Drizzle" in request.body, len(world.sim.requests)) == (True, 1)


@pytest.mark.store
def test_a_refresh_that_is_sent_twice_with_one_key_records_one_epoch(world):
    started(world)
    edit(world)

    def send(replica, **fields):
        body = {"mode": "when_cold", "deadline": "1h"} | fields
        return replica.http.post("/refresh", json=body, headers={"idempotency-key": "deploy-1"})

    with ThreadPoolExecutor() as threads:
        first, second = map(ok, threads.map(send, [world, world.replica()]))
    edit(world, "Rule 7: edited since.")
    assert first == second
    assert {**ok(send(world)), "estimates": None} == {**first, "estimates": None}
    assert ok(send(world, profile="default", percent=100, deadline=3600))["epoch"] == 1
    for other in ({"mode": "append"}, {"deadline": "2h"}, {"deadline": None}, {"version": first["version"]}):
        assert ok(send(world, **other), 422)["code"] == "idempotency_key_reused"

    world.sql("UPDATE epochs SET request_digest = NULL")  # as earlier releases left it
    assert ok(send(world))["epoch"] == 1
    for other in ({"mode": "append"}, {"percent": 5}, {"version": first["previous_version"]}):
        assert ok(send(world, **other), 422)["code"] == "idempotency_key_reused"
    assert [each["epoch"] for each in ok(world.http.get("/refresh"))["data"]] == [1]


@pytest.mark.store
def test_a_second_canary_never_falls_back_on_the_first(world):
    world.profile(toml='publish = "refresh"')
    usual, *tried = (started(world) for _ in range(3))
    edit(world)
    for session in tried:
        first = world.refresh(session_id=session, mode="append")
        world.turn(session, "Again")
    edit(world, "Rule 7: a second try.")
    assert world.refresh(percent=99, dry_run=True)["previous_version"] == first["previous_version"]
    assert OLD_RULE in prompt_after_turn(world, usual)


def test_a_rollback_says_which_settings_it_leaves_and_takes_an_edit_that_nobody_has_seen(world):
    started(world)
    world.profile(soul=NEW, toml="max_steps = 3\n[budget]\nsession_usd = 5")
    report = world.refresh()
    world.profile(soul=NEW, toml='max_steps = 3\ntenants = ["web"]\n[budget]\nsession_usd = 5')
    back = roll_back(world, report)
    assert "stay as they are: budget.session_usd" in back["warnings"][0]
    assert "budget.session_usd" not in progress(world, back)["change"]["settings"]
    assert world.http.post("/sessions").status_code == 404
    web = ok(world.http.post("/sessions?tenant=web"), 201)["id"]
    assert OLD_RULE in prompt_after_turn(world, web)


@pytest.mark.store
def test_a_session_that_regenerates_into_an_epoch_is_counted_once(world):
    session = started(world)
    turn = world.turn(session, "Again")
    edit(world)
    report = world.refresh()
    world.expect_break("the refresh")
    for _ in range(2):
        turn = ok(world.http.post(f"/sessions/{session}/turns/{turn['id']}/regenerate", json={}))
        assert (turn["version"], counts(world, report)) == (report["version"], (1, 0, None))


def test_a_turn_that_fails_and_is_taken_back_has_not_got_the_epoch(world):
    session = started(world)
    edit(world)
    report = world.refresh(mode="when_cold")
    world.sim.script(Fault(400))
    world.expect_break("the request that is refused", counted=False)
    assert world.post_turn(session, "Again", model="claude-haiku-5-5").is_error
    assert OLD_RULE in prompt_after_turn(world, session)
    assert counts(world, report) == (0, 1, None)
