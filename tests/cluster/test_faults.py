"""Money while processes die, stores go away, the disk fills and the day ends."""

import http.client
import os
import random
import resource
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

import pytest

from gateway.sim import SILENCE
from tests.cluster.fleet import CALL, FULL, SHAPES, Fleet, at_once, key, logged, paid, processes, settings, worth
from tests.harness import ROOT, eventually

KILLS = 50 if FULL else 1
OUTAGE = 60 if FULL else 0.5
TENANTS = {"busy": worth(10**8), "small": worth(3), "late": worth(3), "daily": worth(1, "daily"), "uncapped": {}}
SHIFTED_CLOCK = """
import os, pathlib, time
true_time, shift = time.time, pathlib.Path(os.environ["CLOCK_SHIFT"])
time.time = lambda: true_time() + float(shift.read_text())
"""


@pytest.fixture
def start(sim, start_gateway, request):
    def start(shape, env=None, **store):
        sim.script("m", paid(delay=0.01))
        sim.script("slow", SILENCE)
        store = {name: store.get(name) or request.getfixturevalue(f"{name}_url") for name in SHAPES[shape]}
        roles = {"chat": {"fixed": "m"}, "slow": {"fixed": "slow"}}
        return Fleet(start_gateway, shape, settings(sim, {"m": {}, "slow": {}}, roles, TENANTS, store=store), env=env)

    return start


@contextmanager
def traffic(fleet):
    """Gives a growing list of every reply that arrived whole."""
    replies, done = [], threading.Event()

    def load(number):
        while not done.wait(0.01):
            with suppress(OSError, http.client.HTTPException):
                if not (reply := fleet.call("busy", stream=number % 2 == 0)).aborted:
                    replies.append(reply)

    with ThreadPoolExecutor(6) as pool:
        loads = pool.map(load, range(6))
        try:
            flows(replies)
            yield replies
            flows(replies)
        finally:
            done.set()
        list(loads)


def flows(replies):
    before = len(replies)
    eventually(lambda: len(replies) > before + 12 and all(reply.status == 200 for reply in replies[-12:]), 60, "calls")


def assert_all_is_charged_once(fleet, sim, replies):
    def whole():
        rows = [row for tenant in TENANTS for row in fleet.ledger(tenant)]
        return {seen.headers["Idempotency-Key"] for seen in sim.seen()} <= {row["id"] for row in rows} and rows

    rows = eventually(whole, 30, "a row for each attempt")
    assert len({seen.headers["Idempotency-Key"] for seen in sim.seen()}) == len(sim.seen())
    charged = Counter(row["request_id"] for row in rows if (row["cost_nano_usd"], row["basis"]) == (CALL, "reported"))
    assert {charged[reply.request_id] for reply in replies if reply.status == 200} == {1}
    fleet.settles_at("busy", sum(row["cost_nano_usd"] for row in rows if row["tenant"] == "busy"))


def assert_buys(fleet, tenant, calls):
    statuses = [reply.status for reply in at_once(lambda _: fleet.served(tenant), 6)]
    assert statuses.count(200) == calls and set(statuses) <= {200, 402, 429}


@pytest.mark.parametrize("shape", SHAPES if FULL else ["nodes"])
@pytest.mark.timeout(180 + 15 * KILLS)
def test_kill_9_at_random_moments(start, sim, shape):
    fleet, chance = start(shape), random.Random(9)
    assert fleet.call("small").status == 200
    with traffic(fleet) as replies:
        for _ in range(KILLS):
            time.sleep(chance.random() / 10)
            node = chance.choice(fleet.nodes)
            if shape == "workers":
                starts = len(logged(node, "listening"))
                os.kill(chance.choice(processes(node)), signal.SIGKILL)
                eventually(lambda node=node, starts=starts: len(logged(node, "listening")) > starts, 60, "a new worker")
            else:
                node.kill()
                for segment in node.data_dir.glob("journal/*/*"):
                    segment.write_bytes(segment.read_bytes() + b'\n=["req_torn')
                node.start()
            flows(replies)
    assert_all_is_charged_once(fleet, sim, replies)
    assert_buys(fleet, "small", 2)


