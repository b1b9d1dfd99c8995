import pytest

from tests.support.scenes import post
from tests.support.world import ok

pytestmark = pytest.mark.store


def pages(world, path, **query):
    found, cursor = [], {}
    while True:
        page = ok(world.http.get(path, params={"limit": 2, **query, **cursor}))
        found += page["data"]
        if page["next_cursor"] is None:
            return found
        cursor = {"cursor": page["next_cursor"]}


def test_a_turn_keeps_its_metadata_and_its_newest_feedback_from_the_model(world):
    session = world.session()
    turn = world.turn(session, "Hi", metadata={"ticket": "ZEBRA"})["id"]
    post(world, session, f"turns/{turn}/feedback", score=1)
    post(world, session, f"turns/{turn}/feedback", score=-0.5, comment="OKAPI")
    world.turn(session, "Again")

    stored = ok(world.http.get(f"/sessions/{session}/turns/{turn}"))
    assert (stored["metadata"], stored["feedback"]) == (
        {"ticket": "ZEBRA"},
        {"score": -0.5, "comment": "OKAPI"},
    )
    assert b"ZEBRA" not in world.last.body and b"OKAPI" not in world.last.body
    assert post(world, session, f"turns/{turn}/feedback", 422, score=2)["detail"].startswith("score: ")
    assert post(world, session, "turns/turn_0/feedback", 404, score=1)["code"] == "turn_not_found"


def test_messages_and_turns_list_newest_first_across_gaps_and_shared_rows(world):
    session = world.session()
    turns = [world.turn(session, f"Message {number}")["id"] for number in range(22)]
    post(world, session, "rewind", turn_id=turns[1])
    world.expect_break("the rewind", counted=False)
    world.turn(session, "After the gap")
    world.turn(fork := post(world, session, "fork", 201)["id"], "In the fork")

    for path in (f"/sessions/{fork}/messages", f"/sessions/{session}/turns"):
        assert pages(world, path, order="desc") == pages(world, path)[::-1]
    assert [line["id"] for line in world.messages(fork)] == [f"msg_{n}" for n in (1, 2, 3, 4, 45, 46, 47, 48)]


def test_sessions_list_by_latest_activity_and_by_key(world):
    sessions = [
        ok(world.http.post("/turns", json={"key": key, "input": "Hi"}))["session_id"] for key in "abcde"
    ]
    for number in (2, 0):
        world.clock.advance(0.1)
        world.turn(sessions[number], "Again")

    assert [each["key"] for each in pages(world, "/sessions", order="activity")] == list("acedb")
    assert [each["id"] for each in pages(world, "/sessions", key="b")] == [sessions[1]]
    assert world.http.get("/sessions?order=activity&cursor=ses_1").status_code == 422
