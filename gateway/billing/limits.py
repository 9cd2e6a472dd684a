"""Limits on requests and tokens in any sixty seconds, and on calls at once.

All three are holds on counters. A call's place is given back when it ends, and its request and tokens a minute later.
"""

import asyncio
import time
from collections import defaultdict, deque
from math import ceil

from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.money import Account
from gateway.state import State
from gateway.state.counters import Counter, Reservation

WINDOW = 60.0
_STEP = 0.25  # calls this close together leave the window together
_KEEP = 3600
_UNITS = {"rpm": "requests a minute", "tpm": "tokens a minute", "concurrency": "calls at once"}


class _Step(Struct):
    ends: float
    taken: defaultdict[Counter, int]
    ended: bool = False


class Ticket(Struct, frozen=True):
    places: list[Reservation]
    tokens: list[Reservation]
    step: _Step


class Limiter:
    def __init__(self, state: State) -> None:
        self._counters = state.counters
        self._by_account: dict[tuple[str, str], tuple[Counter, ...]] = {}  # one entry for each account with limits
        self._steps: deque[_Step] = deque()

    async def admit(self, accounts: tuple[Account, ...], tokens: int, now: float) -> Ticket:
        """`tokens` is an estimate, which `release` corrects."""
        while self._steps and self._steps[0].ends <= now:
            self._end(self._steps[0])
        requests: list[Reservation] = []
        estimates: list[Reservation] = []
        places: list[Reservation] = []
        for account in accounts:
            if limits := account.limits:
                rpm, tpm, concurrency = self._counters_of(account)
                if limits.rpm is not None:
                    requests.append((rpm, 1, limits.rpm))
                if limits.tpm is not None:
                    estimates.append((tpm, max(tokens, 1), limits.tpm))
                if limits.concurrency is not None:
                    places.append((concurrency, 1, limits.concurrency))
        reservations = requests + estimates + places
        if reservations and not await self._counters.hold(reservations):
            raise self._refusal(accounts, reservations, now)
        step = self._step(now)
        for counter, amount, _ in requests + estimates:
            step.taken[counter] += amount
        return Ticket(places, estimates, step)

    def release(self, ticket: Ticket, tokens_used: int) -> None:
        step = ticket.step
        for counter, estimate, _ in ticket.tokens:
            change = max(tokens_used, 0) - estimate
            if ticket.step.ended:  # a call of over a minute: what its estimate missed counts from now
                change, step = max(change, 0), self._step(max(time.time(), ticket.step.ends))
            step.taken[counter] += change
            counter.held += change
            self._counters.publish((counter,))
        self._counters.release(ticket.places)

    def _counters_of(self, account: Account) -> tuple[Counter, ...]:
        owner = (account.tenant, account.agent)
        if owner not in self._by_account:
            self._by_account[owner] = tuple(Counter(f"{name}:{owner!r}", _KEEP) for name in _UNITS)
        return self._by_account[owner]

    def _step(self, now: float) -> _Step:
        if not self._steps or self._steps[-1].ends < now + WINDOW - _STEP:
            self._steps.append(_Step(now + WINDOW, defaultdict(int)))
            # Other processes count these too, so they must lapse even if no more calls come here.
            asyncio.get_running_loop().call_later(WINDOW, self._end, self._steps[-1])
        return self._steps[-1]

    def _end(self, step: _Step) -> None:
        while not step.ended:
            oldest = self._steps.popleft()
            oldest.ended = True
            self._counters.release([(counter, amount, 0) for counter, amount in oldest.taken.items()])

    def _wait(self, name: str, claim: Reservation, now: float) -> float:
        """Seconds until it would fit. Only this process's calls are known by age, so with others it may be sooner."""
        counter, amount, cap = claim
        if (excess := counter.all_held + amount - cap) <= 0:
            return 0
        if name == "concurrency":
            return 1
        for step in self._steps:
            if (excess := excess - step.taken.get(counter, 0)) <= 0:
                return step.ends - now
        return WINDOW

    def _refusal(self, accounts: tuple[Account, ...], reservations: list[Reservation], now: float) -> GatewayError:
        limits = [
            (self._wait(name, claim, now), name, claim, account)
            for account in accounts
            if account.limits
            for name, counter in zip(_UNITS, self._counters_of(account), strict=True)
            for claim in reservations
            if claim[0] is counter
        ]
        wait, name, (_, amount, cap), account = max(limits, key=lambda limit: limit[0])
        seconds = min(max(ceil(wait), 1), ceil(WINDOW))
        owner = f"Agent {account.agent}" if account.agent else f"Tenant {account.tenant}"
        advice = f"Try again in {seconds} s."
        if amount > cap:
            advice = f"This call alone needs about {amount}, so waiting will not help. An admin can raise `{name}`."
        return GatewayError(
            429,
            "rate_limit_exceeded",
            f"{owner} is held to {cap} {_UNITS[name]}. {advice}",
            headers={"Retry-After": str(seconds)},
            details={"scope": "agent" if account.agent else "tenant", "limit": name},
        )
