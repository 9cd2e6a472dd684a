"""One database, SQLite or PostgreSQL, used from threads so that the event loop never waits for it."""

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import structlog
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from gateway.core.errors import StoreUnavailable
from gateway.records.migrations import migrate

T = TypeVar("T")
log = structlog.get_logger()

SQLITE_FILE = "gateway.db"
TRANSACTION_TIMEOUT = 30.0  # seconds for one transaction, its time in the queue included
FROZEN_AFTER = 10.0  # PostgreSQL ends a transaction whose node is silent for this long, as its locks stop the others

# Threads for each kind of work. They are kept apart so that reports never stand in the way of calls.
_THREADS = {"write": 1, "urgent": 1, "read": 2, "report": 3}
_PRAGMAS = ("page_size=8192", "journal_mode=WAL", "synchronous=NORMAL", "journal_size_limit=67108864")
# So that the roll-ups of many agents stay in memory between batches, and are copied from the log less often.
_WRITER_PRAGMAS = ("cache_size=-8192", "temp_store=MEMORY", "wal_autocheckpoint=2048")
_TIME_LIMITS = (
    "SELECT set_config('statement_timeout', %s, true), set_config('idle_in_transaction_session_timeout', %s, true)"
)
# A server that has gone silent is given up on in seconds. The URL may say otherwise.
_LIBPQ = {"connect_timeout": "3", "tcp_user_timeout": "10000", "keepalives_idle": "5", "keepalives_interval": "2"}


class Database:
    """Runs functions of a Connection, each in a transaction. Raises StoreUnavailable while the database is away."""

    def __init__(self, data_dir: Path, postgres: str | None) -> None:
        self._file = None if postgres else data_dir / SQLITE_FILE
        if postgres:
            self._reader = _postgres_engine(postgres)
            self._writer = self._reader
        else:
            self._reader = _sqlite_engine(data_dir / SQLITE_FILE, _PRAGMAS)
            self._writer = _sqlite_engine(data_dir / SQLITE_FILE, _PRAGMAS + _WRITER_PRAGMAS)
        self._executors = {kind: ThreadPoolExecutor(size, f"records-{kind}") for kind, size in _THREADS.items()}
        self._logged_fault = ""

    async def open(self) -> None:
        """Migrates the schema. If the database cannot be used, the error names the cause."""
        try:
            await asyncio.get_running_loop().run_in_executor(self._executors["write"], self._migrate)
        except (StoreUnavailable, OSError, exc.DBAPIError) as error:
            where = self._file or "store.postgres"
            cause = _cause(error.__cause__ or error)
            raise StoreUnavailable(
                503, "records_unavailable", f"The database ({where}) cannot be opened: {cause}"
            ) from error

    async def read(self, work: Callable[[Connection], T], *, urgent: bool = False) -> T:
        """Runs a read. `urgent` is for small ones that a call is waiting on."""
        return await self._run("urgent" if urgent else "read", work)

    async def report(self, work: Callable[[Connection], T]) -> T:
        """Runs a read that may take seconds."""
        return await self._run("report", work)

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Runs a write. After StoreUnavailable or a cancellation, it may still have been committed."""
        return await self._run("write", work)

    async def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(wait=False, cancel_futures=True)
        for engine in (self._reader, self._writer):
            await asyncio.to_thread(engine.dispose)

    async def _run(self, kind: str, work: Callable[[Connection], T]) -> T:
        writes = kind == "write"
        done = asyncio.get_running_loop().run_in_executor(self._executors[kind], self._transact, work, writes)
        try:
            async with asyncio.timeout(TRANSACTION_TIMEOUT):
                return await done
        except TimeoutError as error:
            raise unavailable() from error

    def _transact(self, work: Callable[[Connection], T], writes: bool) -> T:
        engine = self._writer if writes else self._reader
        driver: Any = engine.dialect.loaded_dbapi
        away = (driver.OperationalError, driver.InterfaceError, driver.InternalError)
        try:
            with engine.begin() as connection:
                if self._file:
                    # A transaction that asks for the write lock only after reading fails instead of waiting for it.
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
                else:
                    connection.exec_driver_sql(_TIME_LIMITS, (f"{TRANSACTION_TIMEOUT}s", f"{FROZEN_AFTER}s"))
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

    def _migrate(self) -> None:
        if not self._file:
            self._transact(migrate, writes=True)
            return
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory = os.open(self._file.parent, os.O_RDONLY)
        try:
            fcntl.flock(directory, fcntl.LOCK_EX)  # SQLite does not wait for a rival that is also switching to WAL
            self._file.touch(mode=0o600)  # its side files take the same mode
            self._transact(migrate, writes=True)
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
        connect_args={"isolation_level": None, "timeout": 10},
        pool_size=sum(_THREADS.values()),
        pool_use_lifo=True,  # each connection has a cache of its own
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(address: str) -> Engine:
    if not find_spec("psycopg"):
        raise StoreUnavailable(
            503, "records_unavailable", "store.postgres needs role-gateway's `cluster` extra. Install it."
        )
    try:
        url = make_url(address)
    except (exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise StoreUnavailable(
            503, "records_unavailable", "store.postgres must look like postgresql://user:password@host/name."
        )
    return create_engine(
        url.set(drivername="postgresql+psycopg", query={**_LIBPQ, **url.query}),
        pool_size=sum(_THREADS.values()),
        pool_pre_ping=True,
        hide_parameters=True,
    )
