"""One row for every attempt, whatever happens to the process, the disk or the database.

Calls only append to the journal, and an attempt waits for the disk to have its line. Background tasks ship what has
ended to the database, adopt the journals that dead processes have left, and note how far long attempts have got. Traces
and other rows wait in backlogs, whose files are in the journal's directory and are adopted with it.
"""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Protocol

import structlog
from sqlalchemy import Connection

from gateway.core.errors import StoreUnavailable
from gateway.core.records import AttemptRecord, Trace
from gateway.records import erasing, erasures, reserve, upkeep
from gateway.records.background import repeat, stop
from gateway.records.backlog import Backlog
from gateway.records.bare_traces import note_untraced, read_untraced, store_bare_traces
from gateway.records.codec import decode_trace, encode, storable, whole_attempts
from gateway.records.database import Database
from gateway.records.disk import Disk
from gateway.records.journal import DeadJournal, Journal, Segment, read_ended
from gateway.records.rows import Rows
from gateway.records.store import store_attempts, store_traces

log = structlog.get_logger()

SHIP_EVERY = 0.4
SHIP_ALONE_EVERY = 0.8  # where no other process reads the database, and this one's readers flush first
CHECKPOINT_EVERY = 1.0
ADOPT_EVERY = 1.0
EXPIRE_EVERY = 60.0
CLOSE_WITHIN = 10.0
_TRACES_AT_ONCE = 2000
_ROOM_PER_ATTEMPT = 4 << 10  # bytes of the reserve, for its end, its call's trace and a few rows
_NOTE_AFTER = 1.1  # times the age at which an attempt's progress was last noted, and CHECKPOINT_EVERY more


class Running(Protocol):
    """An attempt that has begun and not ended."""

    record: AttemptRecord

    def so_far(self) -> AttemptRecord:
        """The row that it should leave if this process were to die now. It sets its own record's `duration_ms`."""


