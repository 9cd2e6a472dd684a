"""Work whose time grows with its input. Past `LARGE` it goes to a thread, so that other calls get their turn."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from gateway.wire.outline import LARGE

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_threads = ThreadPoolExecutor(2, "large")  # more would get no more done, and the loop waits for each in turn


async def aside(size: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    if size <= LARGE:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)
