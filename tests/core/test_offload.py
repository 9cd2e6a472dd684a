"""Which work leaves the event loop."""

import asyncio
import gc
import threading
import time

from gateway.core.offload import LARGE, SLOW, lull, offload
from gateway.core.shares import current_tenant


async def as_tenant(tenant, size, work):
    current_tenant.set(tenant)
    return await offload(size, work)


async def test_a_tenant_whose_work_proves_slow_has_it_done_in_a_thread():
    def slow():
        began = time.thread_time()
        while time.thread_time() < began + 2 * SLOW:
            pass

    for _ in range(2):  # once by the wall's clock, and once by the CPU's
        await as_tenant("dense", LARGE, slow)
    threads = [await as_tenant(tenant, LARGE, threading.current_thread) for tenant in ("dense", "plain")]
    assert [thread is threading.current_thread() for thread in threads] == [False, True]


async def test_one_tenants_large_work_leaves_a_thread_for_another():
    go_on = threading.Event()
    noisy = [asyncio.create_task(as_tenant("noisy", LARGE + 1, lambda: go_on.wait(10))) for _ in range(3)]
    await asyncio.create_task(as_tenant("quiet", LARGE + 1, go_on.set))
    assert await asyncio.gather(*noisy) == [True] * 3


async def test_a_pause_to_collect_garbage_is_not_held_against_a_tenant():
    current_tenant.set("unlucky")
    held = [[] for _ in range(500_000)]  # so that a collection is slow
    for _ in range(3):
        await offload(LARGE, gc.collect)
    del held
    assert await offload(LARGE, threading.current_thread) is threading.current_thread()


async def test_a_lull_comes_once_large_work_has_ended_or_the_wait_is_up():
    go_on = threading.Event()
    working = asyncio.create_task(as_tenant("busy", 2 * LARGE, lambda: go_on.wait(20)))
    waiting = asyncio.create_task(lull(20))
    await asyncio.sleep(0)
    await lull(0.01)
    assert not (working.done() or waiting.done())
    go_on.set()
    await asyncio.wait_for(waiting, 10)
    assert working.done()
