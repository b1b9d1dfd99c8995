"""warmprefix alone, as histories, open streams and stored sessions grow."""

import asyncio
import itertools
import sqlite3
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.speed.contenders import Deployment, warmprefix
from benchmarks.speed.conversations import Conversation
from benchmarks.speed.load import Bench, percentile
from benchmarks.speed.processes import peak_megabytes
from benchmarks.speed.text import INPUT_LENGTH, REPLY_LENGTH

DATABASE = "warmprefix.db"
OPENING_SECONDS = 60


async def history(bench: Bench) -> None:
    """CPU for a turn on a history of 1,000 turns and on one of 10, from the warm cache and without it."""
    home = bench.new_folder()
    with warmprefix(home, bench.stub) as service:
        await bench.warm_up(service)
        long = bench.conversations(service, 1)
        await bench.run(service, long, bench.scaled(1000))
        await _short_and_long(bench, service, long, "warm")
    with warmprefix(home, bench.stub, {"WARMPREFIX_WARM_CACHE_BYTES": "0"}) as service:
        await bench.warm_up(service)
        long[0].urls = itertools.cycle(service.urls)
        await _short_and_long(bench, service, long, "cold")


async def _short_and_long(bench: Bench, service: Deployment, long: list[Conversation], state: str) -> None:
    for _ in range(bench.rounds):
        # Measured from their 8th turn of history to their 12th.
        short = bench.conversations(service, 6)
        await bench.run(service, short, 8, at_once=len(short))
        for name, conversations, turns in (("short", short, 5), ("long", long, 30)):
            batch = await bench.run(service, conversations, turns)
            bench.results.add("history", **{f"{state}_{name}_cpu_ms": batch.cpu_ms_per_turn})


async def size(bench: Bench) -> None:
    """Database bytes for each turn in the first and the second half of a 1,000-turn conversation."""
    home, turns = bench.new_folder(), bench.scaled(500)
    with warmprefix(home, bench.stub) as service:
        conversation = bench.conversations(service, 1)
        # The first turn also stores the profile version and the prefix, which sessions share.
        await bench.run(service, conversation, 1)
        for half in ("first", "second"):
            before = _database_bytes(home)
            await bench.run(service, conversation, turns)
            bench.results.add("size", **{f"{half}_half_bytes": (_database_bytes(home) - before) / turns})
    bench.results.add("size", text_bytes=INPUT_LENGTH + REPLY_LENGTH)


def _database_bytes(home: Path) -> int:
    """Counts pages that are still in the write-ahead log, but not the log's own reused file."""
    with closing(sqlite3.connect(home / DATABASE)) as database:
        query = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
        return int(database.execute(query).fetchone()[0])


async def streams(bench: Bench) -> None:
    """Errors and peak memory with 1,000 streams held open after their first token, then let go together."""
    for _ in range(bench.rounds):
        with warmprefix(bench.new_folder(), bench.stub) as service:
            await bench.warm_up(service)
            opened, errors = await _hold_streams(bench, bench.conversations(service, bench.scaled(1000)))
            bench.results.add("streams", opened=opened, errors=errors, memory_mb=peak_megabytes(service.pids))


async def _hold_streams(bench: Bench, conversations: list[Conversation]) -> tuple[int, int]:
    """How many streams were open at once, and how many failed or were not among them."""
    flowing: set[Conversation] = set()

    async def talk(conversation: Conversation) -> None:
        await conversation.turn(stream=True, on_first_token=lambda: flowing.add(conversation))

    await bench.call("POST", f"{bench.stub.url}/hold")
    turns = {conversation: asyncio.create_task(talk(conversation)) for conversation in conversations}
    deadline = time.monotonic() + OPENING_SECONDS
    while time.monotonic() < deadline and not all(c in flowing or t.done() for c, t in turns.items()):
        await asyncio.sleep(0.1)
    held = [turns[conversation] for conversation in flowing if not turns[conversation].done()]
    await bench.call("POST", f"{bench.stub.url}/release")
    if failures := list(filter(None, await asyncio.gather(*turns.values(), return_exceptions=True))):
        print(f"{len(failures)} streams failed, the first with {failures[0]!r}", file=sys.stderr)
    return len(held), len(turns) - sum(turn.exception() is None for turn in held)


async def stored_sessions(bench: Bench) -> None:
    """Median time for a turn, a page of sessions and a refresh, with 1,000 and 100,000 sessions stored."""
    with ExitStack() as running:
        services = {}
        for name, count in (("few", 1000), ("many", 100_000)):
            home = bench.new_folder()
            with warmprefix(home, bench.stub) as service:
                await bench.run(service, bench.conversations(service, 1), 1)
            clone_sessions(home / DATABASE, bench.scaled(count) - 1)
            services[name] = running.enter_context(warmprefix(home, bench.stub))
            await bench.warm_up(services[name])
        for _, (name, service) in itertools.product(range(bench.rounds), services.items()):
            turns = await bench.run(service, bench.conversations(service, 4), bench.scaled(25))
            measures = {
                "turn_ms": turns.latency_ms(50),
                "list_ms": await _median_ms(bench, "GET", f"{service.urls[0]}/sessions?limit=100", 31),
                "refresh_ms": await _median_ms(bench, "POST", f"{service.urls[0]}/refresh", 5),
                "write_during_refresh_ms": await _slowest_write_during_refresh(bench, service.urls[0]),
            }
            bench.results.add("sessions", **{f"{name}_{measure}": ms for measure, ms in measures.items()})


async def _slowest_write_during_refresh(bench: Bench, url: str) -> float:
    """Writes follow each other for as long as a refresh takes, so one of them waits out its transaction."""
    slowest = []
    for _ in range(5):
        refresh, samples = asyncio.create_task(bench.call("POST", f"{url}/refresh")), []
        while not refresh.done():
            samples.append(await _median_ms(bench, "POST", f"{url}/sessions", 1))
        await refresh
        slowest.append(max(samples))
    return percentile(slowest, 50)


async def _median_ms(bench: Bench, method: str, url: str, times: int) -> float:
    samples = []
    for _ in range(times):
        started = time.perf_counter()
        await bench.call(method, url)
        samples.append(time.perf_counter() - started)
    return 1000 * percentile(samples, 50)


def clone_sessions(path: Path, copies: int) -> None:
    """Copy the one stored session's row under ascending ids, without its turns and log."""
    with closing(sqlite3.connect(path)) as database, database:
        columns = database.execute("PRAGMA table_info(sessions)").fetchall()
        # A primary key other than `id` is a row number, which SQLite assigns.
        kept = ", ".join(f'"{name}"' for _, name, _, _, _, key in columns if name != "id" and not key)
        database.execute(
            "WITH RECURSIVE copy(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < ?) "
            f"INSERT INTO sessions (id, {kept}) SELECT printf('ses_%020d', n), {kept} "
            "FROM copy, (SELECT * FROM sessions LIMIT 1)",
            (copies,),
        )
