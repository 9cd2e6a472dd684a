"""Shared tables, in memory and in Redis."""

import asyncio
import signal
import tracemalloc
from secrets import token_hex

import msgspec
import pytest

from gateway.core.errors import GatewayError
from gateway.settings.problems import SettingsError
from gateway.state import memory, open_state, redis_state
from tests.relay import Relay


@pytest.fixture
async def state(any_redis_url):
    state = await open_state(any_redis_url)
    yield state
    await state.close()


async def test_put_get_and_delete(state):
    table = state.table("a", ttl=60, max_bytes=10_000)
    other = state.table("b", ttl=60, max_bytes=10_000)
    for key in ("k", "", "used", "half \ud83d\0"):
        await table.put(key, b"\0\xff")
        assert (await table.get(key), await other.get(key)) == (b"\0\xff", None)
        await table.delete(key)
        assert await table.get(key) is None
    assert await state.ping()


async def test_one_of_many_claims_wins(state):
    table = state.table("a", ttl=60, max_bytes=10_000)
    answers = await asyncio.gather(*(table.claim("k", b"%d" % n, 60) for n in range(200)))
    assert answers.count(None) == 1
    assert set(answers) == {None, b"%d" % answers.index(None)}


async def test_an_empty_value_is_still_there(state):
    table = state.table("a", ttl=60, max_bytes=10_000)
    assert [await table.claim("k", b"", 60), await table.claim("k", b"x", 60)] == [None, b""]


async def test_entries_expire(state):
    table = state.table("a", ttl=0.05, max_bytes=10_000)
    await table.put("long", b"1", ttl=60)
    await table.put("short", b"1")
    await asyncio.sleep(0.1)
    assert (await table.get("long"), await table.get("short")) == (b"1", None)
    assert await table.claim("short", b"2", 60) is None


async def test_the_oldest_make_room(state):
    table = state.table("a", ttl=60, max_bytes=5000)
    for key in "abcade":
        await table.put(key, b"x" * 1000)
    await table.put("huge", b"x" * 5000)
    assert [key for key in [*"abcde", "huge"] if await table.get(key)] == ["a", "d", "e"]


async def test_large_values_are_kept_counted_and_timed_as_small_ones_are(state):
    table = state.table("a", ttl=60, max_bytes=350_000)
    for key in "abcad":
        await table.put(key, key.encode() * 100_000)
    table.put_soon("e", b"e" * 100_000)
    await table.put("e", b"E" * 100_000)
    await table.put("huge", b"x" * 350_000)
    kept = {key: value for key in [*"abcde", "huge"] if (value := await table.get(key))}
    assert kept == {"a": b"a" * 100_000, "d": b"d" * 100_000, "e": b"E" * 100_000}
    await table.put("brief", b"x" * 100_000, ttl=0.01)
    await asyncio.sleep(0.02)
    assert await table.get("brief") is None


async def test_a_large_value_does_not_pass_through_a_script(redis_url, monkeypatch):
    state = await open_state(redis_url)
    ask = state.ask_with_others
    longest = []

    def measured(command, script, *arguments):
        longest.append(max(len(each) for each in arguments if type(each) is bytes))
        return ask(command, script, *arguments)

    monkeypatch.setattr(state, "ask_with_others", measured)
    table = state.table("a", ttl=60, max_bytes=2_000_000)
    await table.put("fits", bytes(1_000_000))
    await table.put("does not", bytes(3_000_000))
    assert max(longest) < 100 and await table.get("fits") == bytes(1_000_000)
    assert await state.client.keys(f"{redis_url.rpartition('=')[2]}:*:ahead:*") == []
    await state.close()


async def test_commands_that_share_a_round_trip_do_not_share_a_fate(redis_url):
    state = await open_state(redis_url)
    table, spoilt = (state.table(name, ttl=60, max_bytes=100_000) for name in ("a", "spoilt"))
    await state.client.set(f"{redis_url.rpartition('=')[2]}:table:spoilt:shares", "not a sorted set")
    works = [
        table.claim("gone", b"0", 60),
        table.claim("k", b"1", 60),
        spoilt.put("k", b""),
        table.claim("k", b"2", 60),
    ]
    abandoned, *tasks = map(asyncio.create_task, works)
    await asyncio.sleep(0)
    abandoned.cancel()
    first, failed, second = await asyncio.gather(*tasks, return_exceptions=True)
    assert (first, failed.code, second) == (None, "state_unavailable", b"1")
    await state.close()


