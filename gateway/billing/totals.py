"""Each account's running totals, and their rebuilding from the ledger.

This process counts what it spends for every account, with a budget or not. The shares of other processes, living or
dead, come from the ledger and from Redis. Whichever says more is right, so nothing is counted twice.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial

import structlog

from gateway.core.errors import GatewayError
from gateway.records.background import repeat, stop
from gateway.records.balances import Owner, charged_by, open_credit, read_balances
from gateway.records.database import Database, unavailable
from gateway.records.ledger import Ledger
from gateway.records.periods import ALL_TIME, DAY, periods
from gateway.state.counters import Counter, Counters

log = structlog.get_logger()

LOAD_WITHIN = 5.0
RETRY_AFTER = 0.25
CATCH_UP_EVERY = 0.25
LONGEST_PAUSE = 300.0
_KEPT_DAYS = 2  # before today, for calls that are still running


class SpendTotals:
    """One account on one day."""

    __slots__ = (
        "all_time", "day", "day_number", "due", "generation", "month", "owner", "pause", "prepaid",
        "spent_before_credit", "topped_up", "watched",
    )  # fmt: skip

    def __init__(self, owner: Owner, day_number: float, day: Counter, month: Counter, all_time: Counter) -> None:
        self.owner, self.day_number = owner, day_number
        self.day, self.month, self.all_time = day, month, all_time
        self.watched: tuple[Counter, ...] = ()  # those that a budget reads, so that other processes must hear of them
        self.generation = -1  # of the counters, when the ledger was last read
        self.due, self.pause = 0.0, 1.0
        self.prepaid = False
        self.spent_before_credit: int | None = None
        self.topped_up = 0


class SpendTracker:
    """Holds three days of the accounts that the settings have named."""

    def __init__(self, counters: Counters, db: Database, ledger: Ledger) -> None:
        self._counters, self._db, self._ledger = counters, db, ledger
        self._totals: dict[tuple[str, str, float], SpendTotals] = {}
        self._by_period: dict[tuple[str, Owner], Counter] = {}
        self._latest_day = 0.0
        self._wanted: set[SpendTotals] = set()
        self._next_load: asyncio.Future[bool] | None = None
        self._wake = asyncio.Event()
        self._failed_at = -RETRY_AFTER
        self._tasks: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self._counters.join(self._ledger.writer)
        jobs = self._load_wanted(), repeat(self._catch_up, CATCH_UP_EVERY, first=0)
        self._tasks = [asyncio.create_task(job) for job in jobs]

    async def close(self) -> None:
        await stop(self._tasks)

    def get(self, tenant: str, agent: str, now: float) -> SpendTotals:
        return self._totals.get((tenant, agent, now // DAY)) or self._open((tenant, agent), now // DAY)

    def ready(self, totals: SpendTotals, prepaid: bool, now: float) -> bool:
        """Whether a budget can be judged from it. If not, `load` it."""
        if not totals.watched or (prepaid and not totals.prepaid):
            totals.prepaid = prepaid
            totals.watched = (totals.day, totals.month, totals.all_time) if prepaid else (totals.day, totals.month)
            totals.generation = -1
        if totals.generation != self._counters.generation or (prepaid and totals.spent_before_credit is None):
            return False
        if now > totals.due:
            # Other processes may have been spending unwatched when a cap was added, so look again, less and less often.
            if totals.due and self._counters.shared:
                self._wanted.add(totals)
                self._wake.set()
            totals.due, totals.pause = now + totals.pause, min(totals.pause * 2, LONGEST_PAUSE)
        return True

    async def load(self, tabs: Collection[SpendTotals]) -> None:
        """Reads the ledger afresh. Calls that ask at the same time share one query."""
        if time.monotonic() - self._failed_at > RETRY_AFTER:
            self._wanted.update(tabs)
            self._wake.set()
            loaded = self._next_load = self._next_load or asyncio.get_running_loop().create_future()
            await asyncio.wait([loaded], timeout=LOAD_WITHIN)
            if loaded.done() and loaded.result():
                return
        raise unavailable()

    async def read(self, tabs: Collection[SpendTotals], *, urgent: bool) -> None:
        for day in {totals.day_number for totals in tabs}:
            of_day = {totals.owner: totals for totals in tabs if totals.day_number == day}
            prepaid = {owner: totals.prepaid for owner, totals in of_day.items()}
            generation = self._counters.generation
            balances = await self._db.read(partial(read_balances, owners=prepaid, periods=periods(day)), urgent=urgent)
            opening = {}
            for owner, balance in balances.items():
                totals = of_day[owner]
                for period, counter in zip(periods(day), (totals.day, totals.month, totals.all_time), strict=True):
                    if period != ALL_TIME or prepaid[owner] or balance.spent_before_credit is not None:
                        self._counters.merge(counter, balance.shares[period])
                totals.topped_up = max(totals.topped_up, balance.topped_up)
                if totals.prepaid == prepaid[owner]:
                    totals.generation = generation
                if balance.spent_before_credit is not None:
                    totals.spent_before_credit = balance.spent_before_credit
                elif prepaid[owner]:
                    opening[owner] = totals.all_time.all_spent
            if opening:
                for owner, before in (await self._db.write(partial(open_credit, spent=opening))).items():
                    of_day[owner].spent_before_credit = before

    def _open(self, owner: Owner, day_number: float) -> SpendTotals:
        if day_number > self._latest_day:
            self._latest_day = day_number
            live = {period for back in range(_KEPT_DAYS + 1) for period in periods(day_number - back)}
            self._totals = {
                key: totals for key, totals in self._totals.items() if totals.day_number >= day_number - _KEPT_DAYS
            }
            self._by_period = {key: counter for key, counter in self._by_period.items() if key[0] in live}
        day, month, all_time = (
            self._by_period.setdefault((period, owner), Counter(f"spend:{period}:{owner!r}", days * DAY))
            for period, days in zip(periods(day_number), (3, 35, 35), strict=True)
        )
        totals = self._totals[*owner, day_number] = SpendTotals(owner, day_number, day, month, all_time)
        return totals

    async def _load_wanted(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            tabs, self._wanted = self._wanted, set()
            waiting, self._next_load = self._next_load, None
            loaded = False
            try:
                with suppress(GatewayError):
                    await self.read(tabs, urgent=True)
                    loaded = True
            except Exception as error:
                log.error("budgets_not_loaded", error=type(error).__name__)
            if not loaded:
                self._failed_at = time.monotonic()
            if waiting:
                waiting.set_result(loaded)

    async def _catch_up(self) -> None:
        """Counts what a dead process's journal has added to the ledger, and only then lets go of its holds."""
        adopted = self._ledger.adopted
        while adopted:
            if self._counters.shared or self._totals:
                owners = await self._db.read(partial(charged_by, writer=adopted[0]))
                await self.read([self.get(*owner, time.time()) for owner in owners], urgent=False)
            self._counters.evict(adopted.popleft())
