"""Records on their way to the database, which neither a crash nor a long outage loses.

Each is written to a spool as it is added. The database is usually given the copies in memory, and the spool is then
deleted unread. It is read if more records have waited than memory may hold, or if its process has died.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Generic, TypeVar

import structlog
from sqlalchemy import Connection

from gateway.core.errors import StoreUnavailable
from gateway.records.database import Database
from gateway.records.disk import Disk
from gateway.records.spool import Spool, read_lines

T = TypeVar("T")
log = structlog.get_logger()

_AT_ONCE = 2000


class _Batch(Generic[T]):
    """The records of one spool."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self.records: list[tuple[T, bytes]] = []  # those in memory, each with its line
        self.spilled = False  # the spool has more
        self.in_doubt = False  # the database may have some
        self.is_stored = False


class Backlog(Generic[T]):
    """The waiting records of one kind: those that are being added to, and at most one batch that has been cut off.

    `store` takes records with their lines, and whether some of them may be stored already.
    """

    def __init__(
        self,
        db: Database,
        disk: Disk,
        prefix: Path,
        decode: Callable[[bytes], T],
        store: Callable[[Sequence[tuple[T, bytes]], bool, Connection], None],
        most_in_memory: int,
    ) -> None:
        self.dropped = 0
        self._disk = disk
        self._db = db
        self._kind = prefix.name
        self._spools = (Spool(disk, prefix.with_suffix(f".{number:012d}")) for number in count())
        self._decode = decode
        self._store = store
        self._most_in_memory = most_in_memory
        self._open: _Batch[T] = _Batch(next(self._spools))
        self._cut: _Batch[T] | None = None
        self._flushing = asyncio.Lock()
        self._is_stuck = False  # `flush_within` has failed, and nothing has been stored since

    def add(self, record: T, body: bytes, *, use_reserve: bool = True) -> None:
        """Queues a record, whose line is `body`.

        One that may not use the reserve is dropped if both memory and the disk are full. The rest come of calls that
        were in flight when the disk filled, so they are few enough to keep.
        """
        batch = self._open
        is_written = batch.spool.append(body, use_reserve=use_reserve)
        if len(batch.records) < self._most_in_memory or (use_reserve and not is_written):
            batch.records.append((record, body))
        elif is_written:
            batch.spilled = True
        else:
            self.dropped += 1

    def may_hold(self, is_sought: Callable[[T], bool]) -> bool:
        """Whether there may be such a record that is not known to be stored."""
        batches = [self._open] if self._cut is None else [self._cut, self._open]
        return any(batch.spilled or any(is_sought(record) for record, _ in batch.records) for batch in batches)

    def cut(self) -> bool:
        """Sets what has been added aside for `ship`. Returns False, and does not, while an earlier batch waits."""
        if self._cut is not None:
            return False
        if self._open.records:
            self._cut = self._open
            self._open = _Batch(next(self._spools))
        return True

    async def ship(self) -> None:
        """Stores the batch that was cut off. If the database is away this raises, and the batch waits."""
        batch = self._cut
        if batch is None:
            return
        again = batch.in_doubt
        batch.in_doubt = True
        for start in range(0, len(batch.records), _AT_ONCE):
            await self._write(batch.records[start : start + _AT_ONCE], again)
        if batch.spilled:
            await self._write_all(read_lines(batch.spool.path, self._decode))
        batch.spool.remove()
        batch.is_stored = True
        self._cut = None
        self._is_stuck = False

    async def flush(self) -> None:
        """Stores all that has been added, for records that need wait for no others. Those who wait share a write."""
        last = self._open if self._open.records else self._cut
        if last is None:
            return
        async with self._flushing:
            while not last.is_stored:
                self.cut()
                await self.ship()

    async def flush_within(self, seconds: float) -> bool:
        """Flushes if the database allows, and returns whether it did. Once it has not, this does not wait for it."""
        if not self._is_stuck:
            try:
                async with asyncio.timeout(seconds):
                    await self.flush()
            except (StoreUnavailable, TimeoutError):
                self._is_stuck = True
        return not self._is_stuck

    async def sync(self) -> None:
        """Waits until what has been added would outlast a power cut, if the disk allows."""
        await self._disk.synced()

    async def recover(self, directory: Path) -> None:
        """Stores the records of this kind that a dead process has left in its directory."""
        for path in await asyncio.to_thread(sorted, directory.glob(f"{self._kind}.*")):
            await self._write_all(read_lines(path, self._decode))

    def close(self) -> None:
        """Leaves what is waiting for the next process."""
        self._open.spool.close()
        if self._cut is not None:
            self._cut.spool.close()

    async def _write_all(self, batches: Iterator[list[tuple[T, bytes]]]) -> None:
        while (records := await asyncio.to_thread(next, batches, None)) is not None:
            await self._write(records, again=True)

    async def _write(self, records: Sequence[tuple[T, bytes]], again: bool) -> None:
        try:
            await self._db.write(partial(self._store, records, again))
        except StoreUnavailable:
            raise
        except Exception as error:
            if not again:
                raise
            self.dropped += len(records)  # they would fail again, and must not block those behind them
            log.error(f"{self._kind}_dropped", error=type(error).__name__)
