"""Writes attempts and traces together with their roll-ups, so that each is counted once or not at all."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import add, attrgetter, itemgetter
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import Connection, Table

from gateway.core.records import NO_ERROR, AttemptRecord, Trace
from gateway.records import bulk, erasing, erasures, incidents, results, schema, search_index
from gateway.records.bulk import Row
from gateway.records.codec import LONGEST_TEXT, encode, storable, whole_attempts
from gateway.records.key_uses import note_uses
from gateway.records.lists import listed
from gateway.records.marks import marks_of
from gateway.records.periods import DAY, Periods, periods

T = TypeVar("T", AttemptRecord, Trace)

_TRACE_NAMES = (2, 3, 4, 5, 6, 7, 10, 11)  # the columns of `requests` that hold one name each
_group_of = attrgetter("tenant", "user", "agent", "role", "model", "provider", "caller_key", "tenant_id", "tags")


class _SpendSums(Struct, gc=False):
    """The counts of one row of spend, in the order of `schema.SPEND_SUMS`."""

    attempts: int = 0
    failed_attempts: int = 0
    unpriced_attempts: int = 0
    partial_attempts: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cost: int = 0
    failed_cost: int = 0
    estimated_cost: int = 0
    cache_hits: int = 0
    saved_cost: int = 0


class _MinuteSums(Struct, gc=False):
    """The counts of one row of `minutes`, in the order of its columns."""

    requests: int = 0
    errors: int = 0
    fallbacks: int = 0
    duration_us: float = 0
    cost: int = 0


def store_attempts(connection: Connection, bodies: Iterable[bytes], writer: str, *, again: bool) -> int:
    """Stores attempts and adds them to the roll-ups. Returns how many were new.

    Unless `again` says that some may be stored already, a repeat is an error.
    """
    attempts: list[AttemptRecord] = []
    rows: list[Row] = []
    for attempt, body in whole_attempts(bodies):
        attempts.append(attempt)
        row = (
            attempt.id,
            attempt.started,
            attempt.tenant,
            attempt.agent,
            attempt.role,
            attempt.model,
            attempt.outcome,
            writer,
            body,
            attempt.user,
            attempt.caller_key,
            listed(attempt.tags),
            listed((attempt.provider_request_id, attempt.reply_id)),
        )
        rows.append(row)
    late = erasures.covered(connection, attempts)
    new = _insert(connection, schema.attempts, rows, attempts, again)
    by_day: defaultdict[float, list[AttemptRecord]] = defaultdict(list)
    for attempt in new:
        by_day[attempt.started // DAY].append(attempt)
    for day in sorted(by_day):
        _roll_up_spend(connection, by_day[day], periods(day), writer)
    erasing.erase_late(connection, late)
    return len(new)


def store_traces(
    connection: Connection, traces: Sequence[Trace], *, again: bool, moved: bool = False, bodies: Sequence[bytes] = ()
) -> int:
    """Stores traces and adds them to their minutes. The result and `again` are as for `store_attempts`.

    One that is `moved` and has been forgotten no longer says whose row its saving is in, so the move copies that.
    `bodies` are the traces as encoded, if they have been.
    """
    rows: list[Row] = [
        (
            trace.id,
            trace.started,
            trace.tenant,
            trace.agent,
            trace.role,
            trace.model,
            trace.outcome,
            trace.conversation,
            trace.fallbacks,
            body,
            trace.user,
            trace.caller_key,
            listed(trace.tags),
            listed(trace.provider_request_ids + trace.reply_ids),
            marks_of(trace),
        )
        for trace, body in zip(traces, bodies or map(encode, traces), strict=True)
    ]
    names = set(chain.from_iterable(map(itemgetter(*_TRACE_NAMES), rows)))
    if not "".join(names).isprintable() or max(map(len, names), default=0) > LONGEST_TEXT:
        rows = [_storable_row(row) for row in rows]
    new = _insert(connection, schema.requests, rows, list(traces), again)
    _roll_up_minutes(connection, new)
    note_uses(connection, new)
    hits = [trace for trace in new if trace.cached_from and not (moved and trace.user == erasures.FORGOTTEN)]
    _roll_up_hits(connection, hits)
    if not moved:  # the move copies these as they are
        incidents.record(connection, new)
        results.roll_up(connection, new)
    return len(new)


def _storable_row(row: Row) -> Row:
    return tuple(storable(value) if at in _TRACE_NAMES else value for at, value in enumerate(row))


def _roll_up_minutes(connection: Connection, traces: list[Trace]) -> None:
    minutes: defaultdict[Row, _MinuteSums] = defaultdict(_MinuteSums)
    for trace in traces:
        sums = minutes[trace.started // 60, trace.tenant]
        sums.requests += 1
        if trace.outcome not in NO_ERROR:
            sums.errors += 1
        if trace.fallbacks:
            sums.fallbacks += 1
        sums.duration_us += trace.duration_ms * 1000
        sums.cost += trace.cost
    rows = [(int(minute), storable(tenant), *map(int, astuple(sums))) for (minute, tenant), sums in minutes.items()]
    bulk.add(connection, schema.minutes, rows)


def _roll_up_spend(connection: Connection, attempts: list[AttemptRecord], spans: Periods, writer: str) -> None:
    """Adds one day's attempts to `spend` and `user_spend`, and their cost to this writer's `shares`."""
    spend = _sum_spend(attempts)
    _add_spend(connection, spans.day, spend, writer)
    costs: defaultdict[Row, int] = defaultdict(int)
    for (tenant, _, agent, *_, tenant_id, _), sums in spend.items():
        costs[tenant_id or tenant, agent] += sums.cost
    shares = [(period, *owner, writer, cost) for period in spans for owner, cost in costs.items() if cost]
    bulk.add(connection, schema.shares, shares)


def _roll_up_hits(connection: Connection, hits: list[Trace]) -> None:
    """Adds what the reply cache answered to `spend` and `user_spend`."""
    by_day: defaultdict[float, defaultdict[Row, _SpendSums]] = defaultdict(lambda: defaultdict(_SpendSums))
    for hit in hits:
        names = (hit.tenant, hit.user, hit.agent, hit.role, hit.model, "", hit.caller_key, hit.tenant_id)
        sums = by_day[hit.started // DAY][*map(storable, names), hit.tags]
        sums.cache_hits += 1
        sums.saved_cost += hit.saved
    for day in sorted(by_day):
        _add_spend(connection, periods(day).day, by_day[day], writer="")


def _add_spend(connection: Connection, day: str, spend: dict[Row, _SpendSums], writer: str) -> None:
    """Adds one day's sums, which are grouped as by `_group_of`."""
    by_user: list[Row] = []
    of_all_users: dict[Row, Row] = {}
    for (tenant, user, agent, role, model, provider, key, tenant_id, tags), sums in spend.items():
        counts = astuple(sums)
        by_user.append((day, tenant, user, agent, role, model, provider, key, tenant_id, listed(tags), writer, *counts))
        group = (day, tenant, agent, role, model, provider, key, tenant_id)
        of_all_users[group] = tuple(map(add, of_all_users[group], counts)) if group in of_all_users else counts
    bulk.add(connection, schema.spend, [group + counts for group, counts in of_all_users.items()])
    bulk.add(connection, schema.user_spend, by_user)


