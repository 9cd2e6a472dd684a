"""Work that goes on beside the calls."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

import structlog

from gateway.core.errors import GatewayError

log = structlog.get_logger()


async def repeat(job: Callable[[], Awaitable[None]], pause: float, *, first: float | None = None) -> None:
    """Runs the job after each pause, whatever became of it the last time. `first` is the first pause, if it differs."""
    await asyncio.sleep(pause if first is None else first)
    while True:
        try:
            with suppress(GatewayError):  # a store that is away has logged why, and a busy one is tried again
                await job()
        except Exception as error:
            function = getattr(job, "func", job)  # a partial has no name of its own
            log.error("job_failed", job=function.__qualname__, error=type(error).__name__)
        await asyncio.sleep(pause)


async def stop(tasks: Collection[asyncio.Task[None]]) -> None:
    """Cancels the tasks, and waits for them to end."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
