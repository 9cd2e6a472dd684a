"""Outcomes, what is needed to place them, and the figures that they add up to.

Figures and outcomes are written under Lock.QUALITY. That makes it safe to read, change and write a row on any node, and
makes rows appear in the order of their `version`, which is how nodes find what has changed.
"""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import BigInteger, Boolean, Column, Connection, Double, Index, Table, bindparam, func, select, tuple_

from gateway.records import bulk, schema
from gateway.records.schema import counts, metadata, names

RowKey = tuple[str, ...]

KEEP_DAYS = 30  # for steps and notes
_KEYS_AT_ONCE = 500
_EXPIRED_AT_ONCE = 5000


def _versioned(name: str, *keys: str) -> Table:
    version = Column("version", BigInteger, nullable=False, index=True)
    return Table(name, metadata, *schema.keys(*keys), version, schema.body())


performance = _versioned("performance", "tenant", "role", "category", "model")
canaries = _versioned("canaries", "scope", "role", "model")
notes = Table("quality_notes", metadata, *schema.keys("name"), *counts("day"), schema.body())

# The calls of named conversations. The day leads the key so that expiry needs no second index.
steps = Table(
    "steps",
    metadata,
    Column("day", BigInteger, primary_key=True),
    *schema.keys("conversation", "request_id"),
    schema.body(),
    sqlite_with_rowid=False,
)

outcomes = Table(
    "outcomes",
    metadata,
    *schema.keys("conversation", "role", "category", "model"),
    *names("tenant"),
    Column("settles", Double, nullable=False),
    Column("counted", Boolean, nullable=False),
    schema.body(),
    Index("ix_outcomes_due", "counted", "settles"),
    Index("ix_outcomes_recent", "tenant", "role", "category", "model", "counted", "settles"),
)


class Work(Struct, array_like=True):
    """What one model did in one conversation, and how that conversation went."""

    conversation: str
    tenant: str
    role: str
    category: str
    model: str
    settles: float
    calls: int = 0
    failed_calls: int = 0
    tokens: int = 0
    time_ms: float = 0.0
    cost: int = 0
    unpriced: bool = False
    ended: bool = False  # the work ended on this model
    passed: bool = False  # and went well
    reported: float = 0.0
    canary: tuple[str, str, str] | None = None  # set on the one record that stands for its arm
    on_canary: bool = False

    @property
    def performance_key(self) -> RowKey:
        """The row of `performance` that it counts towards."""
        return self.tenant, self.role, self.category, self.model

    @property
    def judged(self) -> bool:
        """Whether it is a pass or a fail. A model that the work left through no fault of its own gets neither."""
        return self.ended or self.failed_calls > 0


_decode_work = msgspec.json.Decoder(Work).decode

# These run twice a second, and to build a statement costs more than to run it.
_NOTE = select(notes.c.body).where(notes.c.name == bindparam("note"))
_DUE = (
    select(outcomes.c.body)
    .where(outcomes.c.counted == False, outcomes.c.settles <= bindparam("now"))  # noqa: E712
    .order_by(outcomes.c.settles)
    .limit(bindparam("limit"))
)
_LAST_VERSION = {table: select(func.max(table.c.version)) for table in (performance, canaries)}
_CHANGED = {table: select(table).where(table.c.version > bindparam("version")) for table in (performance, canaries)}


def load(connection: Connection, table: Table, keys: Iterable[RowKey]) -> dict[RowKey, bytes]:
    """The bodies of those of the keys that have a row."""
    columns = list(table.primary_key)
    wanted = list(keys)
    bodies: dict[RowKey, bytes] = {}
    for start in range(0, len(wanted), _KEYS_AT_ONCE):
        query = select(*columns, table.c.body).where(tuple_(*columns).in_(wanted[start : start + _KEYS_AT_ONCE]))
        bodies |= {tuple(row[:-1]): row.body for row in connection.execute(query)}
    return bodies


def save(connection: Connection, table: Table, bodies: Mapping[RowKey, bytes]) -> None:
    """Writes rows of `performance` or `canaries`, all with the table's next version."""
    if bodies:
        version = (connection.scalar(_LAST_VERSION[table]) or 0) + 1
        bulk.replace(connection, table, [(*key, version, body) for key, body in bodies.items()])


def changed_since(connection: Connection, table: Table, version: int) -> list[tuple[RowKey, int, bytes]]:
    """The key, version and body of each row that was saved after this version."""
    rows = connection.execute(_CHANGED[table], {"version": version})
    return [(tuple(row[:-2]), row.version, row.body) for row in rows]


def save_note(connection: Connection, name: str, body: bytes, day: int) -> None:
    bulk.replace(connection, notes, [(name, day, body)])


def note(connection: Connection, name: str) -> bytes | None:
    return connection.scalars(_NOTE, {"note": name}).first()


def steps_of(connection: Connection, digests: Sequence[str], today: int) -> dict[str, bytes]:
    """The bodies of the steps that are under any of a conversation's digests, by request id."""
    days = range(today - KEEP_DAYS, today + 2)
    query = select(steps.c.request_id, steps.c.body).where(steps.c.day.in_(days), steps.c.conversation.in_(digests))
    return {row.request_id: row.body for row in connection.execute(query)}


def reported_as(connection: Connection, digests: Sequence[str]) -> str | None:
    """Which of a conversation's digests has an outcome, if any has."""
    return connection.scalars(select(outcomes.c.conversation).where(outcomes.c.conversation.in_(digests))).first()


def expire(connection: Connection, today: int) -> bool:
    """Removes old notes and some old steps. Returns whether there is more to do."""
    key = list(steps.primary_key)
    old = select(*key).where(steps.c.day < today - KEEP_DAYS).limit(_EXPIRED_AT_ONCE)
    connection.execute(notes.delete().where(notes.c.day < today - KEEP_DAYS))
    return bool(connection.execute(steps.delete().where(tuple_(*key).in_(old))).rowcount)


def works_of(connection: Connection, conversation: str) -> list[tuple[Work, bool]]:
    """A conversation's Works, each with whether it has been counted."""
    rows = connection.execute(outcomes.select().where(outcomes.c.conversation == conversation))
    return [(_decode_work(row.body), row.counted) for row in rows]


def save_works(connection: Connection, works: Sequence[Work], *, counted: bool) -> None:
    rows = []
    for work in works:
        key = (work.conversation, work.role, work.category, work.model)
        rows.append((*key, work.tenant, work.settles, counted, msgspec.json.encode(work)))
    bulk.replace(connection, outcomes, rows)


def due(connection: Connection, now: float, limit: int) -> list[Work]:
    """The Works that have settled and are not yet counted, oldest first."""
    return [_decode_work(body) for body in connection.scalars(_DUE, {"now": now, "limit": limit})]


def recent(connection: Connection, key: RowKey, limit: int) -> list[Work]:
    """The last Works counted for a tenant, role, category and model."""
    matches = [outcomes.c[column.name] == value for column, value in zip(performance.primary_key, key, strict=True)]
    query = select(outcomes.c.body).where(*matches, outcomes.c.counted == True)  # noqa: E712
    return [_decode_work(body) for body in connection.scalars(query.order_by(outcomes.c.settles.desc()).limit(limit))]


def has_any(connection: Connection, tenant: str | None) -> bool:
    """Whether an outcome has been reported by the tenant with this id, or for None by any."""
    whose = [] if tenant is None else [outcomes.c.tenant == tenant]
    return connection.scalar(select(outcomes.c.tenant).where(*whose).limit(1)) is not None
