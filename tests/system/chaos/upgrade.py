"""A rolling upgrade of two replicas under load, to a next release that has one more migration."""

import asyncio
import itertools
import re
import shutil
import threading
import time
from contextlib import AsyncExitStack

import aiohttp
import psycopg

from app.simulator import Reply
from app.store.schema import HEAD
from tests.support.parity import divergence
from tests.support.postgres import Postgres
from tests.support.process import ROOT, ServiceProcess
from tests.system.chaos.balancer import Balancer
from tests.system.chaos.faults import until
from tests.system.chaos.provider import Provider
from tests.system.chaos.talkers import KINDS, MODEL, SYSTEM, Talkers

NEXT = f"{int(HEAD) + 1:04}"
MIGRATION = f'''
import sqlalchemy as sa
from alembic import op

revision = "{NEXT}"
down_revision = "{HEAD}"


def upgrade():
    for table in ("sessions", "turns", "calls"):
        op.add_column(table, sa.Column("mood", sa.Text, nullable=False, server_default="calm"))
    session = sa.ForeignKey("sessions.id", ondelete="CASCADE")
    op.create_table("moods", sa.Column("session_id", sa.Text, session, index=True))
'''
PROFILE = """
model = "{model}"

[provider]
kind = "anthropic"
base_url = "{url}"
retries = 0

[cache]
min_tokens = 0

[relay]
"""


def next_release(folder):
    """Copy the package, and add a migration to it as CONTRIBUTING.md says."""
    store = shutil.copytree(ROOT / "app", folder / "app") / "store"
    (store / f"migrations/versions/{NEXT}_moods.py").write_text(MIGRATION)
    source = (store / "schema.py").read_text()
    for name, value in (("HEAD", NEXT), ("OLDEST", HEAD)):
        source = re.sub(rf"(?m)^{name} = .*", f'{name} = "{value}"', source)
    (store / "schema.py").write_text(source)
    return folder


def _text_of(request):
    return re.findall(r"Message-\d+\.", request.last_text)[-1]


class Upgrade:
    def __init__(self, plan, provider, balancer, talkers):
        self._plan, self._balancer, self._talkers = plan, balancer, talkers
        self._gates = {}
        provider.simulator.responder = self._respond

    def _respond(self, request):
        text = _text_of(request)
        return Reply(f"You said {text}", chunks=3, gate=self._gates.pop(text, None))

    async def replace(self, replica, root):
        """Stop a replica that has a long reply of each kind under way, and start the release in `root`."""
        await self.let_run()
        gate = threading.Event()
        async with asyncio.TaskGroup() as held:
            for kind in KINDS:
                while await self._hold(kind, gate, held) != replica.url:
                    pass
            replica.terminate()
            await asyncio.sleep(self._plan.shutdown_delay + self._plan.long_reply_seconds)
            gate.set()
        assert await asyncio.to_thread(replica.wait) == 0, "a replica did not stop cleanly"
        replica.root = root
        await asyncio.to_thread(replica.start)

    async def let_run(self):
        """Wait until the balancer uses both replicas, and every client has had some replies."""
        await until(lambda: len(self._balancer.ready) == 2, "both replicas to be ready")
        answered, failures = self._talkers.answered, self._talkers.failures
        enough = {kind: answered[kind] + self._plan.turns // 30 for kind in KINDS}
        await until(lambda: failures or all(answered[kind] >= enough[kind] for kind in KINDS), "more replies")

    async def _hold(self, kind, gate, tasks):
        """Start a conversation whose first reply waits at the provider, and return its replica."""
        texts = [self._talkers.new_text() for _ in range(2)]
        self._gates[texts[0]] = gate
        task = tasks.create_task(self._talkers.converse(kind, texts))
        await until(lambda: texts[0] not in self._gates or task.done(), "a request to reach the provider")
        return self._balancer.routed.get(texts[0])


async def upgrade(plan, folder):
    """Return the figures, and the guarantees that were broken."""
    began, profile, later = time.monotonic(), folder / "home/profiles/default", next_release(folder / "next")
    async with AsyncExitStack() as stack:
        provider = await stack.enter_async_context(Provider(0, 0).serving())
        profile.mkdir(parents=True)
        (profile / "profile.toml").write_text(PROFILE.format(model=MODEL, url=provider.url))
        (profile / "SOUL.md").write_text(SYSTEM)
        url = stack.enter_context(Postgres(fsync=True)).new_database()
        settings = {
            "database_url": url,
            "shutdown_delay_seconds": plan.shutdown_delay,
            "log_level": "WARNING",
        }
        first, second = replicas = [
            stack.push(ServiceProcess(folder / "home", folder / f"{n}.log", **settings)) for n in range(2)
        ]
        await asyncio.gather(*(asyncio.to_thread(replica.start) for replica in replicas))
        balancer = await stack.enter_async_context(Balancer([first.url, second.url]).serving())
        await until(lambda: balancer.ready, "a replica to be ready")

        talkers = Talkers(await stack.enter_async_context(aiohttp.ClientSession()), balancer.url)
        rolling = Upgrade(plan, provider, balancer, talkers)
        async with asyncio.TaskGroup() as tasks:
            for kind in KINDS * plan.talkers_of_a_kind:
                tasks.create_task(talkers.keep_talking(kind))
            await rolling.replace(first, later)
            after_migration = len(balancer.routed)
            await rolling.replace(second, ROOT)  # this release starts again, on the next one's schema
            await rolling.let_run()
            mixed = dict(itertools.islice(balancer.routed.items(), after_migration, None))
            await rolling.replace(second, later)
            await rolling.let_run()
            talkers.busy = False

        with psycopg.connect(url) as database:
            [(schema,)] = database.execute("SELECT version_num FROM alembic_version")
            causes = [cause for (cause,) in database.execute("SELECT cause FROM calls")]
            [(sessions,)] = database.execute("SELECT count(*) FROM sessions")

    requests = provider.simulator.requests
    conversations = [texts for texts in talkers.conversations if texts]
    on_both = sum({mixed.get(text) for text in texts} >= {first.url, second.url} for texts in conversations)
    logged = [record for replica in replicas for record in replica.records]
    gave_way = [record for record in logged if "the migration gave way" in record["message"]]
    faults = {
        "failed requests": talkers.failures,
        "breaks in the simulator's record": _breaks(conversations, requests),
        "breaks in the database": [cause for cause in causes if cause],
        "other warnings and errors logged": [record for record in logged if record not in gave_way],
    }
    signs = {
        "the database was migrated": schema == NEXT,
        "a conversation went between the two releases": on_both,
        "each conversation kept one session": sessions == len(conversations),
        "each request was sent once and booked once": len(requests)
        == len(causes)
        == talkers.answered.total(),
    }
    violations = [
        *(f"{what}: {found[:5]}" for what, found in faults.items() if found),
        *(f"there is no sign that {sign}" for sign, seen in signs.items() if not seen),
    ]
    return {
        "requests answered": f"{talkers.answered.total()} {dict(talkers.answered)}",
        "conversations": len(conversations),
        "of them, served by both releases in turn": on_both,
        "times that the migration gave way": len(gave_way),
        **{what: len(found) for what, found in faults.items()},
        "seconds": round(time.monotonic() - began),
    }, violations


def _breaks(conversations, requests):
    """Return the texts whose request changed the one before, or read less of it than all from the cache."""
    by_text = {_text_of(request): request for request in requests}
    return [
        _text_of(later)
        for texts in conversations
        for earlier, later in itertools.pairwise(map(by_text.get, texts))
        if divergence(earlier, later) or later.cached_tokens < earlier.input_tokens
    ]
