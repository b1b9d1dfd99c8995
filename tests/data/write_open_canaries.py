"""Froze a database of c1c4b3b in the middle of its canaries, and the requests that c1c4b3b sent next.

It runs on that commit alone: copy it into a checkout, and run `python -m tests.data.write_open_canaries`.
"""

import json
import socket
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from app.services.model_calls.targets import _digest
from app.services.profiles.epochs import bucket
from tests.data.write_release import PROVIDER
from tests.support.edits import EXPIRED
from tests.support.servers import Loop
from tests.support.world import World, ok

FOLDER = Path(__file__).with_name("open_canaries") / "0008"
ENDPOINT = "the-endpoint"
"""Stands for the digest of the simulator's address. With another address, every cache counts as lost."""


class Story:
    """One profile's history. Each of its sessions has a name, and lies between two chosen percentages."""

    def __init__(self, world, profile, publish):
        self.world, self.profile, self.sessions, self.versions = world, profile, {}, {}
        world.profile(profile, soul="Edition 1.", toml=f'publish = "{publish}"\ntoolsets = []')

    def create(self, name, low, high, user=None):
        while True:
            session = self.world.session(profile=self.profile, user=user)
            if low * 100 <= bucket(session) < high * 100:
                self.sessions[name] = session
                return
            ok(self.world.http.delete(f"/sessions/{session}"), 204)

    def start(self, name, low, high, user=None):
        self.create(name, low, high, user)
        self.turns(name)

    def turns(self, *names):
        for name in names:
            self.versions.setdefault(1, self.world.turn(self.sessions[name], "Hello")["version"])

    def fork(self, name, parent):
        self.sessions[name] = ok(self.world.http.post(f"/sessions/{self.sessions[parent]}/fork"), 201)["id"]

    def refresh(self, edition, **body):
        self.world.write("SOUL.md", f"Edition {edition}.", self.profile)
        self.versions[edition] = self.world.refresh(profile=self.profile, **body)["version"]


def widened(world):
    """Edition 2 goes to everyone. Edition 3 goes to 20% as a note, and then to 50% when cold."""
    story = Story(world, "widened", "refresh")
    story.start("idle since edition 1, inside", 0, 50)
    story.start("idle since edition 1, outside", 50, 100)
    story.refresh(2)
    story.start("idle, inside", 20, 50, "bo")
    story.start("idle, outside", 50, 100, "bo")
    story.start("rebuilt", 0, 20, "bo")
    world.clock.advance(EXPIRED)
    story.start("noted", 0, 20, "ada")
    story.start("due a note", 0, 20)
    story.start("due when cold", 20, 50, "ada")
    story.start("outside", 50, 100, "ada")
    story.start("refreshed alone, outside", 50, 100)

    story.refresh(3, percent=20, mode="append")
    story.turns("noted", "rebuilt", "due when cold", "outside")
    story.refresh(3, percent=50, mode="when_cold")
    story.start("started inside", 20, 50, "ada")
    story.start("started outside", 50, 100, "bo")
    story.start("taken back alone, inside", 0, 50)
    story.create("no turn yet, inside", 0, 50, "cy")
    story.create("no turn yet, outside", 50, 100, "cy")
    story.fork("fork, inside", "started inside")
    story.fork("fork, outside", "outside")
    world.refresh(session_id=story.sessions["refreshed alone, outside"])
    world.refresh(session_id=story.sessions["taken back alone, inside"], version=story.versions[2])
    story.turns("refreshed alone, outside", "taken back alone, inside")
    return story


def overlapping(world):
    """With no refresh for everyone, edition 2 goes to 60%, and then edition 3 to 30%."""
    story = Story(world, "overlapping", "refresh")
    story.start("has the second", 0, 30, "ada")
    story.start("due the second", 0, 30)
    story.start("has the first", 30, 60, "ada")
    story.start("due the first", 30, 60)
    story.start("outside", 60, 100, "ada")
    story.refresh(2, percent=60)
    story.turns("has the second", "due the second", "has the first")
    story.refresh(3, percent=30)
    story.turns("has the second")
    return story


def untouched(world):
    story = Story(world, "untouched", "auto")
    story.start("only", 0, 100, "ada")
    return story


def write(world):
    stories = [tell(world) for tell in (widened, overlapping, untouched)]
    world.settle()
    with closing(sqlite3.connect(world.home / "warmprefix.db")) as database:
        dump = "".join(f"{statement}\n" for statement in database.iterdump())
    origin = f"{socket.gethostname()}:{world.home.as_uri()}"
    dump = dump.replace(world.sim_url, PROVIDER).replace(origin, "host:file:///srv/warmprefix")
    dump = dump.replace(_digest(world.sim_url), ENDPOINT)

    cases = {
        f"{story.profile}: {name}": {"session": session, "requests": []}
        for story in stories
        for name, session in story.sessions.items()
    }
    frozen = {"now": world.clock(), "versions": {s.profile: s.versions for s in stories}, "cases": cases}
    for _ in ("at once", "when every cache has expired"):
        for case in cases.values():
            world.turn(case["session"], "Go on")
            case["requests"].append(world.last.body.decode())
        world.clock.advance(EXPIRED)

    FOLDER.mkdir(parents=True)
    (FOLDER / "database.sql").write_text(dump, "utf-8")
    (FOLDER / "cases.json").write_text(json.dumps(frozen, indent=1) + "\n")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as home,
        closing(World(Loop(), Path(home), f"sqlite:///{home}/warmprefix.db")) as world,
    ):
        write(world)