async def test_the_tenant_that_holds_the_most_makes_room(state):
    table = state.table("a", ttl=60, max_bytes=52_000)
    await table.put("quiet", b"x" * 9000, tenant="quiet")
    assert await table.claim("claimed", b"x" * 9000, 60, tenant="quiet") is None
    for n in range(50):
        table.put_soon(str(n), b"x" * 9000, tenant="noisy")
    await table.put("49", b"x" * 9000, tenant="noisy")
    await table.put("late", b"x" * 9000, tenant="third")
    keys = ["quiet", "claimed", "late", *map(str, range(50))]
    assert [key for key in keys if await table.get(key)] == ["quiet", "claimed", "late", "48", "49"]
    assert [await table.has_evicted(tenant) for tenant in ("quiet", "noisy", "third")] == [False, True, False]


@pytest.mark.parametrize("size", [70, 4000])
def test_a_full_table_takes_about_its_size_in_memory(size):
    tracemalloc.start()
    try:
        table = memory.MemoryTable(60, 1_000_000)
        for _ in range(3_000_000 // (size + 300)):
            table.put_soon(token_hex(16), msgspec.msgpack.encode([b"x" * size, "as a reply is encoded"]))
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 700_000 < taken < 1_050_000  # the allocator adds its rounding


async def test_a_full_table_takes_about_its_size_in_redis(private_redis):
    state = await open_state(private_redis.url)
    table = state.table("claims", ttl=60, max_bytes=2_000_000)
    await table.put("first", b"")
    before = await state.client.info("memory")
    for _ in range(5000):
        table.put_soon(token_hex(16), b"x" * 70)
    await table.sent()
    after = await state.client.info("memory")
    await state.close()
    assert 1_000_000 < after["used_memory"] - before["used_memory"] < 2_600_000


async def test_what_has_expired_goes_before_any_tenants_live_entries(state, monkeypatch):
    monkeypatch.setattr(memory, "_SWEEP_EVERY", 0)
    table = state.table("a", ttl=60, max_bytes=5000)
    await table.put("a", b"x" * 1000, tenant="busy")
    await table.put("stale", b"x" * 1000, 0.02, tenant="gone")
    await asyncio.sleep(0.05)
    for key in "bc":
        await table.put(key, b"x" * 1000, tenant="busy")
    assert [key for key in "abc" if await table.get(key)] == ["a", "b", "c"]


async def test_put_soon_is_read_back_at_once_and_keeps_its_turn(state):
    table = state.table("a", ttl=60, max_bytes=1_000_000)
    for n in range(500):
        table.put_soon(str(n), b"1")
    assert await table.get("499") == b"1"
    await table.delete("499")
    assert (await table.get("498"), await table.get("499")) == (b"1", None)


async def test_a_redis_that_is_down_is_a_503_until_it_is_back(private_redis):
    state = await open_state(private_redis.url)
    table = state.table("a", ttl=60, max_bytes=10_000)
    await asyncio.gather(*(table.put(str(n), b"1") for n in range(10)))
    await asyncio.to_thread(private_redis.restart)
    assert await asyncio.gather(*(table.claim(str(n), b"1", 60) for n in range(10))) == [None] * 10
    private_redis.stop()
    table.put_soon("lost", b"1")
    with pytest.raises(GatewayError) as refused:
        await table.get("k")
    assert (refused.value.status, refused.value.code, await state.ping()) == (503, "state_unavailable", False)
    private_redis.start()
    assert await table.claim("k", b"2", 60) is None
    await state.close()


async def test_a_silent_redis_is_given_up_on_and_found_again(private_redis, monkeypatch):
    state = await open_state(private_redis.url)
    assert await state.ping()
    monkeypatch.setattr(redis_state, "TIMEOUT", 0.3)
    private_redis.process.send_signal(signal.SIGSTOP)
    assert not await state.ping()
    private_redis.process.send_signal(signal.SIGCONT)
    async with asyncio.timeout(10):
        while not await state.ping():
            await asyncio.sleep(0.05)
    await state.close()


async def test_one_silent_connection_to_redis_has_the_whole_pool_replaced(redis_url):
    with Relay(redis_url) as relay:
        state = await open_state(relay.url)
        assert all(await asyncio.gather(*(state.ping() for _ in range(8))))
        relay.silence()
        assert not await state.ping()
        while not await state.ping():
            await asyncio.sleep(0.02)
        assert all(await asyncio.gather(*(state.ping() for _ in range(8))))
        await state.close()


@pytest.mark.parametrize("url", ["hunter2", "http://:hunter2@host", "redis://:hunter2@host/0?nonsense=1"])
async def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(SettingsError, match="must look like") as refused:
        await open_state(url)
    assert "hunter2" not in str(refused.value)
