"""Keeps the running MCP servers in step with the published profiles, on every replica."""

import asyncio
from contextlib import suppress

from app.errors import Problem
from app.services.profiles.service import Profiles
from app.services.tools.toolsets import Toolsets
from app.store import profiles
from app.store.database import Database

_CHECK_SECONDS = 30
_UNUSED_SECONDS = 120
"""How long an unused server runs on. Some sessions may be on a version that has servers of its own."""


class McpRoster:
    def __init__(self, database: Database, profiles: Profiles, toolsets: Toolsets) -> None:
        self._database = database
        self._profiles = profiles
        self._toolsets = toolsets

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            with suppress(Problem):  # the store has logged it, and the servers stay as they are
                await self.check()

    async def check(self) -> None:
        """Keep the MCP servers of each profile's current version running, and stop other idle ones."""
        heads = await self._database.read(profiles.heads)
        versions = [await self._profiles.version(name, head.current_version) for name, head in heads.items()]
        self._toolsets.warm_up(versions)
        await self._toolsets.pool.retire(_UNUSED_SECONDS)
