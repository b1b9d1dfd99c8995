"""Each replica's copy of the stored keys: how soon it follows a change, and what it asks of the database."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from app.errors import StoreUnavailable
from app.services.access import keyring
from app.simulator import Reply
from app.store import api_keys, tx
from app.values.api_keys import new_text
from app.values.base import new_id
from tests.routers.http.test_tokens import signed_in
from tests.support.keys import make_key, revoke, sending, status_with
from tests.support.relay import booked, relay_profile
from tests.support.world import ok, until

VERSION = {"anthropic-version": "2023-06-01"}
HELLO = {"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
def reads(monkeypatch):
    """Turn the polling off, and record the store's reads of keys. They fail while `down` is set.

    It must come before `locked`, which starts a replica.
    """
    seen = SimpleNamespace(made=[], down=False)

    def recording(read):
        def recorded(*given, **named):
            if seen.down:
                raise StoreUnavailable
            seen.made.append(found := read(*given, **named))
            return found

        return recorded

    async def never(_):
        pass

    monkeypatch.setattr(keyring.Keyring, "follow", never)
    monkeypatch.setattr(keyring, "GAP_SECONDS", 0)
    monkeypatch.setattr(api_keys, "changed_since", recording(api_keys.changed_since))
    return seen


@pytest.mark.store
def test_a_key_and_its_tokens_work_everywhere_at_once_and_stop_within_five_seconds(reads, locked):
    other, third, session = locked.replica(), locked.replica(), locked.session(user="ann")
    kept, made = make_key(locked), make_key(locked)
    narrow = ok(other.http.post(f"/sessions/{session}/tokens", headers=sending(made["key"])), 201)["token"]
    ending = [sending(made["key"]), sending(narrow), signed_in(other, key=made["key"])]
    staying = [sending("acme-key"), sending(kept["key"]), signed_in(other, key=kept["key"])]

    def statuses(replica, callers):
        return [replica.http.get(f"/sessions/{session}", headers=who).status_code for who in callers]

    for replica in (locked, other, third):
        assert statuses(replica, reversed(ending)) == [200] * 3
    revoke(locked, made)
    assert statuses(locked, ending) == [401] * 3
    locked.clock.advance(5)
    assert statuses(other, ending) == statuses(third, reversed(ending)) == [401] * 3
    for replica in (locked, other, locked.replica()):
        assert statuses(replica, staying + ending) == [200] * 3 + [401] * 3


def test_a_key_and_its_tokens_stop_at_the_second_when_it_expires(reads, locked):
    key = make_key(locked, expires_in="1m")["key"]
    callers = [sending(key), signed_in(locked, key=key)]

    for seconds, status in ((59, 200), (1, 401)):
        locked.clock.advance(seconds)
        assert [locked.http.get("/sessions", headers=who).status_code for who in callers] == [status] * 2


def test_a_turn_runs_the_same_statements_with_a_stored_key_as_with_any_other(reads, locked, monkeypatch):
    statements, translate = [], tx._for_sqlite
    monkeypatch.setattr(tx, "_for_sqlite", lambda sql: statements.append(sql) or translate(sql))
    key, session = make_key(locked)["key"], locked.session(user="ann")
    pairs = [[sending(each), signed_in(locked, key=each)] for each in ("acme-key", key)]

    def of_a_turn(who):
        statements.clear()
        locked.turn(session, "Hello", headers=who)
        return statements.copy()

    for who in pairs[0]:
        of_a_turn(who)
    reads.made.clear()
    locked.clock.advance(4)

    assert list(map(of_a_turn, pairs[1])) == list(map(of_a_turn, pairs[0]))
    assert statements and reads.made == []


def test_a_flood_of_unknown_keys_shares_its_reads_and_keeps_them_apart(reads, locked, monkeypatch):
    known, pauses, real_sleep = make_key(locked)["key"], [], asyncio.sleep
    assert status_with(locked, known) == 200
    reads.made.clear()
    for guess in ("wrong", "wpk_wrong", known[:-48] + "0" * 48):
        assert status_with(locked, guess) == 401
    assert reads.made == []

    async def sleep(seconds):
        pauses.append(seconds)
        await real_sleep(0)

    async def flood():
        ring = locked.services.access.stored.ring
        return await asyncio.gather(*(ring.with_text(new_text(new_id("key"))) for _ in range(1000)))

    monkeypatch.setattr(keyring, "GAP_SECONDS", 3600)
    monkeypatch.setattr(keyring, "asyncio", SimpleNamespace(sleep=sleep))
    assert locked.run(flood()) == locked.run(flood()) == [None] * 1000
    assert reads.made == [[], []]
    assert [seconds > 3000 for seconds in pauses] == [False, True]


@pytest.mark.store
def test_a_replica_reads_all_keys_in_pages_once_and_then_only_the_changes(reads, locked, monkeypatch):
    monkeypatch.setattr(keyring, "_PAGE", 2)
    made = [make_key(locked) for _ in range(5)]

    def rows_read(change=lambda: None):
        reads.made.clear()
        change()
        locked.clock.advance(5)
        assert status_with(locked, made[-1]["key"]) == 200
        return [len(found) for found in reads.made]

    assert [rows_read(), rows_read(), rows_read(lambda: revoke(locked, made[0]))] == [[2, 2, 1], [0], [1]]


def test_without_the_database_a_stored_key_gets_503_and_the_environments_keys_go_on(reads, locked):
    relay_profile(locked)
    key, starting = make_key(locked)["key"], locked.replica()

    def relayed(replica, key):
        return replica.http.post("/relay/default/v1/messages", json=HELLO, headers=VERSION | sending(key))

    ok(relayed(locked, key))
    reads.down = True
    locked.clock.advance(4)
    ok(relayed(locked, key))
    locked.clock.advance(1)
    for replica in (locked, starting):
        refused = relayed(replica, key)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        ok(relayed(replica, "acme-key"))
    reads.down = False
    ok(relayed(locked, key))


@pytest.mark.store
@pytest.mark.parametrize("lost_changes", [["make"], ["make", "make"], ["revoke"]])
def test_a_replica_follows_a_database_that_has_lost_its_last_commits(reads, locked, lost_changes):
    other, keys = locked.replica(), [make_key(locked), make_key(locked)]
    for change in lost_changes:
        keys.append(make_key(locked)) if change == "make" else revoke(locked, keys[1])
    assert status_with(other, keys[0]["key"]) == 200
    locked.sql("UPDATE api_keys SET revoked_at = NULL, revision = 2 WHERE id = :id", id=keys[1]["id"])
    locked.sql("DELETE FROM api_keys WHERE revision > 2")
    locked.sql("UPDATE counters SET value = 2 WHERE name = 'api_keys'")
    locked.clock.advance(5)
    for made in keys[:2]:  # these changes get the numbers of the lost ones
        revoke(locked, made)

    assert {status_with(other, made["key"]) for made in keys} == {401}


@pytest.mark.parametrize("way", ["turn", "token", "relay"])
def test_an_open_stream_gets_nothing_more_once_another_replica_has_revoked_its_key(locked, monkeypatch, way):
    monkeypatch.setattr(keyring, "POLL_SECONDS", 0.01)
    relay_profile(locked)
    other, made, session, gate = (
        locked.replica(),
        make_key(locked),
        locked.session(user="ann"),
        threading.Event(),
    )
    locked.sim.script(Reply("first second third", chunks=3, gate=gate))
    path, body = f"/sessions/{session}/turns", {"input": "Hello"}
    if way == "relay":
        path, body = "/relay/default/v1/messages", HELLO
    who = signed_in(locked, key=made["key"]) if way == "token" else sending(made["key"])

    with other.http.stream("POST", path, json=body | {"stream": True}, headers=VERSION | who) as stream:
        lines, later = stream.iter_lines(), []
        assert any("first" in line for line in lines)
        revoke(locked, made)
        until(lambda: other.services.access.stored.ring.has_ended(made["id"]))
        gate.set()
        with pytest.raises(Exception, match="incomplete chunked read"):
            later += lines

    assert "second" not in str(later)
    assert until(lambda: booked(locked, "tenant")) == ["acme"]
    if way != "relay":
        assert until(lambda: locked.messages(session)[1:])[0]["text"] == "first second third"


def test_a_body_that_ends_after_its_key_was_revoked_starts_nothing(reads, locked):
    made, session = make_key(locked), locked.session()

    def slowly():
        yield b'{"input": '
        until(lambda: reads.made and not locked.services.access.stored.ring.has_ended(made["id"]))
        revoke(locked, made)
        yield b'"Hello"}'

    response = locked.http.post(f"/sessions/{session}/turns", content=slowly(), headers=sending(made["key"]))

    assert "during this request" in ok(response, 401)["detail"]
    assert locked.sim.requests == []


def test_a_relayed_request_that_its_keys_end_cuts_off_counts_as_the_401_that_it_got(reads, locked):
    relay_profile(locked)
    made, gate = make_key(locked), threading.Event()
    locked.sim.script(Reply("Too late.", gate=gate))
    with ThreadPoolExecutor() as pool:
        headers = VERSION | sending(made["key"])
        relayed = pool.submit(locked.http.post, "/relay/default/v1/messages", json=HELLO, headers=headers)
        until(lambda: locked.sim.requests)
        revoke(locked, made)
        gate.set()
    assert relayed.result().status_code == 401
    assert locked.metric("relay_requests_total", status="401") == locked.metric("relay_requests_total") == 1
