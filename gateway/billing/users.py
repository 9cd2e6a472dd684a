"""The totals of the end users that have a budget. There may be millions, so only the latest are kept in memory.

An account's totals are right because this process has counted all that it spent. A user's may be opened when some of
that is still on its way to the database, or be added to while they are read. So the ledger is flushed first where that
may be so, and totals that were added to meanwhile are read again.
"""

from collections import OrderedDict
from collections.abc import Collection
from functools import partial
from weakref import WeakValueDictionary

from gateway.billing.spend_totals import UNREAD, SpendTotals
from gateway.records.balances import Owner, read_user_balances
from gateway.records.database import Database
from gateway.records.erasures import bare_digest
from gateway.records.ledger import Ledger
from gateway.records.periods import DAY, periods
from gateway.state.counters import Counter, Counters

MOST_USERS = 10_000  # in memory; one who has a tenant's budget and an agent's counts twice

_NOT_COUNTED = Counter("", 0)  # in place of all time, since users have no credit


class UserTracker:
    """Keeps the SpendTotals of the users who called last."""

    def __init__(self, counters: Counters, db: Database, ledger: Ledger) -> None:
        self.accounts: set[Owner] = set()  # whose users' spend is being counted
        self._counters = counters
        self._db = db
        self._ledger = ledger
        self._totals: OrderedDict[tuple[Owner, str, float], SpendTotals] = OrderedDict()
        self._by_key: WeakValueDictionary[str, Counter] = WeakValueDictionary()  # a hold keeps its counters alive
        # How many times some spend has gone uncounted here, and how many of those the database has caught up with.
        self._gaps = 0
        self._flushed_gaps = 0
        # Counts the dead processes' journals that any process has replayed, which may have charged any user.
        self._replays = Counter("journals_replayed", 35 * DAY)
        self._replays_seen = 0

    def get(self, owner: Owner, user: str, now: float) -> SpendTotals:
        """A user's totals for the day of `now`. From then on, all the account's users are counted."""
        key = (owner, user, now // DAY)
        totals = self._totals.get(key)
        if totals is None:
            totals = self._totals[key] = self._open(*key)
        else:
            self._totals.move_to_end(key)
        return totals

    async def read(self, wanted: Collection[SpendTotals], *, urgent: bool) -> None:
        """Brings totals up to date with the ledger. One that stays unread must be read again."""
        generation = self._counters.generation
        replays = self._replays_seen
        unread = {totals: totals.month.spent for totals in wanted if totals.generation == UNREAD}
        gaps = self._gaps
        if gaps > self._flushed_gaps or any(unread.values()):
            await self._ledger.flush()
            self._flushed_gaps = gaps
        users = [(totals.owner, totals.user or "", periods(totals.day_number)) for totals in wanted]
        balances = await self._db.read(partial(read_user_balances, users=users), urgent=urgent)
        disturbed = {totals for totals, spent in unread.items() if totals.month.spent != spent}
        for totals, balance in zip(wanted, balances, strict=True):
            day, month, _ = periods(totals.day_number)
            self._counters.merge(totals.day, balance.shares[day])
            self._counters.merge(totals.month, balance.shares[month])
            if totals not in disturbed and replays == self._replays_seen:
                totals.generation = generation

    def note_replay(self) -> None:
        """Tells every process that the ledger has gained a dead one's last attempts."""
        self._replays.spent += 1
        self._counters.publish((self._replays,))

    def catch_up(self) -> None:
        """Has every user read again, if some process has replayed a journal since the last look."""
        if not self._totals:
            return
        self._counters.publish((self._replays,))
        if self._replays.all_spent != self._replays_seen:
            self._replays_seen = self._replays.all_spent
            for totals in self._totals.values():
                totals.generation = UNREAD

    def _open(self, owner: Owner, user: str, day_number: float) -> SpendTotals:
        if owner not in self.accounts:
            self.accounts.add(owner)
            self._gaps += 1
        if len(self._totals) >= MOST_USERS:
            self._gaps += 1
            for _ in range(MOST_USERS // 10):  # many at once, since each gap costs a flush
                self._totals.popitem(last=False)
        day, month, _ = periods(day_number)
        name = f"{owner!r}:{bare_digest(user)}"  # no name for Redis to forget, and the same whatever secret a node has
        totals = SpendTotals(
            owner,
            day_number,
            day=self._counter(f"user:{day}:{name}", ttl_days=3),
            month=self._counter(f"user:{month}:{name}", ttl_days=35),
            all_time=_NOT_COUNTED,
            user=user,
        )
        totals.watched = (totals.day, totals.month)
        return totals

    def _counter(self, key: str, *, ttl_days: int) -> Counter:
        return self._by_key.setdefault(key, Counter(key, ttl_days * DAY))
