"""A session's messages and turns, as an operator reads them."""

import re

import pytest

from app.routers.console.wording import duration
from app.simulator import Fault, Reply
from tests.routers.console.pages import link, page_of, rows, shown, text_of
from tests.support.world import ok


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
