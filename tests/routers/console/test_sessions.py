"""Finding a session, and reading all of it."""

import base64
import json
import re

import pytest

from app.routers.console.wording import duration
from app.simulator import Call, Fault, Reply
from tests.routers.console.pages import link, marked, rows, shown, text_of
from tests.support.edits import PRICES, edit, started
from tests.support.world import SOUL, ok

TOOL = {"name": "look", "description": "Looks.", "parameters": {"type": "object"}}


def page_of(world, session):
    return shown(world.http.get(f"/console/sessions/{session}"))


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


def test_every_message_of_a_long_conversation_can_be_read_whole(world):
    texts = [f"Message {number}." for number in range(1099)]
    texts[3] += " and on" * 2000
    history = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    reply = world.http.post("/v1/chat/completions", json={"model": "default", "messages": history})
    [session] = ok(world.http.get("/sessions"))["data"]
    pages = [page_of(world, session["id"])]
    while "Earlier messages" in pages[0]:
        pages.insert(0, shown(world.http.get(link(pages[0], "Earlier messages"))))
    said = [text for page in pages for text in re.findall(r'<p dir="auto">(.*?)</p>', page, re.S)]
    assert said == [*texts, ok(reply)["choices"][0]["message"]["content"]]
    assert len(pages) == 3 and "user · Dec 25, 09:30" in pages[0]
    assert shown(world.http.get(link(pages[0], "Later messages"))) == pages[1]


def test_a_tool_error_is_marked_and_its_arguments_are_whole(world):
    session, arguments = world.session(tools=[TOOL]), json.dumps({"at": "far " * 200})
    world.sim.script(Reply("", calls=[Call("look", arguments)]))
    [call] = world.turn(session, "Look")["tool_calls"]
    world.turn(session, tool_results=[{"id": call["id"], "content": "Too far.", "is_error": True}])
    page = text_of(page_of(world, session))
    assert f"look({arguments})" in page and f"tool error · Dec 25, 09:30 · {call['id']} Too far." in page


@pytest.mark.store
def test_a_rewound_session_shows_what_is_left_and_forks_lead_to_each_other(world):
    parent = world.session()
    first, *_ = [world.turn(parent, f"Message {number}.") for number in range(25)]
    ok(world.http.post(f"/sessions/{parent}/rewind", json={"turn_id": first["id"]}))
    child = ok(world.http.post(f"/sessions/{parent}/fork"), 201)["id"]
    for session, other in ((parent, child), (child, parent)):
        page = page_of(world, session)
        assert (
            "Message 0." in page and "Message 1." not in page and f'href="/console/sessions/{other}"' in page
        )
    everything = shown(world.http.get(link(page_of(world, parent), "Show rewound and replaced messages")))
    assert "Message 24." in everything and everything.count("no longer in the history") == 48
    world.http.delete(f"/sessions/{parent}")
    assert "Forked from a session that was erased" in page_of(world, child)


@pytest.mark.store
def test_a_break_shows_each_edit_and_links_to_its_refresh_alone(world):
    world.expect_break("the refresh, then new tools", 2)
    session = started(world, tools=[TOOL])
    paragraph = "Never guess a price. Ask for the number of the order first.\n" * 5
    world.write("SOUL.md", paragraph + SOUL.replace("Rule 110: answer plainly", "Rule 110: answer warmly"))
    world.refresh()
    world.turn(session, "Again")
    page = page_of(world, session)
    assert (marked(page, "del"), marked(page, "ins")) == (["plainly"], [paragraph, "warmly"])

    ok(world.http.post(f"/sessions/{session}/tools/reload", json={"tools": [TOOL, TOOL | {"name": "ask"}]}))
    world.turn(session, "Once more")
    page = page_of(world, session)
    assert marked(page, "del") == ["plainly"] and "ask" in marked(page, "ins")[0]
    assert page.count('href="/console/refresh/1"') == 1


