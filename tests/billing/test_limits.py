"""Rate limits, in memory and over Redis."""

import asyncio
import time

import pytest

from gateway.billing import limits
from gateway.billing.limits import Limiter
from gateway.core.errors import GatewayError
from gateway.core.money import Account, Limits
from gateway.state import open_state

NOW = time.time()


def agent(name="bot", tenant=None, **given):
    return Account("acme", "", limits=tenant), Account("acme", name, limits=Limits(**given))


@pytest.fixture
async def limiter(any_redis_url):
    state = await open_state(any_redis_url)
    yield Limiter(state)
    await state.close()


async def rejection(admission):
    with pytest.raises(GatewayError) as refused:
        await admission
    assert (refused.value.status, refused.value.code) == (429, "rate_limit_exceeded")
    return refused.value


async def test_requests_count_for_sixty_seconds_and_retry_after_is_true(limiter):
    accounts = agent(rpm=2)
    for at in (0, 20):
        limiter.release(await limiter.admit(accounts, 1, NOW + at), 1)
    assert (await rejection(limiter.admit(accounts, 1, NOW + 45))).headers["Retry-After"] == "15"
    await limiter.admit(accounts, 1, NOW + 60)
    assert (await rejection(limiter.admit(accounts, 1, NOW + 61))).headers["Retry-After"] == "19"


async def test_tokens_are_corrected_to_what_was_used(limiter):
    accounts = agent(tpm=1000)
    ticket = await limiter.admit(accounts, 900, NOW)
    await rejection(limiter.admit(accounts, 200, NOW))
    limiter.release(ticket, 100)
    limiter.release(await limiter.admit(accounts, 200, NOW), 900)
    await rejection(limiter.admit(accounts, 1, NOW + 59))
    await limiter.admit(accounts, 1000, NOW + 60)


async def test_the_output_of_a_long_call_counts_from_its_end(limiter):
    accounts = agent(tpm=1000)
    long = await limiter.admit(accounts, 100, NOW - 90)
    await limiter.admit(accounts, 1, NOW)
    limiter.release(long, 1000)
    await rejection(limiter.admit(accounts, 100, NOW))
    await limiter.admit(accounts, 99, NOW)


async def test_a_call_larger_than_the_limit_is_told_so(limiter):
    assert "waiting will not help" in (await rejection(limiter.admit(agent(tpm=10), 11, NOW))).message


async def test_a_rejected_call_takes_nothing(limiter):
    tenant = Limits(rpm=2)
    ticket = await limiter.admit(agent(tenant=tenant, concurrency=1), 1, NOW)
    for _ in range(5):
        refused = await rejection(limiter.admit(agent(tenant=tenant, concurrency=1), 1, NOW))
        assert refused.details == {"scope": "agent", "limit": "concurrency"}
    limiter.release(ticket, 1)
    await limiter.admit(agent(tenant=tenant, concurrency=1), 1, NOW)
    assert (await rejection(limiter.admit(agent("other", tenant), 1, NOW))).details["scope"] == "tenant"


async def test_nodes_share_a_limit_and_an_idle_node_gives_its_part_back(redis_url, monkeypatch):
    monkeypatch.setattr(limits, "WINDOW", 2.0)
    states = [await open_state(redis_url) for _ in range(2)]
    nodes = [Limiter(state) for state in states]
    accounts = agent(rpm=10)
    for node in nodes:
        await node.admit(agent("warm", rpm=10), 1, time.time())
    calls = [nodes[n % 2].admit(accounts, 1, time.time()) for n in range(100)]
    assert (
        sum(not isinstance(ending, GatewayError) for ending in await asyncio.gather(*calls, return_exceptions=True))
        == 10
    )
    await asyncio.sleep(2.5)
    await asyncio.gather(*(nodes[0].admit(accounts, 1, time.time()) for _ in range(10)))
    for state in states:
        await state.close()
