import threading

import pytest

from app.routers.http import streams
from app.services.turns import feeds
from app.simulator import Reply
from tests.services.turns.test_idle_readers import idle_reader
from tests.support.faults import begin, hold_up, key, said
from tests.support.world import events, ok, until


def text_of(told):
    return "".join(data["text"] for _, name, data in told if name == "text.delta")


def read_to_first_text(replica, address):
    with replica.http.stream("GET", f"{address}/events") as response:
        return next(event for event in events(response.iter_lines()) if event[1] == "text.delta")


def test_a_client_that_drops_mid_stream_resumes_where_it_left_off(world):
    session = world.session()
    address, gate = hold_up(world, session)
    first = read_to_first_text(world, address)
    with world.http.stream("GET", f"{address}/events", headers={"Last-Event-ID": str(first[0])}) as resumed:
        gate.set()
        rest = list(events(resumed.iter_lines()))

    assert [number for number, _, _ in rest] == list(range(first[0] + 1, first[0] + 1 + len(rest)))
    assert text_of([first, *rest]) == rest[-1][2]["text"] == "one two three"
    assert len(world.sim.requests) == 1


def test_a_stream_resumes_from_any_event_after_its_turn_has_ended(world):
    session = world.session()
    told = list(events(world.post_turn(session, "hi", stream=True).text))
    address = f"/sessions/{session}/turns/{told[0][2]['id']}/events"
    for seen in range(len(told) + 2):
        again = list(events(world.http.get(address, headers={"Last-Event-ID": str(seen)}).text))
        assert again == (told[seen:] or told[-1:])


@pytest.mark.store
def test_a_stream_resumed_on_another_replica_gives_the_finished_turn_and_no_text_twice(world):
    session, other = world.session(), world.replica()
    address, gate = hold_up(world, session)
    seen, _, _ = read_to_first_text(world, address)
    with other.http.stream("GET", f"{address}/events", headers={"Last-Event-ID": str(seen)}) as resumed:
        gate.set()
        [(number, name, turn)] = events(resumed.iter_lines())

    assert number > seen and (name, turn["text"]) == ("turn.finished", "one two three")
    assert text_of(events(other.http.get(f"{address}/events").text)) == "one two three"
    assert len(world.sim.requests) == 1


def test_a_turn_whose_client_hangs_up_is_still_stored(world):
    session = world.session()
    address, gate = hold_up(world, session, headers=key("k"))
    gate.set()
    until(lambda: ok(world.http.get(address))["status"] == "completed")
    assert world.turn(session, "first", headers=key("k"))["text"] == "one two three"
    assert (said(world, session), len(world.sim.requests)) == (["first"], 1)


def test_a_stream_on_another_replica_ends_properly_when_its_session_is_erased(world):
    session, other = world.session(), world.replica()
    address, _ = hold_up(world, session)
    with other.http.stream("GET", f"{address}/events") as response:
        ok(world.http.delete(f"/sessions/{session}"), 204)
        *_, (_, name, turn) = events(response.iter_lines())
    assert name == "turn.finished" and turn["status"] in ("cancelled", "failed")


def test_a_reader_who_stops_reading_holds_up_neither_the_turn_nor_another_reader(world):
    gate, session, long = threading.Event(), world.session(), "Zoë said so. " * 400_000
    world.sim.script(Reply(long, chunks=100, gate=gate))
    address = begin(world, session, "Go on")
    with idle_reader(world, f"{address}/events"), world.http.stream("GET", f"{address}/events") as other:
        gate.set()
        assert text_of(events(other.iter_lines())) == long
        assert ok(world.http.get(address))["status"] == "completed"


def test_a_fault_in_one_readers_stream_fails_neither_the_turn_nor_another_reader(world, monkeypatch):
    address, gate = hold_up(world, world.session())
    data_line, faults = streams.data_line, [RuntimeError("A fault in one stream.")]

    def failing_once(payload):
        if b"two" in payload and faults:
            raise faults.pop()
        return data_line(payload)

    def outcome(response):
        try:
            return text_of(events(response.iter_lines()))
        except Exception as error:
            return "cut off" if "incomplete chunked read" in str(error) else error

    monkeypatch.setattr(streams, "data_line", failing_once)
    path = f"{address}/events"
    with world.http.stream("GET", path) as one, world.http.stream("GET", path) as other:
        gate.set()
        assert {outcome(one), outcome(other)} == {"cut off", "one two three"}
    assert ok(world.http.get(address))["status"] == "completed"


def test_a_piece_is_sent_before_the_next_exists_and_a_keep_alive_follows_it(world, monkeypatch):
    monkeypatch.setattr(feeds, "QUIET_SECONDS", 0.02)
    address, gate = hold_up(world, world.session())
    with world.http.stream("GET", f"{address}/events") as response:
        lines = filter(None, response.iter_lines())
        assert "event: text.delta" in lines and '"one' in next(lines)
        assert next(lines) == next(lines) == ": keep-alive"
        gate.set()
        assert "event: turn.finished" in list(lines)
