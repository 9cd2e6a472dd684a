"""Keeps the demo's files small. A real gateway keeps its ledger and outcomes for good, but these are invented."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import time

from sqlalchemy import Connection

from gateway.core.errors import StoreUnavailable
from gateway.core.records import new_request_id
from gateway.records import outcomes, schema
from gateway.records.database import Database

KEEP_SECONDS = 3600  # as `trace_retention` in the demo's settings
LONGEST_LOG = 16 << 20


async def keep_tidy(data_dir: Path, log: Path) -> None:
    """Tidies once a minute, until it is cancelled."""
    db = Database(data_dir, None)
    while True:
        await asyncio.sleep(60)
        with suppress(StoreUnavailable):  # the database is busy, and the next round catches up
            await tidy(db, log, time())


async def tidy(db: Database, log: Path, now: float) -> None:
    """Empties a log that has grown too long, and deletes the records older than KEEP_SECONDS."""
    if log.stat().st_size > LONGEST_LOG:
        os.truncate(log, 0)
    await db.write(partial(_forget, now - KEEP_SECONDS))


def _forget(before: float, connection: Connection) -> None:
    """Deletes old attempts and outcomes. Spend and budgets come from the roll-ups, which stay."""
    first_id = new_request_id(before)
    connection.execute(schema.attempts.delete().where(schema.attempts.c.id < first_id))
    connection.execute(outcomes.steps.delete().where(outcomes.steps.c.request_id < first_id))
    connection.execute(outcomes.outcomes.delete().where(outcomes.outcomes.c.settles < before))
