"""Moving the records from SQLite to PostgreSQL."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Row, Table, func, select, tuple_
from sqlalchemy.dialects.postgresql import insert

from gateway.core.errors import GatewayError
from gateway.records import bulk, content, keyring, schema, search_index, secret_store
from gateway.records.codec import decode_trace
from gateway.records.database import SQLITE_FILE, Database
from gateway.records.erasing import is_alias
from gateway.records.erasures import FORGOTTEN
from gateway.records.ledger import Ledger
from gateway.records.node_health import node_health
from gateway.records.store import store_attempts, store_traces

_ROWS_AT_ONCE = 2000
# Rebuilt from the rows that they count, so they are right after a second run, or beside records already there.
_ROLL_UPS = (schema.spend, schema.user_spend, schema.shares, schema.minutes, content.pieces, content.sizes)
_NOT_COPIED = (*_ROLL_UPS, search_index.blocks, node_health)  # a running gateway makes the last two


class Moved(Struct):
    """How many of one table's rows were copied."""

    table: str
    copied: int = 0
    already_there: int = 0


async def move(data_dir: Path, postgres: str) -> list[Moved]:
    """Copies every row whose key PostgreSQL lacks. Nothing is overwritten or removed, so it can be run again."""
    if not await asyncio.to_thread((data_dir / SQLITE_FILE).exists):
        raise GatewayError(
            404, "no_records", f"There is no {SQLITE_FILE} in {data_dir}. Name the gateway's data directory."
        )
    async with AsyncExitStack() as stack:
        source = Database(data_dir, None)
        target = Database(data_dir, postgres)
        for db in (source, target):
            stack.push_async_callback(db.close)
            await db.open()
        keyring.hold(secret_store.read_file(data_dir / secret_store.FILE), use=True)
        ledger = Ledger(source, data_dir, trace_retention=float("inf"))
        await ledger.start()  # takes in what a crash left in a journal
        await ledger.close()
        moved = [await _copy(source, target, table) for table in schema.all_tables() if table not in _NOT_COPIED]
        for table in (schema.spend, schema.user_spend):
            await _copy_savings(source, target, table)
        aliased = await source.read(_aliased_spend)
        await target.write(partial(_restore_aliases, aliased))
        return moved


def _aliased_spend(connection: Connection) -> Sequence[Row[Any]]:
    """What forgotten users have spent, which their budgets still count."""
    spend = schema.user_spend.c
    query = select(schema.user_spend).where(is_alias(spend.end_user), spend.attempts > 0)
    return connection.execute(query).all()


def _restore_aliases(aliased: Sequence[Row[Any]], connection: Connection) -> None:
    """Gives forgotten users' sums back to their aliases. Their attempts name none, so they were summed together."""
    table = schema.user_spend
    for row in aliased:
        rest = [column == row._mapping[column] for column in table.primary_key if column is not table.c.end_user]
        there = connection.execute(select(table).where(*rest, table.c.end_user == row.end_user)).first()
        lacking = {name: getattr(row, name) - getattr(there, name, 0) for name in schema.SPEND_SUMS}
        together = (*rest, table.c.end_user == FORGOTTEN)
        less = table.update().values({name: table.c[name] - count for name, count in lacking.items()})
        if lacking["attempts"] > 0 and connection.execute(less.where(*together)).rowcount:
            bulk.replace(connection, table, [tuple(row)])
            connection.execute(table.delete().where(*together, table.c.attempts == 0))


async def _copy_savings(source: Database, target: Database, table: Table) -> None:
    """Copies what the reply cache saved, which outlasts the traces that it was summed from."""
    query = select(table).where(table.c.cache_hits > 0)
    rows = await source.read(lambda connection: [tuple(row) for row in connection.execute(query)])
    await target.write(lambda connection: bulk.keep_greatest(connection, table, rows))


async def _copy(source: Database, target: Database, table: Table) -> Moved:
    moved = Moved(table.name)
    last = None
    while rows := await source.read(partial(_rows_after, table, last)):
        last = rows[-1]
        if table is content.captures:
            copied = await _copy_captures(source, target, [row.id for row in rows])
        else:
            copied = await target.write(partial(_store, table, rows))
        moved.copied += copied
        moved.already_there += len(rows) - copied
    return moved


async def _copy_captures(source: Database, target: Database, ids: list[str]) -> int:
    """Copies calls one by one with their pieces, whose uses are so counted anew. Returns how many were new."""
    copied = 0
    for id in ids:
        if found := await source.read(partial(content.read, id=id, now=time.time())):
            copied += await target.write(partial(content.store, calls=[content.pack(found)]))
    return copied


def _rows_after(table: Table, last: Row[Any] | None, connection: Connection) -> Sequence[Row[Any]]:
    key = list(table.primary_key)
    query = select(table).order_by(*key).limit(_ROWS_AT_ONCE)
    if last is not None:
        query = query.where(tuple_(*key) > tuple(last._mapping[column] for column in key))
    return connection.execute(query).all()


def _store(table: Table, rows: Sequence[Row[Any]], connection: Connection) -> int:
    """Writes the rows that PostgreSQL lacks, and returns how many those were."""
    if table is schema.requests:
        return store_traces(connection, [decode_trace(row.body) for row in rows], again=True, moved=True)
    if table is schema.attempts:
        by_writer = defaultdict(list)
        for row in rows:
            by_writer[row.writer].append(row.body)
        return sum(store_attempts(connection, bodies, writer, again=True) for writer, bodies in by_writer.items())
    statement = insert(table).on_conflict_do_nothing().returning(*table.primary_key)
    copied = len(connection.execute(statement, [row._asdict() for row in rows]).all())
    serial = table.autoincrement_column
    if serial is not None:
        connection.execute(select(func.setval(func.pg_get_serial_sequence(table.name, serial.name), func.max(serial))))
    return copied
