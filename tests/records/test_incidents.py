"""How traces add up to incidents, in whatever batches and order they are stored."""

import random
import time
from functools import partial

import pytest

from gateway.core.records import Fault
from gateway.records import upkeep
from gateway.records.incident_reports import IncidentFilters, list_incidents
from gateway.records.move import move
from gateway.records.queries import RequestFilters, list_requests
from gateway.records.store import store_traces
from tests.records.samples import opened, trace

T = time.time() - 3000


def answered(at, **more):
    return trace(T + at, **{"model": "big", "coverage": "covered", **more})


def met(at, *, down=None, tried=True, cost=10, own_keys=False, recovered=False, **more):
    fault = Fault("big", "north", "overloaded", tried, own_keys, 0 if down is None else T + down, cost, recovered)
    return answered(at, **{"model": "big" if recovered else "small", "faults": (fault,), **more})


@pytest.fixture
async def db(tmp_path, any_postgres_url):
    async with opened(tmp_path, any_postgres_url) as (db, _):
        yield db


async def store(db, *batches):
    for batch in batches:
        await db.write(partial(store_traces, traces=batch, again=True))


async def incidents(db, now=None, **whose):
    page = await db.read(partial(list_incidents, filters=IncidentFilters(), whose=whose, now=now or time.time()))
    return page.data[::-1]


def spans(found):
    return [
        (round(each.started.timestamp() - T, 3), each.ended and round(each.ended.timestamp() - T, 3)) for each in found
    ]


async def listed(db, **filters):
    return {row.id for row in (await list_requests(db, RequestFilters(limit=1000, **filters))).data}


@pytest.mark.parametrize("size", [1, 3, 100])
async def test_an_incident_has_the_calls_from_its_first_failure_to_the_next_answer(db, size):
    within = [met(10), met(11), met(12, down=12), met(13, down=12, tried=False, cost=-50)]
    lost = met(14, down=12, outcome="overloaded", model="", tenant="zeta")
    calls = [met(1), answered(2), *within, lost, answered(15), met(16), answered(17)]
    batches = [calls[at : at + size] for at in range(0, len(calls), size)]
    await store(db, *batches, calls)  # a batch that is sent again counts once
    [found] = await incidents(db)
    assert spans([found]) == [(10, 15)]
    assert (found.rerouted_to, found.lost, found.failures, found.skipped) == ({"small": 4}, 1, {"overloaded": 4}, 1)
    assert (found.extra_cost_nano_usd, found.tenants) == (-10, {"acme": 4, "zeta": 1})
    assert await listed(db, incident=found.id, result="rerouted") == {each.id for each in within}
    assert await listed(db, incident=found.id, result="lost") == {lost.id}
    [part] = await incidents(db, tenant="zeta")
    assert (part.calls, part.rerouted_to, part.tenants, part.extra_cost_nano_usd) == (1, {}, {"zeta": 1}, 10)
    assert await incidents(db, tenant="other") == []


async def test_calls_that_are_stored_late_and_out_of_order_are_each_counted_once(db):
    during = [met(10 + at / 10, down=10) for at in range(1, 60)]
    random.Random(0).shuffle(during)
    await store(db, [met(10, down=10)], [answered(20)], *([each] for each in during))
    [found] = await incidents(db)
    assert (spans([found]), found.calls, len(await listed(db, incident=found.id))) == ([(10, 20)], 60, 60)


async def test_the_failures_that_led_up_to_it_count_though_another_node_stores_them_later(db):
    await store(db, [answered(5), met(11), met(12, down=12)], [met(-2000), met(4), met(10)])
    [found] = await incidents(db)
    assert (spans([found]), found.calls, len(await listed(db, incident=found.id))) == ([(10, None)], 3, 3)


