"""One tenant's flood does not fill the queues for Redis and the database ahead of another's call."""

import asyncio
import threading

import pytest

from gateway.core.shares import current_tenant
from gateway.records.background import stop
from gateway.records.database import QUEUED_BY_TENANT, Database
from gateway.state import open_state

FLOOD = 100


def start_as(tenant, work):
    async def run():
        current_tenant.set(tenant)
        return await work()

    return asyncio.create_task(run())


async def test_a_flood_leaves_connections_to_redis_free(redis_url):
    state = await open_state(redis_url)
    flood = [start_as("noisy", lambda: state.ask(state.client.blpop, "never filled")) for _ in range(FLOOD)]
    assert await start_as("quiet", state.ping)
    assert not any(each.done() for each in flood)
    await stop(flood)
    await state.close()


@pytest.mark.parametrize("urgent", [False, True])
async def test_a_read_waits_for_only_a_few_of_a_flood(tmp_path, urgent):
    db = Database(tmp_path, None)
    await db.open()
    all_asked = threading.Event()
    served = []

    def read_as(tenant):
        return start_as(tenant, lambda: db.read(lambda _: all_asked.wait() and served.append(tenant), urgent=urgent))

    reads = [read_as(tenant) for tenant in ["noisy"] * FLOOD + ["quiet"]]
    await asyncio.sleep(0)
    all_asked.set()
    await asyncio.gather(*reads)
    assert served.index("quiet") < 3 * QUEUED_BY_TENANT
    await db.close()
