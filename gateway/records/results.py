"""How many of each model's attempts came to each result, as `quality/runs.py` numbers those.

A trace carries its call's results, and they are added here as it is stored. So they outlast a crash as it does, count
once, and cost a call no write of their own.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from sqlalchemy import BigInteger, Column, Connection, Table, select

from gateway.core.records import Trace
from gateway.records import bulk
from gateway.records.codec import storable
from gateway.records.outcomes import RowKey
from gateway.records.schema import counts, keys, metadata

results = Table(
    "results",
    metadata,
    *keys("tenant", "role", "category", "model"),
    Column("result", BigInteger, primary_key=True),
    *counts("attempts"),
    sqlite_with_rowid=False,
)


def roll_up(connection: Connection, traces: Iterable[Trace]) -> None:
    """Adds the results of traces that this transaction has stored."""
    counted = Counter([(trace.role, result) for trace in traces for result in trace.results])
    by_row: Counter[bulk.Row] = Counter()
    for (role, (tenant, category, model, result)), attempts in counted.items():
        by_row[*map(storable, (tenant, role, category, model)), result] += attempts
    bulk.add(connection, results, [(*key, attempts) for key, attempts in by_row.items()])


def read(wanted: Mapping[str, str | None], connection: Connection) -> dict[RowKey, dict[int, int]]:
    """The attempts by tenant, role, category and model, and then by result. None matches anything in its column."""
    where = [results.c[name] == storable(value) for name, value in wanted.items() if value is not None]
    found: defaultdict[RowKey, dict[int, int]] = defaultdict(dict)
    for *key, result, attempts in connection.execute(select(results).where(*where)):
        found[tuple(key)][result] = attempts
    return found
