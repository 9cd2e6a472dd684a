"""State for one process."""

from collections import OrderedDict
from time import monotonic

from msgspec import Struct

from gateway.state.counters import Counters
from gateway.state.interface import ENTRY_OVERHEAD, Table


class _Entry(Struct, gc=False):
    """A value in a MemoryTable."""

    value: bytes
    expires: float
    size: int


class MemoryTable:
    """A Table in this process's memory."""

    def __init__(self, ttl: float, max_bytes: int) -> None:
        self._ttl = ttl
        self._max_bytes = max_bytes
        self._free_bytes = max_bytes
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # oldest first

    async def get(self, key: str) -> bytes | None:
        entry = self._entries.get(key)
        if entry is None or entry.expires <= monotonic():
            return None
        return entry.value

    async def put(self, key: str, value: bytes, ttl: float | None = None) -> None:
        self.put_soon(key, value, ttl)

    async def claim(self, key: str, value: bytes, ttl: float) -> bytes | None:
        present = await self.get(key)
        if present is None:
            self.put_soon(key, value, ttl)
        return present

    async def delete(self, key: str) -> None:
        entry = self._entries.pop(key, None)
        if entry:
            self._free_bytes += entry.size

    def put_soon(self, key: str, value: bytes, ttl: float | None = None) -> None:
        entries = self._entries
        replaced = entries.pop(key, None)
        if replaced:
            self._free_bytes += replaced.size
        size = len(key) + len(value) + ENTRY_OVERHEAD
        if size > self._max_bytes:
            return
        self._free_bytes -= size
        now = monotonic()
        while entries and (self._free_bytes < 0 or next(iter(entries.values())).expires <= now):
            _, oldest = entries.popitem(last=False)
            self._free_bytes += oldest.size
        if ttl is None:
            ttl = self._ttl
        entries[key] = _Entry(value, now + ttl, size)


class MemoryState:
    """A State that no other process sees."""

    def __init__(self) -> None:
        self.counters = Counters()
        self._tables: dict[str, MemoryTable] = {}

    def table(self, name: str, *, ttl: float, max_bytes: int) -> Table:
        return self._tables.setdefault(name, MemoryTable(ttl, max_bytes))

    async def ping(self) -> bool:
        return True

    async def close(self) -> None:
        self._tables.clear()
