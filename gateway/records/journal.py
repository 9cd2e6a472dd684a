"""What survives a crash: a line before each attempt is sent, and another when it ends.

A long attempt has its first line written again now and then, with what it has used so far, and the latest counts.

Each process has a directory of numbered segments, and locks it for as long as it lives. A line *starts* with its
newline, so one that was torn by a crash or a full disk cannot damage the next. Then come `+` for a beginning or `=`
for an end, the CRC-32 of that mark and the body in eight hex digits, and the body. Version 0.2.0 wrote no checksum.
"""

import asyncio
import fcntl
import os
import re
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import structlog
from msgspec import Struct

from gateway.records.codec import whole_attempts
from gateway.records.disk import Disk

log = structlog.get_logger()

SEGMENT_BYTES = 4 << 20
SEGMENT_SECONDS = 5.0  # so that a user who has been forgotten does not linger in a quiet journal
BATCH_BYTES = 512 << 10
_REFUSED_ENDS = "999999999999"  # the segment that a reserve's ends are restored to, which is read last
_BEGUN = b"+"
_ENDED = b"="
_MARK_CHECKSUMS = {mark: crc32(mark) for mark in (_BEGUN, _ENDED)}
_BODY_START = 9
_DAMAGED_NEWLINE = re.compile(rb'.(?=[+=][0-9a-f]{8}\[")')


class Segment(Struct):
    """One file of a journal, and how many of its bytes have reached the database."""

    path: Path
    size: int = 0
    shipped: int = 0
    damaged: bool = False  # it is kept until the attempts whose ends were lost have been stored as they began

    @property
    def is_stored(self) -> bool:
        return self.shipped == self.size and not self.damaged


class Lines(Struct):
    """The bodies in a part of a segment, and the offset after it."""

    offset: int
    begun: list[bytes] = []
    ended: list[bytes] = []
    damaged: int = 0  # lines


class Journal:
    """This process's journal. A write returns whether the disk took the whole line."""

    def __init__(self, disk: Disk, root: Path, writer: str) -> None:
        self.segments: deque[Segment] = deque()
        self._disk = disk
        self._directory = root / writer
        self._refused = self._directory / _REFUSED_ENDS
        self._in_flight: dict[str, bytes] = {}  # the first line of each attempt that has not ended
        self._count = 0  # of segments made
        self._carried = 0  # bytes that the last segment began with
        self._retire_at = 0.0
        self._lock = -1
        self._file = -1

    def open(self) -> None:
        """Makes and locks the directory, and starts its reserve and its first segment."""
        root = self._directory.parent
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Hidden until it is locked, or a sibling would take it for a dead process's.
        hidden = root / f".{self._directory.name}"
        hidden.mkdir(mode=0o700)
        self._lock = _lock(hidden)
        hidden.rename(self._directory)
        self._disk.journal.changed(root, root.parent)
        self._disk.reserve.open(self._directory)
        self._file = self._new_segment()

    def begin(self, attempt_id: str, body: bytes) -> bool:
        """Writes the line for an attempt that is about to be sent, or a newer one in its place."""
        line = _line(_BEGUN, body)
        if not self._append(line):
            return False
        self._in_flight[attempt_id] = line
        return True

    def end(self, attempt_id: str, body: bytes) -> bool:
        """Writes the line for an attempt that has ended."""
        if not self._append(_line(_ENDED, body)):
            return False
        self._in_flight.pop(attempt_id, None)
        return True

    def set_end_aside(self, body: bytes) -> None:
        """Puts in the reserve an end that the disk has refused."""
        self._disk.set_aside(self._refused, _line(_ENDED, body))

    def wipe_ends_set_aside(self) -> None:
        """For when all of those are in a segment or in the database."""
        self._disk.reserve.wipe(self._refused)

    def forget(self, attempt_id: str) -> None:
        """Stops carrying an attempt whose end reached the database by another way."""
        self._in_flight.pop(attempt_id, None)

    def unended(self) -> Callable[[], list[bytes]]:
        """A function, to run in a thread, that finds the first lines of attempts whose ends so far were damaged."""
        sizes = {segment.path: segment.size for segment in self.segments}
        running = set(self._in_flight)

        def find() -> list[bytes]:
            begun: dict[str, bytes] = {}
            for path, size in sizes.items():
                for lines in _batches(path, size):
                    _match(begun, lines)
            return [body for attempt_id, body in begun.items() if attempt_id not in running]

        return find

    def probe(self) -> bool:
        """Writes blank lines, to learn whether the disk takes writes again."""
        return self._append(b"\n" * 512)

    def rotate(self, *, stuck: bool, retire: bool = False) -> None:
        """Moves on from a segment that is full, old or takes no more."""
        last = self.segments[-1]
        is_old = last.shipped > self._carried and (retire or time.monotonic() > self._retire_at)
        takes_no_more = stuck and last.size > 0 and last.shipped == last.size
        if is_old or takes_no_more or last.size >= SEGMENT_BYTES:
            with suppress(OSError):  # the old segment serves until the next try
                file = self._new_segment()
                self._disk.journal.close_file(self._file)
                self._file = file

    @property
    def has_spent_segment(self) -> bool:
        """Whether the oldest segment is no longer written to, and is all in the database."""
        return len(self.segments) > 1 and self.segments[0].is_stored

    async def drop_spent_segments(self) -> None:
        """Deletes them oldest first, so that no attempt's first line outlasts its second."""
        while self.has_spent_segment:
            await asyncio.to_thread(self.segments[0].path.unlink, missing_ok=True)  # freeing blocks can be slow
            self.segments.popleft()

    def close(self) -> None:
        """Closes the journal. Whatever is unfinished or unshipped stays, for the next process to adopt."""
        self._disk.journal.close_file(self._file)
        self._file = -1  # a late line must fail, not land in whatever file is given that number next
        self._disk.reserve.close()
        if not self._in_flight and all(segment.is_stored for segment in self.segments):
            with suppress(OSError):
                for segment in self.segments:
                    segment.path.unlink(missing_ok=True)
                self._directory.rmdir()  # unless a backlog or the reserve has left something in it
        os.close(self._lock)

    def _append(self, line: bytes) -> bool:
        written = self._disk.journal.write(self._file, line)
        self.segments[-1].size += written
        return written == len(line)

    def _new_segment(self) -> int:
        """Opens the next segment with the attempts in flight, so a long stream keeps no old one alive."""
        path = self._directory / f"{self._count:012d}"
        carried = b"".join(self._in_flight.values())
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        if carried and self._disk.journal.write(file, carried) < len(carried):
            self._disk.journal.close_file(file)
            path.unlink()
            raise OSError("the disk is full")
        self._disk.journal.changed(self._directory)
        self._count += 1
        self._carried = len(carried)
        self._retire_at = time.monotonic() + SEGMENT_SECONDS
        self.segments.append(Segment(path, size=len(carried), shipped=len(carried)))
        return file


