"""Runs work on a large input in a thread, so that other calls get their turn on the event loop.

A thread costs more than most work does, so size decides where it can. Between SMALL and LARGE it cannot: the same bytes
may be a few long texts or a great many short turns. There the work is timed, and a tenant is in one of three states:

    usual     Its work runs on the loop, timed by the wall clock, which is cheap to read.
    suspect   Some was SLOW by the wall clock, as any can be on a busy machine. It is now timed by the CPU's clock.
    slow      Some was SLOW by the CPU's clock. It goes to a thread.

The last two lapse after SLOW_FOR seconds with no slow work.
"""

import asyncio
import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from time import monotonic, thread_time
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from gateway.core.shares import current_tenant

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

SMALL = 16 * 1024  # bytes
LARGE = 1024 * 1024
SLOW = 0.005  # seconds of CPU. An agent's call takes a twentieth of this, and a megabyte of tiny turns six times it
SLOW_FOR = 10.0  # seconds
_LOOK_EVERY = 0.05

_threads = ThreadPoolExecutor(2, "large")  # more would get no more done, and the loop waits for each in turn
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # so that no tenant has both threads
# By tenant.
_suspect_until: dict[str, float] = {}
_slow_until: dict[str, float] = {}


class _Collections:
    """The CPU time that the garbage collector has taken. It runs inside any call's work, which is not to blame."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._began = 0.0
        gc.callbacks.append(self._note)

    def _note(self, phase: str, _: object) -> None:
        if phase == "start":
            self._began = thread_time()
        else:
            self.seconds += thread_time() - self._began


_collections = _Collections()


async def offload(size: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Calls `work` on an input of `size` bytes, at once or in a thread."""
    if size <= SMALL:
        return work(*arguments)
    tenant = current_tenant.get()
    now = monotonic()
    if size <= LARGE and _slow_until.get(tenant, 0) < now:
        if _suspect_until.get(tenant, 0) > now:
            return _timed(thread_time, _slow_until, tenant, work, arguments)
        return _timed(monotonic, _suspect_until, tenant, work, arguments)
    if size > LARGE:
        job = partial(work, *arguments)
    else:
        job = partial(_timed, thread_time, _slow_until, tenant, work, arguments)
    async with _turns.setdefault(tenant, asyncio.Lock()):
        return await asyncio.get_running_loop().run_in_executor(_threads, copy_context().run, job)


async def lull(longest: float) -> None:
    """Waits until no work is in a thread or in line for one, but for no more than `longest` seconds."""
    until = monotonic() + longest
    while _turns and monotonic() < until:
        await asyncio.sleep(_LOOK_EVERY)


def _timed(
    clock: Callable[[], float],
    marks: dict[str, float],
    tenant: str,
    work: Callable[[*Arguments], T],
    arguments: tuple[*Arguments],
) -> T:
    """Calls `work`, and marks the tenant for a while if that is slow by this clock."""
    began = clock() - _collections.seconds
    try:
        return work(*arguments)
    finally:
        if clock() - _collections.seconds - began > SLOW:
            marks[tenant] = monotonic() + SLOW_FOR
