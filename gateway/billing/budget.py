"""Budgets: every attempt holds its worst case before it is sent, and settles for its true cost after."""

import asyncio
import secrets
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct

from gateway.billing.caps import Cap
from gateway.billing.status import BudgetStatus, is_tight, status_of
from gateway.billing.totals import SpendTotals, SpendTracker
from gateway.billing.worst_case import worst_case
from gateway.core.errors import BudgetError, GatewayError
from gateway.core.model import Model
from gateway.core.money import NANO, Account, Budget, usd_text
from gateway.core.records import AttemptRecord
from gateway.records.balances import add_top_up
from gateway.records.database import Database
from gateway.records.ledger import Ledger
from gateway.state import State
from gateway.state.counters import Reservation

WAIT_FOR_HOLDS = 2.0
LARGEST_TOP_UP = 1_000_000 * NANO
_LOOK_EVERY = 0.05
_SHORT_PROMPT = 1024  # tokens; in a longer one, a preamble is lost in the error of the estimate
_LONGEST_PREAMBLE = 4096
_ACCOUNTS_AT_ONCE = 250


class Hold(Struct, frozen=True, gc=False):
    reservations: Sequence[Reservation] = ()
    max_output: int | None = None  # to be set on a call that has no limit of its own
    input_tokens: int = 0  # as estimated


_NOTHING = Hold()
_NO_BUDGET = Budget()


