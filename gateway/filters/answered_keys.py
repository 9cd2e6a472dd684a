"""The lasting record of answered Idempotency-Keys, for those that the table of claims has lost.

Every answered key gets a row in the database, by way of the ledger's backlog. With Redis, the reply ends only once
it is there. To read one costs as much as a small call, and cannot be done while the database is away. So it is read
only for 24 hours after the table may have lost something, by an eviction or by a break in Redis. A process without
Redis fills its table from the rows as it starts.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import time
from typing import NamedTuple

from msgspec import Struct, json, msgpack

from gateway.core.errors import StoreUnavailable
from gateway.core.shares import TenantSemaphore
from gateway.records import claims, keyring
from gateway.records.claims import KEPT_SECONDS, ClaimRow
from gateway.records.database import Database, unavailable
from gateway.records.rows import Rows
from gateway.records.spool import read_lines
from gateway.state import State, Table

READ_WITHIN = 3.0
WRITE_WITHIN = 3.0
_CLAIM_BYTES = 400  # about what one takes in a table
_OLD_LOGS = ("claims.log.1", "claims.log")  # in which earlier releases kept them


class Slot(NamedTuple):
    """Where one agent's Idempotency-Key is kept."""

    tenant: str
    digest: str  # of the tenant, the agent and the key


class Claim(Struct, array_like=True):
    """What an Idempotency-Key was used for."""

    fingerprint: str  # of the request. The database's is keyed, or a guess at a prompt could be checked against it
    answered_by: str = ""  # a request's id, once there is an answer

    def is_for(self, fingerprint: str) -> bool:
        return self.fingerprint in keyring.every_form(fingerprint)


encode_claim = msgpack.Encoder().encode
decode_claim = msgpack.Decoder(Claim).decode


class _LogLine(NamedTuple):
    answered: int
    slot: str
    claim: Claim
    tenant: str = ""


class _Lookup(Struct):
    """The keys of one tenant's that are read together."""

    digests: list[str] = []
    is_done: bool = False
    found: dict[str, Claim] | None = None  # unless the database was away


class AnsweredKeys:
    """The database's claims, and whether `table` may lack some of them."""

    def __init__(self, db: Database, rows: Rows, state: State, table: Table) -> None:
        self._db = db
        self._rows = rows
        self._state = state
        self._table = table
        self._losses = state.table("lost_claims", ttl=KEPT_SECONDS, max_bytes=4096)  # for processes that start later
        self._in_doubt_until = 0.0
        self._next_lookups: dict[str, _Lookup] = {}  # by tenant
        self._turns = TenantSemaphore(1)

    async def start(self, data_dir: Path) -> None:
        """Takes in an earlier release's log, and finds out whether the table lacks anything."""
        for name in _OLD_LOGS:
            await self._take_in(data_dir / name)
        is_whole = await self._check_redis() if self._state.counters.shared else await self._fill_table()
        if not is_whole:
            self.note_loss()

    def note_loss(self) -> None:
        """Notes that the table may have lost any key that has been answered so far."""
        self._in_doubt_until = time() + KEPT_SECONDS
        self._losses.put_soon("until", b"%d" % self._in_doubt_until)

    def add(self, slot: Slot, claim: Claim, *, is_free: bool) -> None:
        """Queues an answered key's row. A full disk's reserve has no room for those of answers that were free."""
        self._rows.put(claims.claims, *_row(slot, time(), claim), use_reserve=not is_free)

    async def publish(self) -> None:
        """Waits until what has been added would outlast a power cut, and any other processes can read it."""
        is_stored = self._state.counters.shared and await self._rows.flush_within(WRITE_WITHIN)
        if not is_stored:
            await self._rows.sync()

    async def recall(self, slot: Slot) -> Claim | None:
        """The claim of a key that the table lacks, if it was answered. Raises StoreUnavailable."""
        if time() >= self._in_doubt_until and not await self._table.has_evicted(slot.tenant):
            return None
        lookup = self._next_lookups.setdefault(slot.tenant, _Lookup())
        lookup.digests.append(slot.digest)
        async with self._turns.take(slot.tenant):  # the first to get its turn reads for all that have gathered
            if self._next_lookups.get(slot.tenant) is lookup:
                del self._next_lookups[slot.tenant]
            if not lookup.is_done:
                with suppress(StoreUnavailable, TimeoutError):
                    lookup.found = await self._read(lookup.digests)
                lookup.is_done = True
        if lookup.found is None:
            raise unavailable()
        return lookup.found.get(slot.digest)

    async def _read(self, digests: list[str]) -> dict[str, Claim]:
        async with asyncio.timeout(READ_WITHIN):
            if self._rows.may_have(claims.claims, set(digests)):
                await self._rows.flush()
            rows = await self._db.read(partial(claims.find, digests, time()), urgent=True)
        return {digest: Claim(row.fingerprint, row.request_id) for digest, row in rows.items()}

    async def _check_redis(self) -> bool:
        """Whether Redis has every key. If it lost its data while no process watched, it lacks the newest."""
        newest = await self._db.read(partial(claims.newest, 0, time()))
        try:
            self._in_doubt_until = float(await self._losses.get("until") or 0)
            return newest is None or await self._table.get(newest.slot) is not None
        except StoreUnavailable:
            return False

    async def _fill_table(self) -> bool:
        """Puts the newest keys in the table, and returns whether those were all."""
        now = time()
        too_old = await self._db.report(partial(claims.newest, self._state.sizes.claims // _CLAIM_BYTES, now))
        last = (too_old.answered if too_old else now - KEPT_SECONDS, "")
        while rows := await self._db.read(partial(claims.after, *last)):
            for row in rows:
                claim = encode_claim(Claim(row.fingerprint, row.request_id))
                await self._table.put(row.slot, claim, row.answered + KEPT_SECONDS - now, tenant=row.tenant)
            last = (rows[-1].answered, rows[-1].slot)
        return too_old is None

    async def _take_in(self, path: Path) -> None:
        for rows in _read_log(path):
            await self._db.write(partial(claims.store, rows))
        path.unlink(missing_ok=True)


def _row(slot: Slot, answered: float, claim: Claim) -> ClaimRow:
    return slot.digest, answered, slot.tenant, keyring.keyed(claim.fingerprint), claim.answered_by


def _read_log(path: Path) -> Iterator[list[ClaimRow]]:
    for lines in read_lines(path, json.Decoder(_LogLine).decode):
        yield [_row(Slot(line.tenant, line.slot), line.answered, line.claim) for line, _ in lines]
