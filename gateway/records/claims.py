"""The Idempotency-Keys that have been answered, as digests. A key with a live row here is never paid for again."""

from collections.abc import Sequence
from operator import attrgetter

from sqlalchemy import Column, Connection, Double, Row, Table, bindparam, select, tuple_

from gateway.records import bulk
from gateway.records.schema import keys, metadata, names

KEPT_SECONDS = 24 * 3600
_AT_ONCE = 5000
_SOUGHT_AT_ONCE = 500

claims = Table(
    "claims",
    metadata,
    *keys("slot"),
    Column("answered", Double, primary_key=True, index=True),  # in the key, so that a late row hides no newer one
    *names("tenant", "fingerprint", "request_id"),
    sqlite_with_rowid=False,
)

_columns = claims.c
_NEWEST_FIRST = select(claims).where(_columns.answered > bindparam("since")).order_by(_columns.answered.desc())
_OF_SLOTS = select(claims).where(_columns.slot.in_(bindparam("slots", expanding=True)))

ClaimRow = tuple[str, float, str, str, str]


def find(slots: Sequence[str], now: float, connection: Connection) -> dict[str, Row[ClaimRow]]:
    """The newest live row of each slot that has one."""
    rows: list[Row[ClaimRow]] = []
    for start in range(0, len(slots), _SOUGHT_AT_ONCE):
        rows += connection.execute(_OF_SLOTS, {"slots": slots[start : start + _SOUGHT_AT_ONCE]})
    return {row.slot: row for row in sorted(rows, key=attrgetter("answered")) if row.answered > now - KEPT_SECONDS}


def newest(skipped: int, now: float, connection: Connection) -> Row[ClaimRow] | None:
    """The newest row but so many, if there is one."""
    return connection.execute(_NEWEST_FIRST.offset(skipped).limit(1), {"since": now - KEPT_SECONDS}).first()


def after(answered: float, slot: str, connection: Connection) -> Sequence[Row[ClaimRow]]:
    """Some of the rows that follow this one, oldest first."""
    order = (_columns.answered, _columns.slot)
    later = select(claims).where(_columns.answered >= answered, tuple_(*order) > (answered, slot))
    return connection.execute(later.order_by(*order).limit(_AT_ONCE)).all()


def store(rows: Sequence[ClaimRow], connection: Connection) -> None:
    bulk.insert(connection, claims, sorted(rows), unless_present=True)


def expire(now: float, connection: Connection) -> int:
    """Removes some rows that have expired, and returns how many."""
    key = list(claims.primary_key)
    old = select(*key).where(_columns.answered <= now - KEPT_SECONDS).limit(_AT_ONCE)
    return connection.execute(claims.delete().where(tuple_(*key).in_(old))).rowcount
