"""What tenants share: bounded collections, which make room at the cost of the one that holds the most, and turns."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from msgspec import Struct

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# Whose call this is, for the caches and queues beneath code that otherwise knows nothing of tenants.
current_tenant = ContextVar("current_tenant", default="")

_NEARLY = 15 / 16  # of the most that any tenant holds. Being exact would take a search for every eviction


class TenantSemaphore:
    """Lets each tenant have only so many pieces of work in a shared queue, so that another's waits for no more."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._lines: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def take(self, tenant: str) -> AbstractAsyncContextManager[None]:
        """A tenant's turn. Work that is no tenant's needs none."""
        if not tenant:
            return nullcontext()
        return self._lines.get(tenant) or self._lines.setdefault(tenant, asyncio.Semaphore(self._at_once))


class _Share(Struct, gc=False):
    """What one tenant holds in a FairDict."""

    tenant: str
    oldest: Any = None  # the keys at the two ends of its entries
    newest: Any = None
    size: int = 0


class _Entry(Struct, Generic[V], gc=False):
    """A value, linked to its tenant's others. The links are keys, so that entries form no cycle."""

    value: V
    size: int
    share: _Share
    older: Any
    newer: Any = None


class FairDict(Generic[K, V]):
    """A mapping of bounded size. Past `bound`, the tenant that holds the most loses its oldest entries.

    The garbage collector stops every call while it walks, so the entries are hidden from it. A value must therefore
    not refer back to a FairDict that is ever to be freed. No key may be None.
    """

    def __init__(self, bound: int, on_evict: Callable[[str], None] | None = None) -> None:
        self.bound = bound
        self._on_evict = on_evict  # is told whose entry it was
        self._size = 0
        self._entries: dict[K, _Entry[V]] = {}
        self._shares: dict[str, _Share] = {}
        self._largest = _Share("")
        self._peak = 0  # no share is larger

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[K]:
        """The keys, oldest first."""
        return iter(self._entries)

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        return None if entry is None else entry.value

    def values(self) -> Iterator[V]:
        return (entry.value for entry in self._entries.values())

    def tenant_of(self, key: K) -> str:
        return self._entries[key].share.tenant

    def put(self, tenant: str, key: K, value: V, size: int = 1) -> list[V]:
        """Sets a key, and returns the values that were evicted for it. One that is larger than `bound` is not kept."""
        if key in self._entries:
            self._remove(key)
        if size > self.bound:
            return [value]
        share = self._shares.get(tenant)
        if share is None:
            share = self._shares[tenant] = _Share(tenant, oldest=key)
        else:
            self._entries[share.newest].newer = key
        self._entries[key] = _Entry(value, size, share, share.newest)
        self._size += size
        share.newest = key
        share.size += size
        if share.size > self._peak:
            self._largest = share
            self._peak = share.size
        evicted = []
        while self._size > self.bound:
            evicted.append(self._evict())
        return evicted

    def pop(self, key: K) -> V | None:
        return self._remove(key) if key in self._entries else None

    def drop_oldest_while(self, is_stale: Callable[[V], bool]) -> None:
        """Removes each tenant's entries from its oldest on, up to the first that is not stale."""
        for share in list(self._shares.values()):
            while share.oldest is not None and is_stale(self._entries[share.oldest].value):
                self._remove(share.oldest)

    def _evict(self) -> V:
        """Removes the oldest entry of a tenant that holds the most, or nearly."""
        if self._largest.size <= self._peak * _NEARLY:
            self._largest = max(self._shares.values(), key=attrgetter("size"))
            self._peak = self._largest.size
        if self._on_evict:
            self._on_evict(self._largest.tenant)
        return self._remove(self._largest.oldest)

    def _remove(self, key: K) -> V:
        entry = self._entries.pop(key)
        share = entry.share
        if entry.older is None:
            share.oldest = entry.newer
        else:
            self._entries[entry.older].newer = entry.newer
        if entry.newer is None:
            share.newest = entry.older
        else:
            self._entries[entry.newer].older = entry.older
        share.size -= entry.size
        self._size -= entry.size
        if share.oldest is None:
            del self._shares[share.tenant]
        return entry.value


def thin(entries: dict[K, V], keep: int, tenant_of: Callable[[K, V], str]) -> list[K]:
    """Cuts a plain dict down to `keep` entries, as a FairDict would, and returns the keys that went.

    It is for a dict that every call adds to, which so pays nothing until it is full. It reads the whole dict, so
    `keep` should leave room for many more.
    """
    tenants = [tenant_of(key, value) for key, value in entries.items()]
    surplus = {}
    smallest_first = Counter(tenants).most_common()[::-1]
    for done, (tenant, held) in enumerate(smallest_first):
        kept = min(held, keep // (len(smallest_first) - done))
        surplus[tenant] = held - kept
        keep -= kept
    gone = []
    for key, tenant in zip(list(entries), tenants, strict=True):
        if surplus[tenant]:
            surplus[tenant] -= 1
            del entries[key]
            gone.append(key)
    return gone