class Ledger:
    """Records attempts and traces: at once on disk, and soon after in the database."""

    def __init__(
        self, db: Database, data_dir: Path, trace_retention: float, most_traces: int = 20_000, most_rows: int = 20_000
    ) -> None:
        self.writer = secrets.token_hex(6)  # names this process's journal, and its share of every total
        self._trace_retention = trace_retention
        self.disk = Disk(data_dir)
        self._takes_lines = False
        self.running: dict[str, Running] = {}  # by id. Each adds itself, and `end` removes it
        self.adopted: deque[str] = deque(maxlen=1000)  # dead writers, for budgets to catch up with
        self.forgotten: deque[tuple[Trace, erasures.Erasure]] = deque(maxlen=10_000)  # calls that outran an erasure
        self._db = db
        self._root = data_dir / "journal"
        self._journal = Journal(self.disk, self._root, self.writer)
        self._unwritten: dict[str, bytes] = {}  # ends that the disk refused; no attempt begins while there are any
        self._directory = self._root / self.writer
        self.traces = Backlog[Trace](
            db, self.disk, self._directory / "traces", decode_trace, self._store_traces, most_traces
        )
        self.rows = Rows(db, self.disk, self._directory, most_rows)
        self._untraced: dict[str, int] = {}  # the calls that have made an attempt and not ended, and the room of each
        self._room_promised = 0  # to all of those, in the reserve
        self._behind_since: float | None = None
        self._in_doubt = False  # the database may have some of what is to be shipped
        self._shipping = asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self, *, is_alone: bool = False) -> None:
        """Opens the journal, replays those that dead processes have left, and starts shipping."""
        try:
            self._root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._journal.open()
        except OSError as error:
            raise self._cannot_write(error) from error
        self._takes_lines = True
        self.disk.start()
        await self._adopt()
        expire_every = min(max(self._trace_retention / 2, 1), EXPIRE_EVERY)
        jobs = [
            (self.flush, SHIP_ALONE_EVERY if is_alone else SHIP_EVERY),
            (self._checkpoint, CHECKPOINT_EVERY),
            (self._adopt, ADOPT_EVERY),
            (self._expire, expire_every),
        ]
        self._tasks = [asyncio.create_task(repeat(job, pause, first=SHIP_EVERY)) for job, pause in jobs]

    @property
    def writable(self) -> bool:
        """Whether the disk has lately taken, and kept, what it was given."""
        return self._takes_lines and not self.disk.is_failing

    @property
    def lag(self) -> float:
        """Seconds that the oldest ended attempt has been waiting for the database."""
        return 0.0 if self._behind_since is None else time.monotonic() - self._behind_since

    def begin(self, attempt: AttemptRecord) -> None:
        """Journals an attempt, which may be sent once `disk` has synced. If the disk refuses, this raises."""
        caught_up = not self._unwritten or self._write_ends()
        body = encode(attempt)
        room = _ROOM_PER_ATTEMPT + 2 * len(body)  # its end and its call's trace both repeat its user and tags
        has_room = caught_up and self.disk.reserve.make_room_for(self._room_promised + room)
        self._takes_lines = has_room and self._journal.begin(attempt.id, body)
        if not self._takes_lines:
            raise cannot_record()
        self._untraced[attempt.request_id] = self._untraced.get(attempt.request_id, 0) + room
        self._room_promised += room

    def end(self, attempt: AttemptRecord) -> None:
        """Journals how an attempt ended. If the disk is full, that waits in its reserve."""
        self.running.pop(attempt.id, None)
        body = encode(attempt)
        if not self._journal.end(attempt.id, body):
            self._journal.set_end_aside(body)
            self._unwritten[attempt.id] = body
            self._takes_lines = False
        if self._behind_since is None:
            self._behind_since = time.monotonic()

    def trace(self, trace: Trace) -> None:
        """Queues a request's trace for the database."""
        # The reserve has room only for calls that have made an attempt. Refusals could go on for as long as it lasts.
        self.traces.add(trace, encode(trace), use_reserve=trace.attempt_count > 0)
        self._room_promised -= self._untraced.pop(trace.id, 0)
        self.disk.sync_soon()  # to hold the reply for that would keep its cost no sooner

    async def flush(self, *, retire: bool = False) -> None:
        """Makes everything so far readable. If the database is away this raises, and nothing is lost.

        With `retire`, the journal lets go of it at once.
        """
        async with self._shipping:
            while not self.traces.cut():  # so that no trace is stored before its attempts
                await self._ship(retire)
            await self._ship(retire)

    async def try_flush(self) -> None:
        """Flushes if the database allows. For a reader: a full disk need not hide what is already stored."""
        with suppress(StoreUnavailable):
            await self.flush()

    async def close(self) -> None:
        if not self._tasks:
            return
        await stop(self._tasks)
        self._tasks = []
        try:
            await asyncio.wait_for(self.flush(retire=True), CLOSE_WITHIN)
        except (StoreUnavailable, TimeoutError):
            log.warning("ledger_left_in_journal", directory=str(self._directory))
        finally:
            await self._sync()
            self.traces.close()
            self.rows.close()
            self._journal.close()
            self.disk.close()
            self._takes_lines = False

    async def _ship(self, retire: bool) -> None:
        again = self._in_doubt
        self._in_doubt = True  # until the attempts have been stored
        bypassing = bool(self._unwritten)  # these go straight to the database, and may yet reach the journal too
        try:
            await self._ship_attempts(again)
        finally:
            self._journal.rotate(stuck=not self._takes_lines, retire=retire)
            await self._drop_spent_segments()
            if not self._takes_lines:
                has_room = self.disk.reserve.make_room_for(self._room_promised + _ROOM_PER_ATTEMPT)
                self._takes_lines = self._write_ends() and has_room and self._journal.probe()
        self._in_doubt = bypassing
        await self.rows.flush()
        await self.traces.ship()

    async def _checkpoint(self) -> None:
        """Notes how far the long attempts have got, and has the disk keep the journal."""
        now = time.time()
        for attempt in list(self.running.values()):
            record = attempt.record
            age_when_noted = record.duration_ms / 1000
            is_due = now - record.started > age_when_noted * _NOTE_AFTER + CHECKPOINT_EVERY
            if is_due and record.id in self.running:
                self._journal.begin(record.id, encode(attempt.so_far()))
                await asyncio.sleep(0)  # there can be thousands
        await self._sync()

    async def _sync(self) -> None:
        was_caught_up = not self._unwritten  # an end that reaches the journal during the sync is no part of it
        if await self.disk.synced() and was_caught_up and not self._unwritten:
            self._journal.wipe_ends_set_aside()

    async def _drop_spent_segments(self) -> None:
        """Deletes the segments that have been shipped, once a power cut cannot undo what they handed on."""
        if self._journal.has_spent_segment:
            with suppress(OSError):  # they stay until the next try
                note_untraced(self.disk, self._directory, self._untraced)
                if await self.disk.synced():
                    await self._journal.drop_spent_segments()

    def _write_ends(self) -> bool:
        """Offers the journal the ends that the disk refused. Returns whether it took them all."""
        for attempt_id, body in list(self._unwritten.items()):
            if not self._journal.end(attempt_id, body):
                return False
            del self._unwritten[attempt_id]
        return True

    async def _ship_attempts(self, again: bool) -> None:
        began = time.monotonic()
        segments = [(segment, segment.size) for segment in self._journal.segments]
        unwritten = dict(self._unwritten)
        if unwritten:
            await self._db.write(partial(store_attempts, bodies=[*unwritten.values()], writer=self.writer, again=True))
            for attempt_id in unwritten:
                self._unwritten.pop(attempt_id, None)
                self._journal.forget(attempt_id)
        for segment, size in segments:
            while segment.shipped < size:
                segment.shipped = await self._db.write(partial(self._ship_batch, segment, size, again))
        if damaged := [segment for segment, _ in segments if segment.damaged]:
            await self._ship_unended(damaged)
        waiting = self._unwritten or any(segment.shipped < segment.size for segment in self._journal.segments)
        self._behind_since = began if waiting else None

    async def _ship_unended(self, damaged: list[Segment]) -> None:
        """Stores as they began the attempts whose second lines were damaged, just as a replay would."""
        bodies = await asyncio.to_thread(self._journal.unended())
        await self._db.write(partial(store_attempts, bodies=bodies, writer=self.writer, again=True))
        for segment in damaged:
            segment.damaged = False

    def _ship_batch(self, segment: Segment, until: int, again: bool, connection: Connection) -> int:
        bodies, offset = read_ended(segment, until)
        store_attempts(connection, bodies, self.writer, again=again)
        return offset

    def _store_traces(self, written: Sequence[tuple[Trace, bytes]], again: bool, connection: Connection) -> None:
        traces = [trace for trace, _ in written]
        late = erasures.covered(connection, traces)
        store_traces(connection, traces, again=again, bodies=[body for _, body in written])
        erasing.erase_late(connection, late)
        self.forgotten += late

    async def _adopt(self) -> None:
        """Replays into the database, and then removes, each journal whose process has gone."""
        for directory in self._root.glob("[!.]*"):
            try:
                dead = DeadJournal(directory)
            except OSError:
                continue
            with closing(dead):
                recovered = await self._replay(dead, directory)
                dead.remove()
            self.adopted.append(directory.name)
            log.info("journal_replayed", writer=directory.name, attempts=recovered)

    async def _replay(self, dead: DeadJournal, directory: Path) -> int:
        """Stores a dead journal's attempts, and then a trace for each call. Returns how many attempts were new."""
        try:
            await asyncio.to_thread(reserve.restore, directory, self._root.parent)
        except OSError as error:
            raise self._cannot_write(error) from error
        batches = dead.batches()
        recovered = 0
        writer = directory.name
        calls = read_untraced(directory)
        while (bodies := await asyncio.to_thread(next, batches, None)) is not None:
            recovered += await self._db.write(partial(store_attempts, bodies=bodies, writer=writer, again=True))
            calls.update(storable(attempt.request_id) for attempt, _ in whole_attempts(bodies))
        await self.rows.recover(directory)
        await self.traces.recover(directory)
        ids = list(calls)
        for start in range(0, len(ids), _TRACES_AT_ONCE):
            await self._db.write(partial(store_bare_traces, ids=ids[start : start + _TRACES_AT_ONCE]))
        return recovered

    def _cannot_write(self, error: OSError) -> StoreUnavailable:
        return StoreUnavailable(503, "ledger_unavailable", f"Cannot write to {self._root}: {error.strerror}.")

    async def _expire(self) -> None:
        await upkeep.run(self._db, time.time(), self._trace_retention)


def cannot_record() -> StoreUnavailable:
    """The error for an attempt that is not sent, since the disk would not keep its line."""
    message = "The gateway cannot record spend, so it makes no calls. Its disk may be full. Try again shortly."
    return StoreUnavailable(503, "ledger_unavailable", message, headers={"Retry-After": "1"})
