"""Keeps a streaming caller's connection alive while the walk goes on."""

import asyncio
from contextlib import suppress

from gateway.proxy.context import RequestContext
from gateway.proxy.headers import stream_headers

MAX_INTERVAL = 15.0


class Keepalive:
    """A timer, and only if that fires a task: most streams begin long before."""

    def __init__(self, exchange: RequestContext, after: float) -> None:
        self._exchange = exchange
        self._interval = min(after, MAX_INTERVAL)
        self._pending: asyncio.TimerHandle | asyncio.Task[None] = asyncio.get_running_loop().call_later(
            after, self._start
        )

    def stop(self) -> None:
        self._pending.cancel()

    def _start(self) -> None:
        self._pending = asyncio.create_task(self._run())

    async def _run(self) -> None:
        exchange = self._exchange
        with suppress(ConnectionError):
            await exchange.caller.open(stream_headers(exchange))
            exchange.caller.write(b": keep-alive\n\n")
            while True:
                await asyncio.sleep(self._interval)
                exchange.caller.write(exchange.wire.keepalive)
