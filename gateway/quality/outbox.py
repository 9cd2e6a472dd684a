"""What this process has counted for `auto` and for canaries, and has yet to write.

Each count is also a line in its batch's spool, which is deleted unread once the batch is stored. If the process dies
first, another adds the lines up and stores them under the same writer and number, so they count once.
"""

import asyncio
import secrets
from functools import partial
from itertools import groupby
from pathlib import Path

import structlog
from msgspec import Struct, json

from gateway.core.errors import StoreUnavailable
from gateway.core.jsontext import dumps
from gateway.quality import figures
from gateway.quality.figures import Batch, Tally, Trial
from gateway.records.database import Database
from gateway.records.disk import Disk
from gateway.records.outcomes import RowKey
from gateway.records.spool import Spool, read_lines

log = structlog.get_logger()


class _Line(Struct, array_like=True):
    """One addition to a batch."""

    key: RowKey
    tally: Tally | None = None
    trial: Trial | None = None


class Outbox:
    """The batch that is being filled, and at most one whose write has not yet succeeded."""

    def __init__(self, db: Database, disk: Disk, directory: Path) -> None:
        self._db = db
        self._disk = disk
        self._directory = directory
        self._writer = f"writer-{secrets.token_hex(8)}"
        self._unsent: tuple[Batch, Spool] | None = None
        self._begin(1)

    def add_tally(self, key: RowKey, tally: Tally) -> None:
        self.batch.tallies[key].add(tally)
        self._spool.append(dumps(_Line(key, tally=tally)))

    def add_trial(self, key: RowKey, trial: Trial) -> None:
        self.batch.trials[key].add(trial)
        self._spool.append(dumps(_Line(key, trial=trial)))

    def waiting(self) -> list[Batch]:
        """The batches that are not known to be stored, oldest first."""
        return [self._unsent[0], self.batch] if self._unsent else [self.batch]

    async def write(self, now: float) -> None:
        """Stores what is waiting. If the database is away this raises, and the same batch is tried next time."""
        await self._write_unsent(now)
        if self.batch:
            self._unsent = (self.batch, self._spool)
            self._begin(self.batch.number + 1)
            await self._write_unsent(now)

    def close(self) -> None:
        """Leaves what is waiting for the next process."""
        if self._unsent:
            self._unsent[1].close()
        self._spool.close()

    def _begin(self, number: int) -> None:
        self.batch = Batch(number)
        self._spool = Spool(self._disk, self._directory / f"{self._writer}.{number:012d}")

    async def _write_unsent(self, now: float) -> None:
        if self._unsent:
            await _store(self._db, *self._unsent, now)
            self._unsent = None


async def adopt(db: Database, disk: Disk, directory: Path, now: float) -> None:
    """Stores the batches that dead processes have left."""
    for _, paths in groupby(sorted(directory.glob("writer-*.[0-9]*")), key=lambda path: path.stem):
        for path in paths:
            spool = Spool(disk, path)
            if not spool.take_over():
                break  # a writer's batches must be stored in order
            try:
                await _store(db, await asyncio.to_thread(_read_batch, spool.path), spool, now)
            finally:
                spool.close()


async def _store(db: Database, batch: Batch, spool: Spool, now: float) -> None:
    try:
        await db.write(partial(figures.store, batch, spool.path.stem, now))
    except StoreUnavailable:
        raise
    except Exception as error:  # it would fail again, and block every batch behind it
        log.error("quality_batch_dropped", error=type(error).__name__)
    spool.remove()


def _read_batch(path: Path) -> Batch:
    batch = Batch(int(path.suffix[1:]))
    for lines in read_lines(path, json.Decoder(_Line).decode):
        for line, _ in lines:
            if line.tally is not None:
                batch.tallies[line.key].add(line.tally)
            if line.trial is not None:
                batch.trials[line.key].add(line.trial)
    return batch
