"""Judging a canary, and acting on it."""

from urllib.parse import parse_qsl, urlsplit

from app.routers.console.wording import dollars, duration, percent, short
from app.simulator import Fault
from tests.routers.console.pages import (
    customers,
    dry_run,
    hidden,
    link,
    rows,
    shown,
    submit,
    text_of,
    tiles,
    users,
)
from tests.support.edits import NEW_RULE, OLD_RULE, PRICES, edit, progress, prompt_after_turn, started
from tests.support.world import ok

PAGE = "/console/profiles/default"


def confirm(world, **fields):
    """Take the form through its dry run, and return the page that follows."""
    confirmation = hidden(dry_run(world, **fields))
    return shown(world.http.post("/console/refresh", data=confirmation, follow_redirects=True))


def canary(world, **fields):
    """Returns the report, a session in the cohort and one outside it."""
    world.profile(toml=PRICES)
    (inside,), (outside,) = customers(world, 1, 0), customers(world, 1, 50)
    edit(world)
    return world.refresh(percent=20, **fields), inside, outside


def test_a_canary_is_compared_with_its_sample_and_rolled_back_once(world):
    world.expect_break("the canary, and its rollback", 2)
    report, inside, outside = canary(world)
    assert NEW_RULE in prompt_after_turn(world, inside) and OLD_RULE in prompt_after_turn(world, outside)
    world.sim.script(Fault(401))
    ok(world.post_turn(inside, "Again"), 502)

    page = shown(world.http.get(PAGE))
    _, stable, candidate, interval, margin, _, standing = rows(page, "Comparison")[0]
    assert (stable, candidate, margin, standing) == ("0.0% 1 user", "50.0% 1 user", "+1.0%", "Not sure")
    assert " to +" in interval
    table = {name: cells for name, *cells in rows(page, "Totals")}
    new, old = progress(world, report)["comparison"]
    assert table["Failed turns"] == ["0.0% 0 turns", "50.0% 1 turn"]
    assert table["Hit rate"] == [percent(old["hit_rate"]), percent(new["hit_rate"])]
    assert table["Cost a turn"] == [dollars(old["cost_per_turn_usd"]), dollars(new["cost_per_turn_usd"])]
    assert table["Latency"][1].startswith(duration(new["latency_p50_ms"]))
    assert rows(shown(world.http.get("/console/refresh/1")), "Totals") == rows(page, "Totals")
    assert f"Roll back to {short(report['previous_version'])} · 1 session moves" in text_of(page)

    after = shown(submit(world, page, "roll-back"))
    assert OLD_RULE in prompt_after_turn(world, inside) and tiles(after)["Candidate"] == "None"
    assert "This click changed nothing" in shown(submit(world, page, "roll-back"), 409)
    page = shown(world.http.get("/console/refresh/1"))
    assert link(page, "Refresh 2") == "/console/refresh/2" and "Widen" not in page and "Roll back" not in page
    assert world.sql("SELECT number FROM epochs") == [(1,), (2,)]


def test_figures_of_many_calls_are_kept_for_a_while_or_until_the_next_epoch(world, monkeypatch):
    monkeypatch.setattr("app.services.refresh.kept_figures.MANY_CALLS", 1)
    world.profile(toml=PRICES)
    started(world)
    edit(world)
    report = world.refresh(percent=20)

    def after_a_turn():
        customers(world, 1, 50)
        page = shown(world.http.get(PAGE))
        assert "the totals are on the page of" in page
        return progress(world, report)["comparison"][1]["turns"], rows(page, "Comparison")[0][1]

    assert after_a_turn() == after_a_turn() == (1, "0.0% 1 user")
    world.clock.advance(1)
    assert after_a_turn()[0] == after_a_turn()[0] == 3
    world.refresh(percent=30)
    assert progress(world, report)["comparison"][1]["turns"] == 4


