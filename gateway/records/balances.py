"""What budgets are rebuilt from: each writer's share of an account's spend, and its prepaid credit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, field
from sqlalchemy import ColumnElement, Connection, Table, func, select

from gateway.core.money import usd_text
from gateway.records import bulk, schema
from gateway.records.codec import storable
from gateway.records.periods import ALL_TIME, Periods
from gateway.records.policies import Entry, add_entry

Owner = tuple[str, str]  # a tenant and its agent, or "" for the whole tenant

_OWNERS_AT_ONCE = 100


class Balance(Struct):
    shares: defaultdict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))  # by period, writer
    spent_before_credit: int | None = None
    topped_up: int = 0


def read_balances(connection: Connection, owners: Mapping[Owner, bool], periods: Periods) -> dict[Owner, Balance]:
    """`owners` says which have credit. The shares of all time are read only for them, and any that once had."""
    balances = {owner: Balance() for owner in owners}
    ordered = sorted(owners, key=lambda owner: (owner[1] != "", owner))
    for start in range(0, len(ordered), _OWNERS_AT_ONCE):
        some = ordered[start : start + _OWNERS_AT_ONCE]
        for tenant, agent, before in connection.execute(select(schema.credits).where(*_among(schema.credits, some))):
            if balance := balances.get((tenant, agent)):
                balance.spent_before_credit = before
        _read_shares(connection, balances, some, (periods.day, periods.month))
        if prepaid := [owner for owner in some if owners[owner] or balances[owner].spent_before_credit is not None]:
            _read_shares(connection, balances, prepaid, (ALL_TIME,))
            c = schema.top_ups.c
            sums = select(c.tenant, c.agent, func.sum(c.amount)).group_by(c.tenant, c.agent)
            for tenant, agent, amount in connection.execute(sums.where(*_among(schema.top_ups, prepaid))):
                if balance := balances.get((tenant, agent)):
                    balance.topped_up = int(amount)
    return balances


def open_credit(connection: Connection, spent: Mapping[Owner, int]) -> dict[Owner, int]:
    """Records what each had spent when its credit began, unless another process has, and returns what stands."""
    bulk.insert(connection, schema.credits, [(*owner, spent[owner]) for owner in sorted(spent)], unless_present=True)
    tenants = {tenant for tenant, _ in spent}
    rows = connection.execute(select(schema.credits).where(schema.credits.c.tenant.in_(tenants)))
    return {(tenant, agent): before for tenant, agent, before in rows if (tenant, agent) in spent}


def add_top_up(connection: Connection, owner: Owner, id: str, amount: int, author: str, reason: str) -> int:
    """Writes it with its line of the audit trail, unless the account has one of this id. Returns what stands."""
    c, (tenant, agent), now = schema.top_ups.c, owner, datetime.now(UTC)
    row = (*owner, id, now.timestamp(), amount, storable(author), storable(reason))
    bulk.insert(connection, schema.top_ups, [row], unless_present=True)
    same = select(c.made, c.amount).where(c.tenant == tenant, c.agent == agent, c.id == id)
    made, stands = connection.execute(same).one()
    if made == now.timestamp():
        subject = f"${usd_text(amount)} for {f'agent {agent}' if agent else 'the tenant'}, as {id}"
        entry = Entry(
            id=0, time=now, author=author, tenant=tenant, action="credit.topped_up", subject=subject, reason=reason
        )
        add_entry(entry, connection)
    return int(stands)


def charged_by(connection: Connection, writer: str) -> set[Owner]:
    c = schema.shares.c
    rows = connection.execute(select(c.tenant, c.agent).where(c.period == ALL_TIME, c.writer == writer))
    return {owner for tenant, agent in rows for owner in ((tenant, agent), (tenant, ""))}


def _read_shares(
    connection: Connection, balances: dict[Owner, Balance], owners: Sequence[Owner], periods: Sequence[str]
) -> None:
    c = schema.shares.c
    if tenants := [tenant for tenant, agent in owners if not agent]:
        sums = select(c.period, c.tenant, c.writer, func.sum(c.cost)).group_by(c.period, c.tenant, c.writer)
        for period, tenant, writer, cost in connection.execute(
            sums.where(c.period.in_(periods), c.tenant.in_(tenants))
        ):
            balances[tenant, ""].shares[period][writer] = int(cost)
    if agents := [owner for owner in owners if owner[1]]:
        query = select(schema.shares).where(c.period.in_(periods), *_among(schema.shares, agents))
        for period, tenant, agent, writer, cost in connection.execute(query):
            if balance := balances.get((tenant, agent)):
                balance.shares[period][writer] = cost


def _among(table: Table, owners: Sequence[Owner]) -> list[ColumnElement[Any]]:
    """May match a few more than `owners`. SQLite uses its index for this, and would not for a list of pairs."""
    return [table.c.tenant.in_({tenant for tenant, _ in owners}), table.c.agent.in_({agent for _, agent in owners})]