@pytest.mark.parametrize("shape", ["workers", "nodes"] if FULL else ["workers"])
def test_the_holds_of_the_dead_are_released(start, sim, shape):
    """A sibling replays a worker's journal at once. A node that stays dead takes its lease to lapse."""
    fleet = start(shape)
    with closing(fleet.begin("small", "slow", max_tokens=300)):
        eventually(sim.seen)
        assert fleet.statuses("small") == {(0, 3 * CALL)}
        for pid in processes(fleet.nodes[0]):
            os.kill(pid, signal.SIGKILL)
    del fleet.nodes[:-1]
    eventually(lambda: fleet.statuses("small") == {(0, 0)}, 30)
    assert fleet.nodes[0].call(key=key("small"), max_tokens=300).status == 200


@pytest.mark.parametrize("shape", ["workers", "nodes"] if FULL else ["nodes"])
def test_redis_flushed_stopped_and_back_from_an_old_snapshot(start, sim, private_redis, shape):
    fleet = start(shape, redis=private_redis.url)
    private_redis.command("SAVE")
    assert_buys(fleet, "small", 3)
    with traffic(fleet) as replies:
        private_redis.command("FLUSHALL")
        assert_buys(fleet, "small", 0)
        flows(replies)
        private_redis.stop()
        refused = eventually(lambda: (reply := fleet.call("busy")).status != 200 and reply)
        assert (refused.status, refused.code, refused.headers["Retry-After"]) == (503, "state_unavailable", "1")
        assert fleet.call("uncapped").status == 200
        private_redis.start()
        assert_buys(fleet, "small", 0)
    assert {reply.status for reply in replies} <= {200, 503}
    assert_all_is_charged_once(fleet, sim, replies)


def test_postgres_away(start, sim, postgres_outage):
    fleet = start("nodes")
    assert [fleet.call("small").status for _ in range(2)] == [200, 200]
    with traffic(fleet) as replies:
        postgres_outage.begin()
        assert_buys(fleet, "small", 1)
        assert {(r.status, r.code) for r in (fleet.call("late"), fleet.admin("/spend"))} == {
            (503, "records_unavailable")
        }
        assert fleet.call("uncapped").status == 200
        time.sleep(OUTAGE)
        postgres_outage.end()
    assert {reply.status for reply in replies} == {200}
    assert_all_is_charged_once(fleet, sim, replies)
    assert_buys(fleet, "late", 3)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize("shape", SHAPES if FULL else ["one process"])
def test_the_disk_full(start, sim, shape):
    fleet = start(shape)
    pids = [pid for node in fleet.nodes for pid in processes(node)]
    with traffic(fleet) as replies:
        for pid in pids:
            usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, usual[1]))
        refused = fleet.call("uncapped")
        assert (refused.status, refused.code) == (503, "ledger_unavailable")
        eventually(lambda: fleet.nodes[0].get("/readyz").status == 503)
        time.sleep(0.5)  # for the shipping of the journal to meet the fault too
        assert {fleet.nodes[0].admin(path).status for path in ("/requests", "/attempts", "/spend")} == {200}
        for pid in pids:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
    assert {reply.status for reply in replies} == {200, 503}
    assert_all_is_charged_once(fleet, sim, replies)


@pytest.mark.parametrize("shape", SHAPES if FULL else ["one process"])
def test_a_call_that_passes_midnight_is_paid_by_the_day_it_began(start, sim, tmp_path, shape):
    def set_clock(moment):
        (tmp_path / "next").write_text(str(datetime(*moment, tzinfo=UTC).timestamp() - time.time()))
        (tmp_path / "next").replace(tmp_path / "shift")

    def midnight(_):
        set_clock((2040, 1, 1, 0, 0, 1))
        return paid()

    (tmp_path / "sitecustomize.py").write_text(SHIFTED_CLOCK)
    set_clock((2039, 12, 31, 23, 55))
    fleet = start(shape, env={"PYTHONPATH": f"{ROOT}:{tmp_path}", "CLOCK_SHIFT": str(tmp_path / "shift")})
    sim.script("m", midnight, paid())
    assert fleet.call("daily").status == 200
    assert_buys(fleet, "daily", 1)
    fleet.ledger("daily", 2)
    days = fleet.admin("/spend?by=day").json["data"]
    assert [(row["day"], row["cost_nano_usd"]) for row in days] == [("2039-12-31", CALL), ("2040-01-01", CALL)]
    assert fleet.statuses("daily", "daily") == {(CALL, 0)}
