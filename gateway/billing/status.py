"""An account's spend against its budget, as admins and gauges see it."""

from collections.abc import Container, Iterable
from contextlib import suppress
from math import inf
from typing import Literal, get_args

from msgspec import Struct

from gateway.billing.caps import Cap, caps_of
from gateway.billing.spend_totals import SpendTotals
from gateway.core.errors import StoreUnavailable
from gateway.core.money import NANO, Budget
from gateway.core.tenancy import tenant_name
from gateway.records.periods import DAY
from gateway.state import State
from gateway.state.counters import Counter

# The worst first. `exhausted`: a hard cap or the credit refuses calls. `over`: an advisory cap is passed, and calls go
# on. `tight`: more than TIGHT_PERCENT of a cap or of the credit is spent.
BudgetState = Literal["exhausted", "over", "tight", "ok"]

TIGHT_PERCENT = 80
_CENT = NANO // 100
_RANKS = {state: rank for rank, state in enumerate(get_args(BudgetState))}


class Allowance(Struct):
    """One period of one account. With no cap, nothing is held and nothing is `left`."""

    cap_usd: float | None
    spent_usd: float
    held_usd: float
    left_usd: float | None
    cap_nano_usd: int | None
    spent_nano_usd: int
    held_nano_usd: int


class BudgetStatus(Struct):
    """One account's spend against its budget.

    `agent` is empty for a whole tenant. The cap of `credit` is the opening balance with every top-up.
    """

    tenant: str
    agent: str
    hard: bool
    tight: bool  # a daily or monthly cap is so far spent that `economy` roles go cheapest first
    state: BudgetState
    period: str | None  # of the cap that decides its state: daily, monthly or credit
    left_usd: float | None  # the least that any of its caps has left
    daily: Allowance
    monthly: Allowance
    credit: Allowance | None
    user: str | None = None  # under a `user_budget`: one user, or "" for the calls that name none


class Refusals:
    """The caps that are nearly spent, and have refused a call. Such a cap stops short of zero, yet is exhausted.

    A refusal is kept under what the cap had left, so it counts only until more is spent or the cap is raised.
    """

    def __init__(self, state: State) -> None:
        self._table = state.table("refusals", ttl=35 * DAY, max_bytes=16 * 1024 * 1024)

    def note(self, cap: Cap) -> None:
        """Tells every process that a call did not fit what is left of this cap."""
        if key := _refusal_key(cap):
            self._table.put_soon(key, b"refused", tenant=cap.totals.owner[0])

    async def status_of(self, budget: Budget, totals: SpendTotals) -> BudgetStatus:
        """A budget's status. With Redis away, it goes by the figures alone."""
        keys = {cap.period: key for cap in caps_of(budget, totals) if (key := _refusal_key(cap))}
        refusing = []
        with suppress(StoreUnavailable):
            refusing = [period for period, key in keys.items() if await self._table.get(key)]
        return status_of(budget, totals, refusing)


def _refusal_key(cap: Cap) -> str | None:
    """None where a refusal would say nothing: of a cap at zero, or of one with room for any call but a huge one."""
    left = cap.left()
    if left > 0 and (left < _CENT or _is_mostly_spent(cap)):
        return f"{cap.counter.key}:{left}"
    return None


def _is_mostly_spent(cap: Cap) -> bool:
    return cap.left() * 100 < (cap.limit - cap.spent_before) * (100 - TIGHT_PERCENT)


def worst_first(statuses: Iterable[BudgetStatus]) -> list[BudgetStatus]:
    """Statuses in the order of their states, and then of what is left."""
    return sorted(statuses, key=lambda each: (_RANKS[each.state], inf if each.left_usd is None else each.left_usd))


def is_tight(budget: Budget, totals: SpendTotals) -> bool:
    """Whether more than TIGHT_PERCENT of the daily or the monthly cap is spent."""
    if budget.daily is not None and totals.day.all_spent * 100 > budget.daily * TIGHT_PERCENT:
        return True
    return budget.monthly is not None and totals.month.all_spent * 100 > budget.monthly * TIGHT_PERCENT


def status_of(budget: Budget, totals: SpendTotals, refusing: Container[str] = ()) -> BudgetStatus:
    """A budget's status. `refusing` are the periods of the caps that are known to refuse calls."""
    tenant, agent = totals.owner
    caps = sorted(caps_of(budget, totals, advisory=True), key=Cap.left)
    states = {cap.period: _state_of(cap, budget, has_refused=cap.period in refusing) for cap in caps}
    period = min(states, key=lambda each: _RANKS[states[each]], default=None)
    credit = None
    if budget.credit is not None:
        credit = _allowance(totals.all_time, budget.credit + totals.topped_up, totals.spent_before_credit or 0)
    return BudgetStatus(
        tenant=tenant_name(tenant),
        agent=agent,
        hard=budget.hard,
        tight=is_tight(budget, totals),
        state=states[period] if period else "ok",
        period=period,
        left_usd=max(min(map(Cap.unheld, caps)), 0) / NANO if caps else None,
        daily=_allowance(totals.day, budget.daily),
        monthly=_allowance(totals.month, budget.monthly),
        credit=credit,
        user=totals.user,
    )


def _state_of(cap: Cap, budget: Budget, *, has_refused: bool) -> BudgetState:
    binds = budget.hard or cap.period == "credit"
    if binds and (has_refused or cap.left() <= 0):
        return "exhausted"
    if cap.left() < 0:
        return "over"
    return "tight" if _is_mostly_spent(cap) else "ok"


def _allowance(counter: Counter, cap: int | None, spent_before: int = 0) -> Allowance:
    spent = max(counter.all_spent - spent_before, 0)
    held = counter.all_held
    cap_usd = None
    left_usd = None
    if cap is not None:
        cap_usd = cap / NANO
        left_usd = max(cap - spent - held, 0) / NANO
    return Allowance(
        cap_usd=cap_usd,
        spent_usd=spent / NANO,
        held_usd=held / NANO,
        left_usd=left_usd,
        cap_nano_usd=cap,
        spent_nano_usd=spent,
        held_nano_usd=held,
    )
