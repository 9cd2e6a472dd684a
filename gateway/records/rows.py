"""Single rows that a call leaves beside its attempts, such as its Idempotency-Key's. Each replaces its key's row."""

from collections import defaultdict
from collections.abc import Container, Sequence
from functools import cache
from pathlib import Path

from msgspec import json
from sqlalchemy import Connection, Table

from gateway.core.jsontext import dumps
from gateway.records import bulk
from gateway.records.backlog import Backlog
from gateway.records.database import Database
from gateway.records.disk import Disk
from gateway.records.schema import all_tables

_Line = tuple[str, tuple[str | int | float, ...]]  # a table's name, and a value for each of its columns


class Rows(Backlog[_Line]):
    """The rows that wait for the database."""

    def __init__(self, db: Database, disk: Disk, directory: Path, most_in_memory: int) -> None:
        super().__init__(db, disk, directory / "rows", json.Decoder(_Line).decode, _store, most_in_memory)

    def put(self, table: Table, *values: str | float, use_reserve: bool = True) -> None:
        """Queues a row. Its `body`, if it has one, is last, and is given as text."""
        line = (str(table.name), values)
        self.add(line, dumps(line), use_reserve=use_reserve)

    def may_have(self, table: Table, keys: Container[object]) -> bool:
        """Whether a row may be waiting that has one of these in its first column."""
        return self.may_hold(lambda line: line[1][0] in keys and line[0] == table.name)


def _store(lines: Sequence[tuple[_Line, bytes]], again: bool, connection: Connection) -> None:
    by_table = defaultdict(list)
    for (name, values), _ in lines:
        by_table[name].append(values)
    for name in sorted(by_table):  # tables and rows in order, so that two nodes cannot deadlock
        table = _table_called(name)
        key_width = len(table.primary_key)
        rows = sorted({row[:key_width]: row for row in by_table[name]}.values())
        if "body" in table.columns:
            bulk.replace(connection, table, [(*row[:-1], str(row[-1]).encode()) for row in rows])
        else:
            bulk.replace(connection, table, rows)


@cache
def _table_called(name: str) -> Table:
    return next(table for table in all_tables() if table.name == name)
