"""Whose each id of a provider's is: that of the first tenant to be shown it, or for a found file of each that found it.

The database has a row for each tenant that was shown an id. Memory only saves asking: it keeps what a tenant was shown,
and for a while that nobody was shown an id. A refusal always rests on a fresh read. So does the use of a file where
several processes share the database, since another may have deleted it.

A person who signs in counts here as a tenant of their own, by `Agent.owner`, except for their share of memory.
"""

import asyncio
from collections.abc import Collection, Container, Mapping
from functools import partial
from operator import attrgetter
from pathlib import Path
from time import time

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from gateway.core.errors import StoreUnavailable
from gateway.core.shares import FairDict, current_tenant
from gateway.core.tenancy import tenant_of
from gateway.records import provider_ids
from gateway.records.database import Database
from gateway.records.disk import Disk
from gateway.sessions.binding import Binding, from_rows, stored_as, stored_owners
from gateway.sessions.outbox import Outbox

UNSEEN_SECONDS = 300  # a history repeats its ids on every call
READ_WITHIN = 3.0
RETRY_AFTER = 1.0  # calls do not each wait for a database that has just failed one
_MOST_URGENT = 500  # ids. A longer read must not hold up other tenants' calls


class Sighting(Struct, frozen=True, gc=False):
    """What is known of one id, for one tenant."""

    binding: Binding | None  # if the tenant has been shown it
    taken: str  # the id of another tenant, if it is that one's
    confirmed: bool  # by the database. Otherwise another process may know of an earlier tenant
    until: float
    deleted: Binding | None = None  # what `binding` was

    @property
    def owned(self) -> Binding | None:
        """The binding, if the id is the tenant's own."""
        binding = self.binding
        return None if binding is None or (self.taken and binding.held) else binding


