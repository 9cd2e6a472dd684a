"""How an account stands against its budget, as admins and gauges see it."""

from msgspec import Struct

from gateway.billing.totals import SpendTotals
from gateway.core.money import NANO, Budget
from gateway.state.counters import Counter

TIGHT_PERCENT = 80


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
    """`agent` is empty for a whole tenant. The cap of `credit` is the opening balance with every top-up."""

    tenant: str
    agent: str
    hard: bool
    tight: bool
    daily: Allowance
    monthly: Allowance
    credit: Allowance | None


def is_tight(budget: Budget, totals: SpendTotals) -> bool:
    return (budget.daily is not None and totals.day.all_spent * 100 > budget.daily * TIGHT_PERCENT) or (
        budget.monthly is not None and totals.month.all_spent * 100 > budget.monthly * TIGHT_PERCENT
    )


def status_of(budget: Budget, totals: SpendTotals) -> BudgetStatus:
    credit = None
    if budget.credit is not None:
        credit = _allowance(totals.all_time, budget.credit + totals.topped_up, totals.spent_before_credit or 0)
    daily, monthly = _allowance(totals.day, budget.daily), _allowance(totals.month, budget.monthly)
    return BudgetStatus(*totals.owner, budget.hard, is_tight(budget, totals), daily, monthly, credit)


def _allowance(counter: Counter, cap: int | None, before: int = 0) -> Allowance:
    spent, held = max(counter.all_spent - before, 0), counter.all_held
    if cap is None:
        return Allowance(None, spent / NANO, held / NANO, None, None, spent, held)
    return Allowance(cap / NANO, spent / NANO, held / NANO, max(cap - spent - held, 0) / NANO, cap, spent, held)
