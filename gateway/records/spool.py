"""Files of JSON lines, which hold what has yet to reach the database so that `kill -9` does not lose it.

A line *starts* with its newline, so one that was torn by a crash or a full disk cannot damage the next.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from gateway.core.jsontext import MALFORMED

T = TypeVar("T")

_BYTES_AT_ONCE = 512 << 10


class Spool:
    """One such file. It is made when its first line comes, and is locked for as long as it is open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = 0  # until it is opened

    def append(self, body: bytes) -> bool:
        """Writes a line, and returns whether the disk took all of it."""
        try:
            return os.write(self._descriptor or self._create(), b"\n" + body) > len(body)
        except OSError:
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
        if self._descriptor:
            self.path.unlink(missing_ok=True)
            self.close()

    def close(self) -> None:
        if self._descriptor > 0:
            os.close(self._descriptor)
        self._descriptor = -1  # a late line must fail, not start the file afresh

    def _create(self) -> int:
        hidden = self.path.with_name(f".{self.path.name}")  # until it is locked, or a sibling could take it over
        descriptor = os.open(hidden, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            hidden.rename(self.path)
        except OSError:
            os.close(descriptor)
            raise
        self._descriptor = descriptor
        return descriptor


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
