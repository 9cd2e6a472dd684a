"""One cap of one account, and what a call that does not fit it is told."""

from msgspec import Struct

from gateway.billing.totals import SpendTotals
from gateway.core.errors import BudgetError
from gateway.core.money import NANO, usd_text
from gateway.state.counters import Counter

_REMEDIES = {
    "daily": "It starts again at midnight UTC, or an admin can raise it.",
    "monthly": "It starts again next month (UTC), or an admin can raise it.",
    "credit": "An admin can top it up.",
}


class Cap(Struct, gc=False):
    period: str
    totals: SpendTotals
    counter: Counter
    most: int  # that the counter may reach
    before: int = 0  # what it had counted when the cap began

    def left(self) -> int:
        return self.most - self.counter.all_spent

    def unheld(self) -> int:
        counter = self.counter
        return self.most - counter.spent - counter.others_spent - counter.held - counter.others_held

    def exceeded(self, needed: int) -> BudgetError:
        words, details = self._account(needed, needed - self.left())
        message = f"{words} {_REMEDIES[self.period]}"
        return BudgetError(402, "budget_exceeded", message, headers={"x-should-retry": "false"}, details=details)

    def held_up(self, needed: int) -> BudgetError:
        words, details = self._account(needed, needed - self.unheld())
        message = f"{words} Try again when those calls have ended."
        return BudgetError(429, "rate_limit_exceeded", message, headers={"Retry-After": "1"}, details=details)

    def _account(self, needed: int, shortfall: int) -> tuple[str, dict[str, str | float]]:
        """In words and as data."""
        tenant, agent = self.totals.owner
        amounts = {
            "cap": self.most - self.before,
            "spent": self.counter.all_spent - self.before,
            "held": self.counter.all_held,
            "needed": needed,
            "shortfall": max(shortfall, 0),
        }
        words = (
            "The {period} budget of {owner} is ${cap}: ${spent} is spent and ${held} is held by calls in flight. "
            "This call may cost ${needed}, a shortfall of ${shortfall}."
        ).format(
            period=self.period,
            owner=f"agent {agent}" if agent else f"tenant {tenant}",
            **{label: usd_text(amount) for label, amount in amounts.items()},
        )
        figures = {f"{label}_usd": amount / NANO for label, amount in amounts.items()}
        return words, {"scope": "agent" if agent else "tenant", "period": self.period, **figures}
