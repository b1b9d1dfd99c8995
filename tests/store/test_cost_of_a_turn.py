"""What a turn asks of the database and the disk does not grow with the conversation."""

import pytest

from app.services.profiles import folders
from app.store import log, tx


def test_a_warm_turn_runs_the_same_statements_at_any_length(world, monkeypatch):
    session, statements = world.session(), []
    translate = tx._for_sqlite
    monkeypatch.setattr(tx, "_for_sqlite", lambda sql: statements.append(sql) or translate(sql))
    world.restart()

    def of_one_turn():
        statements.clear()
        world.turn(session, "hello")
        return statements.copy()

    of_one_turn()
    early = of_one_turn()
    for _ in range(40):
        of_one_turn()

    assert of_one_turn() == early
    assert 0 < len(early) <= 11
    assert not any("FROM entries" in sql and not sql.startswith("INSERT") for sql in early)


@pytest.mark.store
def test_a_replica_reads_only_the_turns_that_another_has_added(world, monkeypatch):
    session, other, read, as_entries = world.session(), world.replica(), [], log._as_entries
    for replica in (world, other):
        replica.turn(session, "first")
    monkeypatch.setattr(log, "_as_entries", lambda rows: read.append(rows) or as_entries(rows))
    for replica in (world, other) * 3:
        replica.turn(session, "next")

    assert list(map(len, read)) == [2] * 6
    assert len(world.last.messages) == 15


def test_a_continuing_turn_reads_no_file(world, monkeypatch):
    session = world.session()
    world.turn(session, "one")
    for reader in ("fingerprint", "read_profile"):
        monkeypatch.delattr(folders, reader)

    assert world.turn(session, "two")["status"] == "completed"
