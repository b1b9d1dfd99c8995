import re
from pathlib import Path

from app.routers.console.wording import CAUSES
from app.simulator import Call, Reply
from app.values.parity import Cause
from tests.routers.console.pages import marked, rows, shown, text_of, tiles
from tests.support.world import SOUL, ok

UNKNOWN = "\N{EN DASH}"


def talk(world, session, turns):
    return [world.turn(session, f"Message {number}") for number in range(turns)]


def test_figures_that_a_provider_leaves_out_are_unknown_not_zero(world):
    world.profile(kind="openai-compatible")
    session = world.session()
    world.sim.script(Reply("Hi", usage={"input": 900, "cached": None, "output": 1}), Reply("Hi", usage=False))
    talk(world, session, 2)
    for path in ("/", f"/console/sessions/{session}"):
        figures = tiles(shown(world.http.get(path)))
        assert (figures["Hit rate"], figures["Cost"]) == (UNKNOWN, UNKNOWN)
    world.sim.script(Reply("Hi", usage={"input": 100, "cached": 80, "output": 1}))
    talk(world, session, 1)
    assert tiles(shown(world.http.get("/")))["Hit rate"] == "80.0%"


def test_a_break_shows_its_cause_and_the_words_that_changed(world, kind):
    world.expect_break("the refresh")
    session = world.session()
    talk(world, session, 1)
    world.write("SOUL.md", SOUL.replace("Rule 3: answer plainly", "Rule 3: answer politely"))
    world.refresh()
    offset = world.turn(session, "Again")["cache"]["divergence"]["offset"]
    page = shown(world.http.get(f"/console/sessions/{session}"))
    assert (marked(page, "del"), marked(page, "ins")) == (["plainly"], ["politely"])
    assert f"diverges in system at byte {offset}." in text_of(page)
    assert 'class="key system_prompt_rebuild"' in page


def test_an_erased_session_keeps_its_figures_and_leaves_no_trace(world):
    session = world.session(user="ann")
    talk(world, session, 1)
    world.sim.evict()
    talk(world, session, 1)
    assert world.http.delete(f"/sessions/{session}").is_success
    page = shown(world.http.get("/"))
    assert tiles(page)["Breaks"] == "1" and rows(page, "Newest breaks")[0][2] == "erased"
    assert session not in page and ">ann<" not in page
    assert "There is no session" in shown(world.http.get(f"/console/sessions/{session}"), 404)


def test_users_text_stays_text_under_a_strict_policy(world):
    world.expect_break("the refresh")
    markup = '"><script>alert(1)</script>{{ 7 * 7 }}'
    tool = {"name": "look", "description": markup, "parameters": {"type": "object"}}
    session = world.session(user=markup, tools=[tool])
    talk(world, session, 1)
    world.write("SOUL.md", markup + SOUL)
    world.refresh()
    world.sim.script(Reply(markup, calls=[Call("look", '{"at": "<script>"}')]))
    world.turn(session, markup)
    for path, params in (
        ("/", None),
        ("/console/sessions", {"find": markup}),
        (f"/console/sessions/{session}", None),
        ("/console/refresh", {"version": markup}),
        ("/console/refresh/1", None),
        ("/console/profiles/default", None),
        ("/", {"profile": markup}),
    ):
        response = world.http.get(path, params=params)
        assert "&lt;script&gt;alert(1)&lt;/script&gt;{{ 7 * 7 }}" in response.text, path
        assert not re.search(r"<script>|<style|\sstyle=|https?://", response.text), path
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy


def test_a_bad_address_gets_a_page_that_names_the_cause(world):
    for path, status, cause in (
        ("/?span=year", 422, "span:"),
        ("/?profile=nobody", 404, "no profile"),
        ("/console/sessions?find=%00", 422, "find:"),
        (f"/console/sessions/x?until={2**63}", 422, "until:"),
        (f"/console/refresh/{2**70}", 404, "no epoch"),
        ("/console/static/pages.py", 404, "no file"),
    ):
        assert cause in shown(world.http.get(path), status)


def test_the_console_is_not_part_of_the_api_document(world):
    paths = ok(world.http.get("/openapi.json"))["paths"]
    assert [path for path in paths if path == "/" or "console" in path] == []


def test_every_cause_and_metric_is_documented_and_every_cause_has_a_colour(world):
    manual = (Path(__file__).parents[3] / "docs/reference/metrics.md").read_text()
    styles = world.http.get("/console/static/console.css").text
    for cause in Cause:
        assert cause in CAUSES and f".{cause} {{" in styles and f"| `{cause}` |" in manual
    served = re.findall(r"^# TYPE (warmprefix_\w+)", world.http.get("/metrics").text, re.M)
    assert {name for name in served if not name.endswith("_created")} == set(
        re.findall(r"^\| `(warmprefix_\w+)`", manual, re.M)
    )
