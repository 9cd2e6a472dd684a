"""Keeps the calls of a busy process in step.

Writing to a socket runs enough of the kernel to leave the processor's caches cold for the next call's Python. So a call
gives way just before it sends its reply. The calls that are ready together then do all their Python, and then all their
writes. Their requests are in step already, since they have waited for the same sync of the journal. Giving way at more
places costs more turns of the loop than it saves.
"""

from collections.abc import Generator
from types import coroutine


@coroutine
def give_way() -> Generator[None, None, None]:
    """Lets every call that is ready run first. It is `asyncio.sleep(0)` without that one's two frames."""
    yield
