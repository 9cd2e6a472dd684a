"""How an account stands against its budget, as admins and gauges see it."""

from msgspec import Struct

from gateway.core.money import NANO, Budget
from gateway.proxy.tabs import Tab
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


class Standing(Struct):
    """`agent` is empty for a whole tenant. The cap of `credit` is the opening balance with every top-up."""

    tenant: str
    agent: str
    hard: bool
    tight: bool
    daily: Allowance
    monthly: Allowance
    credit: Allowance | None


def is_tight(budget: Budget, tab: Tab) -> bool:
    return (budget.daily is not None and tab.day.all_spent * 100 > budget.daily * TIGHT_PERCENT) or (
        budget.monthly is not None and tab.month.all_spent * 100 > budget.monthly * TIGHT_PERCENT
    )


def standing_of(budget: Budget, tab: Tab) -> Standing:
    credit = None
    if budget.credit is not None:
        credit = _allowance(tab.all_time, budget.credit + tab.topped_up, tab.spent_before_credit or 0)
    daily, monthly = _allowance(tab.day, budget.daily), _allowance(tab.month, budget.monthly)
    return Standing(*tab.owner, budget.hard, is_tight(budget, tab), daily, monthly, credit)


def _allowance(counter: Counter, cap: int | None, before: int = 0) -> Allowance:
    spent, held = max(counter.all_spent - before, 0), counter.all_held
    if cap is None:
        return Allowance(None, spent / NANO, held / NANO, None, None, spent, held)
    return Allowance(cap / NANO, spent / NANO, held / NANO, max(cap - spent - held, 0) / NANO, cap, spent, held)
