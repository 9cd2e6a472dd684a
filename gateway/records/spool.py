"""Files of JSON lines, which hold what has yet to reach the database so that no crash loses it.

A line *starts* with its newline, so one that was torn by a crash or a full disk cannot damage the next.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from gateway.core.jsontext import MALFORMED
from gateway.records.disk import Disk

T = TypeVar("T")

_BYTES_AT_ONCE = 512 << 10


class Spool:
    """One such file. It is made when its first line comes, and is locked for as long as it is open."""

    def __init__(self, disk: Disk, path: Path) -> None:
        self.path = path
        self._disk = disk
        self._descriptor = 0  # until it is opened

    def append(self, body: bytes, *, use_reserve: bool = True) -> bool:
        """Writes a line, and returns whether the file took all of it. If not, it may be put in the disk's reserve."""
        line = b"\n" + body
        if not self._descriptor:
            with suppress(OSError):
                self._create()
        if self._descriptor and self._disk.spools.write(self._descriptor, line) == len(line):
            return True
        if use_reserve:
            self._disk.set_aside(self.path, line)
        return False

    def take_over(self) -> bool:
        """Locks a file that another process made. Returns False if that is still running, or the file has gone."""
        try:
            self._descriptor = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            return False
        return True

    def remove(self) -> None:
        self._disk.reserve.wipe(self.path)
        if self._descriptor:
            self.path.unlink(missing_ok=True)
            self.close()

    def close(self) -> None:
        """Lets go of the file, which stays locked until the next sync has ended."""
        if self._descriptor > 0:
            self._disk.spools.close_file(self._descriptor)
        self._descriptor = -1  # a late line must fail, not start the file afresh

    def _create(self) -> None:
        hidden = self.path.with_name(f".{self.path.name}")  # until it is locked, or a sibling could take it over
        descriptor = os.open(hidden, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            hidden.rename(self.path)
        except OSError:
            os.close(descriptor)
            raise
        self._descriptor = descriptor
        self._disk.spools.changed(self.path.parent)


def read_lines(path: Path, decode: Callable[[bytes], T]) -> Iterator[list[tuple[T, bytes]]]:
    """A file's records, some at a time, each with its line. Damaged lines are passed over."""
    offset = 0
    while lines := _lines_from(path, offset):
        offset += sum(map(len, lines))
        records = []
        for line in lines:
            body = line.strip(b"\n\0")  # a power cut can leave zeros
            with suppress(*MALFORMED):
                records.append((decode(body), body))
        yield records


def _lines_from(path: Path, offset: int) -> list[bytes]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.readlines(_BYTES_AT_ONCE)
    return []
