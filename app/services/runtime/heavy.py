"""Keeps work on large input off the event loop."""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

LIGHT_BYTES = 64 * 1024


async def off_loop(size: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `work` on `size` bytes in a thread, or right here if they are too few to be worth the hop."""
    return work(*args, **kwargs) if size <= LIGHT_BYTES else await asyncio.to_thread(work, *args, **kwargs)
