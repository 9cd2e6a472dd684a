"""The database's upkeep: removing what is too old to keep, and building the search index.

The ledger waits for these transactions, so each does a bounded part of one job. None takes two locks, as it could then
deadlock with another node's ledger.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection, delete, select

from gateway.records import claims, erasing, erasures, incidents, search_index
from gateway.records.codec import first_id
from gateway.records.database import Database
from gateway.records.periods import DAY, KEPT_DAYS, periods
from gateway.records.schema import minutes, requests, shares

_TRACES_AT_ONCE = 5000
_BETWEEN_WRITES = 0.05  # seconds. Other processes want SQLite's write lock too


async def run(db: Database, now: float, trace_retention: float) -> None:
    """Does all that is due. If it is cut short, the next run goes on from there."""
    cutoff = max(now - trace_retention, 0)
    await _until_done(db, partial(_remove_traces, cutoff))
    await db.write(partial(_remove_summaries, cutoff, now))
    await _until_done(db, partial(search_index.catch_up, now=now))
    await _until_done(db, partial(claims.expire, now))
    await _remove_erasures(db, now - erasures.KEPT_SECONDS)


async def _until_done(db: Database, step: Callable[[Connection], int]) -> None:
    """Repeats a write until it finds nothing to do."""
    while await db.write(step):
        await asyncio.sleep(_BETWEEN_WRITES)


def _remove_traces(cutoff: float, connection: Connection) -> int:
    """Removes some of the traces from before the cutoff, and returns how many."""
    old = select(requests.c.id).where(requests.c.id < first_id(cutoff)).order_by(requests.c.id)
    return connection.execute(delete(requests).where(requests.c.id.in_(old.limit(_TRACES_AT_ONCE)))).rowcount


def _remove_summaries(cutoff: float, now: float, connection: Connection) -> None:
    """Removes what was made from traces that are gone, and the shares that no budget will ask for again."""
    search_index.drop_before(connection, requests, first_id(cutoff))
    incidents.expire(connection, now, first_id(cutoff))
    connection.execute(delete(minutes).where(minutes.c.minute < int(cutoff // 60)))
    connection.execute(delete(shares).where(shares.c.period < periods(now // DAY - KEPT_DAYS).month))


async def _remove_erasures(db: Database, cutoff: float) -> None:
    """Removes the erasures from before the cutoff. No budget reads the sums of that time, which lose their aliases."""
    if not await db.read(partial(erasures.any_before, id=first_id(cutoff))):
        return
    last_day = periods(cutoff // DAY + 1).day
    for day in await db.report(erasing.days_with_spend):
        if day <= last_day:
            await _until_done(db, partial(erasing.drop_aliases, day))
    await db.write(partial(erasures.remove_before, id=first_id(cutoff)))
