"""A profile's page: its source, its versions, its down-voted turns and its rehearsals."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.routers.console.wording import short
from app.simulator import Call, Reply
from tests.routers.console.pages import downvote, link, marked, rows, shown, sign_in, text_of, tiles
from tests.support.edits import NEW_RULE, OLD_RULE, PRICES, edit, push, started
from tests.support.world import ok

PAGE = "/console/profiles/default"


def test_the_page_shows_the_source_what_is_not_rolled_out_and_each_versions_diff(world):
    world.profile(toml='publish = "refresh"')
    started(world)
    first = ok(world.http.get("/profiles"))["data"][0]["stable_version"]
    assert list(tiles(shown(world.http.get(PAGE))).values()) == [
        "Its folder",
        short(first),
        "None",
        "Nothing",
    ]

    edit(world)
    page = shown(world.http.get(PAGE))
    assert marked(page, "ins") == [f"+{NEW_RULE}"] and len(rows(page, "Versions")) == 1
    second = world.refresh()["version"]
    assert tiles(page)["Not rolled out"] == short(second)

    third = ok(push(world, {"SOUL.md": "Be pushed."}))["version"]
    page = shown(world.http.get(PAGE))
    assert list(tiles(page).values())[:4] == ["A push", short(second), "None", short(third)]
    for asked, added in (
        ({"version": first}, OLD_RULE),
        ({"version": second}, NEW_RULE),
        ({"version": third, "against": first}, "Be pushed."),
    ):
        assert marked(shown(world.http.get(PAGE, params=asked)), "ins")[0] == f"+{added}"
    for path, cause in ((f"{PAGE}?version=ver_x", "no version"), ("/console/profiles/nobody", "no profile")):
        assert cause in shown(world.http.get(path), 404)


def test_broken_files_leave_the_rollback_in_reach_and_any_name_survives_the_sign_in(world):
    world.profile("Café 2.0")
    started(world, profile="Café 2.0")
    edit(world, profile="Café 2.0")
    world.refresh(profile="Café 2.0")
    world.write("profile.toml", "model = ", profile="Café 2.0")
    path = link(shown(world.http.get("/console/profiles", follow_redirects=True)), "Café 2.0")
    page = shown(world.http.get(path))
    assert "profile.toml, line 1" in page and "Roll back to" in page
    assert sign_in(world, then=path).headers["location"] == path


def test_only_down_voted_turns_are_listed_by_version_and_page(world, monkeypatch):
    monkeypatch.setattr("app.services.console.profiles._LISTED", 2)
    old = started(world)
    for comment, score in (("<i>Wrong", -1), ("Neutral", 0), ("Poor", -0.01)):
        downvote(world, old, comment, score)
    edit(world)
    world.refresh(mode="new_sessions")
    downvote(world, world.session(), "Rude")

    def comments(page):
        return list(map(text_of, re.findall(r'class="badge bad">.*?<bdi>(.*?)</bdi>', page)))

    page = shown(world.http.get(PAGE))
    assert comments(page) == ["Rude", "Poor"]
    assert comments(shown(world.http.get(link(page, "Older ones")))) == ["<i>Wrong"]
    assert comments(shown(world.http.get(link(page, "Stable")))) == ["Rude"]


@pytest.mark.store
def test_a_rehearsal_is_started_once_and_its_findings_can_be_picked_out(world):
    world.profile(toml=PRICES)
    for text in ("One", "Two"):
        started(world, text, tools=[{"name": "refund", "parameters": {"type": "object"}}])
    edit(world)
    form = {"version": world.refresh(dry_run=True)["version"], "turns": "2", "max_usd": " $1.50"}
    for fields, cause in (({"max_usd": "lots"}, "amount of dollars"), ({"turns": "0"}, "from 1 to")):
        page = shown(world.http.post(PAGE, data=form | fields | {"judge": "Which?"}), 422)
        assert cause in page and 'value="Which?"' in page

    gate = threading.Event()
    world.sim.script(Reply("Fine", gate=gate), Reply(calls=[Call("refund", '{"note": "<b>all"}')]))
    with ThreadPoolExecutor() as clicks:
        path, again = clicks.map(lambda _: world.http.post(PAGE, data=form).headers["location"], range(2))
    assert path == again and "data-live" in shown(world.http.get(path))
    gate.set()
    world.settle()
    page = shown(world.http.get(path))
    assert "data-live" not in page and "of at most $1.50" in page and page.count("card pair") == 2
    changed = shown(world.http.get(path + link(page, "Other tool calls (1)")))
    assert changed.count("card pair") == 1 and "&lt;b&gt;all" in changed
    assert link(shown(world.http.get(PAGE)), "Read its last rehearsal") == path
