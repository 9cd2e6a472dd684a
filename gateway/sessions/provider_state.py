"""State that lives at a provider: whose it is, and copies of output items for when another model must answer."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from gateway.apis.body import Body
from gateway.apis.named_ids import named_ids
from gateway.core.errors import StoreUnavailable
from gateway.core.offload import offload
from gateway.policy.snapshot import Agent, Snapshot
from gateway.records.background import repeat, stop
from gateway.records.database import Database
from gateway.records.disk import Disk
from gateway.records.erasures import Kind
from gateway.sessions.bindings import Bindings
from gateway.sessions.carry_over import CarryOver
from gateway.sessions.containers import ContainerSessions
from gateway.sessions.item_marks import MARK_BYTES, mark_test
from gateway.sessions.references import Lookup, References, copy_name
from gateway.sessions.sharing import Sharing
from gateway.sessions.stray_files import StrayFiles
from gateway.state import State

if TYPE_CHECKING:
    from gateway.state.redis_state import RedisState

ITEM_SECONDS = 30 * 60
EXPIRE_EVERY = 60.0
CARRY_OVER_EVERY = 1.0


class ProviderState:
    """Every id that a provider has issued through the gateway, and copies of the recent items."""

    def __init__(self, state: State, db: Database, disk: Disk, data_dir: Path, snapshot: Snapshot) -> None:
        """`snapshot` has the settings that the process starts with."""
        store = snapshot.settings.store
        self.bindings = Bindings(db, disk, data_dir, store.sizes.provider_ids, shared=store.is_shared)
        self.containers = ContainerSessions(state, self.bindings)
        self.stray_files = StrayFiles(self.bindings)
        self._copies = state.table("items", ttl=ITEM_SECONDS, max_bytes=store.sizes.items)
        self._data_dir = data_dir
        self._redis = cast("RedisState", state) if store.redis else None
        self._carry_over = CarryOver(db, snapshot)
        self._old_table_in = self._redis  # until it is found to be gone
        self._sharing: Sharing | None = None
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        await self._carry_over.from_files(self._data_dir)
        with suppress(StoreUnavailable):
            await self._carry_over_from_redis()
        await self.bindings.outbox.start()
        jobs = [(self.bindings.expire, EXPIRE_EVERY), (self._carry_over_from_redis, CARRY_OVER_EVERY)]
        self._tasks = [asyncio.create_task(repeat(job, pause)) for job, pause in jobs]

    async def close(self) -> None:
        await stop(self._tasks)
        await self.stray_files.close()
        await self.bindings.outbox.close()

    def sharing(self, snapshot: Snapshot, *, is_open: bool) -> Sharing:
        """Who shares what under these settings."""
        if self._sharing is None or self._sharing.snapshot is not snapshot:
            self._sharing = Sharing(snapshot, is_open=is_open)
        return self._sharing

    async def look_up(self, agent: Agent, sharing: Sharing, body: Body) -> References | None:
        """What a request refers to, if anything. Raises a GatewayError for what its tenant does not have."""
        named = await offload(body.size, named_ids, body)
        if not named and body.features.previous is None and not body.features.has_items:
            return None
        return await Lookup(self.bindings, self._copies, sharing, agent, body).references(named)

    async def keep_copies(self, agent: Agent, items: Mapping[str, bytes], mark: bytes) -> None:
        """Keeps output items as JSON, by their ids, for every process. While Redis is away they are lost."""
        copies = [(copy_name(agent.owner, id), item + mark) for id, item in items.items()]
        if self._redis is None:
            for name, copy in copies:
                self._copies.put_soon(name, copy, tenant=agent.tenant)
            return
        with suppress(StoreUnavailable):
            await asyncio.gather(*(self._copies.put(name, copy, tenant=agent.tenant) for name, copy in copies))

    async def forget_copies(self, tenant: str | None, kind: Kind, digests: list[str]) -> None:
        """Erases the copies of a tenant, or of every one: all, or those of the user or conversation with these digests.

        Raises StoreUnavailable while Redis is away.
        """
        await self._copies.erase(tenant, mark_test(kind, digests), MARK_BYTES)

    async def _carry_over_from_redis(self) -> None:
        if self._old_table_in is not None and not await self._carry_over.from_redis(self._old_table_in):
            self._old_table_in = None
