"""Files in the data directory that a disk or a power cut has damaged."""

import random
import time

import msgspec
import pytest

from gateway.filters.replay_store import ReplayStore
from gateway.records.codec import encode
from gateway.sessions.bindings import Binding, Bindings
from gateway.state.memory import MemoryState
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


async def test_a_damaged_line_does_not_hold_up_those_behind_it(tmp_path):
    async with opened(tmp_path) as (db, ledger):
        record(ledger, attempt(cost=1, version="spoilt"))
        record(ledger, attempt(cost=2))
        (segment,) = (tmp_path / "journal" / ledger.writer).iterdir()
        segment.write_bytes(segment.read_bytes().replace(b"spoilt", b'sp"ilt'))
        await ledger.flush()
        assert [row.cost for row in await every_attempt(db)] == [2]


async def test_damaged_claims_and_bindings_do_not_stop_a_start(tmp_path):
    now = int(time.time())
    (tmp_path / "claims.log").write_bytes(b'\n[%d,"sl\xfft",["digest","req_1"]]' % now)
    (tmp_path / "bindings.log").write_bytes(b'\n[%d,["b\xffg","k","c",true,0],["lost"]]' % now)
    ReplayStore(MemoryState(), tmp_path)
    binding = Binding("big", "k", "c", True)
    Bindings(MemoryState(), tmp_path).add(binding, ["kept"])
    assert await Bindings(MemoryState(), tmp_path).get("kept", expected=True) == binding
