"""One fault run on one kind of database."""

import asyncio
import time
from contextlib import AsyncExitStack

import aiohttp

from tests.support.mcp import SteeredServer
from tests.support.postgres import PgBouncer, Postgres
from tests.support.process import ServiceProcess
from tests.system.chaos.clients import Clients
from tests.system.chaos.disk import Disk
from tests.system.chaos.faults import Faults
from tests.system.chaos.judge import Judge
from tests.system.chaos.provider import FAULTS, TIMEOUT_SECONDS, Provider
from tests.system.chaos.shoppers import Shoppers

PROFILE = """
model = "claude-sonnet-5-5"
toolsets = ["tools"]

[mcp.tools]
url = "{tools}"

[provider]
kind = "anthropic"
base_url = "{url}"
timeout = {timeout}
retries = 1
max_output_tokens = 200
context_window = 1800

[cache]
min_tokens = 0
"""
POOL_SIZE = 6
"""PgBouncer's connections to the server, for the 22 that two replicas open to it."""
SHOPPED = ("order: cancelled", "regenerate: completed", "edit: turn_has_effects")


async def run(plan, database, seed, folder):
    """The figures, and the guarantees that were broken."""
    began, profile = time.monotonic(), folder / "home/profiles/default"
    async with AsyncExitStack() as stack:
        provider = await stack.enter_async_context(Provider(plan.provider_fault_share, seed).serving())
        tools = SteeredServer(folder / "tools")
        addresses = {"url": provider.url, "tools": stack.enter_context(tools.over_http())}
        profile.mkdir(parents=True)
        (profile / "profile.toml").write_text(PROFILE.format(timeout=TIMEOUT_SECONDS, **addresses))
        (profile / "SOUL.md").write_text("You are terse.\n")

        if database != "sqlite":
            storage = stack.enter_context(Postgres(fsync=True))
            url, count = storage.new_database(), 2
            if database == "pgbouncer":
                # By default it would wait 15 s before it tried a restarted server again.
                url = stack.enter_context(PgBouncer(storage, POOL_SIZE, server_login_retry=1)).url(url)
        else:
            storage = stack.enter_context(Disk(folder / "disk"))
            url, count = f"sqlite:///{storage.folder}/warmprefix.db", 1
        settings = {
            "database_url": url,
            "lease_seconds": plan.lease_seconds,
            "database_timeout": f"{2 * plan.lease_seconds}s",
            "log_level": "WARNING",
        }
        replicas = [ServiceProcess(folder / "home", folder / f"{n}.log", **settings) for n in range(count)]
        for replica in replicas:
            stack.push(replica)
        await asyncio.gather(*(asyncio.to_thread(replica.start) for replica in replicas))

        timeout = aiohttp.ClientTimeout(total=5 * plan.lease_seconds + 2 * TIMEOUT_SECONDS)
        http = await stack.enter_async_context(aiohttp.ClientSession(timeout=timeout))
        clients = Clients(http, [replica.url for replica in replicas], plan, seed)
        faults = Faults(plan, seed, replicas=replicas, clients=clients, provider=provider, storage=storage)
        shoppers = Shoppers(clients, seed)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(faults.inflict(plan.faults(database, seed)))
            tasks.create_task(faults.keep_refreshing(profile / "SOUL.md"))
            for _ in range(plan.clients):
                tasks.create_task(clients.converse())
            for _ in range(plan.shoppers):
                tasks.create_task(shoppers.shop())

        transcripts = await _one_more_turn_each(clients, plan.clients)
        await asyncio.sleep(plan.lease_seconds + 1.5)  # for the last holds of the dead to be cleared away
        requests = provider.simulator.requests
        judge = Judge(url, clients.acknowledged, transcripts, shoppers.transcripts, requests, tools.calls)
    judge.weigh()

    errors = [r for replica in replicas for r in replica.records if r["level"] in ("ERROR", "CRITICAL")]
    signs = {
        "a turn lost its lease": judge.figures["turns failed by a lost lease"],
        "a refresh broke the cache": judge.figures["causes"].get("system_prompt_rebuild"),
        "a history was compacted": judge.figures["causes"].get("compression"),
        "the server ran a tool": judge.figures["server tool calls run"],
        "a warming succeeded": clients.warmings["warmed"],
        **{
            f"a warming met the {fault} in mid-call": faults.warmings.hit[fault]
            for fault in ("kill", "outage")
        },
        "a client answered a call": any(turn.text.startswith("Answer") for turn in clients.acknowledged),
        **{f"a shopper met {outcome!r}": shoppers.outcomes[outcome] for outcome in SHOPPED},
        **{f"the provider's fault {kind!r} struck": provider.faults[kind] for kind in FAULTS},
    }
    violations = [
        *judge.violations,
        *(f"the service logged an error: {error}" for error in errors[:5]),
        *(f"the run proves too little: no sign that {sign}" for sign, seen in signs.items() if not seen),
    ]
    return {
        "faults": dict(faults.done),
        **({"full disk by": storage.method} if database == "sqlite" else {}),
        "provider faults": dict(provider.faults),
        "retries by clients": dict(clients.setbacks),
        "shoppers' requests": dict(sorted(shoppers.outcomes.items())),
        **faults.warmings.figures,
        "sessions": len(clients.sessions),
        **judge.figures,
        "errors logged": len(errors),
        "seconds": round(time.monotonic() - began),
    }, violations


async def _one_more_turn_each(clients, at_once):
    """A session that still takes a turn is not stuck. Returns the transcripts."""
    transcripts, left = {}, list(clients.sessions)

    async def visit():
        while left:
            session_id = left.pop()
            await clients.say(session_id, clients.new_text())
            page = await clients.call("GET", f"/sessions/{session_id}/messages?limit=1000")
            transcripts[session_id] = page["data"]

    await asyncio.gather(*(visit() for _ in range(at_once)))
    return transcripts
