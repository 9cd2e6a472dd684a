"""What the records keep of calls that a crash or a power cut interrupts."""

import asyncio
import contextlib
import os
import time

import pytest

from gateway.records.codec import whole_attempts
from gateway.records.ledger import Ledger
from gateway.records.queries import get_request
from gateway.sim import Answer, Error
from tests.cluster.fleet import CALL, at_once, key, paid, settings, worth
from tests.harness import ROOT, eventually
from tests.records.samples import attempt, opened, record, trace


def test_a_stream_that_a_crash_cuts_is_charged_for_what_it_had_written_and_has_a_trace(sim, start_gateway):
    gateway = start_gateway(
        {
            "providers": {"p": {"base_url": sim.url}},
            "models": {"m": {"provider": "p", "id": "m", "capabilities": [], "price": {"input": 1, "output": 10}}},
            "roles": {"chat": {"chain": ["m"]}},
        }
    )

    def journalled_output():
        lines = (
            line for path in gateway.data_dir.glob("journal/*/[0-9]*") for line in path.read_bytes().split(b"\n")[1:]
        )
        return max((row.output_tokens for row, _ in whole_attempts(line[9:] for line in lines)), default=0)

    sim.script("m", Answer("word " * 400, after="content", then="stall"))
    with contextlib.closing(gateway.begin(stream=True, headers={"X-Gateway-User": "ann"})):
        eventually(lambda: journalled_output() >= 400)
        gateway.kill()
    gateway.start()

    [row] = gateway.attempts(1)
    assert (row["outcome"], row["basis"]) == ("interrupted", "estimated")
    assert 400 <= row["output_tokens"] <= 600
    assert row["cost_nano_usd"] == row["input_tokens"] * 1000 + row["output_tokens"] * 10_000
    trace = gateway.trace(row["request_id"])
    assert (trace["outcome"], trace["user"], trace["cost_nano_usd"]) == ("interrupted", "ann", row["cost_nano_usd"])


async def test_a_segment_goes_only_once_the_disk_has_the_attempts_in_flight(tmp_path, monkeypatch):
    synced = {}

    def fsync(descriptor):
        for path in tmp_path.rglob("*"):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                synced[path.name] = first.exists()

    async with opened(tmp_path) as (_, ledger):
        [first] = tmp_path.glob("journal/*/[0-9]*")
        monkeypatch.setattr(os, "fsync", fsync)
        record(ledger, attempt(cost=2))
        ledger.begin(attempt(cost=1))
        await ledger.flush(retire=True)
        monkeypatch.undo()
        [second] = first.parent.glob("[0-9]*")
    assert [synced[name] for name in (second.name, ledger.writer)] == [True, True]


def test_a_crash_loses_no_trace_nor_what_reports_sum_from_traces(sim, start_gateway, any_postgres_url, request):
    store = {"sizes": {"traces": 2}}
    if any_postgres_url:
        store |= {"postgres": any_postgres_url, "redis": request.getfixturevalue("redis_url")}
    roles = {"chat": {"chain": ["bad", "m"]}, "cached": {"fixed": "m", "reply_cache": "1h"}}
    gateway = start_gateway(settings(sim, {"bad": {}, "m": {}}, roles, {"acme": {}}, store=store))
    gateway.key = key("acme")
    sim.script("bad", Error(500))
    sim.script("m", paid())
    outage = any_postgres_url and request.getfixturevalue("postgres_outage")
    if outage:
        outage.begin()
    replies = [gateway.call(role=role, temperature=0) for role in ["chat", "unknown"] + ["cached"] * 6]
    gateway.kill()
    if outage:
        outage.end()
    gateway.start()

    traces = [gateway.trace(reply) for reply in replies]
    assert [(each["api"], each["status"]) for each in traces] == [("chat", reply.status) for reply in replies]
    total = gateway.admin("/spend").json["total"]
    assert (total["cache_hits"], total["saved_cost_nano_usd"]) == (5, 5 * CALL)
    assert [each["id"] for each in gateway.admin("/requests?failed_model=bad").json["data"]] == [replies[0].request_id]


async def test_a_call_gets_a_trace_though_its_attempt_had_left_the_journal(tmp_path):
    async with opened(tmp_path) as (_, ledger):
        made = record(ledger, attempt(cost=2, outcome="overloaded"))  # and now it waits to try again
        await ledger.flush(retire=True)
    async with opened(tmp_path) as (db, _):
        assert (await get_request(db, made.request_id, None)).outcome == "interrupted"


FAULTY_SYNC = """
import os, pathlib, time
from gateway.records import syncer
syncer.SYNC_WITHIN = float(os.environ["SYNC_WITHIN"])
sync = os.fsync
def fsync(descriptor):
    while pathlib.Path("hangs").exists():
        time.sleep(0.01)
    if pathlib.Path("fails").exists():
        raise OSError(5, "Input/output error")
    sync(descriptor)
os.fsync = fsync
"""


ROLES = {"chat": {"chain": ["m", "n"]}, "hedged": {"chain": ["m", "n"], "hedge_after": "200ms"}}


