"""Freezes this release's database, and the requests that follow from it, under releases/<schema>/.

Run `python -m tests.data.write_release` once for each new schema. Never rewrite a released set.
"""

import itertools
import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from app.simulator import Call, Reply
from app.store.schema import HEAD
from tests.support.chat_client import PATH, Client, system, user
from tests.support.files import document
from tests.support.mcp import SteeredServer
from tests.support.rehearsals import rehearse
from tests.support.relay import PROTOCOLS, Agent
from tests.support.scenes import post
from tests.support.servers import Loop
from tests.support.shares import users_in
from tests.support.ui_page import Page
from tests.support.world import KINDS, World, ok

RELEASES = Path(__file__).with_name("releases")
PROVIDER = "http://provider.invalid"
"""Stands for the simulator's address, whose port differs in each run."""
SHOP = "http://shop.invalid/mcp"
"""Stands for the address of the MCP server."""

RELAY = {"soul": "", "toml": "[relay]"}
WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"zone": {}, "at": {}}}}
PICTURE = [{"type": "text", "text": "Où est ce café?"}, {"type": "image", "url": "https://example.com/a.png"}]
REMEMBER = '{"target": "user", "action": "add", "content": "Lives in Oslo"}'
ADMIN = {"authorization": "Bearer admin-key"}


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


def with_long_content(world, profile):
    """A long text is stored only in the log, and a file of over 32 KiB apart from the rows that hold it."""
    session = world.session(profile=profile)
    world.turn(session, 'A "long" question,\non café crème. ' * 20)
    world.turn(session, [document(b"A line of the report.\n" * 1500, "text/plain", "report.txt")])
    return session, {"input": "Sum it up"}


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


def credentials(world):
    """Make a stored key, a revoked one, and a user token from a stored key and from the admin's."""
    kept, revoked = (ok(world.http.post("/keys", json={"tenant": "default"}), 201) for _ in range(2))
    ok(world.http.delete(f"/keys/{revoked['id']}"), 204)
    tokens = [
        ok(world.http.post("/users/bo/tokens", json={"profile": "shop", "approve": True}, headers=key), 201)
        for key in (bearer(kept["key"]), ADMIN)
    ]
    return {"key": kept["key"], "revoked": revoked["key"], "user_tokens": [each["token"] for each in tokens]}


def pending_approval(world):
    """A page's chat, in which one of two calls has run and the other waits for its user."""
    token = ok(world.http.post("/users/bo/tokens", json={"profile": "shop"}), 201)["token"]
    calls = [Call("echo", '{"text": "Order 81 is lost."}', "call_3")]
    world.sim.script(Reply(calls=[*calls, Call("refund", '{"text": "Refunded."}', "call_4")]))
    Page(world, "order-81", bearer(token), "shop").send("Refund order 81")
    (session,) = ok(world.http.get("/sessions?profile=shop"))["data"]
    assert [call["id"] for call in session["approvals"]] == ["call_4"]
    return {"session": session["id"], "turn": {"approvals": [{"id": "call_4", "approved": True}]}}


def open_rollout(world):
    """Rehearse an edit, and roll it out until its second step has one of the two turns that it needs."""
    world.profile("guarded", soul="Edition 1.")
    first, second, outside = (
        [world.session(profile="guarded", user=user) for user in users_in(low, low + 20, 2)]
        for low in (0, 40, 80)
    )
    post(world, outside[0], f"turns/{world.turn(outside[0], 'Hello')['id']}/feedback", score=-1)
    world.write("SOUL.md", "Edition 2.", profile="guarded")
    world.sim.script(Reply("Good morning."), Reply("Warmer.\nVerdict: B"), Reply("Warmer.\nVerdict: A"))
    rehearsal = rehearse(world, profile="guarded", judge="Which is kinder?")
    assert rehearsal["data"][0]["judgement"]["verdict"]

    # The turns' real durations must decide nothing.
    plan = {"steps": [20, 60, 100], "step_turns": 2, "step_time": 60, "guard": {"latency": None}}
    epoch = world.refresh(profile="guarded", **plan)["epoch"]
    for session in (outside[1], *first):
        world.turn(session, "Hello")
    world.clock.advance(60)
    world.settle()
    for session in (outside[1], second[0]):
        world.turn(session, "Hello")
    rollout = ok(world.http.get(f"/refresh/{epoch}"))["rollout"]
    assert (rollout["state"], rollout["percent"]) == ("running", 60)
    return rehearsal, {"epoch": epoch, "inside": second[1], "outside": outside[0], "shown": rollout}


