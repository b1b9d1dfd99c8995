"""The console's chat box."""

import pytest

from tests.routers.console.pages import begin, hidden, shown, tiles
from tests.support.edits import started


@pytest.mark.store
def test_the_chat_box_breaks_the_cache_only_when_its_instructions_change(world):
    world.expect_break("new instructions")
    chat = begin(world, instructions="Be brief.\r\nBe kind.")
    assert chat in shown(world.http.get("/console/chat"))
    assert "Be brief.\nBe kind.</textarea>" in shown(world.http.get(chat))
    world.http.post(chat, data={"message": "Again", "instructions": "Be brief.\r\nBe kind."})
    assert tiles(shown(world.http.get(chat)))["Breaks"] == "0"
    world.http.post(chat, data={"message": "Once more", "instructions": ""})
    assert b"Be brief" not in world.last.body
    assert tiles(shown(world.http.get(chat)))["Breaks"] == "1"


def test_a_chat_form_that_is_sent_twice_runs_once(world):
    first = hidden(shown(world.http.get("/console/chat")))
    chat = begin(world, **first)
    assert begin(world, **first) == chat
    second = hidden(shown(world.http.get(chat)))
    for _ in range(2):
        assert world.http.post(chat, data={"message": "Hello", **second}).status_code == 303
    assert len(world.sim.requests) == 2


def test_the_chat_box_cannot_write_in_a_users_session(world):
    path = f"/console/sessions/{world.session()}"
    assert 'name="message"' not in shown(world.http.get(path))
    assert "only in sessions that it began" in shown(world.http.post(path, data={"message": "Hi"}), 409)
    assert world.http.post(f"{path}/warm").status_code == 409
    assert world.sim.requests == []


def test_it_offers_its_own_five_newest_chats_and_the_profiles_that_it_may_use(world):
    world.profile("private", toml='tenants = ["bank"]')
    chats = [begin(world) for _ in range(6)]
    users = started(world)

    page = shown(world.http.get("/console/chat"))
    assert [chat in page for chat in chats] == [False, *[True] * 5] and users not in page
    assert ">default</option>" in page and ">private</option>" not in page
