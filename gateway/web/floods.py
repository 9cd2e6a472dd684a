"""Has one tenant's burst of requests begin a few at a time, so that another's call need not wait for all of it."""

import asyncio
from collections import deque
from typing import NamedTuple

AT_ONCE = 8  # of a tenant's requests, in one turn of the event loop
LONG_LINE = 64  # requests, beyond which a burst is a flood
AT_ONCE_IN_FLOOD = 2  # another tenant's call takes a dozen turns, so these must be short
MOST_PUT_OFF = 512  # of a tenant's requests, while its connections keep coming
LONGEST_PUT_OFF = 0.1  # seconds. Callers that connect anew for each call never stop coming


class _Waiting(NamedTuple):
    since: float
    turn: asyncio.Future[None]


class Floods:
    """The requests that each tenant has begun in this turn of the event loop, and those that wait for a later one.

    The loop accepts only a few connections a turn. So a tenant's turn lasts, within bounds, while its new
    connections keep coming, and whoever is behind them in the listener's queue waits only for them to be accepted.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._begun: dict[str | None, int] = {}  # by tenant, and under None for callers with no key
        self._lines: dict[str | None, deque[_Waiting]] = {}
        self._connecting: set[str | None] = set()

    def turn_for(self, tenant: str | None, *, is_new: bool) -> asyncio.Future[None] | None:
        """What a request must wait for, if anything. `is_new` says that it is its connection's first."""
        if not self._begun:
            self._loop.call_soon(self._next_turn)
        if is_new:
            self._connecting.add(tenant)
        begun = self._begun.get(tenant, 0)
        if begun < AT_ONCE:
            self._begun[tenant] = begun + 1
            return None
        turn = self._loop.create_future()
        self._lines.setdefault(tenant, deque()).append(_Waiting(self._loop.time(), turn))
        return turn

    def _next_turn(self) -> None:
        self._begun = {tenant: self._begun[tenant] for tenant in self._connecting}
        for tenant, line in list(self._lines.items()):
            is_overdue = len(line) > MOST_PUT_OFF or self._loop.time() - line[0].since >= LONGEST_PUT_OFF
            if tenant not in self._connecting or is_overdue:
                self._begun[tenant] = AT_ONCE
                is_flood = LONG_LINE < len(line) <= MOST_PUT_OFF
                for _ in range(AT_ONCE_IN_FLOOD if is_flood else min(AT_ONCE, len(line))):
                    if not (turn := line.popleft().turn).cancelled():
                        turn.set_result(None)
                if not line:
                    del self._lines[tenant]
        self._connecting.clear()
        if self._begun:
            self._loop.call_soon(self._next_turn)
