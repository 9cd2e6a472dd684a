"""Budgets: every attempt holds its worst case before it is sent, and settles for its true cost after."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import starmap

from msgspec import Struct

from gateway.billing.allowances import Allowances
from gateway.billing.caps import Cap, caps_of
from gateway.billing.line import Lines, Waiter
from gateway.billing.spend_totals import UNREAD, SpendTotals
from gateway.billing.status import BudgetStatus, Refusals, is_tight, status_of
from gateway.billing.totals import SpendTracker
from gateway.billing.worst_case import Demand, WorstCase
from gateway.core.errors import GatewayError, StoreUnavailable
from gateway.core.money import NANO, Account, Budget, usd_text
from gateway.core.records import AttemptRecord
from gateway.records.balances import add_top_up
from gateway.records.database import Database
from gateway.records.ledger import Ledger
from gateway.records.periods import DAY, periods
from gateway.records.user_shares import top_users
from gateway.state import State
from gateway.state.counters import Reservation

LARGEST_TOP_UP = 1_000_000 * NANO
TOP_USERS = 10  # that a report shows of each account
_ACCOUNTS_AT_ONCE = 250

Watched = list[tuple[Budget, SpendTotals]]  # budgets, each with the totals that it is judged by


class Hold(Struct, frozen=True, gc=False):
    """The money set aside for one attempt, until `Budgets.settle` releases it."""

    reservations: Sequence[Reservation] = ()
    max_output: int | None = None  # to be set on a call that has no limit of its own
    output_tokens: int = 0  # that it pays for, over all choices
    waited: float = 0.0  # seconds in line
    worst: WorstCase | None = None
    allowances: Allowances | None = None  # by which it was sized


NO_HOLD = Hold()
_NO_BUDGET = Budget()


class Budgets:
    """Holds attempts to the budgets of their accounts and users, and reports and tops up those budgets."""

    def __init__(self, state: State, db: Database, ledger: Ledger) -> None:
        self._counters = state.counters
        self._db = db
        self._ledger = ledger
        self._spend = SpendTracker(state.counters, db, ledger)
        self._lines = Lines(state.counters)
        self._refusals = Refusals(state)
        self._allowances: defaultdict[tuple[str, str], Allowances] = defaultdict(Allowances)  # by tenant and model

    async def start(self) -> None:
        self._spend.start()

    async def close(self) -> None:
        await self._spend.close()

    async def tight(self, accounts: tuple[Account, ...], now: float, user: str | None = None) -> bool:
        """Whether any of the accounts, or their `user`, has spent most of a daily or monthly budget.

        Never raises: if the ledger is away, `reserve` refuses the calls that need it.
        """
        watched = self._watch(accounts, user, now)
        if not watched:
            return False
        if unloaded := self._unloaded(watched):
            with suppress(StoreUnavailable):
                await self._spend.load(unloaded)
        return any(starmap(is_tight, watched))

    def left(self, accounts: tuple[Account, ...], user: str, now: float) -> int | None:
        """What has not been spent of the tightest cap, hard or advisory. None if there is none, or it is not known."""
        caps = self._caps(accounts, user, now, advisory=True)
        return max(min(map(Cap.left, caps)), 0) if caps else None

    async def reserve(
        self, accounts: tuple[Account, ...], user: str, demand: Demand, *, now: float, since: float, wait: float
    ) -> Hold:
        """Holds an attempt's worst-case cost against every hard cap of the accounts and their user.

        An attempt that only other calls' holds keep out stands in line for up to `wait` seconds, behind the calls
        that arrived before `since`. Raises BudgetError if that is not enough, or if what is left would not pay for it.
        """
        waiter = Waiter(since)
        waited = 0.0
        is_up_to_date = not self._counters.shared
        began = time.monotonic()
        try:
            while True:
                caps = self._caps(accounts, user, now)
                if caps is None:
                    await self._spend.load(self._unloaded(self._watch(accounts, user, now)))
                    continue
                if not caps:
                    return NO_HOLD
                hold, amount, short = self._size(accounts[0], demand, caps, waited)
                if short is not None:
                    if is_up_to_date:
                        self._refusals.note(short)
                        raise short.exceeded_error(amount)
                    await self._update(short)
                    is_up_to_date = True
                    continue
                blocking = self._lines.behind(waiter, caps)
                if blocking is None and await self._counters.hold(hold.reservations, self._counters.generation):
                    return hold
                needed = {counter: share for counter, share, _ in hold.reservations}
                blocking = blocking or min(caps, key=lambda cap: cap.unheld() - needed[cap.counter])
                if waited >= wait:
                    raise blocking.blocked_error(needed[blocking.counter])
                await self._lines.wait(waiter, blocking.counter, wait - waited)
                waited = time.monotonic() - began
        finally:
            self._lines.leave(waiter)

    async def _update(self, cap: Cap) -> None:
        """Learns what other processes have spent, held and topped up, so that a refusal and its figures are true."""
        if cap.period == "credit":
            await self._spend.load([cap.totals])
        with suppress(StoreUnavailable):  # spend only grows, so the refusal stands without it
            await self._counters.refresh(cap.totals.watched)

    def _size(self, tenant: Account, demand: Demand, caps: list[Cap], waited: float) -> tuple[Hold, int, Cap | None]:
        """The hold that an attempt needs as things stand and its worst case; or its likely cost and a cap too low.

        The worst case is several times the truth, and would strand the last of the money. So a call whose likely
        cost fits holds at most all that is left of a cap.
        """
        allowances = self._allowances[tenant.tenant, demand.model.bounded_name]
        worst = WorstCase(demand, allowances.preamble, tenant.tool_allowance)
        free = min(map(Cap.unheld, caps))
        left = min(map(Cap.left, caps))
        beyond_body = allowances.beyond_body(worst, free, left)
        limit = worst.output_limit(free - min(beyond_body, free // 2))
        output = limit or worst.output
        if worst.tools:
            beyond_body = allowances.beyond_body(worst, free, left, worst.spare(output))
        bounded = worst.cost(limit) if limit else worst.unlimited
        amount = bounded + beyond_body
        if amount <= free:
            reservations = [(cap.counter, amount, cap.limit) for cap in caps]
        else:
            likely = worst.likely_cost(output)
            if likely > left:
                return NO_HOLD, likely, min(caps, key=Cap.left)
            reservations = [(cap.counter, _share_of(cap.left(), bounded, amount), cap.limit) for cap in caps]
        return Hold(reservations, limit, output * worst.choices, waited, worst, allowances), amount, None

    def settle(self, hold: Hold, attempt: AttemptRecord, user: str = "") -> None:
        """Releases an attempt's hold and counts what it cost, on the day that it started, as the ledger does.

        `user` is the name that was given to `reserve`, of which the attempt may have only a disguise.
        """
        if hold.worst is not None and hold.allowances is not None:
            self._counters.release(hold.reservations)
            self._lines.released(hold.reservations)
            if attempt.basis in ("reported", "partial"):
                hold.allowances.learn(hold.worst, attempt)
        if attempt.cost:
            tenant = attempt.tenant_id or attempt.tenant
            self._spend.count(tenant, attempt.agent, user or attempt.user, attempt.cost, attempt.started)

    async def status(self, accounts: Iterable[Account], now: float) -> list[BudgetStatus]:
        """What each account has spent, holds and has left.

        With Redis away, the figures are the ledger's and those last seen.
        """
        accounts = list(accounts)
        statuses = []
        use_redis = self._counters.shared
        for start in range(0, len(accounts), _ACCOUNTS_AT_ONCE):
            batch = accounts[start : start + _ACCOUNTS_AT_ONCE]
            batch_totals = [self._spend.get(account.tenant, account.agent, now) for account in batch]
            stale = set(self._unloaded(self._watch(batch, None, now)))
            stale.update(totals for totals in batch_totals if _needs_ledger(totals, use_redis))
            await self._spend.read(stale, urgent=False)
            if use_redis:
                try:
                    await self._counters.refresh(counter for totals in batch_totals for counter in totals.watched)
                except StoreUnavailable:
                    use_redis = False
            for account, totals in zip(batch, batch_totals, strict=True):
                statuses.append(await self._refusals.status_of(account.budget or _NO_BUDGET, totals))
            await asyncio.sleep(0)
        return statuses

    async def user_status(self, account: Account, user: str | None, now: float) -> list[BudgetStatus]:
        """How one user stands against an account's `user_budget`; or with None, those who have spent most of it."""
        budget = account.user_budget
        if budget is None:
            return []
        await self._ledger.try_flush()
        users = [user] if user is not None else await self._top_users(account, budget, now)
        found = [self._spend.watch_user(account, each, now) for each in users]
        await self._spend.read(found, urgent=False)
        with suppress(StoreUnavailable):
            await self._counters.refresh(counter for totals in found for counter in totals.watched)
        return [await self._refusals.status_of(budget, totals) for totals in found]

    async def _top_users(self, account: Account, budget: Budget, now: float) -> list[str]:
        """Those who have spent most under each cap, and the calls that name no user."""
        day, month, _ = periods(now // DAY)
        top = partial(top_users, tenant_id=account.tenant, agent=account.agent, limit=TOP_USERS)
        users = []
        for cap, period in ((budget.daily, day), (budget.monthly, month)):
            if cap is not None:
                users += await self._db.report(partial(top, period=period))
        return list(dict.fromkeys([*users, ""]))

    async def reread(self, owners: Iterable[tuple[str, str]]) -> None:
        """Takes up spend that the database has gained without a call, and tells the other processes of it."""
        now = time.time()
        await self._spend.read([self._spend.get(tenant, agent, now) for tenant, agent in owners], urgent=True)

    async def top_up(
        self, account: Account, amount: int, author: str, reason: str, id: str | None = None
    ) -> BudgetStatus:
        """Adds `amount` nano-dollars to an account's credit. A second top-up with the same `id` adds nothing."""
        if not account.budget or account.budget.credit is None:
            raise GatewayError(
                400, "no_credit", "This account is not prepaid. Give its budget a credit_usd (0 will do)."
            )
        if not 0 < amount <= LARGEST_TOP_UP:
            raise GatewayError(
                400, "invalid_amount", f"A top-up is more than $0 and at most ${usd_text(LARGEST_TOP_UP)}."
            )
        now = time.time()
        owner = (account.tenant, account.agent)
        await self.status([account], now)
        totals = self._spend.get(*owner, now)
        add = partial(
            add_top_up, owner=owner, id=id or secrets.token_hex(8), amount=amount, author=author, reason=reason
        )
        recorded = await self._db.write(add)
        if recorded != amount:
            message = f"This id was used for a top-up of ${usd_text(recorded)}. Give each top-up an id of its own."
            raise GatewayError(409, "top_up_id_reused", message)
        try:
            await self._spend.read([totals], urgent=True)
        except StoreUnavailable:
            totals.generation = UNREAD  # the top-up is recorded, so the admin must not be told to repeat it
        return status_of(account.budget, totals)

    def _watch(self, accounts: Iterable[Account], user: str | None, now: float) -> Watched:
        """The accounts' budgets, and unless `user` is None those that they have for each user."""
        watched = []
        for account in accounts:
            if account.budget is not None:
                watched.append((account.budget, self._spend.watch(account, account.budget, now)))
            if account.user_budget is not None and user is not None:
                watched.append((account.user_budget, self._spend.watch_user(account, user, now)))
        return watched

    def _unloaded(self, watched: Watched) -> list[SpendTotals]:
        return [totals for budget, totals in watched if not self._spend.is_loaded(totals, budget)]

    def _caps(
        self, accounts: tuple[Account, ...], user: str, now: float, *, advisory: bool = False
    ) -> list[Cap] | None:
        """The caps that bind, or with `advisory` all of them. None until the ledger has been read for them."""
        caps: list[Cap] = []
        for budget, totals in self._watch(accounts, user, now):
            own = caps_of(budget, totals, advisory=advisory)
            if own and not self._spend.is_loaded(totals, budget):
                return None
            caps += own
        return caps


def _share_of(left: int, bounded: int, amount: int) -> int:
    """What a call holds of a cap. One that may cost more than is left leaves room only for small calls."""
    return amount if amount <= left else min(max(bounded, left - left // 10), left)


def _needs_ledger(totals: SpendTotals, use_redis: bool) -> bool:
    """Whether a report on these totals must read the ledger first."""
    if totals.generation == UNREAD:
        return True
    # Redis hears nothing of top-ups, nor of what is spent without a budget.
    return use_redis and (totals.prepaid or not totals.watched)
