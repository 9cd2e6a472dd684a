"""One database, SQLite or PostgreSQL, used from threads so that the event loop never waits for it."""

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import structlog
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc

from gateway.core.errors import StoreUnavailable
from gateway.core.shares import TenantSemaphore, current_tenant
from gateway.records.locks import Lock
from gateway.records.migrations import migrate
from gateway.records.postgres import Postgres

T = TypeVar("T")
log = structlog.get_logger()

SQLITE_FILE = "gateway.db"
TRANSACTION_TIMEOUT = 30.0  # seconds for one transaction, its time in the queue included
# By kind of work: the seconds after which a transaction in PostgreSQL loses its connection, and frees its thread.
LIMITS = {"write": 20.0, "urgent": 10.0, "read": 20.0, "report": TRANSACTION_TIMEOUT}
QUEUED_BY_TENANT = 8  # transactions of one kind. With fewer, a busy event loop would leave the threads idle
_MIGRATION_LIMIT = 7 * 86400.0  # a large table may take long
_LOOK_AT_MIGRATION = 3.0

# Threads for each kind of work. They are kept apart so that reports never stand in the way of calls.
_THREADS = {"write": 1, "urgent": 1, "read": 2, "report": 3}
_PRAGMAS = ("page_size=8192", "journal_mode=WAL", "synchronous=FULL", "journal_size_limit=67108864")
# So that the roll-ups of many agents stay in memory between batches, and are copied from the log less often.
_WRITER_PRAGMAS = ("cache_size=-8192", "temp_store=MEMORY", "wal_autocheckpoint=2048")
_OVERWRITING = ("secure_delete=ON",)  # what is deleted or replaced does not stay in the file
_BUSY_MS = 10_000
_SCRUB_BUSY_MS = 200  # every writer waits meanwhile


class Database:
    """Runs functions of a Connection, each in a transaction. Raises StoreUnavailable while the database is away."""

    def __init__(self, data_dir: Path, postgres: str | None) -> None:
        self._file = data_dir / SQLITE_FILE
        self._postgres = Postgres(postgres, sum(_THREADS.values())) if postgres else None
        if self._postgres:
            self._reader = self._postgres.engine
            self._writer = self._reader
        else:
            self._reader = _sqlite_engine(self._file, _PRAGMAS)
            self._writer = _sqlite_engine(self._file, _PRAGMAS + _WRITER_PRAGMAS + _OVERWRITING)
        self._executors = {kind: ThreadPoolExecutor(size, f"records-{kind}") for kind, size in _THREADS.items()}
        self._turns = {kind: TenantSemaphore(QUEUED_BY_TENANT) for kind in ("urgent", "read")}
        self._logged_fault = ""

    async def open(self) -> None:
        """Migrates the schema. If the database cannot be used, the error names the cause."""
        try:
            if self._postgres:
                await self._migrate_postgres(self._postgres)
            else:
                await asyncio.wrap_future(self._executors["write"].submit(self._migrate_sqlite, self._file))
        except (StoreUnavailable, OSError, exc.DBAPIError) as error:
            where = "store.postgres" if self._postgres else self._file
            cause = _cause(error.__cause__ or error)
            raise StoreUnavailable(
                503, "records_unavailable", f"The database ({where}) cannot be opened: {cause}"
            ) from error

    async def read(self, work: Callable[[Connection], T], *, urgent: bool = False) -> T:
        """Runs a read. `urgent` is for small ones that a call is waiting on. Tenants' calls take turns."""
        kind = "urgent" if urgent else "read"
        async with self._turns[kind].take(current_tenant.get()):
            return await self._run(kind, work)

    async def report(self, work: Callable[[Connection], T]) -> T:
        """Runs a read that may take seconds."""
        return await self._run("report", work)

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Runs a write. After StoreUnavailable or a cancellation, it may still have been committed."""
        return await self._run("write", work)

    async def scrub(self) -> bool:
        """Empties SQLite's log, which has pages as they were before a deletion. Returns whether readers allowed it."""
        if self._postgres:
            return True
        return await asyncio.wrap_future(self._executors["write"].submit(self._empty_log))

    async def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(wait=False, cancel_futures=True)
        if self._postgres:
            self._postgres.watchdog.close()
        for engine in (self._reader, self._writer):
            await asyncio.to_thread(engine.dispose)

    async def _run(self, kind: str, work: Callable[[Connection], T]) -> T:
        done = self._start(kind, work, LIMITS[kind])
        try:
            async with asyncio.timeout(TRANSACTION_TIMEOUT):
                return await done
        except TimeoutError as error:
            raise unavailable() from error

    def _start(self, kind: str, work: Callable[[Connection], T], limit: float) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._executors[kind].submit(self._transact, work, kind == "write", limit))

    def _transact(self, work: Callable[[Connection], T], writes: bool, limit: float) -> T:
        driver: Any = self._reader.dialect.loaded_dbapi
        away = (driver.OperationalError, driver.InterfaceError, driver.InternalError)
        try:
            with self._postgres.transaction(limit) if self._postgres else self._in_sqlite(writes) as connection:
                result = work(connection)
        except (exc.DBAPIError, *away) as error:
            if not isinstance(getattr(error, "orig", error), away):
                raise
            cause = _cause(error)
            if cause != self._logged_fault:
                self._logged_fault = cause
                log.warning("records_unavailable", cause=cause)
            raise unavailable() from error
        if writes:
            self._logged_fault = ""
        return result

    @contextmanager
    def _in_sqlite(self, writes: bool) -> Iterator[Connection]:
        with (self._writer if writes else self._reader).begin() as connection:
            # A transaction that asks for the write lock only after reading fails instead of waiting for it.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield connection

    def _empty_log(self) -> bool:
        with self._writer.connect() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={_SCRUB_BUSY_MS}")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            except exc.OperationalError:
                return False
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout={_BUSY_MS}")

    async def _migrate_postgres(self, postgres: Postgres) -> None:
        """Migrates, for as long as that takes, unless the server has given the transaction up and we have not heard."""
        migration = self._start("write", migrate, _MIGRATION_LIMIT)
        try:
            while not (await asyncio.wait([migration], timeout=_LOOK_AT_MIGRATION))[0]:
                if await self.read(Lock.MIGRATION.is_free) and not migration.done():
                    log.warning("records_connection_silent", action="the migration starts again")
                    migration.cancel()
                    postgres.watchdog.cut_all()
                    migration = self._start("write", migrate, _MIGRATION_LIMIT)
            await migration
        finally:
            migration.cancel()
            postgres.watchdog.cut_all()

    def _migrate_sqlite(self, file: Path) -> None:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory = os.open(file.parent, os.O_RDONLY)
        try:
            fcntl.flock(directory, fcntl.LOCK_EX)  # SQLite does not wait for a rival that is also switching to WAL
            file.touch(mode=0o600)  # its side files take the same mode
            self._transact(migrate, True, _MIGRATION_LIMIT)
        finally:
            os.close(directory)


def unavailable() -> StoreUnavailable:
    """The error for a call that needs the database while it is away."""
    message = "The gateway's database is not answering. Try again shortly."
    return StoreUnavailable(503, "records_unavailable", message, headers={"Retry-After": "1"})


def _cause(error: BaseException) -> str:
    """The driver's first line, which holds neither the statement's values nor a password."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _sqlite_engine(file: Path, pragmas: tuple[str, ...]) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        connect_args={"isolation_level": None, "timeout": _BUSY_MS / 1000},
        pool_size=sum(_THREADS.values()),
        pool_use_lifo=True,  # each connection has a cache of its own
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")

    return engine
