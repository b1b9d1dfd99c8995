import pytest

from tests.support.chat_client import Client, breaks, sent
from tests.support.parity import divergence
from tests.support.world import ok


def taken_out(world, session):
    document = ok(world.http.get(f"/sessions/{session}/export"))
    ok(world.http.delete(f"/sessions/{session}"), 204)
    return document


@pytest.mark.store
@pytest.mark.parametrize("name", [None, "chat-17"])
def test_a_moved_chat_is_found_by_its_history_and_stays_warm(world, name):
    chat = Client(world, name=name).say("one", "two")
    session, before = chat.session, world.last
    ok(world.http.post("/sessions/import", json=taken_out(world, session)), 201)

    assert chat.say("three").session == session
    assert (divergence(before, world.last), breaks(world)) == (None, 0)

    chat.copy(4).say("an edit")
    assert "three" not in sent(world)
    assert len(world.last.messages) == 5


@pytest.mark.parametrize(("tenant", "user"), [("app", "ann"), ("web", "bob")])
def test_an_imported_index_entry_does_not_lead_a_chat_to_another_owner_s_session(world, tenant, user):
    world.settings["api_keys"] = "web:web-key-0123456789,app:app-key-0123456789"
    world.http.headers["Authorization"] = "Bearer web-key-0123456789"
    chat = Client(world, user="ann").say("one")
    document = taken_out(world, chat.session) | {"user": user}
    theirs = {"Authorization": f"Bearer {tenant}-key-0123456789"}
    moved = ok(world.http.post("/sessions/import", json=document, headers=theirs), 201)["id"]

    assert chat.say("two").session != moved
    assert "turn_context" not in str(world.last.messages[0]), "imported, not forked"
