"""Shared lists read back as plain copies would, whatever is forked, imported, rewound or erased."""

import random

import pytest
from sqlmodel import select

from app.store import erasure, log, sessions, transcript
from app.store.sharing.texts import SAID
from app.values.messages import Entry, Role
from app.values.sessions import Session, State, TranscriptMessage, TranscriptRow

pytestmark = pytest.mark.store

TABLES = ("entries", "messages", "nodes", "shares")


def new_session(name, tenant):
    zeros = {"bucket": 0, "created_at": 0, "started_at": 0, "updated_at": 0}
    return Session(
        id=name, tenant=tenant, profile="p", user=None, lineage=name, metadata={}, state=State(""), **zeros
    )


class Copies:
    """Does each thing to the store and to plain lists."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.logs, self.shown, self.written, self.step = {}, {}, {}, 0

    def text(self):
        return (
            f"<{self.random.choice([self.random.randrange(4), self.random.random()])}>"
            * self.random.choice([1, 150])
        )

    def create(self, tx):
        name = next(f"ses_{n}" for n in range(99) if f"ses_{n}" not in self.logs)  # erased ids come back
        session = new_session(name, "t")
        assert sessions.insert(tx, session)
        self.logs[name], self.shown[name], self.written[name] = [], [], []
        return name

    def add(self, tx, name, texts, turn):
        entries = [Entry(Role.USER, text.encode(), 1) for text in texts]
        if turn:
            log.append(tx, name, 0, len(self.logs[name]), entries)
        else:
            log.write(tx, name, 0, entries)
        first = self.written[name][-1].number + 1 if self.written[name] else 1
        lines = [
            TranscriptRow(number, turn, float(self.step), TranscriptMessage(Role.ASSISTANT, text))
            for number, text in enumerate(texts, first)
        ]
        if turn:
            transcript.append(tx, name, lines, entries)
        else:
            transcript.write(tx, name, lines)
        self.logs[name] += entries
        self.shown[name] += lines
        self.written[name] += lines

    def act(self, tx):
        self.step += 1
        name = self.random.choice(list(self.logs)) if self.logs else self.create(tx)
        last = self.random.choice([line.number for line in self.shown[name][-6:]] or [0])
        kept = [line for line in self.shown[name] if line.number <= last]
        match self.random.choice(
            ["turn"] * 4 + ["fork", "import", "rewind"] + ["erase"] * (len(self.logs) // 2)
        ):
            case "turn":
                self.add(
                    tx, name, [self.text() for _ in range(self.random.choice([1, 2, 9]))], f"turn_{self.step}"
                )
            case "fork":
                fork = self.create(tx)
                assert log.copy(tx, name, fork, 0, len(self.logs[name]))
                transcript.copy(tx, name, fork, last)
                self.logs[fork], self.shown[fork], self.written[fork] = [*self.logs[name]], kept, [*kept]
            case "import":
                texts = [line.message.text if self.random.random() < 0.8 else self.text() for line in kept]
                self.add(tx, self.create(tx), texts, None)
            case "rewind":
                transcript.rewind(tx, name, last)
                self.shown[name] = kept
            case "erase":
                self.erase(tx, name)

    def erase(self, tx, name):
        erasure.erase_session(tx, sessions.get(tx, name, None))
        del self.logs[name], self.shown[name], self.written[name]
        needed = {line.message.text for lines in self.written.values() for line in lines}
        assert {said.split('"')[-2] for said in tx.orm.values(select(SAID))} == needed
        needed = {entry.fragment for entries in self.logs.values() for entry in entries}
        assert set(tx.values("SELECT fragment FROM entries")) == needed
        turns = {line.turn_id for lines in self.written.values() for line in lines}
        assert set(tx.values("SELECT turn_id FROM messages")) <= turns | {None}
        assert not any(f"'{name}'" in repr(tx.all(f"SELECT * FROM {table}")) for table in TABLES)

    def check(self, tx, name):
        assert log.read(tx, name, 0, len(self.logs[name])) == tuple(self.logs[name])
        shown = self.shown[name]
        assert transcript.page(tx, name, 0, 9999) == shown
        after = self.random.randrange(len(self.written[name]) + 1)
        assert transcript.page(tx, name, after, 5) == [line for line in shown if line.number > after][:5]
        assert transcript.replies(tx, name, 1, 9999) == [line.message.text for line in self.written[name]]


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_reads_back_and_erasure_leaves_just_what_others_use(world, seed):
    world.settings["database_timeout"] = 50  # the whole sequence is one transaction

    def play(tx):
        copies = Copies(seed)
        for _ in range(120):
            copies.act(tx)
            for name in list(copies.logs)[-2:]:
                copies.check(tx, name)
        for name in list(copies.logs):
            copies.check(tx, name)
            copies.erase(tx, name)

    world.run(world.services.database.write(play))
    assert [world.sql(f"SELECT * FROM {table}") for table in TABLES] == [[]] * 4


def test_tenants_share_nothing(world):
    def play(tx):
        for name in ("one", "other"):
            session = new_session(name, name)
            sessions.insert(tx, session)
            log.write(tx, name, 0, [Entry(Role.USER, b"%d" % n * 500, 1) for n in range(6)])
            log.append(tx, name, 0, 6, [Entry(Role.USER, b"last" * 500, 1)])

    world.run(world.services.database.write(play))
    assert world.sql("SELECT COUNT(*) FROM entries") == [(14,)]
