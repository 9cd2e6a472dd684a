"""What this process has seen and has yet to write."""

import secrets
from functools import partial

import structlog

from gateway.core.errors import StoreUnavailable
from gateway.quality import figures
from gateway.quality.figures import Batch
from gateway.records.database import Database

log = structlog.get_logger()


class Outbox:
    """The batch that is being filled, and at most one whose write has not yet succeeded."""

    def __init__(self, db: Database) -> None:
        self.batch = Batch(1)
        self._unsent: Batch | None = None
        self._db = db
        self._writer = f"writer-{secrets.token_hex(8)}"

    def waiting(self) -> list[Batch]:
        """The batches that are not known to be stored, oldest first."""
        return [batch for batch in (self._unsent, self.batch) if batch]

    async def write(self, now: float) -> None:
        """Stores what is waiting. If the database is away this raises, and the same batch is tried next time."""
        await self._write_unsent(now)
        if self.batch:
            self._unsent = self.batch
            self.batch = Batch(self.batch.number + 1)
            await self._write_unsent(now)

    async def _write_unsent(self, now: float) -> None:
        if self._unsent is None:
            return
        try:
            await self._db.write(partial(figures.store, self._unsent, self._writer, now))
        except StoreUnavailable:
            raise
        except Exception as error:  # it would fail again, and block every batch behind it
            log.error("quality_batch_dropped", error=type(error).__name__)
        self._unsent = None
