"""Finding a session, and reading all of it."""

import base64
import json

import pytest

from app.simulator import Call, Reply
from tests.routers.console.pages import link, marked, page_of, text_of
from tests.support.edits import edit, started
from tests.support.world import SOUL, ok

TOOL = {"name": "look", "description": "Looks.", "parameters": {"type": "object"}}


def test_a_tool_error_is_marked_and_its_arguments_are_whole(world):
    session, arguments = world.session(tools=[TOOL]), json.dumps({"at": "far " * 200})
    world.sim.script(Reply("", calls=[Call("look", arguments)]))
    [call] = world.turn(session, "Look")["tool_calls"]
    world.turn(session, tool_results=[{"id": call["id"], "content": "Too far.", "is_error": True}])
    page = text_of(page_of(world, session))
    assert f"look({arguments})" in page and f"tool error · Dec 25, 09:30 · {call['id']} Too far." in page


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


def test_an_attachment_is_downloaded_and_never_run(world):
    content = b"<script>alert(1)</script>"
    url = f"data:text/html;base64,{base64.b64encode(content).decode()}"
    session = started(world, [{"type": "document", "url": url, "name": "<notes>.html"}])
    answer = world.http.get(link(page_of(world, session), "<notes>.html"))
    assert (answer.content, answer.headers["content-type"]) == (content, "text/plain")
    assert answer.headers["content-disposition"].startswith("attachment")
