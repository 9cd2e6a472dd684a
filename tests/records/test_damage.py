"""Files in the data directory that a disk or a power cut has damaged."""

import random
from contextlib import closing

import msgspec
import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from gateway.records.codec import encode
from gateway.records.journal import DeadJournal, Journal
from tests.records.samples import attempt, every_attempt, opened, record, total


def with_field(body, index, value):
    fields = msgspec.json.decode(body)
    fields[index] = value
    return msgspec.json.encode(fields)


# Each makes of a record's body something that cannot be taken for one.
DAMAGE = {
    "cut": lambda body, chance: body[: chance.randrange(len(body))],
    "zeroed": lambda body, chance: body[:30] + bytes(4096) + body[60:],
    "noise": lambda body, chance: chance.randbytes(300),
    "not UTF-8": lambda body, chance: body.replace(b"acme", b"ac\xff\xfe"),
    "lost its decimal point": lambda body, chance: with_field(body, 2, 17988469361234567),
    "wrong type": lambda body, chance: with_field(body, chance.choice([0, 2, 3, 6, 10, 15, 17]), [None]),
    "no array": lambda body, chance: b'"0123456789ab"',
    "deep": lambda body, chance: b"[" * 100_000,
}


def leave_journal(data_dir, text):
    """Its lines are as 0.2.0 wrote them, with no checksum."""
    directory = data_dir / "journal" / "dead"
    directory.mkdir(parents=True)
    (directory / "000000000000").write_bytes(text)


@pytest.mark.parametrize("seed", range(4))
async def test_a_start_recovers_every_line_that_is_whole(tmp_path, any_postgres_url, seed):
    chance = random.Random(seed)
    text = b""
    expected = {}
    for made in [attempt(cost=1) for _ in range(200)]:
        for mark, made.cost in (b"\n+", 1), (b"\n=", chance.randrange(2, 1000)):
            if chance.random() < 0.3:
                text += mark + chance.choice([*DAMAGE.values()])(encode(made), chance)
            else:
                text += mark + encode(made) + bytes(chance.choice([0, 0, 512]))  # a power cut leaves zeros
                expected[made.id] = made.cost
    leave_journal(tmp_path, text)
    async with opened(tmp_path, any_postgres_url) as (db, _):
        assert {row.id: row.cost for row in await every_attempt(db)} == expected
        assert (await total(db)).cost_nano_usd == sum(expected.values())


async def test_no_changed_byte_stops_a_start(tmp_path, any_postgres_url):
    lines = []
    for at in range(len(encode(attempt(1798846936.123456)))):
        for byte in b'0e-"\\[,\xff':
            body = bytearray(encode(attempt(1798846936.123456)))
            body[at] = byte
            lines.append(b"\n=" + body)
    whole = attempt(cost=7)
    leave_journal(tmp_path, b"".join(lines) + b"\n=" + encode(whole))
    async with opened(tmp_path, any_postgres_url) as (db, _):
        rows = await every_attempt(db)
        assert whole.id in {row.id for row in rows}
        assert (await total(db)).attempts == len(rows)


async def test_a_changed_byte_is_logged_and_never_charges_a_wrong_sum_nor_loses_the_attempt(tmp_path, disk):
    journal = Journal(disk, tmp_path, "w")
    journal.open()
    made = attempt(cost=111)
    first = encode(made)
    journal.begin(made.id, first)
    begun_bytes = journal.segments[0].size
    made.cost = 222
    journal.end(made.id, encode(made))
    journal.close()
    path = journal.segments[0].path
    whole = path.read_bytes()
    for at in range(len(whole)):
        for byte in set(b'7+=["\n\0') - {whole[at]}:
            path.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
            with closing(DeadJournal(path.parent)) as dead, capture_logs() as logs:
                bodies = [body for batch in dead.batches() for body in batch]
            assert bodies == [encode(made) if at <= begun_bytes else first]
            is_harmless = byte == 0 and whole[at] == ord("\n")
            assert is_harmless or logs[0]["event"] == "journal_lines_damaged"


async def test_a_running_gateway_stores_an_attempt_as_it_began_if_its_end_is_damaged(tmp_path, any_postgres_url):
    async with opened(tmp_path, any_postgres_url) as (db, ledger):
        running = attempt(cost=5)
        spoilt = attempt(cost=1)
        ledger.begin(running)
        ledger.begin(spoilt)
        ledger.end(replace(spoilt, cost=1_000_003, outcome="ok", basis="reported"))
        record(ledger, attempt(cost=2, basis="reported"))
        (segment,) = tmp_path.glob("journal/*/[0-9]*")
        segment.write_bytes(segment.read_bytes().replace(b",1000003,", b",9000003,"))
        await ledger.flush()
        ledger.end(replace(running, cost=50, basis="reported"))
        await ledger.flush()
        rows = {row.cost: row.basis for row in await every_attempt(db)}
        assert rows == {1: "estimated", 2: "reported", 50: "reported"}
    assert not any(tmp_path.glob("journal/*/[0-9]*"))
