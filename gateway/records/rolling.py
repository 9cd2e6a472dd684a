"""An append-only file of JSON lines, from which a lone process refills a table in its memory at start.

An append costs about a microsecond and outlives `kill -9`. When the file is full it replaces the one before it.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from gateway.core.jsontext import MALFORMED, dumps

T = TypeVar("T")

MAX_FILE_BYTES = 8 * 1024 * 1024


class RollingLog(Generic[T]):
    """The entries of one shape in a file, and in the one before it."""

    def __init__(self, path: Path, shape: type[T]) -> None:
        self._path = path
        self._older = path.with_name(f"{path.name}.1")
        self._decode = msgspec.json.Decoder(shape).decode
        self._file, self._size = _open(path)

    def __iter__(self) -> Iterator[T]:
        """The entries, oldest first, without any that a crash cut short."""
        for path in (self._older, self._path):
            with suppress(FileNotFoundError), path.open("rb") as file:
                for line in file:
                    with suppress(*MALFORMED):
                        yield self._decode(line)

    def append(self, entry: T) -> None:
        with suppress(OSError):  # on a full disk, the entry is forgotten at the next restart
            self._size += os.write(self._file, b"\n" + dumps(entry))
            if self._size > MAX_FILE_BYTES:
                full = self._file
                self._path.replace(self._older)
                self._file, self._size = _open(self._path)
                os.close(full)


def _open(path: Path) -> tuple[int, int]:
    """Opens a file for appending. Returns its descriptor and its size."""
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    return file, os.fstat(file).st_size
