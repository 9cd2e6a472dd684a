"""Writes attempts and traces together with their roll-ups, so that each is counted once or not at all."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from sqlalchemy import Connection, Table, delete, select

from gateway.core.records import AttemptRecord, Trace
from gateway.records import bulk, schema
from gateway.records.bulk import Row
from gateway.records.codec import LONGEST_TEXT, encode, first_id, storable, whole_attempts
from gateway.records.periods import DAY, Periods, periods

T = TypeVar("T", AttemptRecord, Trace)

_EXPIRED_AT_ONCE = 5000


def store_attempts(connection: Connection, bodies: Iterable[bytes], writer: str, *, again: bool) -> int:
    """Returns how many were new. Unless `again` says that some may be stored already, a repeat is an error."""
    attempts: list[AttemptRecord] = []
    rows: list[Row] = []
    for a, body in whole_attempts(bodies):
        attempts.append(a)
        rows.append((a.id, a.started, a.tenant, a.agent, a.role, a.model, a.outcome, writer, body))
    attempts = _insert(connection, schema.attempts, rows, attempts, again)
    by_day: defaultdict[float, list[AttemptRecord]] = defaultdict(list)
    for a in attempts:
        by_day[a.started // DAY].append(a)
    for day in sorted(by_day):
        _roll_up(connection, by_day[day], periods(day), writer)
    return len(attempts)


def store_traces(connection: Connection, traces: Sequence[Trace], *, again: bool) -> int:
    rows: list[Row] = [
        (t.id, t.started, t.tenant, t.agent, t.role, t.model, t.outcome, t.conversation, t.fallbacks, encode(t))
        for t in traces
    ]
    names = {name for row in rows for name in row[2:8]}
    if not "".join(names).isprintable() or max(map(len, names), default=0) > LONGEST_TEXT:
        rows = [tuple(storable(value) if isinstance(value, str) else value for value in row) for row in rows]
    traces = _insert(connection, schema.requests, rows, list(traces), again)

    minutes: defaultdict[Row, list[float]] = defaultdict(lambda: [0] * 5)
    for t in traces:
        sums = minutes[t.started // 60, t.tenant]
        sums[0] += 1
        if t.outcome != "ok" and t.outcome != "cancelled":
            sums[1] += 1
        if t.fallbacks:
            sums[2] += 1
        sums[3] += t.duration_ms * 1000
        sums[4] += t.cost
    bulk.add(connection, schema.minutes, [(int(at), storable(who), *map(int, n)) for (at, who), n in minutes.items()])
    return len(traces)


def expire(connection: Connection, now: float, retention: float) -> bool:
    """Removes some old traces, and shares that no budget will ask for again. Returns whether there is more to do."""
    requests, shares = schema.requests, schema.shares
    cutoff = max(now - retention, 0)
    old = select(requests.c.id).where(requests.c.id < first_id(cutoff)).order_by(requests.c.id)
    if connection.execute(delete(requests).where(requests.c.id.in_(old.limit(_EXPIRED_AT_ONCE)))).rowcount:
        return True
    connection.execute(delete(schema.minutes).where(schema.minutes.c.minute < int(cutoff // 60)))
    connection.execute(delete(shares).where(shares.c.period < periods(now // DAY - 2).month))
    return False


def _roll_up(connection: Connection, attempts: list[AttemptRecord], spans: Periods, writer: str) -> None:
    spend: dict[Row, list[int]] = {}
    for a in attempts:
        if (sums := spend.get(key := (a.tenant, a.agent, a.role, a.model))) is None:
            sums = spend[key] = [0] * 11  # as the table's columns
        sums[0] += 1
        sums[3] += a.input_tokens
        sums[4] += a.cached_tokens
        sums[5] += a.cache_write_tokens
        sums[6] += a.output_tokens
        sums[7] += a.reasoning_tokens
        sums[8] += a.cost
        if a.outcome != "ok":
            sums[1] += 1
            sums[9] += a.cost
        if a.basis == "unpriced":
            sums[2] += 1
        elif a.basis == "estimated":
            sums[10] += a.cost
    rows: list[Row] = []
    costs: defaultdict[Row, int] = defaultdict(int)
    for key in sorted(spend):
        sums = spend[key]
        rows.append((spans.day, *key, *sums))
        costs[key[:2]] += sums[8]
    bulk.add(connection, schema.spend, rows)
    shares = [(period, tenant, agent, writer, n) for period in spans for (tenant, agent), n in costs.items() if n]
    bulk.add(connection, schema.shares, shares)


def _insert(connection: Connection, table: Table, rows: list[Row], records: list[T], again: bool) -> list[T]:
    """Returns the records whose rows were new."""
    if not again:
        bulk.insert(connection, table, rows)
        return records
    by_id = {record.id: record for record in records}
    return [by_id[row[0]] for row in bulk.insert_missing(connection, table, rows)]