class Budgets:
    def __init__(self, state: State, db: Database, ledger: Ledger) -> None:
        self._counters, self._db = state.counters, db
        self._spend = SpendTracker(state.counters, db, ledger)
        self._preambles: dict[tuple[str, str], int] = {}  # by tenant and model: input billed beyond the estimate

    async def start(self) -> None:
        self._spend.start()

    async def close(self) -> None:
        await self._spend.close()

    async def tight(self, accounts: tuple[Account, ...], now: float) -> bool:
        """Never raises: if the ledger is away, `reserve` refuses the calls that need it."""
        tight = asked = False
        for account in accounts:
            if budget := account.budget:
                totals = self._spend.get(account.tenant, account.agent, now)
                if not (self._spend.ready(totals, budget.credit is not None, now) or asked):
                    asked = True
                    with suppress(GatewayError):
                        await self._spend.load(self._unready(accounts, now))
                tight = tight or is_tight(budget, totals)
        return tight

    async def reserve(
        self,
        accounts: tuple[Account, ...],
        model: Model,
        *,
        input_tokens: int,
        input_ceiling: int,
        max_output: int | None,
        choices: int,
        service_tier: str,
        now: float,
    ) -> Hold:
        """`max_output` is the caller's own limit: 0 for a call that writes nothing, such as an embedding."""
        caps, price = self._caps(accounts, now), model.price
        if caps == [] or (price and price.free):
            return _NOTHING
        if not price:
            message = f"Model {model.name} has no price, so a hard budget cannot pay for it. An admin can give it one."
            raise BudgetError(402, "budget_exceeded", message, details={"reason": "unpriced"})
        blocked_at, credit_is_fresh = 0.0, not self._counters.shared
        while True:
            while caps is None:
                await self._spend.load(self._unready(accounts, now))
                caps = self._caps(accounts, now)
            preamble = self._preambles.get((accounts[0].tenant, model.name))
            worst = worst_case(model, price, input_tokens, input_ceiling, preamble, max_output, choices, service_tier)
            amount, limit = worst.most, None
            if amount > (unheld := min(map(Cap.unheld, caps))):
                tightest = min(caps, key=Cap.left)
                amount, limit = worst.within(tightest.left(), unheld)
                if amount > tightest.left():
                    if credit_is_fresh or tightest.period != "credit":
                        raise tightest.exceeded(amount)
                    await self._spend.load([cap.totals for cap in caps])  # another node may have taken a top-up
                    caps, credit_is_fresh = self._caps(accounts, now), True
                    continue
            reservations = [(cap.counter, amount, cap.most) for cap in caps]
            if await self._counters.hold(reservations, self._counters.generation):
                return Hold(reservations, limit, input_tokens)
            blocked_at = blocked_at or time.monotonic()
            if (waited := time.monotonic() - blocked_at) > WAIT_FOR_HOLDS:
                raise min(caps, key=Cap.unheld).held_up(amount)
            await asyncio.sleep(min(waited, _LOOK_EVERY))
            caps = self._caps(accounts, now)

    def settle(self, hold: Hold, attempt: AttemptRecord) -> None:
        """Charges the day on which the attempt started, as the ledger does."""
        if hold.reservations:
            self._counters.release(hold.reservations)
            if attempt.basis == "reported" and hold.input_tokens < _SHORT_PROMPT:
                beyond = attempt.input_tokens - hold.input_tokens
                self._preambles[attempt.tenant, attempt.model] = min(max(beyond, 0), _LONGEST_PREAMBLE)
        if cost := attempt.cost:
            for agent in ("", attempt.agent) if attempt.agent else ("",):
                totals = self._spend.get(attempt.tenant, agent, attempt.started)
                totals.day.spent += cost
                totals.month.spent += cost
                totals.all_time.spent += cost
                if totals.watched:
                    self._counters.publish(totals.watched)

    async def status(self, accounts: Iterable[Account], now: float) -> list[BudgetStatus]:
        """With Redis away, the figures are the ledger's and those last seen."""
        everyone, statuses, shared = list(accounts), [], self._counters.shared
        for start in range(0, len(everyone), _ACCOUNTS_AT_ONCE):
            some = everyone[start : start + _ACCOUNTS_AT_ONCE]
            tabs = [self._spend.get(account.tenant, account.agent, now) for account in some]
            stale = set(self._unready(some, now))
            # Redis hears nothing of top-ups, nor of what is spent without a budget.
            stale.update(
                totals
                for totals in tabs
                if totals.generation < 0 or (shared and (totals.prepaid or not totals.watched))
            )
            await self._spend.read(stale, urgent=False)
            if shared:
                try:
                    await self._counters.refresh(counter for totals in tabs for counter in totals.watched)
                except GatewayError:
                    shared = False
            statuses += [status_of(a.budget or _NO_BUDGET, totals) for a, totals in zip(some, tabs, strict=True)]
            await asyncio.sleep(0)
        return statuses

    async def top_up(
        self, account: Account, amount: int, author: str, reason: str, id: str | None = None
    ) -> BudgetStatus:
        """`amount` is in nano-dollars. A second one with the same `id` adds nothing."""
        if not account.budget or account.budget.credit is None:
            raise GatewayError(
                400, "no_credit", "This account is not prepaid. Give its budget a credit_usd (0 will do)."
            )
        if not 0 < amount <= LARGEST_TOP_UP:
            raise GatewayError(
                400, "invalid_amount", f"A top-up is more than $0 and at most ${usd_text(LARGEST_TOP_UP)}."
            )
        now, owner = time.time(), (account.tenant, account.agent)
        await self.status([account], now)
        totals = self._spend.get(*owner, now)
        add = partial(
            add_top_up, owner=owner, id=id or secrets.token_hex(8), amount=amount, author=author, reason=reason
        )
        if (stands := await self._db.write(add)) != amount:
            message = f"This id was used for a top-up of ${usd_text(stands)}. Give each top-up an id of its own."
            raise GatewayError(409, "top_up_id_reused", message)
        try:
            await self._spend.read([totals], urgent=True)
        except GatewayError:
            totals.generation = -1  # the top-up stands, so the admin must not be told to repeat it
        return status_of(account.budget, totals)

    def _unready(self, accounts: Iterable[Account], now: float) -> list[SpendTotals]:
        unready = []
        for account in accounts:
            if budget := account.budget:
                totals = self._spend.get(account.tenant, account.agent, now)
                if not self._spend.ready(totals, budget.credit is not None, now):
                    unready.append(totals)
        return unready

    def _caps(self, accounts: tuple[Account, ...], now: float) -> list[Cap] | None:
        """The caps that bind, or None until the ledger has been read for them."""
        caps: list[Cap] = []
        for account in accounts:
            if not (budget := account.budget):
                continue
            totals = self._spend.get(account.tenant, account.agent, now)
            ready, known = self._spend.ready(totals, budget.credit is not None, now), len(caps)
            if budget.hard and budget.daily is not None:
                caps.append(Cap("daily", totals, totals.day, budget.daily))
            if budget.hard and budget.monthly is not None:
                caps.append(Cap("monthly", totals, totals.month, budget.monthly))
            if budget.credit is not None:
                before = totals.spent_before_credit or 0
                caps.append(Cap("credit", totals, totals.all_time, before + budget.credit + totals.topped_up, before))
            if not ready and len(caps) > known:
                return None
        return caps
