"""Caps and the ledger in real gateway processes."""

import http.client
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.sim import Answer, Usage
from tests.harness import eventually

KEY = "agent-key-0123456789abcdef"
CALL = 1_000_000  # nano-dollars


def settings(sim, calls, **store):
    sim.script("m", Answer(usage=Usage(10, 100)))
    return {
        "store": store,
        "providers": {"sim": {"base_url": sim.url}},
        "models": {"m": {"provider": "sim", "id": "m", "price": {"input": 0, "output": 10}}},
        "roles": {"chat": {"chain": ["m"]}},
        "tenants": {"acme": {"budget": {"monthly_usd": calls * CALL / 1e9}, "agents": {"bot": {"key": KEY}}}},
    }


def call(gateway):
    return gateway.call(key=KEY, max_tokens=100)


@pytest.mark.parametrize("shape", ["one process", "workers", "nodes"])
def test_a_cap_worth_ten_calls_buys_ten(sim, start_gateway, request, shape):
    needed = {"one process": (), "workers": ("redis",), "nodes": ("redis", "postgres")}[shape]
    written = settings(sim, 10, **{name: request.getfixturevalue(f"{name}_url") for name in needed})
    nodes = [start_gateway(written, workers=2 if shape == "workers" else None) for _ in range(1 + (shape == "nodes"))]
    with ThreadPoolExecutor(100) as pool:
        statuses = [reply.status for reply in pool.map(call, nodes * (500 // len(nodes)))]
    assert set(statuses) <= {200, 402, 429}
    assert statuses.count(200) == len(sim.seen("m")) == 10
    assert call(nodes[-1]).code == "budget_exceeded"
    assert sum(row["cost_nano_usd"] for row in nodes[0].attempts(at_least=10)) == 10 * CALL


def test_kill_9_under_load_loses_no_attempt_and_the_cap_remembers(sim, start_gateway):
    gateway = start_gateway(settings(sim, 10**6))
    chance = random.Random(5)
    answered = set()

    def load(_):
        try:
            for _ in range(40):
                reply = call(gateway)
                if reply.status == 200 and not reply.aborted:
                    answered.add(reply.request_id)
        except (OSError, http.client.HTTPException):
            return

    for _ in range(3):
        with ThreadPoolExecutor(8) as pool:
            before = len(answered)
            calls = pool.map(load, range(8))
            eventually(lambda before=before: len(answered) > before)
            time.sleep(chance.random() / 20)
            gateway.kill()
            list(calls)
        gateway.start()
    rows = gateway.attempts()
    assert {seen.headers["Idempotency-Key"] for seen in sim.seen("m")} <= {row["id"] for row in rows}
    assert answered <= {row["request_id"] for row in rows if row["cost_nano_usd"] == CALL}
    gateway.restart(settings(sim, sum(row["cost_nano_usd"] for row in rows) // CALL + 1))
    assert [call(gateway).status for _ in range(2)] == [200, 402]
