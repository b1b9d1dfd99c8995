"""`GET /feedback` lists scored turns with what was asked and answered."""

import pytest

from app.simulator import Call, Fault, Reply
from tests.support.scenes import WEATHER
from tests.support.world import ok


def score(replica, session, turn_id, value, headers=None, **more):
    path = f"/sessions/{session}/turns/{turn_id}/feedback"
    ok(replica.http.post(path, json={"score": value, **more}, headers=headers))


@pytest.mark.store
def test_scored_turns_are_listed_newest_first_with_their_texts(world, monkeypatch):
    world.profile("other")
    session, other = world.session(user="ann", tools=[WEATHER]), world.session(profile="other")
    world.sim.script(Reply("Liked."), Reply("Unscored."), Reply(calls=[Call("weather")]), Reply("Rain."))
    liked = world.turn(session, "First")
    score(world, session, liked["id"], 1)
    world.turn(session, "Second")
    [call] = world.turn(session, "Weather?")["tool_calls"]
    disliked = world.turn(session, tool_results=[{"id": call["id"], "content": "Wet"}])
    score(world, session, disliked["id"], -1, comment="Wrong")
    ok(world.http.post(f"/sessions/{session}/rewind", json={"turn_id": liked["id"]}))
    world.sim.script(Fault(400))
    score(world, other, world.post_turn(other, "Refused").json()["turn_id"], 0)

    def listed(**query):
        page = ok(world.http.get("/feedback", params=query))
        rest = page["next_cursor"] and listed(**query | {"cursor": page["next_cursor"]})
        return [[(row["input"], row["reply"]) for row in page["data"]], *(rest or ())]

    refused, rain, first = ("Refused", ""), ("Weather?", "Rain."), ("First", "Liked.")
    assert listed(limit=2) == [[refused, rain], [first]]
    assert listed(max_score=0) == [[refused, rain]]
    assert listed(profile="default", version=liked["version"]) == [[rain, first]]
    assert listed(version="ver_other") == [[]]
    [row] = ok(world.http.get("/feedback?max_score=-1"))["data"]
    about = {"session_id": session, "turn_id": disliked["id"], "user": "ann", "score": -1, "comment": "Wrong"}
    assert about.items() <= row.items()
    assert world.http.get("/feedback?max_score=nan").status_code == 422
    monkeypatch.setattr("app.values.pages.PAGE_CHARACTERS", 5)
    assert listed() == [[refused], [rain], [first]]


def test_a_tenant_gets_its_own_feedback_an_admin_all_and_a_browser_none(world):
    replica = world.replica(api_keys="a:key-of-tenant-a,b:key-of-tenant-b", admin_keys="ops:key-of-the-admin")
    a, b, admin = (
        {"Authorization": f"Bearer key-of-{name}"} for name in ("tenant-a", "tenant-b", "the-admin")
    )
    session = ok(replica.http.post("/sessions", headers=a), 201)["id"]
    score(replica, session, replica.turn(session, "Hello", headers=a)["id"], -1, a)
    assert [len(ok(replica.http.get("/feedback", headers=key))["data"]) for key in (a, b, admin)] == [1, 0, 1]
    token = ok(replica.http.post(f"/sessions/{session}/tokens", headers=a), 201)["token"]
    assert replica.http.get("/feedback", headers={"Authorization": f"Bearer {token}"}).is_client_error
