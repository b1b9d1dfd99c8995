import re
from pathlib import Path

import pytest

from app.routers.console.wording import CAUSES, dollars
from app.simulator import Call, Reply
from app.values.parity import Cause
from tests.routers.console.pages import marked, rows, shown, text_of, tiles
from tests.support.idle import idle_profile, long_session, pause, purposes
from tests.support.world import SOUL, ok

UNKNOWN = "\N{EN DASH}"


def talk(world, session, turns):
    return [world.turn(session, f"Message {number}") for number in range(turns)]


@pytest.mark.store
def test_the_overview_adds_up_to_what_clients_were_told(world):
    small, large = world.session(user="ann"), world.session(user="bob")
    turns = [*talk(world, small, 2), world.turn(large, "word " * 5000)]
    world.clock.advance(3 * 3600)
    turns += talk(world, small, 1)
    world.sim.evict()
    turns += talk(world, large, 1)
    world.sim.evict()
    turns += talk(world, small, 1)

    def total(name):
        return sum(turn["usage"][name] for turn in turns)

    lost = [turn["cache"]["lost_tokens"] for turn in turns[-3:]]
    for _ in range(2):  # the second time, the old period comes from memory
        page = shown(world.http.get("/"))
        assert tiles(page)["Hit rate"] == f"{total('cached_tokens') / total('input_tokens'):.1%}"
        assert tiles(page)["Cost"] == f"${total('cost_usd'):.2f}"
        assert [row[:3] for row in rows(page, "Causes")] == [
            ["cache_expired", "2", f"{lost[0] + lost[1]:,}"],
            ["provider_reported_miss", "1", f"{lost[2]:,}"],
        ]
        assert [row[1:3] for row in rows(page, "Sessions that lost most")] == [["bob", "1"], ["ann", "2"]]
        busy = [when for when, reading in rows(page, "Hit rate as a table") if "%" in reading]
        assert busy == ["Dec 25, 12:30", "Dec 25, 09:30"]
    assert "3 model calls" in shown(world.http.get("/?span=1h"))
    assert rows(shown(world.http.get(f"/console/sessions/{small}")), "Input tokens as a table")[0] == [
        "Call 4, Dec 25, 12:30",
        f"0 of {turns[-1]['usage']['input_tokens']:,} tokens cached, provider_reported_miss",
    ]


def test_pings_come_off_the_saving_as_they_do_in_the_usage_report(world):
    world.profile(toml="[cache]\nkeep_warm_pings = 1")
    world.turn(world.session(), "word " * 9000)
    world.clock.advance(280)
    world.settle()
    total = ok(world.http.get("/usage"))["total"]
    assert total["calls"] == 2
    assert tiles(shown(world.http.get("/")))["Saved by the cache"] == dollars(total["saved_usd"])


def test_idle_summaries_come_off_the_saving_too(world):
    idle_profile(world, more="[compaction]\nwhen_idle = 4000")
    long_session(world)
    assert purposes(pause(world, 300)) == ["idle_summary"]
    total = ok(world.http.get("/usage"))["total"]
    assert tiles(shown(world.http.get("/")))["Saved by the cache"] == dollars(total["saved_usd"])


def test_the_overview_follows_new_calls_and_keeps_profiles_apart(world):
    world.profile("other")
    assert "No model calls in the last 24h" in shown(world.http.get("/"))
    talk(world, world.session(), 2)
    talk(world, world.session(profile="other"), 1)
    assert "3 model calls" in shown(world.http.get("/"))
    world.clock.advance(2 * 86_400)
    assert "No model calls" in shown(world.http.get("/"))
    for span in ("7d", "30d"):
        assert "3 model calls" in shown(world.http.get(f"/?span={span}"))
        assert "2 model calls" in shown(world.http.get(f"/?span={span}&profile=default"))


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


def test_a_long_session_is_shown_in_pages_that_meet(world):
    session = world.session()
    talk(world, session, 83)
    newest = shown(world.http.get(f"/console/sessions/{session}"))
    earlier = shown(world.http.get(re.search(r'href="([^"]*)">Earlier calls', newest)[1]))
    calls = [
        row[0].split(",")[0] for page in (newest, earlier) for row in rows(page, "Input tokens as a table")
    ]
    assert calls == [f"Call {number}" for number in range(83, 0, -1)]
    assert "You said: Message 82" in newest


def test_sessions_are_listed_in_pages_and_found_by_id_or_user(world):
    first = world.session(user="ann & co")
    for _ in range(50):
        world.session()
    page = shown(world.http.get("/console/sessions"))
    assert first not in page
    older = re.search(r'href="([^"]*)">Older', page)[1].replace("&amp;", "&")
    for query in (older, f"?find={first}", "?find=ann+%26+co"):
        found = rows(shown(world.http.get(f"/console/sessions{query}")), "Sessions, newest first")
        assert [row[3] for row in found] == ["ann & co"]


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
