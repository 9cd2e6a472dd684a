"""The ledger keeps one row for every attempt."""

import asyncio
import random
import resource
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from gateway.core.errors import GatewayError
from gateway.core.records import AttemptRecord, Skip, Trace
from gateway.records import journal
from gateway.records.database import unavailable
from gateway.records.queries import RequestFilters, get_request, list_requests
from tests.records.samples import attempt, every_attempt, opened, record, total, trace

# Says "sent" where a provider would see the attempt, and "answered" where the caller would have its reply.
BUSY = """
import asyncio, os, pathlib, random, sys
from gateway.records import journal, ledger as module
from tests.records.samples import attempt, opened
journal.SEGMENT_BYTES, module.SHIP_EVERY = 20_000, 0.01

async def calls(ledger):
    while True:
        made = attempt(cost=1)
        ledger.begin(made)
        os.write(1, f"sent {made.id}\\n".encode())
        await asyncio.sleep(random.random() / 50)
        made.cost, made.outcome = 100, "ok"
        ledger.end(made)
        os.write(1, f"answered {made.id}\\n".encode())

async def main():
    async with opened(pathlib.Path(sys.argv[1]), sys.argv[2] or None) as (_, ledger):
        await asyncio.gather(*(calls(ledger) for _ in range(20)))
asyncio.run(main())
"""


async def eventually(check):
    async with asyncio.timeout(20):
        while not await check():
            await asyncio.sleep(0.05)


