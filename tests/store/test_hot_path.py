"""Plain SQL is for what ordinary requests run, and the SQLModel classes are for all the rest."""

import ast
import sys
from pathlib import Path

import app
from app.simulator import Call, Reply
from app.store import orm, tx
from app.store.postgresql import PostgresTx
from tests.support.chat_client import Client, result, tool, user
from tests.support.relay import Agent, relay_profile
from tests.support.world import ok

APP = Path(app.__file__).parent
PLAIN = ("run", "run_many", "all", "one", "value", "values")
FEATURES = (
    "[budget]\ndaily_usd = 100\nsession_usd = 100\nuser_daily_usd = 100\n"
    "[cache]\nkeep_warm = 'fixed'\nkeep_warm_pings = 2"
)
ON_A_TIMER = {"due", "running_profiles", "overdue", "renew", "asked_to_stop", "sessions_with_expired"}


def calls_with_plain_sql():
    return {
        f"{file}:{node.lineno}"
        for file in APP.rglob("*.py")
        if "tx." in (source := file.read_text())
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and node.attr in PLAIN and getattr(node.value, "id", "") == "tx"
    }


def record_callers(monkeypatch, kind, methods):
    """Return a dict that fills with the name of each function that calls these methods, by file and line."""
    callers = {}

    def recording(method):
        def recorded(*given, **named):
            frame = sys._getframe(1)
            if frame.f_code.co_filename not in (tx.__file__, orm.__file__):
                callers[f"{frame.f_code.co_filename}:{frame.f_lineno}"] = frame.f_code.co_name
            return method(*given, **named)

        return recorded

    for name in methods:
        monkeypatch.setattr(kind, name, recording(getattr(kind, name)))
    return callers


def ordinary_requests(world, other, name, session, token):
    """Start a conversation on each way in, and go on with it on this replica and on another."""
    world.turn(world.session(user=name), "one")
    world.turn(session, "two", headers={"Idempotency-Key": name}, stream=True)
    world.sim.script(Reply(calls=[Call("absent")]))
    other.turn(session, "three", headers={"Authorization": f"Bearer {token}"})
    for named in (None, name):
        client = Client(world, name=named, tools=[tool("weather")]).say(f"one {name} {named}", "two")
        world.sim.script(Reply(calls=[Call("weather")]))
        [call] = client.send(user("three"))["tool_calls"]
        client.send(result(call, "Rain"))
        client.copy(world=other).say("four")

        agent = Agent(world, "messages", name=named, markers=bool(named))
        agent.say(f"one {name} {named}")
        agent.say("two")
        agent.via = other
        agent.say("three")
    for named in (f"{name}-alone", session):  # clients that send only the new message
        for text in ("one", "two"):
            Client(world, system=None, name=named).say(text)


def test_ordinary_requests_run_all_the_plain_sql_and_nothing_else(world, monkeypatch):
    relay_profile(world, toml=FEATURES)
    other, session = world.replica(), world.session()
    token = ok(world.http.post(f"/sessions/{session}/tokens"), 201)["token"]
    ordinary_requests(world, other, "first", session, token)  # each replica reads the profile

    plain = record_callers(monkeypatch, tx.Tx if world.services.database.sqlite else PostgresTx, PLAIN)
    built = record_callers(monkeypatch, orm.Orm, [name for name in vars(orm.Orm) if name[0] != "_"])
    ordinary_requests(world, other, "second", session, token)

    assert [place for place, function in built.items() if function not in ON_A_TIMER] == []
    assert calls_with_plain_sql() - plain.keys() == set()
