"""Freezes this release's database, and the requests that follow from it, under releases/<schema>/.

Run `python -m tests.data.write_release` once for each new schema. Never rewrite a released set.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from app.simulator import Call, Reply
from app.store.schema import HEAD
from tests.support.servers import Loop
from tests.support.world import KINDS, World, ok

RELEASES = Path(__file__).with_name("releases")
PROVIDER = "http://provider.invalid"
"""Stands for the simulator's address, whose port differs in each run."""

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


def write(world, folder):
    cases = {}
    for kind in KINDS:
        world.profile(kind, kind=kind, soul="You run a café.\n", toml='toolsets = ["memory", "skills"]')
        cases |= {f"{kind}-{story.__name__}": story(world, kind) for story in (with_tools, compacted)}

    folder.mkdir(parents=True)
    with closing(sqlite3.connect(world.home / "warmprefix.db")) as database:
        dump = "".join(f"{statement}\n" for statement in database.iterdump())
    (folder / "database.sql").write_text(dump.replace(world.sim_url, PROVIDER), "utf-8")

    steps = {}
    for name, (session, turn) in cases.items():
        export = ok(world.http.get(f"/sessions/{session}/export"))
        world.turn(session, **turn)
        (folder / f"{name}.request").write_bytes(world.last.body)
        steps[name] = {"session": session, "turn": turn, "export": export}
    (folder / "cases.json").write_text(json.dumps({"now": world.clock(), "cases": steps}, indent=1) + "\n")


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