@contextmanager
def no_file_grows_past(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def test_rows_arrive_by_themselves_and_a_clean_stop_leaves_no_journal(tmp_path, any_postgres_url):
    async with opened(tmp_path, any_postgres_url) as (db, ledger):
        calls = [trace(), trace()]
        record(ledger, attempt(request_id=calls[0].id, cost=7))
        assert ledger.lag > 0
        await eventually(lambda: every_attempt(db))
        record(ledger, attempt(request_id=calls[1].id, cost=5))
        for call in calls:
            ledger.trace(call)
    assert list((tmp_path / "journal").iterdir()) == []
    async with opened(tmp_path, any_postgres_url) as (db, ledger):
        assert ((await total(db)).cost_nano_usd, ledger.lag) == (12, 0)


async def test_every_attempt_has_one_row_after_kill_9(tmp_path, any_postgres_url):
    chance = random.Random(1)
    said = {"sent": set(), "answered": set()}
    for _ in range(4):
        command = [sys.executable, "-c", BUSY, str(tmp_path), any_postgres_url or ""]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            lines = [process.stdout.readline() for _ in range(chance.randrange(50, 1500))]
            process.kill()
            for word, *rest in map(str.split, lines + process.stdout.readlines()):
                said.get(word, set()).update(rest)
    async with opened(tmp_path, any_postgres_url) as (db, _):
        rows = await every_attempt(db)
        assert said["sent"] <= {row.id for row in rows}
        assert said["answered"] <= {row.id for row in rows if row.cost == 100}
        assert {(row.outcome, row.cost) for row in rows} == {("ok", 100), ("interrupted", 1)}
        summed = await total(db)
        assert (summed.attempts, summed.cost_nano_usd) == (len(rows), sum(row.cost for row in rows))


async def test_a_sibling_is_adopted_only_once_it_is_dead(tmp_path):
    async with opened(tmp_path) as (_, sibling):
        sibling.begin(attempt(cost=3))
        async with opened(tmp_path) as (db, survivor):
            assert await every_attempt(db) == []
            await sibling.close()

            async def adopted():
                return sibling.writer in survivor.adopted

            await eventually(adopted)
            assert [(row.outcome, row.cost) for row in await every_attempt(db)] == [("interrupted", 3)]


async def test_a_full_disk_refuses_new_attempts_and_loses_no_spend(tmp_path):
    async with opened(tmp_path) as (db, ledger):
        made = attempt(cost=1)
        ledger.begin(made)
        made.cost = 50
        made.outcome = "ok"
        (segment,) = tmp_path.glob("journal/*/[0-9]*")
        with no_file_grows_past(segment.stat().st_size + 30):  # tears the next line
            ledger.end(made)
            with pytest.raises(GatewayError) as refused:
                ledger.begin(attempt())
            with pytest.raises(GatewayError):
                await ledger.flush()
            writable = ledger.writable
        assert (refused.value.status, refused.value.code, writable) == (503, "ledger_unavailable", False)
        await ledger.flush()
        assert ledger.writable
        record(ledger, attempt(cost=2))
    async with opened(tmp_path) as (db, _):
        assert [row.cost for row in await every_attempt(db)] == [2, 50]


async def test_spend_waits_on_disk_while_postgres_is_away(tmp_path, postgres_url, postgres_outage, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 1000)
    async with opened(tmp_path, postgres_url, most_traces=10) as (db, ledger):
        postgres_outage.begin()
        ledger.trace(trace(tenant="quiet"))
        for _ in range(30):
            record(ledger, attempt(cost=1))
            ledger.trace(trace())
            with pytest.raises(GatewayError) as refused:
                await ledger.flush()
        assert (refused.value.status, refused.value.code) == (503, "records_unavailable")
        assert ledger.traces.dropped == 0 and ledger.lag > 0
        postgres_outage.end()
        await ledger.flush()
        assert ((await total(db)).cost_nano_usd, ledger.lag) == (30, 0)
        assert [row.tenant for row in (await list_requests(db, RequestFilters())).data] == ["acme"] * 30 + ["quiet"]
        assert len(list(tmp_path.glob("journal/*/*[0-9]"))) == 1


async def test_a_commit_whose_answer_was_lost_counts_once(tmp_path, any_postgres_url, monkeypatch):
    async with opened(tmp_path, any_postgres_url) as (db, ledger):
        write = db.write

        async def unanswered(work):
            await write(work)
            raise unavailable()

        record(ledger, attempt(cost=9))
        with monkeypatch.context() as patch, pytest.raises(GatewayError):
            patch.setattr(db, "write", unanswered)
            await ledger.flush()
        await ledger.flush()
        assert (await total(db)).cost_nano_usd == 9


@pytest.mark.parametrize(
    "text", ["a\0b", "half \ud83d", "x" * 1_000_000, "'); --\n=[1]"], ids=["nul", "surrogate", "long", "syntax"]
)
async def test_no_text_or_number_spoils_a_batch(tmp_path, any_postgres_url, text):
    async with opened(tmp_path, any_postgres_url) as (db, ledger):
        odd = trace(role=text, conversation=text, stage=text, skipped=(Skip("m", "capability", text),))
        record(ledger, attempt(request_id=odd.id, role=text, version=text, cost=1, output_tokens=10**30))
        record(ledger, attempt(cost=2, duration_ms=float("nan")))
        ledger.trace(odd)
        await ledger.flush()
        assert (await total(db)).cost_nano_usd == 3
        assert len((await get_request(db, odd.id, None)).attempts) == 1
        assert [row.id for row in (await list_requests(db, RequestFilters(conversation=text))).data] == [odd.id]


async def test_old_traces_expire_and_totals_do_not(tmp_path, any_postgres_url):
    old = trace(time.time() - 7200)
    new = trace()
    async with opened(tmp_path, any_postgres_url) as (db, ledger):
        record(ledger, attempt(old.started, request_id=old.id, cost=4))
        ledger.trace(old)
        ledger.trace(new)
    async with opened(tmp_path, any_postgres_url, retention=3600) as (db, _):

        async def expired():
            return [row.id for row in (await list_requests(db, RequestFilters())).data] == [new.id]

        await eventually(expired)
        assert (await total(db)).cost_nano_usd == 4


def test_stored_fields_keep_their_places():
    """Records are stored as arrays, so a field that is moved or inserted would garble every database there is."""
    stored = {
        AttemptRecord: "id request_id started tenant agent role model provider key reason input_tokens cached_tokens "
        "cache_write_tokens output_tokens reasoning_tokens cost basis outcome detail status version first_token_ms "
        "duration_ms",
        Trace: "id started api tenant agent role streamed status outcome model source conversation stage category "
        "attempt_count fallbacks cost duration_ms policy_digest required effort system_digest tools_digest chain "
        "skipped switches adjusted degraded reason contract replayed",
    }
    for kind, fields in stored.items():
        assert " ".join(kind.__struct_fields__).startswith(fields)


async def test_an_end_that_reaches_both_the_database_and_the_journal_counts_once(tmp_path, monkeypatch):
    async with opened(tmp_path) as (db, ledger):
        write = db.write
        made = attempt(cost=5)

        async def as_the_disk_frees_up(work):
            record(ledger, attempt(cost=0))
            return await write(work)

        ledger.begin(made)
        with no_file_grows_past(1):
            ledger.end(made)
        with monkeypatch.context() as patch:
            patch.setattr(db, "write", as_the_disk_frees_up)
            await ledger.flush()
        await ledger.flush()
        assert (await total(db)).cost_nano_usd == 5
