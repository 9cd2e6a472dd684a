"""One tenant's burst of requests does not go ahead of another's single one."""

import asyncio
import time
from math import inf

from gateway.web.floods import AT_ONCE, AT_ONCE_IN_FLOOD, LONG_LINE, LONGEST_PUT_OFF, MOST_PUT_OFF, Floods


class Scene:
    """Requests that note when they begin."""

    def __init__(self):
        self.floods = Floods(asyncio.get_running_loop())
        self.begun = []
        self.turns = []

    def arrive(self, tenant, *, is_new=False):
        turn = self.floods.turn_for(tenant, is_new=is_new)
        if turn is None:
            self.begun.append(tenant)
        else:
            turn.add_done_callback(lambda _: turn.cancelled() or self.begun.append(tenant))
            self.turns.append(turn)

    async def settle(self):
        await asyncio.wait_for(asyncio.gather(*self.turns, return_exceptions=True), 20)


async def test_a_burst_lets_another_tenant_by_and_is_then_served_but_for_those_that_left():
    scene = Scene()
    for _ in range(350):
        scene.arrive("noisy")
    scene.arrive("quiet")
    scene.turns[5].cancel()
    await scene.settle()
    assert (scene.begun.index("quiet"), len(scene.begun)) == (AT_ONCE, 350)


async def test_new_connections_put_off_only_their_own_tenants_requests_and_only_so_many(monkeypatch):
    monkeypatch.setattr("gateway.web.floods.LONGEST_PUT_OFF", inf)
    scene = Scene()
    for number in range(2 * MOST_PUT_OFF):
        scene.arrive("noisy", is_new=True)
        scene.arrive("quiet")
        await asyncio.sleep(0)
        if number == 350:
            assert (scene.begun.count("noisy"), scene.begun.count("quiet")) == (AT_ONCE, 351)
    assert scene.begun.count("noisy") >= MOST_PUT_OFF - AT_ONCE
    await scene.settle()
    assert len(scene.begun) == 4 * MOST_PUT_OFF


async def test_callers_that_connect_for_each_call_are_served_while_more_keep_coming():
    scene = Scene()
    for _ in range(LONG_LINE):  # as on a busy gateway, whose every turn is long enough for one to arrive
        scene.arrive("steady", is_new=True)
        time.sleep(LONGEST_PUT_OFF / 16)
        await asyncio.sleep(0)
    assert len(scene.begun) > LONG_LINE / 2
    await scene.settle()


async def test_a_flood_begins_in_smaller_steps_than_a_burst():
    scene = Scene()
    for _ in range(2 * LONG_LINE):
        scene.arrive("flood")
    for _ in range(LONG_LINE):
        scene.arrive("burst")
    while len(scene.begun) == 2 * AT_ONCE:
        await asyncio.sleep(0)
    assert (scene.begun.count("flood"), scene.begun.count("burst")) == (AT_ONCE + AT_ONCE_IN_FLOOD, 2 * AT_ONCE)
    await scene.settle()
