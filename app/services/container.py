"""The core with every feature plugged into it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from app.errors import ShuttingDown, StoreUnavailable
from app.services.access import Access
from app.services.chat import ChatCompletions
from app.services.console.insights import Insights
from app.services.console.playground import Playground
from app.services.core import Core
from app.services.data.erasure import Eraser
from app.services.data.imports import Importer
from app.services.idle.advice import Advisor
from app.services.idle.pings import Pings
from app.services.idle.service import IdleSessions
from app.services.learning import Learning
from app.services.page_chats.service import PageChats
from app.services.plugins import Plugins
from app.services.refresh.guarded.service import GuardedRollouts
from app.services.refresh.service import Refreshes
from app.services.rehearsals.service import Rehearsals
from app.services.relay.savings import Savings
from app.services.relay.service import Relay
from app.services.titles.service import Titles
from app.services.turns.attachments import Attachments
from app.services.warming.service import Warmings
from app.store import insights

logger = logging.getLogger(__name__)


class Services(Core):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._stopping = False
        self.access = Access(self)
        self.attachments = Attachments(self.database, self.turns, self.settings)
        self.warmings = Warmings(self)
        self.page_chats = PageChats(self, self.attachments, self.warmings)
        self.refreshes = Refreshes(self)
        self.guarded = GuardedRollouts(self, self.refreshes)
        self.rehearsals = Rehearsals(self)
        pings = Pings(self)
        self.idle = IdleSessions(self, pings)
        self.advisor = Advisor(self)
        self.learning = Learning(self)
        self.titles = Titles(self)
        self.plugins = Plugins(self, self.learning)
        self.importer = Importer(self)
        self.eraser = Eraser(self, self.learning.memories)
        self.chat = ChatCompletions(self)
        self.relay = Relay(self, pings)
        self.savings = Savings(self)
        self.insights = Insights(self, self.savings)
        self.playground = Playground(self, self.warmings)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Publish the profiles and run the background work. On the way out, let running turns finish."""
        self.profiles.sources.edits.serving = True
        versions = await self.profiles.defaults()
        for version in versions:
            if self.targets.lacks_provider(version.config):
                logger.warning(
                    "profile %s has no provider, so it runs on the simulator. For a real model, set "
                    "OPENAI_BASE_URL, ANTHROPIC_API_KEY or OPENAI_API_KEY, or give it a [provider].",
                    version.profile,
                )
        self.toolsets.warm_up(versions)
        self.relay.profiles.remember(versions)
        tasks = [asyncio.create_task(work()) for work in self.background]
        try:
            yield
        finally:
            await self.drain()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.ledger.flush()

    def fail_readiness(self) -> None:
        """Tell load balancers to turn away. All other requests are still served."""
        self._stopping = True

    async def drain(self) -> None:
        """Take no new turns or relayed requests, and wait for those under way."""
        self.fail_readiness()
        await asyncio.gather(self.turns.drain(), self.warmings.drain(), self.relay.drain())

    async def check_ready(self) -> None:
        if self._stopping:
            raise ShuttingDown
        await self.database.probe()

    async def observe(self) -> None:
        """Update the gauges that come from the database. A scrape must still answer when that is down."""
        with suppress(StoreUnavailable, TimeoutError):
            async with asyncio.timeout(1):
                for profile, epoch in (await self.database.read(insights.newest_epochs)).items():
                    self.metrics.add_profile(profile)
                    self.metrics.epoch.labels(profile).set(epoch)
                await self.guarded.observe()
                await self.refreshes.progress.observe()

    async def aclose(self) -> None:
        await self.toolsets.pool.aclose()
        await self.transport.aclose()
        await asyncio.to_thread(self.database.close)
