import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import inspect

from app.simulator import Call, Fault, Reply
from tests.support.world import ok, until

DAY = 86_400


def traces(world, marker):
    """The tables, and SQLite's files, in which the marker can be found."""
    names = inspect(world.services.database.engine).get_table_names()
    tables = [name for name in names if marker in repr(world.sql(f"SELECT * FROM {name}"))]
    return {
        *tables,
        *(file.name for file in world.home.glob("*.db*") if marker.encode() in file.read_bytes()),
    }


def leave_traces(world, marker, **owner):
    """A session with the marker in every place that can hold a user's text."""
    tools = [{"name": "look", "description": marker}]
    session = world.session(instructions=marker, metadata={"note": marker}, tools=tools, **owner)
    remember = {"target": "memory", "action": "add", "content": marker}
    learn = {
        "action": "create",
        "name": "habit",
        "content": f"---\nname: habit\ndescription: {marker}\n---\nDo.",
    }
    calls = [Call("memory", json.dumps(remember)), Call("skill_manage", json.dumps(learn))]
    world.sim.script(Reply(marker, reasoning=marker, calls=calls), Reply(marker))
    first = world.turn(
        session, f"{marker} " * 2000, context={"fact": marker}, headers={"idempotency-key": marker}
    )
    world.turn(session, f"Rewound {marker}")
    ok(world.http.post(f"/sessions/{session}/rewind", json={"turn_id": first["id"]}))
    world.sim.script(Fault(400, marker))
    assert world.post_turn(session, f"Refused {marker}").status_code >= 400
    world.refresh(session_id=session)
    world.turn(session, "After a rebuild")
    world.expect_break("the rewind", counted=False)
    world.expect_break("the refresh")
    ok(world.http.post(f"/sessions/{session}/tokens"), 201)
    return session


@pytest.fixture
def learning(world):
    world.profile(toml='toolsets = ["memory", "skills"]')
    return world


@pytest.mark.store
def test_erasing_a_session_leaves_nothing_of_it(learning):
    session, kept = leave_traces(learning, "ZEBRA"), leave_traces(learning, "OKAPI")
    others = traces(learning, "OKAPI") - {"warmprefix.db", "warmprefix.db-wal"}
    assert traces(learning, "ZEBRA") >= {
        "blocks",
        "calls",
        "entries",
        "memories",
        "messages",
        "skills",
        "turns",
    }

    ok(learning.http.delete(f"/sessions/{session}"), 204)

    assert traces(learning, "ZEBRA") | traces(learning, session) == set()
    assert traces(learning, "OKAPI") >= others
    assert learning.turn(kept, "Still here?")["cache"]["prefix"] == "extended"


@pytest.mark.store
@pytest.mark.parametrize("user", ["ZEBRA", "team/ZEBRA"])
def test_erasing_a_user_leaves_nothing_of_them_but_the_ledgers_figures(learning, user):
    session = leave_traces(learning, "ZEBRA", user=user)
    ok(learning.http.post(f"/sessions/{session}/fork"), 201)
    ok(learning.http.post(f"/sessions/{session}/end"))
    ok(learning.http.post("/turns", json={"key": "ZEBRA", "user": user, "input": "Hello"}))
    kept, spent = learning.session(user="ada"), learning.sql("SELECT sum(input_tokens) FROM calls")

    for _ in range(2):
        ok(learning.http.delete(f"/users/{user.replace('/', '%2F')}"), 204)

    assert traces(learning, "ZEBRA") | traces(learning, session) == set()
    assert learning.sql("SELECT id FROM sessions") == [(kept,)]
    assert learning.sql("SELECT sum(input_tokens) FROM calls") == spent


def test_erasing_a_user_stops_their_running_turn(world):
    session, gate = world.session(user="ZEBRA"), threading.Event()
    world.sim.script(Reply("ZEBRA", gate=gate))

    with ThreadPoolExecutor() as pool:
        pool.submit(world.post_turn, session, "ZEBRA")
        until(lambda: world.sim.requests)
        ok(world.http.delete("/users/ZEBRA"), 204)
        gate.set()

    assert traces(world, "ZEBRA") == set()


def test_a_users_name_cannot_point_the_erasure_at_somebody_else(learning):
    ok(
        learning.http.patch(
            "/users/ada/memory",
            json={"operations": [{"target": "user", "action": "add", "content": "OKAPI"}]},
        )
    )
    learning.session(user="ada/memory")

    ok(learning.http.delete("/users/ada%2Fmemory"), 204)

    assert learning.sql("SELECT id FROM sessions") == []
    assert "OKAPI" in learning.http.get("/users/ada/memory").text
    ok(learning.http.delete("/users/ada/memory"), 204)
    assert "OKAPI" not in learning.http.get("/users/ada/memory").text


def test_an_admin_erases_a_user_in_one_tenant_only(keyed):
    keyed.http.headers["authorization"] = "Bearer admin-key"
    for tenant in ("acme", "rival"):
        ok(keyed.http.post(f"/sessions?tenant={tenant}", json={"user": "42"}), 201)

    assert ok(keyed.http.delete("/users/42"), 422)["code"] == "tenant_required"
    ok(keyed.http.delete("/users/42?tenant=acme"), 204)

    assert keyed.sql("SELECT tenant FROM sessions") == [("rival",)]


@pytest.mark.store
def test_retention_erases_idle_sessions_and_spares_those_in_use(world):
    idle, used, running = (world.session() for _ in range(3))
    world.turn(idle, "ZEBRA")
    world.clock.advance(29 * DAY)
    world.turn(used, "Hello")
    world.clock.advance(2 * DAY)
    gate = threading.Event()
    world.sim.script(Reply("Slow", gate=gate))

    with ThreadPoolExecutor() as pool:
        turn = pool.submit(world.turn, running, "Back after a month")
        until(lambda: len(world.sim.requests) == 3)
        world.replica(retention="30d")
        until(lambda: world.http.get(f"/sessions/{idle}").status_code == 404)
        gate.set()

    assert turn.result()["text"] == "Slow"
    assert {session for (session,) in world.sql("SELECT id FROM sessions")} == {used, running}
    until(lambda: not traces(world, "ZEBRA"))