async def test_a_node_that_has_yet_to_recover_prolongs_it_and_a_new_outage_is_another(db):
    await store(db, [met(1, down=1), answered(2)], [met(3, down=1.5, tried=False)], [answered(4)])
    assert spans(await incidents(db, now=T + 5)) == [(1, None)]
    await store(db, [met(20, down=20)])
    found = await incidents(db)
    assert (spans(found), [each.calls for each in found]) == ([(1, 4), (20, None)], [2, 1])


async def test_neither_the_cache_nor_a_tenant_that_it_spared_ends_it_at_once(db):
    hit = answered(3, coverage="", cached_from="req_1")
    await store(db, [met(0), answered(0.5, tenant="zeta"), met(1, down=1), answered(2, tenant="zeta"), hit])
    assert spans(await incidents(db)) == [(0, None)]
    await store(db, [answered(70, tenant="zeta")])
    assert spans(await incidents(db)) == [(0, 70)]


async def test_a_late_call_of_an_earlier_incident_does_not_change_whose_answer_ends_this_one(db):
    await store(db, [met(1, down=1), answered(5)], [met(20, down=20, tenant="zeta")])
    await store(db, [met(2, down=1), answered(21), answered(22, tenant="zeta")])
    assert spans(await incidents(db)) == [(1, 5), (20, 22)]


async def test_a_retried_call_that_it_counts_is_in_its_list(db):
    await store(db, [met(1, down=1)], [met(5, recovered=True, tenant="zeta")], [answered(3)])
    [found] = await incidents(db)
    assert (found.calls, found.retried, len(await listed(db, incident=found.id))) == (2, 1, 2)


async def test_whatever_the_order_of_storing_an_incident_lists_the_calls_that_it_counts(db):
    chance = random.Random(0)
    calls = []
    for at in range(400):
        tenant = chance.choice(["acme", "zeta", "other"])
        kinds = [answered, met, partial(met, recovered=True), partial(met, down=at - chance.choice([0, 0, 5]))]
        calls.append(chance.choice(kinds)(at, tenant=tenant))
    calls.sort(key=lambda call: call.started + chance.random() * 6)  # when it ended
    await store(db, *(calls[at : at + 2] for at in range(0, len(calls), 2)))
    found = await incidents(db)
    assert len(found) > 20
    assert [each.calls for each in found] == [len(await listed(db, incident=each.id)) for each in found]


async def test_a_tenants_own_keys_have_an_incident_of_their_own(db):
    await store(db, [met(1, down=1, own_keys=True), met(2, down=2, tenant="zeta"), answered(100, tenant="zeta")])
    assert [(each.tenant, each.open) for each in await incidents(db)] == [("acme", True), (None, False)]


@pytest.mark.parametrize("own_keys", [False, True])
async def test_an_answer_on_other_keys_says_nothing_of_an_outage(db, own_keys):
    on_these, on_others = {"own_keys": own_keys}, {"own_keys": not own_keys}
    await store(db, [met(1, **on_these), answered(2, **on_others), met(3, down=3, **on_these)])
    await store(db, [answered(100, **on_others)])
    assert spans(await incidents(db)) == [(1, None)]
    await store(db, [answered(101, **on_these)])
    assert spans(await incidents(db)) == [(1, 101)]


async def test_it_outlasts_its_traces_and_ends_when_no_call_tells_of_it(db):
    await store(db, [met(1, down=1), met(2, down=1)])
    await upkeep.run(db, T + 2 * 86400, trace_retention=60)
    [found] = await incidents(db)
    assert (spans([found]), found.rerouted, await listed(db, incident=found.id)) == ([(1, 2)], 2, set())


async def test_it_moves_to_postgres_once(tmp_path, postgres_url):
    async with opened(tmp_path) as (db, _):
        await store(db, [met(1, down=1), met(2, down=1), answered(3)])
        before = await incidents(db)
    for _ in range(2):
        await move(tmp_path, postgres_url)
    async with opened(tmp_path, postgres_url) as (db, _):
        assert await incidents(db) == before
        assert len(await listed(db, incident=before[0].id)) == 2
