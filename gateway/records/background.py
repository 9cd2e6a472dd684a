"""Work that goes on beside the calls."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

import structlog

from gateway.core.errors import GatewayError

log = structlog.get_logger()


async def repeat(job: Callable[[], Awaitable[None]], pause: float, *, first: float | None = None) -> None:
    """Runs the job after each pause, whatever became of it the last time."""
    await asyncio.sleep(pause if first is None else first)
    while True:
        try:
            with suppress(GatewayError):  # the store has logged why it is away
                await job()
        except Exception as error:
            log.error("job_failed", job=getattr(job, "func", job).__qualname__, error=type(error).__name__)
        await asyncio.sleep(pause)


async def stop(tasks: Collection[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