def test_a_stale_page_rolls_back_nothing_else(world):
    started(world)
    for number, (before, meanwhile) in enumerate(((100, 100), (100, 20), (20, 20))):
        edit(world, f"Rule 7: shown {number}.")
        world.refresh(percent=before)
        stale = shown(world.http.get(PAGE))
        edit(world, f"Rule 7: unseen {number}.")
        newest = world.refresh(percent=meanwhile)["epoch"]
        assert "This click changed nothing" in shown(submit(world, stale, "roll-back"), 409)
        assert world.sql("SELECT max(number) FROM epochs") == [(newest,)]


def test_widening_keeps_the_version_the_mode_and_the_deadline(world):
    world.expect_break("the wider refresh")
    _, _, outside = canary(world, mode="append", deadline="90m")
    edit(world, "Rule 7: a draft.")
    page = confirm(world, **dict(parse_qsl(urlsplit(link(shown(world.http.get(PAGE)), "Widen…")).query)))
    assert world.sql("SELECT mode, due_at - created_at FROM epochs") == [("append", 5400)] * 2
    world.clock.advance(5400)
    assert NEW_RULE in prompt_after_turn(world, outside) and "Widen" not in page


def test_a_guarded_rollout_starts_as_it_was_typed_and_its_own_rollback_shows_the_figures(world):
    started(world)
    edit(world)
    for fields, cause in (
        ({"steps": "5, half"}, "steps: must be up to 20 rising percentages"),
        ({"steps": "50 5 100"}, "steps: must each add"),
        ({"steps": "5 100", "cost": "nan"}, "cost: must be a percentage"),
        ({"steps": "5 100", "failures": "101"}, "failures: must be a percentage"),
        ({"steps": "5 100", "step_turns": "2.5"}, "step_turns: must be a whole number"),
        ({"step_time": "1h"}, "step_time: goes with steps"),
    ):
        assert cause in shown(world.http.post("/console/refresh", data=fields), 422)
    typed = {"steps": "50%, 100%", "step_time": "2h", "failures": "2 %", "score": "0.2", "latency": "Off"}
    other = hidden(dry_run(world, **typed | {"cost": "30"}))
    assert "Widen" not in confirm(world, **typed)
    assert "Nothing was recorded" in shown(world.http.post("/console/refresh", data=other), 409)
    found = progress(world, {"epoch": 1})["rollout"]
    assert (found["steps"], found["step_time"]) == ([50, 100], 7200)
    assert found["guard"] == {"failures": 0.02, "score": 0.2, "cost": 0.25, "latency": None}

    world.sim.responder = lambda request: Fault(400) if NEW_RULE in request.system_text else None
    for user in (*users(8, 60), *users(8, 0)):
        world.post_turn(world.session(user=user), "Hello")
    world.run(world.services.guarded.review())
    page = shown(world.http.get(PAGE))
    failures = rows(page, "Figures of Refresh 2")[0]
    assert failures[2].startswith("100.0%") and (failures[4], failures[6]) == ("+2.0%", "Beyond it")
    assert "Rolled back from 50% by the guard" in text_of(page) and "Roll back to" not in page


def test_a_refresh_that_was_replaced_before_anyone_had_it_is_not_complete(world):
    session = started(world)
    edit(world)
    world.refresh(version=world.refresh(mode="when_cold")["previous_version"])
    world.turn(session, "Again")
    page = shown(world.http.get("/console/refresh/1"))
    assert tiles(page)["Applied"] == "0" and "Superseded" in page and "Complete" not in page


def test_a_retired_profile_is_marked_and_takes_no_chat(world):
    world.profile("old")
    started(world, profile="old")
    ok(world.http.delete("/profiles/old"), 204)
    for path in ("/", PAGE, "/console/profiles/old"):
        assert "old (retired)" in text_of(shown(world.http.get(path)))
    for path in ("/console/chat", "/console/advice"):
        assert ">old" not in shown(world.http.get(path))
