"""The newest records themselves, for views that need finer grain than the roll-ups have."""

from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct
from sqlalchemy import Connection, Table, select

from gateway.core.records import AttemptRecord, Trace
from gateway.records import schema
from gateway.records.codec import decode_attempt, decode_trace, first_id
from gateway.records.database import Database
from gateway.records.queries import conditions

T = TypeVar("T")
MOST_ROWS = 5000  # of each kind: decoding them takes a few milliseconds from the process that serves calls


class Recent(Struct):
    """Every trace and attempt after `since`, newest first."""

    since: float
    traces: list[Trace]
    attempts: list[AttemptRecord]


async def recent(db: Database, since: float, tenant: str | None) -> Recent:
    """The newest records, back to `since` or as far as MOST_ROWS reach."""

    def newest(connection: Connection, table: Table, decode: Callable[[bytes], T]) -> list[T]:
        query = select(table.c.body).where(table.c.id >= first_id(since), *conditions(table, {"tenant": tenant}))
        return [decode(body) for body in connection.scalars(query.order_by(table.c.id.desc()).limit(MOST_ROWS))]

    def run(connection: Connection) -> Recent:
        traces = newest(connection, schema.requests, decode_trace)
        attempts = newest(connection, schema.attempts, decode_attempt)
        reached = since
        for records in (traces, attempts):
            if len(records) == MOST_ROWS:
                reached = max(reached, records[-1].started)
        return Recent(
            reached,
            [trace for trace in traces if trace.started >= reached],
            [attempt for attempt in attempts if attempt.started >= reached],
        )

    return await db.report(run)
