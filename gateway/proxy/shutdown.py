"""What becomes of the calls in flight when the gateway stops."""

import asyncio

from gateway.proxy.errors import GRACE_OVER
from gateway.proxy.services import Services

_ENDING_TIME = 1.0  # seconds, for a call that is cut short to be recorded and to tell its caller


async def drain(services: Services) -> None:
    """Lets calls finish within the grace period, and ends the rest with an error."""
    services.draining = True
    calls = [task for task in services.in_flight if task]
    if not calls:
        return
    _, late = await asyncio.wait(calls, timeout=services.snapshot.settings.server.grace)
    for task in late:
        task.cancel(GRACE_OVER)
    await asyncio.wait(calls, timeout=_ENDING_TIME)
