"""Keeps work on large input off the event loop."""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from app.services.runtime.in_flight import paced

P = ParamSpec("P")
T = TypeVar("T")

LIGHT_BYTES = 64 * 1024


async def off_loop(size: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `work` on `size` bytes in a thread, or right here if they are too few to be worth the hop."""
    if size <= LIGHT_BYTES:
        return work(*args, **kwargs)
    async with paced():
        return await asyncio.to_thread(work, *args, **kwargs)
