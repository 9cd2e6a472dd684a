"""Runs work on a large input in a thread, so that other calls get their turn on the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

LARGE = 1024 * 1024  # bytes

_threads = ThreadPoolExecutor(2, "large")  # more would get no more done, and the loop waits for each in turn


async def offload(size: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Calls `work`: at once for an input of up to LARGE bytes, and in a thread for a larger one."""
    if size <= LARGE:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)
