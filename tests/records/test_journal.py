"""The journal against a plain reference, under torn writes, rotation and a crash at any step."""

import os
import random
from contextlib import closing
from types import SimpleNamespace

import pytest

from gateway.records import journal as module
from gateway.records import syncer
from gateway.records.codec import decode_attempt, encode, whole_attempts
from gateway.records.journal import DeadJournal, Journal, read_ended
from tests.records.samples import attempt


def ship_one_batch(journal, stored):
    segment = next((each for each in journal.segments if each.shipped < each.size), journal.segments[-1])
    bodies, segment.shipped = read_ended(segment, segment.size)
    for row, _ in whole_attempts(bodies):
        assert row.id not in stored
        stored[row.id] = row.cost


def replay(root, stored):
    for directory in root.iterdir():
        with closing(DeadJournal(directory)) as dead:
            for row in (decode_attempt(body) for batch in dead.batches() for body in batch):
                stored.setdefault(row.id, row.cost)


@pytest.mark.parametrize("seed", range(60))
async def test_shipping_then_replay_gives_what_a_dictionary_would(tmp_path, disk, monkeypatch, seed):
    chance = random.Random(seed)

    def flaky_write(file, line):
        return os.write(file, line[: chance.randrange(len(line))] if chance.random() < 0.1 else line)

    monkeypatch.setattr(syncer, "os", SimpleNamespace(**{**vars(os), "write": flaky_write}))
    monkeypatch.setattr(module, "SEGMENT_BYTES", chance.choice([500, 5000]))
    monkeypatch.setattr(module, "BATCH_BYTES", chance.choice([1000, 100_000]))
    journal = Journal(disk, tmp_path, "w")
    journal.open()
    in_flight = []
    expected = {}
    stored = {}

    for _ in range(chance.randrange(300)):
        step = chance.random()
        if step < 0.4:
            made = attempt(cost=1, version=chance.choice(["", "\n=[", "é😀"]))
            if journal.begin(made.id, encode(made)):
                in_flight.append(made)
                expected[made.id] = 1
        elif step < 0.75 and in_flight:
            made = chance.choice(in_flight)
            made.cost = chance.randrange(2, 1000)
            if journal.end(made.id, encode(made)):
                in_flight.remove(made)
                expected[made.id] = made.cost
        elif step < 0.9:
            ship_one_batch(journal, stored)
        else:
            journal.rotate(stuck=chance.random() < 0.3)
            await journal.drop_spent_segments()

    journal.close()
    replay(tmp_path, stored)
    assert stored == expected


async def test_a_journal_cut_at_any_byte_replays_its_whole_lines(tmp_path, disk):
    journal = Journal(disk, tmp_path, "w")
    journal.open()
    made = attempt(cost=1, version="é")
    journal.begin(made.id, encode(made))
    begun = journal.segments[0].size
    made.cost = 2
    journal.end(made.id, encode(made))
    journal.close()
    path = journal.segments[0].path
    whole = path.read_bytes()
    for cut in range(len(whole) + 1):
        path.write_bytes(whole[:cut])
        with closing(DeadJournal(path.parent)) as dead:
            costs = [decode_attempt(body).cost for batch in dead.batches() for body in batch]
        assert costs == ([] if cut < begun else [1] if cut < len(whole) else [2])
