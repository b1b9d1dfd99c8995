"""The stable version and the candidate: who moves at a canary or a rollback, and who does not."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from app.services.profiles.epochs import bucket_of
from tests.support.edits import EXPIRED, PRICES, editions, progress
from tests.support.world import SOUL, ok


def user_at(percent):
    """A user whom a canary reaches once it is ten points wider than `percent`."""
    users = (f"user-{number}" for number in count())
    return next(user for user in users if 0 <= bucket_of("default", user, "") / 100 - percent < 10)


INSIDE, BETWEEN, OUTSIDE = user_at(0), user_at(30), user_at(80)


def write(world, edition, **profile):
    world.profile(soul=f"Edition {edition}.\n\n{SOUL}", **profile)


def roll_out(world, edition, **body):
    write(world, edition)
    return world.refresh(**body)


def start(world, user=OUTSIDE):
    session = world.session(user=user)
    world.turn(session, "Hello")
    return session


def told(world, session):
    """Take a turn, and return the edition that the model goes by, and whether the prompt was rebuilt."""
    turn = world.turn(session, "Go on")
    return editions(world.last)[1], turn["cache"]["rebuilt"]


def new_session_gets(world, user=OUTSIDE):
    start(world, user)
    return editions(world.last)[1]


def roll_back(world, report, status=200, **body):
    return ok(world.http.post(f"/refresh/{report['epoch']}/rollback", json=body), status)


def standing(world):
    [profile] = ok(world.http.get("/profiles"))["data"]
    return profile["stable_version"], profile["candidate"]


@pytest.mark.store
def test_a_rollback_of_a_canary_leaves_an_earlier_refresh_that_nobody_has_taken_yet(world):
    write(world, 1)
    has, noted, due = (start(world, INSIDE) for _ in range(3))
    outside = start(world)
    patient = roll_out(world, 2, mode="when_cold")
    first = roll_out(world, 3, percent=10, mode="append")
    assert told(world, noted) == (3, False)
    wider = world.refresh(percent=20)
    assert told(world, has) == (3, True)
    assert (first["previous_version"], first["other_versions"]) == (
        patient["version"],
        {patient["previous_version"]: 4},
    )
    candidate = {"version": first["version"], "percent": 20, "epoch": wider["epoch"]}
    assert standing(world) == (patient["version"], candidate)

    assert roll_back(world, first, dry_run=True)["epoch"] is None
    back = roll_back(world, first)
    assert standing(world) == (patient["version"], None)
    assert (back["version"], back["withdrawn"]) == (patient["version"], [first["version"]])
    assert "\n-Edition 3.\n+Edition 2.\n" in back["change"]["diff"]
    assert back["sessions"] == progress(world, back)["pending"] == 2
    assert back["estimate"]["tokens"] > 0
    assert [told(world, each) for each in (has, noted, due, outside)] == [(2, True)] * 2 + [(1, False)] * 2
    assert [
        (found["applied"], found["pending"], found["superseded_by"])
        for found in (progress(world, report) for report in (patient, wider, back))
    ] == [(0, 2, None), (1, 0, back["epoch"]), (2, 0, None)]

    assert new_session_gets(world, INSIDE) == 2
    world.clock.advance(EXPIRED)
    assert told(world, due) == (2, True)
    world.expect_break("one session takes the canary, two lose it, and one takes the earlier refresh", 4)


def test_each_canary_returns_the_sessions_outside_its_share_to_stable(world):
    write(world, 1)
    left = start(world)
    stable = roll_out(world, 2, mode="new_sessions")["version"]
    write(world, 3)
    early, between, inside = start(world), start(world, BETWEEN), start(world, INSIDE)

    assert world.refresh(percent=50)["sessions"] == 3
    assert [told(world, each) for each in (left, early, between)] == [(1, False), (2, True), (3, False)]
    assert [new_session_gets(world, user) for user in (INSIDE, OUTSIDE)] == [3, 2]
    world.refresh(percent=10, mode="append")
    assert told(world, between) == (2, False)

    other = roll_out(world, 4, percent=10, mode="when_cold")
    assert other["previous_version"] == stable
    roll_back(world, other)
    world.clock.advance(EXPIRED)
    assert [told(world, each) for each in (left, between, inside)] == [(1, False), (2, True), (2, True)]
    world.expect_break("each session on edition 3 returns to stable", 3)


@pytest.mark.store
def test_a_rollback_undoes_the_rollout_that_it_names_or_nothing(world):
    write(world, 1)
    session = start(world)
    second = roll_out(world, 2)
    first_step = roll_out(world, 3, percent=10)
    for_all = world.refresh(version=first_step["version"])
    unchanged, alone = world.refresh(), world.refresh(session_id=session)
    write(world, 3, toml="[budget]\nsession_usd = 5")
    on_a_twin = start(world)
    canary = roll_out(world, 4, percent=99)
    assert told(world, session) == (4, True)

    for report, body, advice in (
        (second, {}, f"Roll back epoch {canary['epoch']} or {for_all['epoch']}"),
        (unchanged, {}, "brought neither"),
        (alone, {}, f'"session_id": "{session}"'),
        (canary, {"version": second["version"]}, "Leave it out"),
        (for_all, {"version": for_all["version"]}, "Name another"),
    ):
        assert advice in roll_back(world, report, 409, **body)["detail"]
        assert progress(world, report)["can_roll_back"] is bool(body)
    assert roll_back(world, for_all, 404, version="ver_none")["code"] == "version_not_found"
    assert progress(world, first_step)["rollback_version"] == second["version"]

    def send(replica):
        return replica.http.post(f"/refresh/{first_step['epoch']}/rollback")

    with ThreadPoolExecutor() as threads:
        done, refused = sorted(threads.map(send, [world, world.replica()]), key=lambda each: each.status_code)
    assert ok(refused, 409)["code"] == roll_back(world, for_all, 409)["code"] == "already_rolled_back"
    assert "is a rollback" in roll_back(world, ok(done), 409)["detail"]
    assert canary["version"] in ok(done)["withdrawn"]
    assert standing(world) == (second["version"], None)
    assert [told(world, session), told(world, on_a_twin)] == [(2, True)] * 2

    assert roll_back(world, second)["version"] == second["previous_version"]
    assert (told(world, session), new_session_gets(world)) == ((1, True), 1)
    world.expect_break("the canary, the first rollback in two sessions, and the second", 4)


@pytest.mark.store
def test_an_unknown_stable_version_is_asked_for(world):
    write(world, 1)
    session = start(world)
    [first] = (each["id"] for each in ok(world.http.get("/profiles/default/versions"))["data"])
    write(world, 2)
    world.session()
    assert world.refresh(version=first, dry_run=True)["previous_version"] == first
    start(world)
    assert standing(world) == (first, None)
    write(world, 3)
    assert standing(world) == (None, None)

    refusal = ok(world.http.post("/refresh", json={"percent": 10}), 409)
    assert (refusal["code"], first in refusal["detail"]) == ("stable_unknown", True)
    report = world.refresh()
    assert (report["previous_version"], len(report["other_versions"])) == (None, 2)
    assert told(world, session) == (3, True)
    assert roll_back(world, report, 409)["code"] == "stable_unknown"
    roll_back(world, report, version=first)
    assert (told(world, session), standing(world)) == ((1, True), (first, None))
    world.expect_break("the refresh and the rollback", 2)


def test_during_a_canary_an_edit_changes_settings_and_nothing_that_the_model_sees(world):
    write(world, 1)
    inside, outside = start(world, INSIDE), start(world)
    tried, url = world.provider()
    write(world, 2, url=url, toml='tenants = ["default", "web"]')
    canary = world.refresh(percent=10)
    assert world.http.post("/sessions?tenant=app").status_code == 404

    write(world, 3, url=url, toml='tenants = ["default"]', provider="timeout = 50")
    assert world.http.post("/sessions?tenant=web").status_code == 404
    assert (told(world, outside), new_session_gets(world)) == ((1, False), 1)
    world.turn(inside, "Go on")
    assert [editions(request) for request in tried.requests] == [(2, 2)]

    write(world, 3, url=url, toml="[budget]\nsession_usd = 0.000001")
    world.session()
    assert [world.post_turn(each, "Go on").status_code for each in (inside, outside)] == [402, 402]

    write(world, 3, url=url)
    world.session()
    world.write("profile.toml", "model = ")
    roll_back(world, canary)
    write(world, 3, url=url, toml="auto_title = false")
    assert (new_session_gets(world, INSIDE), len(tried.requests)) == (1, 1)
    write(world, 4)
    assert new_session_gets(world) == 4


def test_forks_and_imports_of_a_withdrawn_version_return_to_stable(world):
    write(world, 1)
    noted = start(world, INSIDE)
    canary = roll_out(world, 2, percent=10, mode="append")
    told(world, noted)
    sessions = [noted, start(world, INSIDE)]
    exports = [ok(world.http.get(f"/sessions/{session}/export")) for session in sessions]
    roll_back(world, canary)

    forks = [ok(world.http.post(f"/sessions/{session}/fork"), 201) for session in sessions]
    imports = [ok(world.http.post("/sessions/import", json=export), 201) for export in exports]
    assert [told(world, copy["id"]) for copy in (*forks, *imports)] == [(1, True)] * 4


def test_a_refresh_to_the_previous_version_ends_a_canary(world):
    write(world, 1)
    session, outside = start(world, INSIDE), start(world)
    canary = roll_out(world, 2, percent=10)
    assert told(world, session) == (2, True)
    ended = world.refresh(version=canary["previous_version"])
    assert (ended["withdrawn"], standing(world)) == ([canary["version"]], (ended["version"], None))
    assert (told(world, session), new_session_gets(world, INSIDE)) == ((1, True), 1)
    assert told(world, outside) == (1, False)
    world.expect_break("the canary and its end", 2)


def test_only_a_plain_refresh_makes_those_that_have_its_version_read_memory_again(world):
    write(world, 1, toml='toolsets = ["memory"]')
    session = start(world, INSIDE)
    write(world, 2, toml='toolsets = ["memory"]')
    world.refresh(percent=10)
    assert told(world, session) == (2, True)
    learnt = {"target": "user", "operations": [{"action": "add", "content": "Lives in Oslo."}]}
    ok(world.http.patch(f"/users/{INSIDE}/memory", json=learnt))

    for step in ({"percent": 50}, {"percent": 20, "mode": "when_cold"}, {}):
        report = world.refresh(**step)
        assert (told(world, session), "Oslo" in world.last.system_text) == ((2, False), False)
        assert [progress(world, report)[name] for name in ("applied", "pending")] == [1, 0]
    world.refresh()
    assert (told(world, session), "Oslo" in world.last.system_text) == ((2, True), True)
    world.expect_break("the canary, and the new memory", 2)


def test_a_canary_warns_that_new_sessions_lose_an_edit_that_was_never_refreshed(world):
    write(world, 1)
    stable = world.refresh()["version"]
    for edition, toml, warned in ((1, "[budget]\nsession_usd = 5", False), (2, "", True)):
        write(world, edition, toml=toml)
        edit = ok(world.http.get(f"/sessions/{start(world)}"))["version"]
        assert world.refresh(percent=10, dry_run=True)["warnings"] == []
        warnings = "".join(roll_out(world, 3, percent=10, dry_run=True)["warnings"])
        assert (edit in warnings and stable in warnings) is warned

    world.refresh(version=edit, mode="new_sessions")
    assert (world.refresh(percent=10)["warnings"], new_session_gets(world)) == ([], 2)


def test_a_version_that_was_withdrawn_and_then_restored_is_taken_once(world):
    write(world, 1)
    session = start(world, BETWEEN)
    second = roll_out(world, 2)
    roll_out(world, 3, percent=50)
    assert told(world, session) == (3, True)
    roll_back(world, world.refresh(version=second["previous_version"], percent=10))
    roll_back(world, second)

    assert told(world, session) == (1, True)
    assert not any(each["pending"] for each in ok(world.http.get("/refresh"))["data"])
    world.expect_break("the canary, and the return from it", 2)


@pytest.mark.parametrize("mode", ["append", "next_turn"])
def test_the_estimate_of_a_rollback_has_the_note_that_corrects_a_note(world, mode):
    write(world, 1, toml=PRICES)
    session = start(world, INSIDE)
    write(world, 2, toml=PRICES)
    canary = world.refresh(percent=10, mode="append")
    assert told(world, session) == (2, False)

    back = roll_back(world, canary, mode=mode)
    assert told(world, session)[0] == 1
    assert (
        back["estimates"]["when_cold"] == back["estimate"] == pytest.approx(progress(world, back)["actual"])
    )
    assert back["estimate"]["usd"] > 0