def bearer(secret):
    return {"authorization": f"Bearer {secret}"}


def shop_profile(world, url):
    toml = f'toolsets = ["shop"]\n[mcp.shop]\nurl = "{url}"\napprove = ["refund"]'
    world.profile("shop", kind="openai-compatible", soul="You run a shop.", toml=toml)


def shop_server(folder):
    return SteeredServer(folder, ("echo", "refund"))


def lock(world):
    """Have the service ask for keys, and send it the admin's."""
    world.settings["admin_keys"] = "ops:admin-key"
    world.http.headers.update(ADMIN)


def resend(world, request):
    """Send a client's whole history, and return the session that it joined."""
    response = world.http.post(request["path"], json=request["body"], headers=request.get("headers"))
    ok(response)
    return response.headers.get("x-warmprefix-session") or response.headers["x-session-id"]


def write(world, folder, shop_url):
    folder.mkdir(parents=True)
    world.profile(**RELAY)
    shop_profile(world, shop_url)
    lock(world)
    rehearsal, rollout = open_rollout(world)
    frozen = {"rehearsal": rehearsal, "rollout": rollout, "credentials": credentials(world)}
    approval = frozen["approval"] = pending_approval(world)
    (folder / "approval-asked.request").write_bytes(world.last.body)
    cases, resent = {}, {"relayed": relayed(world)}
    for kind in KINDS:
        world.profile(kind, kind=kind, soul="You run a café.\n", toml='toolsets = ["memory", "skills"]')
        for story in (with_tools, compacted, edited, forked):
            cases[f"{kind}-{story.__name__}"] = story(world, kind)
        resent[f"{kind}-chat"] = chat(world, kind)
    cases["anthropic-with_long_content"] = with_long_content(world, "anthropic")
    ok(world.http.put("/profiles/openai", json={"files": {"SOUL.md": "Pushed, and not yet rolled out."}}))
    world.settle()

    with closing(sqlite3.connect(world.home / "warmprefix.db")) as database:
        dump = "".join(f"{statement}\n" for statement in database.iterdump())
    dump = dump.replace(shop_url, SHOP).replace(world.sim_url, PROVIDER)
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
    approval["export"] = ok(world.http.get(f"/sessions/{approval['session']}/export"))
    world.turn(approval["session"], **approval["turn"])
    (folder / "approval-given.request").write_bytes(world.last.body)
    frozen |= {"now": world.clock(), "cases": steps, "resent": resent}
    (folder / "cases.json").write_text(json.dumps(frozen, indent=1) + "\n")


def ids_from_the_past():
    """Ids sort by the machine's clock, so make them older than those of any machine that reads the set."""
    nanoseconds = itertools.count(int(datetime(2020, 1, 1, tzinfo=UTC).timestamp()) * 10**9, 10**6)
    return patch("app.values.base.time", SimpleNamespace(time_ns=nanoseconds.__next__))


def main():
    if (folder := RELEASES / HEAD).exists():
        sys.exit(f"{folder} exists already, and a released set is never rewritten.")
    with (
        tempfile.TemporaryDirectory() as home,
        shop_server(Path(home, "shop")).over_http() as shop_url,
        ids_from_the_past(),
    ):
        world = World(Loop(), Path(home), f"sqlite:///{home}/warmprefix.db")
        try:
            write(world, folder, shop_url)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        finally:
            world.close()


if __name__ == "__main__":
    main()
