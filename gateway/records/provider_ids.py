"""Which tenants each id of a provider's has been shown to, and when first."""

from collections.abc import Sequence
from math import inf

from sqlalchemy import Column, Connection, Double, Table, bindparam, select, tuple_

from gateway.records import bulk
from gateway.records.schema import body, keys, metadata

NEVER = inf
Row = tuple[str, str, float, float, bytes]

_AT_ONCE = 500
_EXPIRED_AT_ONCE = 5000

provider_ids = Table(
    "provider_ids",
    metadata,
    *keys("id", "tenant"),
    Column("issued", Double, nullable=False),
    Column("expires", Double, nullable=False, index=True),
    body(),
    sqlite_with_rowid=False,
)

_columns = provider_ids.c
_OF_IDS = (
    select(_columns.id, _columns.body)
    .where(_columns.id.in_(bindparam("ids", expanding=True)), _columns.expires > bindparam("now"))
    .order_by(_columns.issued, _columns.tenant)
)
_FILES_SHOWN = select(_columns.id).where(_columns.expires == NEVER, _columns.tenant.in_(bindparam("tenants")))
_FILE_OWNERS = select(_columns.tenant).where(_columns.expires == NEVER).distinct()
_OF_FILES = (
    select(_columns.id, _columns.body)
    .where(_columns.id.in_(_FILES_SHOWN.correlate(None)))
    .order_by(_columns.issued, _columns.tenant)
)


def store(rows: Sequence[Row], connection: Connection) -> None:
    """Writes rows, in order so that two nodes cannot deadlock. One that is there already keeps its `issued`."""
    bulk.replace(connection, provider_ids, sorted(rows), keeping=("issued",))


def store_missing(rows: Sequence[Row], connection: Connection) -> None:
    bulk.insert(connection, provider_ids, sorted(rows), unless_present=True)


def read(ids: Sequence[str], now: float, connection: Connection) -> dict[str, list[bytes]]:
    """The bodies for each id that has any, the earliest first."""
    found: dict[str, list[bytes]] = {}
    for start in range(0, len(ids), _AT_ONCE):
        for id, stored in connection.execute(_OF_IDS, {"ids": ids[start : start + _AT_ONCE], "now": now}):
            found.setdefault(id, []).append(stored)
    return found


def read_files(tenants: Sequence[str], connection: Connection) -> dict[str, list[bytes]]:
    """The same for every file that any of these has been shown. Only those never expire."""
    found: dict[str, list[bytes]] = {}
    for id, stored in connection.execute(_OF_FILES, {"tenants": tenants}):
        found.setdefault(id, []).append(stored)
    return found


def file_owners(connection: Connection) -> set[str]:
    """All who have been shown a file."""
    return set(connection.scalars(_FILE_OWNERS))


def expire(now: float, connection: Connection) -> bool:
    """Removes some rows that have expired. Returns whether there may be more."""
    key = list(provider_ids.primary_key)
    old = select(*key).where(_columns.expires <= now).limit(_EXPIRED_AT_ONCE)
    return connection.execute(provider_ids.delete().where(tuple_(*key).in_(old))).rowcount == _EXPIRED_AT_ONCE
