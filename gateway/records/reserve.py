"""Room on the disk, taken ahead of need, for what the calls in flight will have to write.

It is a file of zeros in a journal's directory. A line that a full disk refuses is written over some of them, after the
name of the file that it was meant for, and is wiped once the database has it. If the process dies first, whoever
adopts its journal puts each line in its own file before reading those.
"""

import os
import re
from collections import defaultdict
from pathlib import Path
from zlib import crc32

from gateway.core.files import sync_name

STEP = 256 << 10
_NAME = "reserve"
_ENTRY = re.compile(rb"\n(?P<checksum>[0-9a-f]{8})(?P<named>(?P<name>[^ \n\0]+) (?P<line>[^\n\0]*))")


class Reserve:
    """One process's reserve."""

    def __init__(self, data_dir: Path) -> None:
        self.path = Path()  # until it is opened
        self._data_dir = data_dir
        self._descriptor = -1
        self._size = 0
        self._used = 0
        self._places: dict[Path, list[range]] = {}  # of the lines, by the file that they were meant for

    def open(self, directory: Path) -> None:
        """Makes the file. Raises OSError."""
        self.path = directory / _NAME
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)

    def close(self) -> None:
        """Closes the file, which stays if it has any lines."""
        if not self._places:
            self.path.unlink(missing_ok=True)
        os.close(self._descriptor)
        self._descriptor = -1

    def make_room_for(self, size: int) -> bool:
        """Grows if need be, and returns whether it has room for so many more bytes."""
        wanted = self._used + size
        if wanted > self._size:
            self._size += self._write(bytes(max(STEP, wanted - self._size)), self._size)
        return wanted <= self._size

    def put(self, path: Path, line: bytes) -> bool:
        """Keeps a line that is meant for a file, and starts with its newline. Returns whether there was room."""
        named = b"%b %b" % (bytes(path.relative_to(self._data_dir)), line[1:])
        entry = b"\n%08x%b" % (crc32(named), named)
        place = range(self._used, self._used + len(entry))
        if place.stop > self._size:
            return False
        self._places.setdefault(path, []).append(place)
        self._used = place.stop
        return self._write(entry, place.start) == len(entry)

    def has_lines_for(self, path: Path) -> bool:
        return path in self._places

    def wipe(self, path: Path) -> None:
        """Lets go of the lines that were meant for a file."""
        for place in self._places.pop(path, ()):
            self._write(bytes(len(place)), place.start)
        if not self._places:
            self._used = 0

    def _write(self, data: bytes, offset: int) -> int:
        try:
            return os.pwrite(self._descriptor, data, offset)
        except OSError:
            return 0


def restore(directory: Path, data_dir: Path) -> None:
    """Moves the lines in a dead process's reserve to the files that they were meant for.

    Raises OSError, and may then be called again: no line is moved twice.
    """
    reserve = directory / _NAME
    if not reserve.exists():
        return
    with reserve.open("r+b", buffering=0) as file:
        text = file.read().rstrip(b"\0")
        file.truncate(len(text))  # the disk may still be full, and this makes room
        by_name = defaultdict(list)
        for entry in _ENTRY.finditer(text):
            if int(entry["checksum"], 16) == crc32(entry["named"]):
                by_name[entry["name"]].append(entry)
        for name, entries in by_name.items():
            _append_whole(data_dir / os.fsdecode(name), b"".join(b"\n" + entry["line"] for entry in entries))
            for entry in entries:
                os.pwrite(file.fileno(), bytes(len(entry[0])), entry.start())
            os.fsync(file.fileno())
    reserve.unlink()


def _append_whole(path: Path, lines: bytes) -> None:
    """Adds lines to a file and syncs it, or else leaves it as it was and raises OSError."""
    path.touch(mode=0o600)
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        os.truncate(path, size)
        raise
    sync_name(path)
