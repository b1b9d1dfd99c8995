"""The console's sums over many sessions, and its search."""

import re

import pytest
from sqlalchemy import event

from app.routers.console.wording import dollars
from tests.routers.console.pages import rows, shown, tiles
from tests.support.edits import started
from tests.support.faults import finished, hold_up
from tests.support.idle import idle_profile, long_session, pause, purposes
from tests.support.world import ok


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
        assert tiles(page)["Cost"] == dollars(total("cost_usd"))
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


@pytest.mark.store
def test_a_session_is_found_by_part_of_its_id_or_its_user_in_any_case(world):
    users = ["Émile Zola", "a.c", "abc", "100%_[x]^*?\\"]
    first, *_ = [world.session(user=user) for user in users]
    for text, user in (
        (f" {first} ", users[0]),
        (first[-8:].upper(), users[0]),
        (f"ses_\N{HORIZONTAL ELLIPSIS}{first[-8:]}", users[0]),
        ("éMILE z", users[0]),
        ("A.C", "a.c"),
        *((text, users[3]) for text in ("%_[X]^*?\\", *"%[]^*?\\")),
    ):
        page = shown(world.http.get("/console/sessions", params={"find": text}))
        assert [row[3] for row in rows(page, "Sessions, newest first")] == [user], text
    for path in (f"sessions/{first}%20", f"sessions/{first[-8:]}", f"sessions/{first}/"):
        assert first in shown(world.http.get(f"/console/{path}", follow_redirects=True))
    assert "Prompt cache" in shown(world.http.get("/console/", follow_redirects=True))
    assert "There is no page" in shown(world.http.get("/console/nothing"), 404)


def test_no_page_walks_the_whole_ledger_and_breaks_come_from_their_own_index(world):
    session = world.session()
    world.turn(session, "Hello")
    statements = []

    @event.listens_for(world.services.database.engine, "checkout")
    def trace(connection, *_):
        connection.set_trace_callback(statements.append)

    for path in ("/", "/?profile=default", f"/console/sessions/{session}", "/console/chat"):
        shown(world.http.get(path))
    reads = {sql for sql in statements if "FROM calls" in sql or "FROM sessions" in sql}
    assert any("cause IS NOT NULL" in sql for sql in reads)
    for sql in reads:
        plan = world.run(
            world.services.database.read(lambda tx, sql=sql: tx.all(f"EXPLAIN QUERY PLAN {sql}"))
        )
        steps = " ".join(step["detail"] for step in plan)
        assert "SCAN calls" not in steps and "SCAN sessions" not in steps, sql
        assert "calls_by_break" in steps or "cause IS NOT NULL" not in sql or session in sql, sql
        assert "estimates_by_time" in steps or " AS period" not in sql, sql


def test_a_period_that_has_ended_still_gains_a_call_that_began_in_it(world):
    session = started(world)
    address, gate = hold_up(world, session)
    world.clock.advance(180)
    assert "1 model call" in shown(world.http.get("/?span=1h"))

    gate.set()
    finished(world, address)
    assert "2 model calls" in shown(world.http.get("/?span=1h"))
