"""Defaults of Python and the operating system that do not suit a proxy."""

import asyncio
import ctypes
import gc
import resource
import sys
from contextlib import suppress
from time import thread_time

from gateway.apis.resent import stretches
from gateway.apis.tools import tool_lists
from gateway.core.offload import lull
from gateway.settings.server import TableSizes

COLLECT_EVERY = 1.0  # seconds at least
COLLECTING_SHARE = 0.002  # of the time at most, since a pass over thousands of open streams holds them all up
LONGEST_DELAY = 3.0  # seconds that a pass waits for large work to end, whose many objects would make it long
MOST_GARBAGE = 10_000  # objects for one pass to free, whatever share of the time that takes
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def tune(sizes: TableSizes) -> None:
    """Sets this process up for serving."""
    tool_lists.bound = sizes.tool_lists
    stretches.bound = sizes.histories
    _raise_file_limit()
    _keep_buffers()
    sys.setswitchinterval(0.0005)  # beside a busy thread, the loop waits this long after each system call
    gc.set_threshold(4000, 1, 1000)  # short passes over new objects. `collect_garbage` makes the full ones


async def collect_garbage() -> None:
    """Frees reference cycles by the clock, for good.

    Python decides when to collect by counting objects. A call has few of those and many bytes, so the calls that
    ended in a cycle could hold gigabytes before it looked.
    """
    pause = COLLECT_EVERY
    while True:
        await asyncio.sleep(pause)
        await lull(LONGEST_DELAY)
        began = thread_time()
        freed = gc.collect() if gc.isenabled() else 0  # it is not while litellm loads
        pause = next_pause(pause, thread_time() - began, freed)


def next_pause(pause: float, took: float, freed: int) -> float:
    """The seconds until the next pass. Its time alone cannot say, since a longer wait leaves more to free."""
    return max(COLLECT_EVERY, min(took / COLLECTING_SHARE, pause * MOST_GARBAGE / max(freed, 1)))


def _raise_file_limit() -> None:
    """Allows more open files. Each call holds two sockets, and many systems start a process with room for 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(65536, hard) if hard > 0 else 65536
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _keep_buffers() -> None:
    """Stops glibc giving each long body's memory back to the kernel, and paying for its pages on the next call."""
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 32 << 20)