def _sum_spend(attempts: list[AttemptRecord]) -> dict[Row, _SpendSums]:
    """The attempts' sums, by all that spend can be grouped by."""
    spend: defaultdict[Row, _SpendSums] = defaultdict(_SpendSums)
    for attempt in attempts:
        sums = spend[_group_of(attempt)]
        sums.attempts += 1
        sums.input_tokens += attempt.input_tokens
        sums.cached_tokens += attempt.cached_tokens
        sums.cache_write_tokens += attempt.cache_write_tokens
        sums.output_tokens += attempt.output_tokens
        sums.reasoning_tokens += attempt.reasoning_tokens
        sums.cost += attempt.cost
        if attempt.outcome != "ok":
            sums.failed_attempts += 1
            sums.failed_cost += attempt.cost
        if attempt.basis == "unpriced":
            sums.unpriced_attempts += 1
        elif attempt.basis == "partial":
            sums.partial_attempts += 1
        elif attempt.basis == "estimated":
            sums.estimated_cost += attempt.cost
    return spend


def _insert(connection: Connection, table: Table, rows: list[Row], records: list[T], again: bool) -> list[T]:
    """Inserts the records' rows, and returns the records whose rows were new."""
    if not again:
        bulk.insert(connection, table, rows)
        search_index.add_late(connection, table, rows)
        return records
    by_id = {record.id: record for record in records}
    new = bulk.insert_missing(connection, table, rows)
    search_index.add_late(connection, table, new)
    return [by_id[row[0]] for row in new]
