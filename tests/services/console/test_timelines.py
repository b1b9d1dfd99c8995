"""A session's calls, breaks and forks."""

import re

from tests.routers.console.pages import link, page_of, rows, shown
from tests.support.edits import PRICES, started
from tests.support.scenes import post


def test_a_long_session_is_shown_in_pages_that_meet(world):
    session = world.session()
    for number in range(83):
        world.turn(session, f"Message {number}")
    newest = shown(world.http.get(f"/console/sessions/{session}"))
    earlier = shown(world.http.get(re.search(r'href="([^"]*)">Earlier calls', newest)[1]))
    calls = [
        row[0].split(",")[0] for page in (newest, earlier) for row in rows(page, "Input tokens as a table")
    ]
    assert calls == [f"Call {number}" for number in range(83, 0, -1)]
    assert "You said: Message 82" in newest


def test_the_costliest_session_comes_first_and_opens_on_its_breaks_however_old(world):
    world.profile(toml=PRICES)
    world.profile("dear", toml=PRICES.replace("3.75", "375"))
    long, dear = started(world, "word " * 5000, user="long"), started(world, profile="dear", user="dear")
    world.sim.evict()
    world.turn(long, "Again")
    world.sim.evict()
    for _ in range(82):
        world.turn(dear, "Again")
    overview = shown(world.http.get("/"))
    behind = shown(world.http.get(link(overview, "provider_reported_miss")))
    assert [row[1] for row in rows(overview, "Sessions that lost most")] == ["dear", "long"]
    assert [row[2] for row in rows(behind, "Sessions")] == ["dear", "long"]
    for page in (overview, behind):
        target = link(page, f"ses_\N{HORIZONTAL ELLIPSIS}{dear[-8:]}")
        assert target.endswith("#breaks") and "Call 2 ·" in shown(world.http.get(target))


def test_the_ten_newest_forks_are_listed_and_a_link_leads_to_all(world):
    parent = started(world)
    forks = [post(world, parent, "fork", 201)["id"] for _ in range(11)]

    page = page_of(world, parent)
    assert [fork in page for fork in forks] == [False, *[True] * 10]
    assert len(rows(shown(world.http.get(link(page, "All forks"))), "Sessions, newest first")) == 11