@pytest.fixture
def on_faulty_disk(sim, start_gateway, tmp_path):
    """Starts a gateway whose syncs fail or hang while there is a file of that name beside its settings."""

    def start(sync_within=0.1, **more):
        (tmp_path / "sitecustomize.py").write_text(FAULTY_SYNC)
        written = settings(sim, {"m": {}, "n": {}}, ROLES, {"acme": worth(3)}, **more)
        gateway = start_gateway(written, env={"PYTHONPATH": f"{ROOT}:{tmp_path}", "SYNC_WITHIN": str(sync_within)})
        gateway.key = key("acme")
        return gateway

    return start


@pytest.mark.parametrize("fault", ["fails", "hangs"])
def test_no_attempt_is_sent_while_the_disk_will_not_sync_but_a_paid_answer_goes_out(sim, on_faulty_disk, fault):
    gateway = on_faulty_disk()
    flag = gateway.config.with_name(fault)
    sim.script("m", lambda _: flag.touch() or paid(), paid())

    assert gateway.call(max_tokens=100, headers={"Idempotency-Key": "k"}).status == 200
    refused = at_once(lambda number: gateway.call(role=[*ROLES][number], stream=True, max_tokens=50), len(ROLES))
    assert {(reply.status, reply.code) for reply in refused} == {(503, "ledger_unavailable")}
    assert len(sim.seen()) == 1

    flag.unlink()
    eventually(lambda: gateway.get("/readyz").status == 200)
    assert [gateway.call(max_tokens=100).model for _ in range(2)] == ["m", "m"]
    assert gateway.admin("/spend").json["total"]["cost_nano_usd"] == 3 * CALL


def test_a_hedge_that_cannot_be_recorded_leaves_the_first_attempt_to_answer(sim, on_faulty_disk):
    gateway = on_faulty_disk()

    def slowly(_):
        gateway.config.with_name("fails").touch()
        time.sleep(0.5)
        return paid()

    sim.script("m", slowly)
    reply = gateway.call(role="hedged", stream=True, max_tokens=100)
    assert (reply.status, reply.model, len(sim.seen())) == (200, "m", 1)


def test_nor_does_a_hedge_whose_retry_cannot_be_recorded(sim, on_faulty_disk):
    gateway = on_faulty_disk(defaults={"retries": 1})
    sim.script("m", paid(delay=1.5))
    sim.script("n", lambda _: gateway.config.with_name("fails").touch() or Error(500))
    reply = gateway.call(role="hedged", stream=True, max_tokens=100)
    assert (reply.status, reply.model, len(sim.seen())) == (200, "m", 2)


def test_a_gateway_that_stops_sends_a_reply_that_waits_for_its_sync(sim, on_faulty_disk):
    gateway = on_faulty_disk(sync_within=30)
    flag = gateway.config.with_name("hangs")
    sim.script("m", lambda _: flag.touch() or paid())
    with contextlib.closing(gateway.begin(max_tokens=100, headers={"Idempotency-Key": "k"})) as connection:
        eventually(lambda: gateway.metrics().total("gateway_requests_total") == 1)
        gateway.process.terminate()
        time.sleep(1.5)  # longer than the server waits for its handlers
        flag.unlink()
        assert connection.getresponse().status == 200
    assert gateway.process.wait(30) == 0


def test_the_end_of_the_grace_period_spares_a_reply_that_waits_for_its_sync(sim, on_faulty_disk):
    gateway = on_faulty_disk(sync_within=30, server={"grace": "1s"})
    flag = gateway.config.with_name("hangs")

    def once_stopping(_):
        flag.touch()
        gateway.process.terminate()
        eventually(lambda: gateway.logs("draining"))
        return paid()

    sim.script("m", once_stopping)
    with contextlib.closing(gateway.begin(max_tokens=100, headers={"Idempotency-Key": "k"})) as connection:
        eventually(lambda: gateway.logs("draining"))
        time.sleep(1.3)
        flag.unlink()
        assert connection.getresponse().status == 200


async def test_a_failed_sync_is_tried_again_before_the_disk_is_trusted(disk, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(5, "Input/output error")

    with (tmp_path / "file").open("wb") as file:
        disk.spools.write(file.fileno(), b"line")
        monkeypatch.setattr(os, "fsync", fail)
        assert [await disk.synced(), await disk.synced(), disk.is_failing] == [False, False, True]
        monkeypatch.undo()
        assert [await disk.synced(), disk.is_failing] == [True, False]


async def test_a_call_that_ends_has_its_end_and_its_trace_synced_though_nobody_waits(tmp_path, monkeypatch):
    def both_synced():
        return {path.stat().st_ino for path in tmp_path.glob("journal/*/*000000000000")} <= synced

    synced = set()
    for job in "_checkpoint", "flush":
        monkeypatch.setattr(Ledger, job, lambda *_, **__: asyncio.sleep(0))
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    async with opened(tmp_path) as (_, ledger):
        record(ledger, attempt(cost=2))
        ledger.trace(trace())
        assert not both_synced()
        await asyncio.to_thread(eventually, both_synced)
