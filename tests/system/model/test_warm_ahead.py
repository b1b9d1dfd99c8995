"""Warming ahead on a real KV cache, by the model server's own count."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.cold_turns import (
    FORMATS,
    LEAST_CACHED,
    LEAST_PROMPT,
    ColdTurns,
    cached_share,
    rewindable_server,
)
from tests.support.link import Link
from tests.support.world import until

WINDOW = 4200
"""Small, so that a short history compacts."""


class Gate(Link):
    """A link that carries nothing until it is opened."""

    def __init__(self, loop, url):
        self._opened = asyncio.Event()
        super().__init__(loop, int(url.rpartition(":")[2]))

    async def open(self):
        self._opened.set()

    async def _serve(self, *connection):
        await self._opened.wait()
        await super()._serve(*connection)


@pytest.fixture(scope="module")
def llama():
    with rewindable_server(thin=True) as url:
        yield url


def assert_read_from_cache(turn):
    print(f"warmed: {turn['usage']['cached_tokens']} of {turn['usage']['input_tokens']}", end=" ")
    print(f"= {cached_share(turn):.1%}")
    assert turn["usage"]["input_tokens"] >= LEAST_PROMPT
    assert cached_share(turn) >= LEAST_CACHED


def breaks(world, session):
    sql = "SELECT purpose, cause FROM calls WHERE session_id = :id AND cause IS NOT NULL"
    return [tuple(row) for row in world.sql(sql, id=session)]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("case", "causes"),
    [("first_turn", []), ("refresh", ["system_prompt_rebuild"]), ("compaction", ["compression"])],
)
def test_a_warmed_turn_reads_from_cache_what_an_unwarmed_one_misses(world, llama, kind, case, causes):
    turns = ColdTurns(world.http, world.home, llama, kind, WINDOW)
    again = getattr(turns, case)()

    control = turns.turn(unwarmed := again())
    print(f"unwarmed: {cached_share(control):.1%}")
    assert cached_share(control) < LEAST_CACHED
    assert breaks(world, unwarmed) == [("turn", cause) for cause in causes]

    warmed = again()
    assert turns.warm(warmed)["warmed"]
    assert turns.warm(warmed)["reason"] == "already_warm"
    turn = turns.turn(warmed)
    assert_read_from_cache(turn)
    assert turn["usage"]["input_tokens"] == control["usage"]["input_tokens"]
    assert breaks(world, warmed) == [("warm", cause) for cause in causes]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_return_after_the_server_lost_its_cache_reads_the_last_reply_too(world, llama, kind):
    turns = ColdTurns(world.http, world.home, llama, kind, WINDOW)
    session = world.session()
    last = world.turn(session, "Tell me everything.")["usage"]

    turns.lose_cache()
    world.clock.advance(600)
    assert turns.warm(session)["usage"]["cached_tokens"] == 0
    assert_read_from_cache(turn := turns.turn(session))
    assert turn["usage"]["cached_tokens"] > last["input_tokens"] + last["output_tokens"] / 2
    assert breaks(world, session) == [("warm", "provider_reported_miss")]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_turn_that_arrives_during_the_warming_waits_and_reads_its_cache(world, llama, kind):
    ColdTurns(world.http, world.home, llama, kind, WINDOW).lose_cache()
    with closing(Gate(world.loop, llama)) as gate, ThreadPoolExecutor() as pool:
        turns = ColdTurns(world.http, world.home, f"http://127.0.0.1:{gate.port}", kind, WINDOW)
        session = world.session()
        warming = pool.submit(turns.warm, session)
        until(lambda: len(world.sql("SELECT ticket FROM holds")) == 1)
        turn = pool.submit(turns.turn, session)
        until(lambda: len(world.sql("SELECT ticket FROM holds")) == 2)
        world.loop.run(gate.open())
        assert warming.result()["warmed"]
        assert_read_from_cache(turn.result())
