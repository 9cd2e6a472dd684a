"""What the budgets of end users are rebuilt from: each writer's share of a user's spend."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from gateway.records import schema
from gateway.records.conditions import conditions, tenant_columns
from gateway.records.erasures import aliases_of, disguises_of
from gateway.records.periods import Periods

_spend = schema.user_spend.c
# Built once, since a user's first call waits for it, and building it takes longer than running it.
_ONE_USER = (
    select(_spend.day, _spend.agent, _spend.writer, func.sum(_spend.cost))
    .where(_spend.day.in_(bindparam("days")))
    .where(*(_spend[name] == bindparam(name) for name in ("tenant", "tenant_id")))
    .where(_spend.end_user.in_(bindparam("users")))
    .group_by(_spend.day, _spend.agent, _spend.writer)
)


class UserShare(NamedTuple):
    """What one process has charged a user through one agent, in a day or a month."""

    period: str
    agent: str
    writer: str
    cost: int


def read_user_shares(connection: Connection, tenant_id: str, user: str, periods: Periods) -> list[UserShare]:
    """A user's shares of this day and of its month. The user "" stands for the calls that named none."""
    wanted = {
        "days": _days(periods.month),
        **tenant_columns(tenant_id),
        "users": [user, *disguises_of(user), *aliases_of(user)],
    }
    costs: Counter[tuple[str, str, str]] = Counter()
    for day, agent, writer, cost in connection.execute(_ONE_USER, wanted):
        costs[periods.month, agent, writer] += int(cost)
        if day == periods.day:
            costs[day, agent, writer] += int(cost)
    return [UserShare(*key, cost) for key, cost in costs.items()]


def top_users(connection: Connection, tenant_id: str, agent: str, period: str, limit: int) -> list[str]:
    """The users who spent most in a day or a month. The agent "" stands for the whole tenant."""
    whose = conditions(schema.user_spend, {**tenant_columns(tenant_id), "agent": agent or None})
    query = select(_spend.end_user).where(_spend.day.in_(_days(period)), *whose).group_by(_spend.end_user)
    return list(connection.scalars(query.order_by(func.sum(_spend.cost).desc(), _spend.end_user).limit(limit)))


def _days(period: str) -> list[str]:
    """Each day of a day or a month. After a range of days, neither database would use the rest of the key."""
    if len(period) > len("2027-01"):
        return [period]
    return [f"{period}-{day:02}" for day in range(1, 32)]
