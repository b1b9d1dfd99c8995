"""What a chat product adds to a session moves with it."""

import pytest

from tests.support.files import PDF, document, encoded
from tests.support.scenes import post
from tests.support.world import ok


def exported(world):
    session = world.session(title="Refund")
    old = world.turn(session, "Typo")
    files = [document(), document(b"Some notes.", "text/plain", "notes.txt")]
    turn = post(world, session, f"turns/{old['id']}/regenerate", input=files, metadata={"ticket": 7})
    world.expect_break("the edit", counted=False)
    post(world, session, f"turns/{turn['id']}/feedback", score=1, comment="Good.")
    ok(world.http.patch(f"/sessions/{session}", json={"instructions": "Speak Dutch."}))
    return session, turn["id"], world.http.get(f"/sessions/{session}/export")


@pytest.mark.store
def test_titles_ids_files_feedback_and_waiting_instructions_survive_a_move(world, elsewhere):
    session, turn, export = exported(world)
    other = elsewhere()
    assert export.content.count(encoded(PDF)) == 1

    assert ok(other.http.post("/sessions/import", content=export.content), 201)["title"] == "Refund"

    assert other.messages(session) == world.messages(session)
    attachments = other.messages(session)[0]["attachments"]
    assert [other.http.get(each["url"]).content for each in attachments] == [PDF, b"Some notes."]
    new = other.turn(session, "Next")
    assert new["cache"]["prefix"] == "extended" and "Speak Dutch." in world.last.last_text
    moved, _ = ok(other.http.get(f"/sessions/{session}/turns"))["data"]
    assert (moved["id"], moved["metadata"], moved["feedback"]["comment"]) == (turn, {"ticket": 7}, "Good.")
    original = world.last
    post(other, session, f"turns/{new['id']}/regenerate")
    assert world.last.body == original.body


def test_an_export_without_an_attachments_content_is_refused(world):
    *_, export = exported(world)
    problem = ok(world.http.post("/sessions/import", json=export.json() | {"attachments": {}}), 422)
    assert problem["detail"] == "transcript.0: the content of an attachment is missing."
