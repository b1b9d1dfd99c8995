"""A refresh from the console records what its dry run showed, or nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.routers.console.pages import dry_run, hidden, marked, rows, shown, tiles
from tests.support.world import SOUL


def test_a_refresh_is_recorded_only_after_its_dry_run_and_then_shows_progress(world):
    world.expect_break("the refresh")
    sessions = [world.session(), world.session()]
    for session in sessions:
        world.turn(session, "Hello")
    world.write("SOUL.md", "Be warm.\n" + SOUL)
    preview = dry_run(world)
    assert tiles(preview)["Sessions"] == "2" and marked(preview, "ins") == ["+Be warm."]
    assert world.sql("SELECT number FROM epochs") == []

    progress = world.http.post("/console/refresh", data=hidden(preview)).headers["location"]
    lost = world.turn(sessions[0], "Again")["cache"]["lost_tokens"]
    assert b"Be warm." in world.last.body
    page = shown(world.http.get(progress))
    assert (tiles(page)["Applied"], tiles(page)["Pending"]) == ("1", "1") and f"{lost:,} tokens" in page
    assert rows(page, "Newest refreshes")[0][0].startswith("Refresh 1")


def test_the_options_of_the_dry_run_are_the_ones_recorded(world):
    world.settings["admin_keys"] = "ops:admin-key"
    world.profile(toml='publish = "refresh"')
    world.http.post("/console/sign-in", data={"key": "admin-key"})
    preview = dry_run(world, mode="when_cold", deadline="2h", percent="25")
    world.http.post("/console/refresh", data=hidden(preview))
    assert world.sql("SELECT mode, due_at - created_at, percent, requested_by FROM epochs") == [
        ("when_cold", 7200, 25, "ops")
    ]


def test_a_confirmation_that_differs_only_in_its_deadline_is_no_repeat(world):
    first, second = (hidden(dry_run(world, mode="when_cold", deadline=wait)) for wait in ("1h", "2h"))
    assert world.http.post("/console/refresh", data=first).status_code == 303
    assert "Nothing was recorded" in shown(world.http.post("/console/refresh", data=second), 409)
    assert world.sql("SELECT due_at - created_at FROM epochs") == [(3600,)]


def test_an_edit_after_the_dry_run_is_shown_before_it_is_rolled_out(world):
    preview = dry_run(world)
    world.write("SOUL.md", "Unseen.\n" + SOUL)
    again = shown(world.http.post("/console/refresh", data=hidden(preview)), 409)
    assert marked(again, "ins") == ["+Unseen."]
    assert world.sql("SELECT number FROM epochs") == []


@pytest.mark.store
def test_a_confirmation_that_reaches_two_replicas_at_once_records_one_epoch(world):
    confirmation, replicas = hidden(dry_run(world)), [world, world.replica()] * 2
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda one: one.http.post("/console/refresh", data=confirmation), replicas))
    assert [answer.headers["location"] for answer in answers] == ["/console/profiles/default"] * 4
    assert world.sql("SELECT number FROM epochs") == [(1,)]
    assert world.refresh(mode="append")["epoch"] == 2
    assert "was refreshed after" in shown(world.http.post("/console/refresh", data=confirmation), 409)
