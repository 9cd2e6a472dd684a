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
    """A limit on what one account may spend in a day, in a month or from its credit."""

    period: str
    totals: SpendTotals
    counter: Counter
    limit: int  # that the counter may reach
    spent_before: int = 0  # what it had counted when the cap began

    def left(self) -> int:
        """What has not been spent."""
        return self.limit - self.counter.all_spent

    def unheld(self) -> int:
        """What is neither spent nor held by calls in flight."""
        counter = self.counter
        return self.limit - counter.spent - counter.others_spent - counter.held - counter.others_held

    def exceeded_error(self, needed: int) -> BudgetError:
        """The error for a call that needs more than is left."""
        summary, details = self._describe(needed, needed - self.left())
        message = f"{summary} {_REMEDIES[self.period]}"
        return BudgetError(402, "budget_exceeded", message, headers={"x-should-retry": "false"}, details=details)

    def blocked_error(self, needed: int) -> BudgetError:
        """The error for a call that would fit but for other calls' holds."""
        summary, details = self._describe(needed, needed - self.unheld())
        message = f"{summary} Try again when those calls have ended."
        return BudgetError(429, "rate_limit_exceeded", message, headers={"Retry-After": "1"}, details=details)

    def _describe(self, needed: int, shortfall: int) -> tuple[str, dict[str, str | float]]:
        """The cap's figures, as a sentence and as an error's details."""
        tenant, agent = self.totals.owner
        scope = "agent" if agent else "tenant"
        amounts = {
            "cap": self.limit - self.spent_before,
            "spent": self.counter.all_spent - self.spent_before,
            "held": self.counter.all_held,
            "needed": needed,
            "shortfall": max(shortfall, 0),
        }
        summary = (
            "The {period} budget of {owner} is ${cap}: ${spent} is spent and ${held} is held by calls in flight. "
            "This call may cost ${needed}, a shortfall of ${shortfall}."
        ).format(
            period=self.period,
            owner=f"{scope} {agent or tenant}",
            **{label: usd_text(amount) for label, amount in amounts.items()},
        )
        figures = {f"{label}_usd": amount / NANO for label, amount in amounts.items()}
        return summary, {"scope": scope, "period": self.period, **figures}
