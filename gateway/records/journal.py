"""What survives `kill -9`: a line before each attempt is sent, and another when it ends.

Each process has a directory of numbered segments, and locks it for as long as it lives. A line *starts* with its
newline, so one that was torn by a crash or a full disk cannot damage the next.
"""

import fcntl
import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from gateway.records.codec import whole_attempts

SEGMENT_BYTES = 4 << 20
BATCH_BYTES = 512 << 10
_BEGUN, _ENDED = b"\n+", b"\n="


class Segment(Struct):
    path: Path
    size: int = 0
    shipped: int = 0


class Journal:
    def __init__(self, root: Path, writer: str) -> None:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        hidden = root / f".{writer}"  # until it is locked, or a sibling would take it for a dead process's
        hidden.mkdir(mode=0o700)
        self._lock = _lock(hidden)
        self._directory = hidden.rename(root / writer)
        self._in_flight: dict[str, bytes] = {}
        self._count = 0
        self.segments: deque[Segment] = deque()
        self._file = self._new_segment()

    def begin(self, attempt_id: str, body: bytes) -> bool:
        line = _BEGUN + body
        if written := self._append(line):
            self._in_flight[attempt_id] = line
        return written

    def end(self, attempt_id: str, body: bytes) -> bool:
        if written := self._append(_ENDED + body):
            self._in_flight.pop(attempt_id, None)
        return written

    def forget(self, attempt_id: str) -> None:
        """For an attempt whose end reached the database by another way."""
        self._in_flight.pop(attempt_id, None)

    def probe(self) -> bool:
        return self._append(b"\n" * 512)

    def tidy(self, *, stuck: bool) -> None:
        """Moves on from a segment that is full or takes no more, and deletes those that have been shipped."""
        last = self.segments[-1]
        if last.size >= SEGMENT_BYTES or (stuck and last.shipped == last.size > 0):
            with suppress(OSError):  # the old segment serves until the next try
                file = self._new_segment()
                os.close(self._file)
                self._file = file
        # Oldest first, so that no attempt's first line outlasts its second.
        while len(self.segments) > 1 and self.segments[0].shipped == self.segments[0].size:
            self.segments.popleft().path.unlink(missing_ok=True)

    def close(self) -> None:
        """Whatever is unfinished or unshipped stays, for the next process to adopt."""
        os.close(self._file)
        self._file = -1  # a late line must fail, not land in whatever file is given that number next
        if not self._in_flight and all(segment.shipped == segment.size for segment in self.segments):
            shutil.rmtree(self._directory, ignore_errors=True)
        os.close(self._lock)

    def _append(self, line: bytes) -> bool:
        segment = self.segments[-1]
        try:
            written = os.write(self._file, line)
        except OSError:
            return False
        segment.size += written
        return written == len(line)

    def _new_segment(self) -> int:
        """It opens with the attempts in flight, so that a long stream keeps no old segment alive."""
        path = self._directory / f"{self._count:012d}"
        carried = b"".join(self._in_flight.values())
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        try:
            if carried and os.write(file, carried) < len(carried):
                raise OSError("the disk is full")
        except OSError:
            os.close(file)
            path.unlink()
            raise
        self._count += 1
        self.segments.append(Segment(path, size=len(carried), shipped=len(carried)))
        return file


def read_ended(segment: Segment, until: int) -> tuple[list[bytes], int]:
    """The next batch of ended attempts that is not yet shipped, torn ones too, and the offset after it."""
    lines, offset = _read_lines(segment.path, segment.shipped, until)
    return _bodies(lines, _ENDED), offset


class DeadJournal:
    """A journal whose process has gone. Raises OSError if it has not, or if another process got here first."""

    def __init__(self, directory: Path) -> None:
        self._lock = _lock(directory)
        self._directory = directory

    def batches(self) -> Iterator[list[bytes]]:
        """Every attempt that ended, then those that only began."""
        orphans: dict[str, bytes] = {}
        for path in sorted(self._directory.glob("[0-9]*")):
            offset, size = 0, path.stat().st_size
            while offset < size:
                lines, offset = _read_lines(path, offset, size)
                orphans |= {attempt.id: body for attempt, body in whole_attempts(_bodies(lines, _BEGUN))}
                ended = {attempt.id: body for attempt, body in whole_attempts(_bodies(lines, _ENDED))}
                for attempt_id in ended:
                    orphans.pop(attempt_id, None)
                yield list(ended.values())
        yield list(orphans.values())

    def remove(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)

    def close(self) -> None:
        os.close(self._lock)


def _lock(directory: Path) -> int:
    lock = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(lock)
        raise
    return lock


def _read_lines(path: Path, start: int, until: int) -> tuple[list[bytes], int]:
    with path.open("rb") as file:
        file.seek(start)
        text = file.read(min(until - start, BATCH_BYTES))
    if not text:
        return [], until
    if start + len(text) < until and (cut := text.rfind(b"\n")) > 0:
        text = text[:cut]
    return text.replace(b"\0", b"\n").split(b"\n"), start + len(text)  # a power cut can leave zeros


def _bodies(lines: list[bytes], kind: bytes) -> list[bytes]:
    mark = kind[-1]
    return [line[1:] for line in lines if line and line[0] == mark]
