"""What the records keep of calls that a crash or a power cut interrupts."""

import contextlib
import os

import pytest

from gateway.records import disk
from gateway.records.codec import whole_attempts
from gateway.records.queries import get_request
from gateway.sim import Answer, Error
from tests.cluster.fleet import CALL, at_once, key, paid, settings, worth
from tests.harness import ROOT, eventually
from tests.records.samples import attempt, opened, record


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
        monkeypatch.setattr(disk.os, "fsync", fsync)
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
from gateway.records import disk
disk.SYNC_WITHIN = 0.1
sync = os.fsync
def fsync(descriptor):
    while pathlib.Path("hangs").exists():
        time.sleep(0.01)
    if pathlib.Path("fails").exists():
        raise OSError(5, "Input/output error")
    sync(descriptor)
os.fsync = fsync
"""


@pytest.mark.parametrize("fault", ["fails", "hangs"])
def test_no_attempt_is_sent_while_the_disk_will_not_sync_but_a_paid_answer_goes_out(
    sim, start_gateway, tmp_path, fault
):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_SYNC)
    roles = {"chat": {"chain": ["m", "n"]}, "hedged": {"chain": ["m", "n"], "hedge_after": "10ms"}}
    written = settings(sim, {"m": {}, "n": {}}, roles, {"acme": worth(3)})
    gateway = start_gateway(written, env={"PYTHONPATH": f"{ROOT}:{tmp_path}"})
    gateway.key = key("acme")
    flag = gateway.config.with_name(fault)
    sim.script("m", lambda _: flag.touch() or paid(), paid())

    assert gateway.call(max_tokens=100).status == 200
    refused = at_once(lambda number: gateway.call(role=[*roles][number], stream=True, max_tokens=50), len(roles))
    assert {(reply.status, reply.code) for reply in refused} == {(503, "ledger_unavailable")}
    assert len(sim.seen()) == 1

    flag.unlink()
    eventually(lambda: gateway.get("/readyz").status == 200)
    assert [gateway.call(max_tokens=100).model for _ in range(2)] == ["m", "m"]
    assert gateway.admin("/spend").json["total"]["cost_nano_usd"] == 3 * CALL
