"""Statements that travel to PostgreSQL together behave as if each had been sent alone."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from sqlmodel import select

from app.errors import StoreUnavailable
from app.store.tables import CounterRow
from tests.support.faults import key
from tests.support.link import Link
from tests.support.world import until

pytestmark = pytest.mark.store

ADD = "INSERT INTO counters (name, value) VALUES (:name, :value)"
OURS = "SELECT name, value FROM counters WHERE name LIKE 'our %' ORDER BY name"


def write(replica, work):
    return replica.run(replica.services.database.write(work))


@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_takes_four_round_trips_even_if_another_replica_took_the_last(
    world, either, round_trips, stream
):
    session, other = world.session(), world.replica()

    def fewest(replicas, headers=lambda number: None):
        """Timers make round trips too, but not during every turn."""
        counts = []
        for number, replica in enumerate(replicas):
            round_trips.clear()
            replica.turn(session, "Hello", stream=stream, headers=headers(number))
            counts.append(len(round_trips))
        return min(counts)

    assert fewest([world] * 5) == 4
    assert fewest([other, world] * 3) == 4
    assert fewest([other, world] * 2, lambda number: key(str(number))) == 5
    assert len(world.last.messages) == 29


def test_statements_do_not_wait_for_each_others_answers(world, server, database_url):
    with closing(Link(world.loop, server.port)) as link:
        url = database_url.replace(str(server.port), str(link.port))
        deaf = world.replica(database_url=url, database_timeout=600, lease_seconds=600)

        def work(tx):
            tx.value("SELECT 1")
            link.silence_at = b"INSERT 0 1"  # the answer to the first
            for number in range(3):
                tx.run(ADD, name=f"our {number}", value=number)

        with ThreadPoolExecutor() as pool:
            writing = pool.submit(write, deaf, work)
            try:
                until(lambda: len(world.sql(OURS)) == 3)
            finally:
                link.close()
    assert isinstance(writing.exception(), StoreUnavailable)
    assert world.sql(OURS) == [("our 0", 0), ("our 1", 1), ("our 2", 2)]


def test_a_replica_that_falls_silent_between_two_statements_loses_its_locks(world, server, database_url):
    session = world.session()
    with closing(Link(world.loop, server.port)) as link:
        url = database_url.replace(str(server.port), str(link.port))
        cut_off = world.replica(database_url=url, database_timeout=600, lease_seconds=1)
        link.silence_at = b"never arrives"

        def work(tx):
            tx.run("UPDATE sessions SET title = 'Frozen'")
            tx.run("SELECT 'never arrives'")

        with ThreadPoolExecutor() as pool:
            pool.submit(write, cut_off, work)
            try:
                until(lambda: world.sql("SELECT 1 FROM pg_stat_activity WHERE query LIKE '%Frozen_'"))
                world.turn(session, "Hello")
            finally:
                link.close()
    assert world.sql("SELECT id FROM sessions WHERE title = 'Frozen'") == []


def test_a_wrong_assumption_leaves_no_trace(world):
    def work(tx):
        tx.run(ADD, name="our first", value=1)
        changed = tx.assume(1, tx.run("UPDATE counters SET value = 0 WHERE name = 'absent'").count)
        tx.run(ADD, name="our second", value=None if changed else 2)  # the database refuses a null
        return changed

    assert write(world, work) == 0
    assert world.sql(OURS) == [("our first", 1), ("our second", 2)]


def test_a_statement_that_fails_unread_undoes_the_transaction_and_is_named(world, caplog):
    def work(tx):
        tx.value("SELECT 1")
        for number, value in enumerate([1, None, 3]):
            tx.run(ADD, name=f"our {number}", value=value)

    with pytest.raises(StoreUnavailable):
        write(world, work)
    assert world.sql(OURS) == []
    assert "not null" in caplog.text.lower().replace("-", " ")


def test_a_built_statement_sees_the_plain_ones_before_it(world):
    def work(tx):
        orm, query = tx.orm, select(CounterRow.value).filter_by(name="our only")
        tx.run(ADD, name="our only", value=1)
        first = orm.all(query)
        tx.run("UPDATE counters SET value = 2 WHERE name = 'our only'")
        return first, orm.values(query)

    assert write(world, work) == ([1], [2])


def test_statements_and_answers_may_both_be_larger_than_the_sockets_buffers(world, either):
    large = bytes(range(256)) * 20_000

    def work(tx):
        return [result.value() for result in [tx.run("SELECT :data", data=large) for _ in range(4)]]

    assert write(world, work) == [large] * 4


def test_a_write_that_reads_nothing_is_repeated_if_its_connection_had_died(world, server, database_url):
    world.sql("SELECT 1")
    with psycopg.connect(database_url, autocommit=True) as admin:
        admin.execute(
            """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
               WHERE datname = current_database() AND pid <> pg_backend_pid()"""
        )
    write(world, lambda tx: tx.run(ADD, name="our only", value=1))
    assert world.sql(OURS) == [("our only", 1)]


def test_statements_are_prepared_again_once_they_have_been_dropped(world, server):
    prepared, attempts = "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE '%ours%'", []

    def work(tx):
        attempts.append(tx.value(prepared))
        if len(attempts) == 1:
            tx.run("DEALLOCATE ALL")
        return tx.value(prepared)

    assert write(world, work) == 1
    assert attempts == [1, 1]


def test_a_transaction_is_still_one_once_the_prepared_statements_have_been_dropped(world, server):
    def work(tx):
        tx.run("INSERT INTO counters (name, value) VALUES ('our only', 1)")  # new, so it was not dropped

    write(world, lambda tx: tx.value("SELECT 1"))
    world.run(world.services.database.read(lambda tx: tx.run("DEALLOCATE ALL")))
    write(world, work)
    assert world.sql(OURS) == [("our only", 1)]


def test_a_connection_that_was_lost_leaves_no_file_open(world, server):
    def lose_one():
        with pytest.raises(StoreUnavailable):
            write(
                world,
                lambda tx: (tx.value("SELECT 1"), tx.run("SELECT pg_terminate_backend(pg_backend_pid())")),
            )

    lose_one()
    gc.disable()  # a server collects seldom
    try:
        before = len(os.listdir("/dev/fd"))
        for _ in range(10):
            lose_one()
        assert len(os.listdir("/dev/fd")) < before + 5
    finally:
        gc.enable()


def test_a_failed_transaction_leaves_no_statement_prepared_twice(world, server):
    def work(tx):
        tx.run(ADD, name="our null", value=None)
        tx.run_many("SELECT :number", [{"number": 1}, {"number": 2}])

    for _ in range(3):
        with pytest.raises(StoreUnavailable):
            write(world, work)
    twice = "SELECT statement FROM pg_prepared_statements WHERE statement LIKE 'INSERT INTO counters%$2)'"
    assert len(world.sql(twice)) == 1
