"""What this process has seen and has yet to write."""

import secrets
from functools import partial

import structlog

from gateway.core.errors import GatewayError
from gateway.quality import figures
from gateway.quality.figures import Batch
from gateway.records.database import Database

log = structlog.get_logger()


class Outbox:
    def __init__(self, db: Database) -> None:
        self.batch = Batch(1)
        self._unsent: Batch | None = None
        self._db = db
        self._writer = f"writer-{secrets.token_hex(8)}"

    def waiting(self) -> list[Batch]:
        return [batch for batch in (self._unsent, self.batch) if batch]

    async def write(self, now: float) -> None:
        for _ in range(2 if self._unsent else 1):
            if self._unsent is None and self.batch:
                self._unsent, self.batch = self.batch, Batch(self.batch.number + 1)
            if self._unsent is not None:
                try:
                    await self._db.write(partial(figures.store, self._unsent, self._writer, now))
                except GatewayError:
                    raise
                except Exception as error:  # it would fail again, and block every batch behind it
                    log.error("quality_batch_dropped", error=type(error).__name__)
                self._unsent = None
