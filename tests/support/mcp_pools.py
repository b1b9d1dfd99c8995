"""Fixtures for tests that use the pool of MCP connections directly."""

import asyncio
import os

import pytest

from app.services.tools.mcp.pool import McpPool

PATIENCE = 60
ENVIRON = {"PATH": os.environ["PATH"], "STEERED_SECRET": "s3cret", "ANTHROPIC_API_KEY": "provider-key"}


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
async def pool(tmp_path):
    (tmp_path / "profiles/p").mkdir(parents=True)
    pool = McpPool(ENVIRON, tmp_path)
    yield pool
    await pool.aclose()


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (await result if asyncio.iscoroutine(result := condition()) else result):
            await asyncio.sleep(0.02)


async def offers(pool, config, *names):
    return [each.name for each in await pool.tools("p", "s", config, PATIENCE) or ()] == list(names)
