"""State for one process."""

import asyncio
import struct
from collections.abc import Callable
from math import inf
from time import monotonic

from gateway.core.shares import FairDict
from gateway.settings.server import TableSizes
from gateway.state.counters import Counters
from gateway.state.interface import Table

ENTRY_OVERHEAD = 330  # bytes that an entry takes besides its key and value: three objects, and its place in a dict
_EXPIRY = struct.Struct("d")  # the monotonic time, ahead of each value
_SWEEP_EVERY = 1.0  # seconds between looks for what has expired
_ERASED_AT_ONCE = 2000


class MemoryTable:
    """A Table in this process's memory."""

    def __init__(self, ttl: float, max_bytes: int) -> None:
        self._ttl = ttl
        self._entries: FairDict[str, bytes] = FairDict(max_bytes, self._note_eviction)
        self._evicted_at: dict[str, float] = {}  # by tenant
        self._next_sweep = 0.0

    async def get(self, key: str) -> bytes | None:
        entry = self._entries.get(key)
        if entry is None or _EXPIRY.unpack_from(entry)[0] <= monotonic():
            return None
        return entry[_EXPIRY.size :]

    async def put(self, key: str, value: bytes, ttl: float | None = None, *, tenant: str = "") -> None:
        self.put_soon(key, value, ttl, tenant=tenant)

    async def claim(self, key: str, value: bytes, ttl: float, *, tenant: str = "") -> bytes | None:
        present = await self.get(key)
        if present is None:
            self.put_soon(key, value, ttl, tenant=tenant)
        return present

    async def delete(self, key: str) -> None:
        self._entries.pop(key)

    async def erase(self, tenant: str | None, matches: Callable[[bytes], bool], tail: int) -> None:
        for count, key in enumerate(list(self._entries), 1):
            entry = self._entries.get(key)
            if entry and tenant in (None, self._entries.tenant_of(key)) and matches(_end_of(entry, tail)):
                self._entries.pop(key)
            if count % _ERASED_AT_ONCE == 0:
                await asyncio.sleep(0)

    async def has_evicted(self, tenant: str) -> bool:
        return self._evicted_at.get(tenant, -inf) + self._ttl > monotonic()

    def put_soon(self, key: str, value: bytes, ttl: float | None = None, *, tenant: str = "") -> None:
        now = monotonic()
        if now >= self._next_sweep:
            self._sweep(now)
        if ttl is None:
            ttl = self._ttl
        entry = _EXPIRY.pack(now + ttl) + value  # a copy, since what msgspec encodes has up to half as much again spare
        self._entries.put(tenant, key, entry, len(key) + len(value) + ENTRY_OVERHEAD)

    def _note_eviction(self, tenant: str) -> None:
        self._evicted_at[tenant] = monotonic()

    def _sweep(self, now: float) -> None:
        self._next_sweep = now + _SWEEP_EVERY
        self._entries.drop_oldest_while(lambda entry: _EXPIRY.unpack_from(entry)[0] <= now)


class MemoryState:
    """A State that no other process sees."""

    def __init__(self, sizes: TableSizes | None = None) -> None:
        self.sizes = sizes or TableSizes()
        self.counters = Counters()
        self._tables: dict[str, MemoryTable] = {}

    def table(self, name: str, *, ttl: float, max_bytes: int) -> Table:
        return self._tables.setdefault(name, MemoryTable(ttl, max_bytes))

    async def ping(self) -> bool:
        return True

    async def close(self) -> None:
        self._tables.clear()


def _end_of(entry: bytes, length: int) -> bytes:
    """The last bytes of an entry's value."""
    return entry[max(_EXPIRY.size, len(entry) - length) :]
