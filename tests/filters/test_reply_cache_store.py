"""Where cached replies are kept: shared by nodes, apart from replay's, and erased on request."""

import asyncio
from types import SimpleNamespace

import msgspec
import pytest

from gateway.context import Response
from gateway.core.records import Spender
from gateway.filters import reply_cache_store
from gateway.filters.answered_keys import Slot
from gateway.filters.base import Resources
from gateway.filters.kept_replies import KeptReply, decode_reply, mark_of
from gateway.filters.replay_store import ReplayStore
from gateway.filters.reply_cache_store import CacheStore, Fetch
from gateway.sim import Answer, Error
from gateway.state import open_state
from tests.cluster.fleet import Fleet, at_once, key, paid, settings
from tests.harness import eventually
from tests.records.samples import opened


def written(sim, **store):
    return settings(sim, {"m": {}}, {"chat": {"chain": ["m"], "reply_cache": "1h"}}, {"acme": {}}, store=store)


def hits(replies):
    return sum(reply.headers["X-Gateway-Cache"] == "hit" for reply in replies)


def test_two_nodes_make_one_attempt_and_go_on_without_redis(sim, start_gateway, private_redis, postgres_url):
    fleet = Fleet(start_gateway, "nodes", written(sim, redis=private_redis.url, postgres=postgres_url))

    sim.script("m", paid(delay=0.3))
    assert (hits(at_once(lambda _: fleet.call("acme", stream=True), 6)), len(sim.seen())) == (5, 1)
    eventually(lambda: fleet.admin("/admin/spend").json["total"]["cache_hits"] == 5)

    sim.script("m", Answer(delay=0.3, after="headers", then="error", error=Error(400)), paid())
    replies = at_once(lambda _: fleet.call("acme", seed=1), 6)
    assert ([reply.status for reply in replies].count(200), hits(replies), len(sim.seen())) == (5, 4, 3)

    sim.script("m", paid(delay=1), paid())
    waiting = [fleet.begin("acme", seed=2) for _ in range(2)]
    eventually(lambda: len(sim.seen()) == 4)
    private_redis.stop()
    assert [connection.getresponse().status for connection in waiting] == [200, 200]
    assert [fleet.call("acme").status for _ in range(2)] == [200, 200]
    private_redis.start()
    eventually(lambda: hits([fleet.call("acme")]))


def test_cached_replies_push_out_no_reply_to_an_idempotency_key(sim, start_gateway):
    gateway = start_gateway(written(sim, sizes={"replies": 8000, "cached_replies": 8000}))
    gateway.key = key("acme")
    gateway.call(headers={"Idempotency-Key": "once"})
    for seed in range(30):
        gateway.call(seed=seed)

    assert gateway.call(headers={"Idempotency-Key": "once"}).headers["X-Gateway-Replayed"] == "true"
    assert (hits([gateway.call(seed=29)]), hits([gateway.call(seed=0)])) == (1, 0)


@pytest.fixture
async def store(any_redis_url, tmp_path):
    state = await open_state(any_redis_url)
    unused = dict.fromkeys(("bindings", "checker", "guards", "content"))
    async with opened(tmp_path) as (db, ledger):
        yield Resources(state=state, replays=ReplayStore(state, db, ledger.rows), cache=CacheStore(state), **unused)
    await state.close()


def call(id="req_1", tenant="acme", user="", conversation=""):
    seat = SimpleNamespace(taken=True)
    agent = SimpleNamespace(tenant=tenant)
    return SimpleNamespace(id=id, agent=agent, seat=seat, spender=Spender(user), conversation_name=conversation)


@pytest.mark.parametrize(
    ("asked", "replays_left", "cached_left"),
    [
        (("acme", "ann"), "cd", "cd"),
        ((None, "ann"), "c", "c"),
        (("acme", "", "one"), "bd", "d"),
        (("acme", "ann", "two"), "acd", "cd"),
        (("acme",), "d", "d"),
        (("acme", "nobody"), "abcd", "abcd"),
    ],
)
async def test_forgetting_erases_replies_and_leaves_claims(store, asked, replays_left, cached_left):
    calls = {
        "a": call(user="ann", conversation="one"),
        "b": call(user="ann", conversation="two"),
        "c": call(user="bob", conversation="one"),
        "d": call(tenant="globex", user="ann", conversation="one"),
    }
    slots = {name: Slot(each.agent.tenant, name) for name, each in calls.items()}
    for name, each in calls.items():
        reply = KeptReply(200, {"X-Gateway-Request-Id": name}, b"Said.", mark=mark_of(each))
        await (await store.replays.claim(slots[name], "same", each.seat)).end(reply)
        await store.cache.put(name, each.agent.tenant, (reply, 60))

    await store.forget_replies(*asked)

    assert [name for name in calls if await store.replays.reply(slots[name])] == list(replays_left)
    assert [await store.replays.claim(slot, "same", None) for slot in slots.values()] == list(calls)
    for name, each in calls.items():
        found = await store.cache.find(name, each)
        assert isinstance(found, KeptReply) == (name in cached_left)
        if isinstance(found, Fetch):
            await found.end(None)


async def test_forgetting_reaches_every_one_of_many_replies(store):
    ann = call(user="ann")
    for number in range(500):
        await store.cache.put(str(number), "acme", (KeptReply(200, {}, b"", mark=mark_of(ann)), 60))

    await store.forget_replies("acme", "ann")

    assert not any([await store.cache._table.get(str(number)) for number in range(500)])


async def test_a_claim_is_renewed_for_as_long_as_its_call_runs(store, monkeypatch):
    monkeypatch.setattr(reply_cache_store, "CLAIM_SECONDS", 0.4)
    first = call()
    await store.cache.find("k", first)
    await asyncio.sleep(0.5)
    assert await store.cache._table.get("k")

    first.seat.taken = False  # it has ended, and never said so
    await asyncio.wait(store.cache._claims.values())
    assert not await store.cache._table.get("k")


def test_a_reply_that_an_older_node_stored_is_read():
    response = Response(200, {"Content-Type": "application/json"}, b"{}")

    assert decode_reply(msgspec.msgpack.encode(response)).response({}) == response
