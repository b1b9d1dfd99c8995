"""How many bytes the database keeps for agents on /v1, and for a fork: `python -m benchmarks.storage`.

It exits with 1 if a figure misses its target.
"""

import argparse
import random
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from app.simulator import Call, Reply
from tests.support.chat_client import Client, result, tool, user
from tests.support.postgres import Postgres
from tests.support.servers import Loop
from tests.support.world import World, ok

OUTPUT_BYTES = 4400
MOST_TIMES = 4
MOST_FORK_BYTES = 20_000
Habit = Callable[[Client, int], None]
"""What a client does to its history before it sends each round."""


def plain(client: Client, number: int) -> None:
    pass


def regenerates(client: Client, number: int) -> None:
    ok(client.post())


def clears_old_output(client: Client, number: int) -> None:
    results = [message for message in client.history if message["role"] == "tool"]
    for message in results[:-3]:
        message["content"] = "[cleared]"


def rewrites_its_first_message(client: Client, number: int) -> None:
    client.history[0] = user(f"Fix the build. {number} steps are done.")


HABITS = (plain, regenerates, clears_old_output, rewrites_its_first_message)


def stored_bytes(world: World) -> int:
    """The pages that are in use in every table and index."""
    database = world.services.database
    if database.sqlite:
        [(size,)] = world.sql(
            """SELECT (page_count - freelist_count) * page_size
               FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        )
        return int(size)
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        tables = connection.exec_driver_sql("SELECT relname FROM pg_stat_user_tables").scalars()
        connection.exec_driver_sql(f"VACUUM FULL {', '.join(tables)}")
        sizes = "SELECT SUM(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return int(connection.exec_driver_sql(sizes).scalar_one())


def of_an_agent(world: World, habit: Habit, rounds: int, name: str | None = None) -> float:
    """Stored bytes for each byte of tool output, which is random and so cannot be compressed."""
    world.profile(kind="openai-compatible", provider="context_window = 10_000_000")
    world.sim.context_window = 10_000_000
    world.sim.responder = lambda request: Reply(calls=[Call("read")])
    noise, client = random.Random(0), Client(world, name=name, tools=[tool("read")])
    client.send(user("Fix the build."))
    before = stored_bytes(world)
    for number in range(rounds):
        output = noise.randbytes(OUTPUT_BYTES // 2).hex()
        client.history.append(result(client.history[-1]["tool_calls"][0], output))
        habit(client, number)
        client.send()
        assert output.encode() in world.last.body
    return (stored_bytes(world) - before) / (rounds * OUTPUT_BYTES)


def of_a_fork(world: World, messages: int) -> float:
    """Stored bytes for each fork of a session of 1 MB: the mean of ten, since a database grows by pages."""
    noise = random.Random(0)
    history = [
        {"role": ("user", "assistant")[number % 2], "content": noise.randbytes(500_000 // messages).hex()}
        for number in range(messages)
    ]
    world.profile(provider="context_window = 10_000_000")
    world.sim.context_window = 10_000_000
    client = Client(world)
    client.history += history
    client.send(user("Go on."))
    [(session,)] = world.sql("SELECT id FROM sessions")
    before = stored_bytes(world)
    forks = [ok(world.http.post(f"/sessions/{session}/fork"), 201)["id"] for _ in range(10)]
    assert world.messages(forks[0]) == world.messages(session)
    return (stored_bytes(world) - before) / len(forks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--name", help="Send this as X-Session-Id.")
    given = parser.parse_args()
    agent = partial(of_an_agent, rounds=given.rounds, name=given.name)
    cases = [
        (f"{habit.__name__}, times its content", partial(agent, habit=habit), MOST_TIMES) for habit in HABITS
    ]
    cases += [
        (f"fork of {count} messages, bytes", partial(of_a_fork, messages=count), MOST_FORK_BYTES)
        for count in (4, 5000)
    ]
    missed = False

    with ExitStack() as stack:
        loop = Loop()
        postgres = stack.enter_context(Postgres()) if given.database == "postgresql" else None
        for title, measure, most in cases:
            with tempfile.TemporaryDirectory() as home:
                url = postgres.new_database() if postgres else f"sqlite:///{home}/warmprefix.db"
                with closing(World(loop, Path(home), url)) as world:
                    world.sim.requests = deque(maxlen=1)  # all the requests together would fill the memory
                    figure = measure(world)
            missed |= figure > most
            print(f"{title}: {figure:,.2f}, {'MISSES' if figure > most else 'meets'} {most:,}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
