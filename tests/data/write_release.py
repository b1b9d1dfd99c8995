"""Freezes this release's database, and the requests that follow from it, under releases/<schema>/.

Run `python -m tests.data.write_release` once for each new schema. Never rewrite a released set.
"""

import json
import shutil
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from app.simulator import Call, Reply
from app.store.schema import HEAD
from tests.support.chat_client import PATH, Client, system, user
from tests.support.files import document
from tests.support.relay import PROTOCOLS, Agent
from tests.support.scenes import post
from tests.support.servers import Loop
from tests.support.world import KINDS, World, ok

RELEASES = Path(__file__).with_name("releases")
PROVIDER = "http://provider.invalid"
"""Stands for the simulator's address, whose port differs in each run."""

RELAY = {"soul": "", "toml": "[relay]"}
WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"zone": {}, "at": {}}}}
PICTURE = [{"type": "text", "text": "Où est ce café?"}, {"type": "image", "url": "https://example.com/a.png"}]
REMEMBER = '{"target": "user", "action": "add", "content": "Lives in Oslo"}'


def with_tools(world, profile):
    """An image, reasoning, a server's tool, memory in the prompt, and a client's call left open."""
    session = world.session(profile=profile, user="ada", instructions="Be brief.", tools=[WEATHER])
    world.sim.script(
        Reply("Noted. ", reasoning="Worth keeping.", calls=[Call("memory", REMEMBER, "call_1")]),
        Reply("It is in Oslo."),
        Reply(reasoning="Ask the tool.", calls=[Call("weather", '{ "zone":"b",  "at":1.50 }', "call_2")]),
    )
    world.turn(session, PICTURE, context={"page": "/home"})
    world.refresh(session_id=session)
    world.turn(session, "Will it rain?")
    return session, {"tool_results": [{"id": "call_2", "content": "Sun"}]}


def compacted(world, profile):
    session = world.session(profile=profile)
    for number in range(4):
        world.turn(session, f"Part {number}. " * 20)
    world.sim.script(Reply("They counted parts."), Reply("Four.", reasoning="Count them."))
    assert ok(world.http.post(f"/sessions/{session}/compact"))["compacted"]
    world.turn(session, "How many?")
    return session, {"input": "Thanks"}


def edited(world, profile):
    """Attachments, a regenerated turn with feedback, new instructions, and an added message."""
    session = world.session(profile=profile, title="Refund")
    typo = world.turn(session, "Tpyo")
    files = [document(), document(b"Some notes.", "text/plain", "notes.txt")]
    turn = post(world, session, f"turns/{typo['id']}/regenerate", input=files, metadata={"ticket": 7})
    post(world, session, f"turns/{turn['id']}/feedback", score=1, comment="Good.")
    ok(world.http.patch(f"/sessions/{session}", json={"instructions": "Speak Dutch.", "mode": "next_turn"}))
    world.turn(session, "Hallo?")
    post(world, session, "messages", 201, role="assistant", text="A person has joined.")
    return session, {"input": "And now?", "options": {"max_output_tokens": 2000}}


def forked(world, profile):
    """Shares its first rows with a parent that has gone on."""
    parent = world.session(profile=profile)
    world.turn(parent, "Shared.")
    fork = post(world, parent, "fork", 201)["id"]
    world.turn(parent, "The parent's own.")
    world.turn(fork, "The fork's own.")
    return fork, {"input": "Go on"}


def chat(world, profile):
    """A client of /v1 that gives no name, and that has edited its history."""
    client = Client(world, system="Be exact.", model=profile).say("One", "Two", "Three")
    client.history[2] = user("Two, corrected")
    client.say("Four")
    messages = [system(client.system), *client.history, user("Five")]
    return {"session": client.session, "path": PATH, "body": client.body | {"messages": messages}}


def relayed(world):
    agent = Agent(world, "messages", system="Be exact.")
    agent.say("One")
    agent.history.append(user("Two"))
    path = f"/relay/default{PROTOCOLS['messages'][1]}"
    return {"session": agent.sessions[-1], "path": path, "body": agent.body(), "headers": agent.headers}


def stored_keys(world):
    """Make a key that works and one that is revoked, on a replica that asks for keys."""
    http = world.replica(admin_keys="ops:admin-key").http
    http.headers["authorization"] = "Bearer admin-key"
    kept, revoked = (ok(http.post("/keys", json={"tenant": "default"}), 201) for _ in range(2))
    ok(http.delete(f"/keys/{revoked['id']}"), 204)
    return {kept["key"]: 200, revoked["key"]: 401}


def resend(world, request):
    """Send a client's whole history, and return the session that it joined."""
    response = world.http.post(request["path"], json=request["body"], headers=request.get("headers"))
    ok(response)
    return response.headers.get("x-warmprefix-session") or response.headers["x-session-id"]


def write(world, folder):
    world.profile(**RELAY)
    keys = stored_keys(world)
    cases, resent = {}, {"relayed": relayed(world)}
    for kind in KINDS:
        world.profile(kind, kind=kind, soul="You run a café.\n", toml='toolsets = ["memory", "skills"]')
        for story in (with_tools, compacted, edited, forked):
            cases[f"{kind}-{story.__name__}"] = story(world, kind)
        resent[f"{kind}-chat"] = chat(world, kind)
    ok(world.http.put("/profiles/openai", json={"files": {"SOUL.md": "Pushed, and not yet rolled out."}}))
    world.settle()

    folder.mkdir(parents=True)
    with closing(sqlite3.connect(world.home / "warmprefix.db")) as database:
        dump = "".join(f"{statement}\n" for statement in database.iterdump())
    origin = f"{socket.gethostname()}:{world.home.as_uri()}"
    dump = dump.replace(world.sim_url, PROVIDER).replace(origin, "host:file:///srv/warmprefix")
    (folder / "database.sql").write_text(dump, "utf-8")

    steps = {}
    for name, (session, turn) in cases.items():
        export = ok(world.http.get(f"/sessions/{session}/export"))
        world.turn(session, **turn)
        (folder / f"{name}.request").write_bytes(world.last.body)
        steps[name] = {"session": session, "turn": turn, "export": export}
    for name, request in resent.items():
        assert resend(world, request) == request["session"]
        (folder / f"{name}.request").write_bytes(world.last.body)
    frozen = {"now": world.clock(), "cases": steps, "resent": resent, "keys": keys}
    (folder / "cases.json").write_text(json.dumps(frozen, indent=1) + "\n")


def main():
    if (folder := RELEASES / HEAD).exists():
        sys.exit(f"{folder} exists already, and a released set is never rewritten.")
    with tempfile.TemporaryDirectory() as home:
        world = World(Loop(), Path(home), f"sqlite:///{home}/warmprefix.db")
        try:
            write(world, folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        finally:
            world.close()


if __name__ == "__main__":
    main()
