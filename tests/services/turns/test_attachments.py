"""How many parts a turn may have, and attachments that are named by their path."""

import json

import pytest

from tests.support.chat_client import Client, assistant, user
from tests.support.files import PDF, PNG, data_url, document, encoded, image, text
from tests.support.world import ok

NOTE = {"type": "file", "file": {"filename": "a", "file_data": data_url("text/plain", b"Rain.")}}


def test_a_turn_has_a_limit_on_its_parts(world):
    world.restart(max_parts=3)
    world.turn(session := world.session(), [text("Hi"), NOTE, NOTE])

    results = [{"id": "a", "content": "1"}, {"id": "b", "parts": [{"type": "wrong"}]}]
    for body in ({"input": [NOTE] * 4}, {"input": [NOTE] * 2, "tool_results": results}):
        problem = ok(world.post_turn(session, **body), 422)
        assert problem["code"] == "too_many_parts" and "4 parts, and the limit is 3" in problem["detail"]


def test_a_chat_has_that_limit_on_what_it_adds(world):
    world.restart(max_parts=3)
    client = Client(world)
    for _ in range(3):
        client.send(user([NOTE] * 3))
    assert world.last.body.count(b'"text":"<document name') == 9

    for messages in ([user([NOTE] * 4)], [user([NOTE] * 31), assistant("Yes."), user("And?")]):
        assert ok(Client(world).post(*messages), 422)["error"]["code"] == "too_many_parts"


def test_a_chats_files_count_although_an_earlier_request_brought_them(world):
    world.restart(max_parts=1)
    client = Client(world)
    for _ in range(10):
        client.send(user([NOTE]))

    assert "11 images and files" in ok(client.post(user([NOTE])), 422)["error"]["message"]
    client.send(user("And without one?"))


def test_an_import_has_a_limit_on_its_files(world):
    world.turn(session := world.session(), [NOTE] * 11)
    export = ok(world.http.get(f"/sessions/{session}/export"))
    world.restart(max_parts=1)
    assert ok(world.http.post("/sessions/import", json=export), 422)["code"] == "too_many_parts"


@pytest.mark.store
def test_an_edit_keeps_the_attachments_that_it_names(world):
    turn = world.turn(session := world.session(), [text("Right?"), document(), image()])
    pdf, png = world.messages(session)[0]["attachments"]

    def edit():
        body = {"input": [text("Wrong?"), {"type": "document", "url": pdf["url"]}, png]}
        address = f"/sessions/{session}/turns/{turn['id']}/regenerate"
        return ok(world.http.post(address, json=body, headers={"Idempotency-Key": "edit"}))

    world.expect_break("history_edit", counted=False)
    assert edit()["id"] == edit()["id"]
    assert all(piece in world.last.body for piece in (b"Wrong?", b"invoice.pdf", encoded(PDF), encoded(PNG)))
    kept = world.messages(session)[0]["attachments"]
    assert [world.http.get(each["url"]).content for each in kept] == [PDF, PNG]


def test_a_path_gives_only_what_its_caller_may_read(world):
    world.restart(api_keys="shop:shop-key-0123456789,other:other-key-0123456789", max_body_bytes=4000)
    shop, other = ({"Authorization": f"Bearer {name}-key-0123456789"} for name in ("shop", "other"))

    def session(headers):
        return ok(world.http.post("/sessions", headers=headers), 201)["id"]

    def token(session):
        issued = ok(world.http.post(f"/sessions/{session}/tokens", headers=shop), 201)
        return {"Authorization": f"Bearer {issued['token']}"}

    first, second = session(shop), session(shop)
    ok(world.post_turn(first, [document()], shop))
    named = [{"type": "document", "url": f"/sessions/{first}/messages/msg_1/attachments/0"}]
    missing = [{"type": "document", "url": f"/sessions/{first}/messages/msg_1/attachments/1"}]

    assert ok(world.post_turn(second, named, token(second)), 404)["code"] == "session_not_found"
    assert ok(world.post_turn(session(other), named, other), 404)["code"] == "session_not_found"
    assert ok(world.post_turn(first, missing, shop), 404)["code"] == "attachment_not_found"
    assert len(world.sim.requests) == 1
    ok(world.post_turn(first, named, token(first)))
    ok(world.post_turn(second, named, shop))
    assert encoded(PDF) in world.last.body

    ok(world.post_turn(second, [document(PDF + b" " * 2000)], shop))
    large = [{"type": "document", "url": f"/sessions/{second}/messages/msg_3/attachments/0"}]
    assert ok(world.post_turn(second, large * 2, shop), 413)["code"] == "body_too_large"


def test_the_images_of_the_first_release_are_listed_as_attachments(world):
    session, link = world.session(), "https://example.com/a.png"
    world.turn(session, "Look.")
    said = json.dumps({"role": "user", "text": "Look.", "images": [link, "image/gif"]})
    world.sql("UPDATE messages SET said = :said WHERE number = 1", said=said)

    message = world.messages(session)[0]

    assert "images" not in message
    assert message["attachments"] == [
        {"type": "image", "name": None, "url": link, "media_type": None, "size": None},
        {"type": "image", "name": None, "url": None, "media_type": "image/gif", "size": None},
    ]
