import pytest

from tests.support.edits import NEW_RULE, OLD_RULE, PRICES, edit, progress, prompt_after_turn, started
from tests.support.world import ok

LONG = "A long document. " * 2000


def stored(world):
    return [world.sql(f"SELECT * FROM {table}") for table in ("versions", "profiles", "epochs", "counters")]


@pytest.mark.store
def test_a_dry_run_shows_the_diff_and_who_is_warm_and_stores_nothing(world):
    started(world)
    world.clock.advance(400)
    warm, ended = started(world), started(world)
    ok(world.http.post(f"/sessions/{ended}/end"))
    world.session()
    edit(world)
    before = stored(world)

    report = world.refresh(dry_run=True)

    assert stored(world) == before
    assert (report["epoch"], report["sessions"], report["warm_sessions"]) == (None, 2, 1)
    assert f"\n-{OLD_RULE}\n+{NEW_RULE}\n" in report["change"]["diff"]
    usd = {mode: cost["usd"] for mode, cost in report["estimates"].items()}
    assert usd["next_turn"] > usd["append"] > usd["when_cold"] == usd["new_sessions"] == 0
    assert OLD_RULE in prompt_after_turn(world, warm)


@pytest.mark.store
def test_the_estimate_is_close_to_the_actual_cost_when_warm_sessions_return(world, kind):
    world.profile(kind=kind, toml=PRICES)
    sessions = [started(world, f"{number} {LONG}") for number in range(3)]
    edit(world)
    report = world.refresh()
    world.expect_break("the refresh", times=3)
    lost = sum(world.turn(session, "Again")["cache"]["lost_tokens"] for session in sessions)

    found = progress(world, report)
    assert found["actual"]["tokens"] == lost
    assert found["estimate"] == report["estimate"] == pytest.approx(found["actual"], rel=0.15)


@pytest.mark.store
def test_a_deadline_is_expected_to_catch_the_sessions_that_have_been_warm_as_long(world):
    steady = started(world, LONG)
    for _ in range(3):
        world.clock.advance(250)
        world.turn(steady, "Again")
    started(world, LONG)
    edit(world)
    for deadline, share in (("1m", 1), ("10m", 0.5), ("1h", 0)):
        costs = world.refresh(dry_run=True, mode="when_cold", deadline=deadline)["estimates"]
        assert costs["when_cold"]["usd"] == pytest.approx(share * costs["next_turn"]["usd"])


def test_an_unknown_price_is_null(world):
    world.profile(kind="openai-compatible")
    session = started(world)
    edit(world)
    report = world.refresh()
    world.expect_break("the refresh")
    world.turn(session, "Again")
    for cost in (report["estimate"], progress(world, report)["actual"]):
        assert cost["tokens"] > 0
        assert cost["usd"] is None


def test_the_diff_survives_a_new_session_publishing_the_edit_first(world):
    started(world)
    edit(world)
    started(world)
    assert f"+{NEW_RULE}" in world.refresh()["change"]["diff"]


@pytest.mark.store
def test_progress_names_who_asked_and_counts_only_this_refresh(world):
    world.settings |= {"admin_keys": "maria:admin-secret", "api_keys": "web:tenant-secret"}
    world.http.headers["authorization"] = "Bearer admin-secret"
    first, _ = started(world), started(world)
    edit(world)
    report = world.refresh()
    started(world)
    lost = world.turn(first, "Again")["cache"]["lost_tokens"]
    world.turn(first, "Again", model="claude-haiku-5-5")
    world.expect_break("the refresh, and the client's own switch", times=2)

    found = progress(world, report)
    assert (found["requested_by"], found["created_at"]) == ("maria", "2026-12-25T09:30:00Z")
    assert (found["sessions"], found["applied"], found["pending"]) == (2, 1, 1)
    assert (found["change"], found["actual"]["tokens"]) == (report["change"], lost)

    world.http.headers["authorization"] = "Bearer tenant-secret"
    assert world.http.post("/refresh").status_code == 403
    for path in ("/refresh", "/refresh/1", "/profiles", "/profiles/default/versions"):
        assert world.http.get(path).status_code == 403


