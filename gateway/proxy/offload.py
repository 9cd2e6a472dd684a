"""Work whose time grows with its input. Past `LARGE` it goes to a thread, so that other calls get their turn."""

import asyncio
import gc
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, TypeVarTuple

from gateway.apis.body import Body
from gateway.apis.outline import LARGE

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_FREED_AT_ONCE = 1000
_threads = ThreadPoolExecutor(2, "large")  # more would get no more done, and the loop waits for each in turn


async def offload(size: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    if size <= LARGE:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)


def free_aside(body: Body) -> None:
    """Freeing a million values is one long call, unless they are held and let go a few at a time."""
    if body.size > LARGE:
        soon = asyncio.get_running_loop().call_soon_threadsafe  # a finalizer may run while `submit` holds its lock
        weakref.finalize(body, soon, _threads.submit, _take_apart, [vars(body)]).atexit = False


def _take_apart(held: list[Any]) -> None:
    while held:
        value = held.pop()
        if type(value) is list and len(value) > _FREED_AT_ONCE:
            held += (value[start : start + _FREED_AT_ONCE] for start in range(0, len(value), _FREED_AT_ONCE))
        elif type(value) in (list, dict):
            held += filter(gc.is_tracked, gc.get_referents(value))  # those that hold others in turn