class Bindings:
    """Every id that a provider has issued through the gateway."""

    def __init__(self, db: Database, disk: Disk, data_dir: Path, most_cached: int, *, shared: bool) -> None:
        self.outbox = Outbox(db, disk, data_dir / "provider-ids", shared=shared)
        self._db = db
        self.shared = shared  # other processes use the same database
        # By tenant and id. An id that nobody was shown is under no tenant.
        self._cached: FairDict[tuple[str, str], Sighting] = FairDict(most_cached)
        self._failed_at: dict[str, float] = {}  # by tenant, whose own flood may be what made a read late

    def add(self, bindings: Mapping[str, Binding]) -> None:
        """Notes ids, by which a tenant becomes the owner of those that have none."""
        for id, binding in bindings.items():
            key = (binding.tenant, id)
            before = self._cached.get(key)
            self._cached.pop(("", id))
            taken = before.taken if before else ""
            self._cached.put(tenant_of(binding.tenant), key, Sighting(binding, taken, False, binding.expires))
        self.outbox.add(bindings)

    def delete(self, id: str, binding: Binding) -> None:
        """Ends a tenant's ownership of an id."""
        self._cached.pop((binding.tenant, id))
        self.outbox.add({id: replace(binding, found=False, deleted=time())})

    async def find(
        self, tenant: str, ids: Collection[str], to_confirm: Container[str], *, afresh: bool = False
    ) -> dict[str, Sighting]:
        """What is known of each id. While the database is away, those that only it could tell of are left out.

        For the ids in `to_confirm`, memory is believed only if the database has borne it out. With `afresh`, a
        deletion by another process counts at once for ids of any kind.
        """
        now = time()
        found = {}
        to_read = []
        for id in ids:
            cached = self._cached.get((tenant, id))
            if cached is None and id not in to_confirm:
                cached = self._cached.get(("", id))
            if cached is not None and cached.until > now:
                found[id] = cached
                if id not in to_confirm or self._is_certain(cached, afresh=afresh):
                    continue
            to_read.append(id)
        if not to_read:
            return found
        # Taken first, since a write that ends during the read may be in neither place afterwards.
        waiting = self.outbox.waiting
        unwritten = {id: list(waiting[id].values()) for id in to_read if id in waiting}
        stored = await self._stored(to_read, now)
        if stored is None:
            return {id: _sighting(tenant, bindings, now) for id, bindings in unwritten.items()} | found
        for id in to_read:
            bindings = from_rows(stored.get(stored_as(id), ()), tenant)
            found[id] = _sighting(tenant, [*bindings, *unwritten.get(id, ())], now)
            self._remember(tenant, id, found[id])
        return found

    async def files_of(self, tenant: str) -> dict[str, Binding]:
        """The files that a tenant owns, by their ids as stored. Raises StoreUnavailable while the database is away."""
        unwritten = {
            stored_as(id): list(by_tenant.values())
            for id, by_tenant in self.outbox.waiting.items()
            if tenant in by_tenant and by_tenant[tenant].kind == "file"
        }

        def read(connection: Connection) -> dict[str, Binding]:
            now = time()
            stored = provider_ids.read_files(stored_owners(tenant), connection)
            stored |= provider_ids.read(list(unwritten), now, connection)
            owned = {
                id: _sighting(tenant, [*from_rows(stored.get(id, ()), tenant), *unwritten.get(id, ())], now).owned
                for id in stored.keys() | unwritten.keys()
            }
            return {id: binding for id, binding in owned.items() if binding is not None}

        return await self._db.read(read)

    async def file_owners(self, but: str) -> set[str]:
        """All others who have been shown a file. Raises StoreUnavailable while the database is away."""
        waiting = self.outbox.waiting.values()
        unwritten = {each.tenant for by_tenant in waiting for each in by_tenant.values() if each.kind == "file"}
        return (unwritten | await self._db.read(provider_ids.file_owners)) - {but, *stored_owners(but)}

    async def expire(self) -> None:
        """Deletes the rows that have expired, a batch at a time."""
        while await self._db.write(partial(provider_ids.expire, time())):
            await asyncio.sleep(0.05)  # other processes want SQLite's write lock too

    def _is_certain(self, cached: Sighting, *, afresh: bool) -> bool:
        """Whether the database has confirmed it, and no other process can have deleted it since."""
        is_file = cached.binding is not None and cached.binding.kind == "file"
        return cached.confirmed and not (self.shared and (afresh or is_file))

    def _remember(self, tenant: str, id: str, sighting: Sighting) -> None:
        if sighting.binding is not None:
            self._cached.put(tenant_of(tenant), (tenant, id), sighting)
        elif sighting.deleted is not None:
            self._cached.pop((tenant, id))
        elif not sighting.taken and id not in self.outbox.waiting and id == stored_as(id):  # long ones fill memory
            self._cached.put(tenant_of(tenant), ("", id), sighting)

    async def _stored(self, ids: list[str], now: float) -> dict[str, list[bytes]] | None:
        """The database's rows for these ids, or None while it is away."""
        tenant = current_tenant.get()
        if now < self._failed_at.get(tenant, 0) + RETRY_AFTER:
            return None
        urgent = len(ids) <= _MOST_URGENT
        try:
            async with asyncio.timeout(READ_WITHIN):
                return await self._db.read(partial(provider_ids.read, list(map(stored_as, ids)), now), urgent=urgent)
        except (StoreUnavailable, TimeoutError):
            if urgent:
                self._failed_at[tenant] = time()
            return None


def _sighting(tenant: str, bindings: list[Binding], now: float) -> Sighting:
    """What an id's bindings, the earliest first, mean for a tenant."""
    first = next((binding for binding in bindings if binding.opens_something), None)
    latest_first = (binding for binding in reversed(bindings) if binding.tenant == tenant)
    own = min(latest_first, key=attrgetter("found"), default=None)
    taken = ""
    if first is not None and first.tenant != tenant and not (first.found and own is not None):
        taken = first.tenant
    if own is not None and own.deleted:
        return Sighting(None, taken, True, now, deleted=own)
    return Sighting(own, taken, True, own.expires if own else now + UNSEEN_SECONDS)
