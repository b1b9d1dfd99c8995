"""Judging a canary, and acting on it."""

from urllib.parse import parse_qsl, urlsplit

from app.routers.console.wording import dollars, duration, percent
from app.services.profiles.epochs import bucket, cohort_size
from app.simulator import Fault
from tests.routers.console.pages import hidden, link, rows, shown, text_of, tiles
from tests.support.edits import NEW_RULE, OLD_RULE, PRICES, edit, progress, prompt_after_turn, started
from tests.support.world import ok


def follow(world, page, button):
    """Take the form that the button fills in through its dry run, and return the new refresh's page."""
    fields = dict(parse_qsl(urlsplit(link(page, button)).query))
    preview = shown(world.http.post("/console/refresh", data=fields))
    return shown(world.http.post("/console/refresh", data=hidden(preview), follow_redirects=True))


def canary(world, **fields):
    """Returns the report, a session in the cohort and one outside it."""
    world.profile(toml=f'publish = "refresh"\n{PRICES}')
    found = {}
    while len(found) < 2:
        session = world.session()
        found[bucket(session) < cohort_size(20)] = session
    inside, outside = found[True], found[False]
    for session in (inside, outside):
        world.turn(session, "Hello")
    edit(world)
    return world.refresh(percent=20, **fields), inside, outside


def test_a_canary_is_compared_with_its_sample_and_rolled_back(world):
    world.expect_break("the canary, and its rollback", 2)
    report, inside, outside = canary(world)
    assert NEW_RULE in prompt_after_turn(world, inside) and OLD_RULE in prompt_after_turn(world, outside)
    world.sim.script(Fault(401))
    ok(world.post_turn(inside, "Again"), 502)

    page = shown(world.http.get("/console/refresh/1"))
    new, old = rows(page, "Comparison")
    assert new[:5] == [report["version"], "new", "1", "2", "1 (50.0%)"]
    assert old[:5] == [report["previous_version"], "previous", "1", "1", "0 (0.0%)"]
    for row, figures in zip((new, old), progress(world, report)["comparison"], strict=True):
        assert row[5] == duration(figures["latency_p50_ms"])
        assert row[8:] == [percent(figures["hit_rate"]), dollars(figures["cost_per_turn_usd"])]
    assert "only 1 turn, so a difference may well be chance" in text_of(page)
    behind = shown(world.http.get(link(page, report["version"])))
    assert inside in behind and outside not in behind

    follow(world, page, "Roll back…")
    assert OLD_RULE in prompt_after_turn(world, inside)
    page = shown(world.http.get("/console/refresh/1"))
    assert link(page, "Refresh 2") == "/console/refresh/2" and "Widen" not in page


def test_widening_rolls_out_the_version_that_was_tried_and_not_a_later_edit(world):
    world.expect_break("the wider refresh")
    _, _, outside = canary(world, mode="append", deadline="90m")
    edit(world, "Rule 7: a draft.")
    page = follow(world, shown(world.http.get("/console/refresh/1")), "Widen…")
    assert world.sql("SELECT mode, due_at - created_at FROM epochs") == [("append", 5400)] * 2
    world.clock.advance(5400)
    assert NEW_RULE in prompt_after_turn(world, outside) and "Widen" not in page


def test_a_refresh_that_was_taken_back_before_anyone_had_it_is_not_complete(world):
    session = started(world)
    edit(world)
    world.refresh(version=world.refresh(mode="when_cold")["previous_version"])
    world.turn(session, "Again")
    page = shown(world.http.get("/console/refresh/1"))
    assert tiles(page)["Applied"] == "0" and "Superseded" in page and "Complete" not in page
    assert [row[5] for row in rows(shown(world.http.get("/console/refresh")), "Newest refreshes")] == [
        "",
        "Refresh 2",
    ]


def test_a_retired_profile_is_marked_and_takes_no_chat(world):
    world.profile("old")
    started(world, profile="old")
    ok(world.http.delete("/profiles/old"), 204)
    for path in ("/", "/console/refresh"):
        assert "old (retired)" in shown(world.http.get(path))
    for path in ("/console/chat", "/console/advice"):
        assert ">old" not in shown(world.http.get(path))