def test_an_excerpt_that_the_first_release_stored_strikes_nothing_out(world):
    session = started(world)
    world.sim.evict()
    world.turn(session, "Again")
    excerpt = {"shared": "Rule 1. ", "before": "Rule 2. Rule 3", "after": "A new paragrap"}
    world.sql("UPDATE calls SET detail = :detail", detail=json.dumps({"excerpt": excerpt}))
    page = page_of(world, session)
    assert "Before Rule 1. Rule 2. Rule 3 … After Rule 1. A new paragrap" in text_of(page)
    assert marked(page, "del") == []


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


@pytest.mark.parametrize("kind", ["anthropic", "openai"])
def test_the_providers_diagnosis_is_on_the_turn_and_the_page(world, kind):
    world.expect_break("the refresh")
    world.profile(kind=kind, toml="[cache]\ndiagnostics = true")
    session = started(world)
    edit(world)
    world.refresh()
    turn = world.turn(session, "Again")
    said = json.dumps(turn["cache"]["diagnostics"])
    assert "_changed" in said and f"The provider says: {said}" in text_of(page_of(world, session))
    assert ok(world.http.get(f"/sessions/{session}/turns/{turn['id']}"))["cache"] == turn["cache"]


@pytest.mark.store
def test_each_turn_ends_with_its_timings_its_feedback_or_its_failure(world):
    world.expect_break("the edit", counted=False)
    session = world.session()
    ok(world.http.patch(f"/sessions/{session}", json={"title": "Refund <b>"}))
    first = world.turn(session, "One", stream=True, metadata={"page": "<i>"})
    feedback = {"score": -1, "comment": "Too <vague>"}
    assert world.http.post(f"/sessions/{session}/turns/{first['id']}/feedback", json=feedback).is_success
    world.sim.script(Fault(401))
    code = ok(world.post_turn(session, "Two"), 502)["code"]
    third = world.turn(session, "Three")
    again = ok(world.http.post(f"/sessions/{session}/turns/{third['id']}/regenerate", json={"input": "Four"}))

    page = page_of(world, session)
    in_order = [
        "Refund <b>",
        "You said: One",
        f"{first['id'][-8:]} completed · {duration(first['timing']['total_ms'])} in all",
        "to the first token",
        "Feedback \N{MINUS SIGN}1.00: Too <vague>",
        '{"page": "<i>"}',
        f"{code}: ",
        "“Two”",
        f"then replaced by turn_\N{HORIZONTAL ELLIPSIS}{again['id'][-8:]}",
        "You said: Four",
    ]
    assert re.search(".*".join(map(re.escape, in_order)), text_of(page)) and "Three" not in page
    assert "You said: Three" in shown(world.http.get(link(page, "Show rewound and replaced messages")))
    listed = rows(shown(world.http.get("/console/sessions?find=refund")), "Sessions, newest first")
    assert "Refund <b>" in listed[0]


def test_turns_at_the_edge_of_a_page_are_shown_once(world, monkeypatch):
    monkeypatch.setattr("app.services.console.conversations.MESSAGES_SHOWN", 3)
    session, ids = world.session(), []
    for number in range(7):
        world.sim.script(Fault(401) if number % 3 == 0 else Reply("Yes."))
        turn = world.post_turn(session, "Hello").json()
        ids.append(turn.get("id") or turn["turn_id"])
    pages = [page_of(world, session)]
    while "Earlier messages" in pages[0]:
        pages.insert(0, shown(world.http.get(link(pages[0], "Earlier messages"))))
    assert re.findall(r"turn_.(\w{8}) (?:completed|failed)", "".join(pages)) == [one[-8:] for one in ids]


def test_an_attachment_is_downloaded_and_never_run(world):
    content = b"<script>alert(1)</script>"
    url = f"data:text/html;base64,{base64.b64encode(content).decode()}"
    session = started(world, [{"type": "document", "url": url, "name": "<notes>.html"}])
    answer = world.http.get(link(page_of(world, session), "<notes>.html"))
    assert (answer.content, answer.headers["content-type"]) == (content, "text/plain")
    assert answer.headers["content-disposition"].startswith("attachment")
