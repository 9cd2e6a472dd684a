"""Reports, read from the roll-ups: their cost does not depend on the number of attempts."""

from collections.abc import Iterable
from datetime import UTC, date, datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import BigInteger, Connection, cast, func, select

from gateway.core.money import NANO
from gateway.records import schema
from gateway.records.database import Database
from gateway.records.queries import conditions

Dimension = Literal["tenant", "agent", "role", "model", "day"]

MOST_GROUPS = 100_000
MOST_MINUTES = 7 * 24 * 60
_ROWS_AT_ONCE = 500  # no other thread runs while they are fetched

_SUMS = [column for column in schema.spend.columns if not column.primary_key]
_FIGURES = [column.name.replace("cost", "cost_nano_usd") for column in _SUMS]
_COSTS = {name.replace("_nano", ""): name for name in _FIGURES if "cost" in name}


class SpendFilters(Struct, kw_only=True):
    """Which spend to report."""

    tenant: str | None = None
    agent: str | None = None
    role: str | None = None
    model: str | None = None


class SpendRow(Struct, kw_only=True, omit_defaults=True, gc=False):
    """The spend of one group of attempts.

    Only the dimensions that were asked for are present. An attempt has failed unless its outcome is `ok`.
    """

    day: str | None = None
    tenant: str | None = None
    agent: str | None = None
    role: str | None = None
    model: str | None = None
    attempts: int
    failed_attempts: int
    unpriced_attempts: int  # their cost is unknown, and is not in the sums
    input_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    reasoning_tokens: int
    cost_usd: float
    cost_nano_usd: int
    failed_cost_usd: float
    failed_cost_nano_usd: int
    estimated_cost_usd: float
    estimated_cost_nano_usd: int


class SpendReport(Struct):
    """Spend in groups: by day, then dearest first. `total` also covers any rows that were cut off."""

    by: tuple[Dimension, ...]
    since: date | None
    until: date | None
    data: list[SpendRow]
    total: SpendRow
    truncated: bool


class Minute(Struct):
    """The requests that started in one minute."""

    time: datetime
    requests: int
    errors: int  # a caller's hang-up is not one
    fallbacks: int  # requests that fell back at least once
    mean_duration_ms: float | None
    cost_usd: float
    cost_nano_usd: int


async def report(
    db: Database,
    by: tuple[Dimension, ...],
    since: date | None = None,
    until: date | None = None,
    filters: SpendFilters | None = None,
) -> SpendReport:
    """Sums spend, grouped by these dimensions. `since` and `until` are UTC days, and both are included."""
    columns = schema.spend.c
    where = conditions(schema.spend, asdict(filters or SpendFilters()))
    if since:
        where.append(columns.day >= since.isoformat())
    if until:
        where.append(columns.day <= until.isoformat())
    by = tuple(dict.fromkeys(by))
    groups = [columns[name] for name in by]
    sums = [cast(func.coalesce(func.sum(column), 0), BigInteger) for column in _SUMS]
    order: list[Any] = [func.sum(columns.cost).desc(), *groups]
    if "day" in by:
        order.insert(0, columns.day)
    as_stored = [column for column in schema.spend.primary_key if column.name in by]  # which may save a sort
    grouped = select(*groups, *sums).where(*where).group_by(*as_stored).order_by(*order).limit(MOST_GROUPS + 1)

    def run(connection: Connection) -> SpendReport:
        names = [*by, *_FIGURES]
        data = []
        total = [0] * len(_SUMS)
        for rows in connection.execute(grouped).partitions(_ROWS_AT_ONCE):
            data += [_row(names, row) for row in rows]
            figures = [row[len(by) :] for row in rows]
            total = [sum(column) for column in zip(total, *figures, strict=True)]
        truncated = len(data) > MOST_GROUPS
        if truncated:
            data.pop()
            total = list(connection.execute(select(*sums).where(*where)).one())
        return SpendReport(by=by, since=since, until=until, data=data, total=_row(_FIGURES, total), truncated=truncated)

    return await db.report(run)


async def series(db: Database, since: datetime, until: datetime, tenant: str | None = None) -> list[Minute]:
    """Every minute from `since` to `until`, quiet ones too: at most the last week of them."""
    columns = schema.minutes.c
    last = int(until.timestamp() // 60)
    first = max(int(since.timestamp() // 60), last - MOST_MINUTES + 1)
    sums = map(func.sum, (columns.requests, columns.errors, columns.fallbacks, columns.duration_us, columns.cost))
    query = select(columns.minute, *sums).where(columns.minute.between(first, last)).group_by(columns.minute)
    query = query.where(*conditions(schema.minutes, {"tenant": tenant}))

    def run(connection: Connection) -> list[Minute]:
        found = {minute: [int(count) for count in counts] for minute, *counts in connection.execute(query)}
        return [_minute(minute, *found.get(minute, [0] * 5)) for minute in range(first, last + 1)]

    return await db.report(run)


def _row(names: list[str], values: Iterable[Any]) -> SpendRow:
    members = dict(zip(names, values, strict=True))
    for dollars, exact in _COSTS.items():
        members[dollars] = members[exact] / NANO
    return SpendRow(**members)


def _minute(minute: int, requests: int, errors: int, fallbacks: int, duration_us: int, cost: int) -> Minute:
    mean = round(duration_us / requests / 1000, 3) if requests else None
    return Minute(
        time=datetime.fromtimestamp(minute * 60, UTC),
        requests=requests,
        errors=errors,
        fallbacks=fallbacks,
        mean_duration_ms=mean,
        cost_usd=cost / NANO,
        cost_nano_usd=cost,
    )