def test_lists_come_in_pages_and_hold_no_secret(world):
    world.profile("other")
    started(world)
    world.clock.advance(1)
    world.profile(provider='headers = { x-team = "hush-hush" }')
    reports = [world.refresh(), world.refresh(profile="other"), world.refresh(mode="append")]
    assert reports[0]["change"]["settings"] == ["provider.headers"]

    def listed(path, **query):
        page = world.http.get(path, params={"limit": 1, **query})
        assert "hush-hush" not in page.text
        assert world.sim_url not in page.text
        cursor = ok(page)["next_cursor"]
        return ok(page)["data"] + (listed(path, **query | {"cursor": cursor}) if cursor else [])

    assert [each["epoch"] for each in listed("/refresh")] == [3, 2, 1]
    assert [each["epoch"] for each in listed("/refresh", profile="default")] == [3, 1]
    assert [(each["name"], each["sessions"]) for each in listed("/profiles")] == [
        ("default", 1),
        ("other", 0),
    ]
    assert [
        (each["id"], each["default"], each["sessions"]) for each in listed("/profiles/default/versions")
    ] == [
        (reports[0]["version"], True, 0),
        (reports[0]["previous_version"], False, 1),
    ]


def test_a_bad_refresh_names_its_cause_and_changes_nothing(world):
    session, ended = started(world), started(world)
    ok(world.http.post(f"/sessions/{ended}/end"))
    edit(world)
    before = stored(world)
    for body, status, cause in (
        ({"mode": "soon"}, 422, "mode"),
        ({"dryrun": True}, 422, "dryrun"),
        ({"mode": "when_cold", "deadline": "tomorrow"}, 422, "deadline"),
        ({"mode": "when_cold", "deadline": True}, 422, "deadline"),
        ({"deadline": "1h"}, 422, "when_cold"),
        ({"percent": 101}, 422, "percent"),
        ({"session_id": session, "percent": 10}, 422, "one session"),
        ({"session_id": session, "mode": "new_sessions"}, 422, "mode"),
        ({"session_id": session, "profile": "other"}, 422, "profile"),
        ({"session_id": ended}, 409, "ended"),
        ({"session_id": "ses_none"}, 404, "ses_none"),
        ({"profile": "nowhere"}, 404, "nowhere"),
        ({"version": "ver_none"}, 404, "ver_none"),
    ):
        assert cause in ok(world.http.post("/refresh", json=body), status)["detail"], body
    for number in (1, 10**30):
        assert ok(world.http.get(f"/refresh/{number}"), 404)["code"] == "epoch_not_found"

    world.write("profile.toml", 'timezone = "UTC"\nmodel = ')
    problem = ok(world.http.post("/refresh"), 422)
    assert (problem["file"], problem["line"]) == ("profiles/default/profile.toml", 2)
    assert stored(world) == before
    assert OLD_RULE in prompt_after_turn(world, session)
    assert OLD_RULE in prompt_after_turn(world, world.session())


@pytest.mark.store
def test_a_rollout_is_overdue_only_for_sessions_that_go_on_without_it(world):
    world.profile(kind="openai-compatible")  # its cache never expires
    busy, _idle = started(world), started(world)
    edit(world)
    world.replica().refresh(mode="when_cold")
    assert (world.metric("refresh_epoch"), world.metric("rollout_overdue_sessions")) == (1, 0)

    world.clock.advance(2 * 86_400)
    assert world.metric("rollout_overdue_sessions") == 0
    world.turn(busy, "Still here")
    world.clock.advance(60)
    assert world.metric("rollout_overdue_sessions", profile="default") == 1

    world.refresh()
    world.expect_break("the forced refresh")
    world.turn(busy, "Again")
    world.clock.advance(60)
    assert world.metric("rollout_overdue_sessions") == 0