def read_ended(segment: Segment, until: int) -> tuple[list[bytes], int]:
    """The next batch of ended attempts that is not yet shipped, and the offset after it."""
    lines = _read_lines(segment.path, segment.shipped, until)
    if lines.damaged:
        segment.damaged = True
        _log_damage(segment.path, lines)
    return lines.ended, lines.offset


class DeadJournal:
    """A journal whose process has gone. Raises OSError if it has not, or if another process got here first."""

    def __init__(self, directory: Path) -> None:
        self._lock = _lock(directory)
        self._directory = directory

    def batches(self) -> Iterator[list[bytes]]:
        """The bodies of every attempt that ended, then of those that only began."""
        orphans: dict[str, bytes] = {}
        for path in sorted(self._directory.glob("[0-9]*")):
            for lines in _batches(path, path.stat().st_size):
                if lines.damaged:
                    _log_damage(path, lines)
                yield _match(orphans, lines)
        yield list(orphans.values())

    def remove(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)

    def close(self) -> None:
        os.close(self._lock)


def _lock(directory: Path) -> int:
    """Locks a directory until the descriptor that is returned is closed. Raises OSError if it is locked already."""
    lock = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(lock)
        raise
    return lock


def _line(mark: bytes, body: bytes) -> bytes:
    return b"\n%b%08x%b" % (mark, crc32(body, _MARK_CHECKSUMS[mark]), body)


def _match(begun: dict[str, bytes], lines: Lines) -> list[bytes]:
    """Keeps `begun` to the attempts that have not ended, and returns the ends."""
    begun |= {attempt.id: body for attempt, body in whole_attempts(lines.begun)}
    ended = {attempt.id: body for attempt, body in whole_attempts(lines.ended)}
    for attempt_id in ended:
        begun.pop(attempt_id, None)
    return list(ended.values())


def _batches(path: Path, size: int) -> Iterator[Lines]:
    offset = 0
    while offset < size:
        lines = _read_lines(path, offset, size)
        offset = lines.offset
        yield lines


def _read_lines(path: Path, start: int, until: int) -> Lines:
    """A batch of lines from `start`."""
    with path.open("rb") as file:
        file.seek(start)
        text = file.read(min(until - start, BATCH_BYTES))
    if not text:
        return Lines(until, damaged=int(start < until))  # the file is shorter than what was written to it
    last_line_start = text.rfind(b"\n")
    if start + len(text) < until and last_line_start > 0:
        text = text[:last_line_start]  # that line may go on, so it belongs to the next batch
    lines = Lines(start + len(text))
    for line in text.replace(b"\0", b"\n").split(b"\n"):  # a power cut can leave zeros
        if line and not _take_if_checked(lines, line):
            _salvage(lines, line)
    return lines


def _take_if_checked(lines: Lines, line: bytes) -> bool:
    """Adds a line's body if its checksum is right, and returns whether it was."""
    mark = line[:1]
    body = line[_BODY_START:]
    if mark not in _MARK_CHECKSUMS or line[1:_BODY_START] != b"%08x" % crc32(body, _MARK_CHECKSUMS[mark]):
        return False
    (lines.begun if mark == _BEGUN else lines.ended).append(body)
    return True


def _salvage(lines: Lines, line: bytes) -> None:
    """Takes a line that never had a checksum, or the whole lines that damage to a newline has joined."""
    if line.startswith((_BEGUN + b'["', _ENDED + b'["')):
        (lines.begun if line.startswith(_BEGUN) else lines.ended).append(line[1:])
        return
    lines.damaged += 1
    for part in _DAMAGED_NEWLINE.split(line):
        _take_if_checked(lines, part)


def _log_damage(path: Path, lines: Lines) -> None:
    log.warning("journal_lines_damaged", lines=lines.damaged, file=str(path))
