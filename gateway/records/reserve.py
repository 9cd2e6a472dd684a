"""Room on the disk, taken ahead of need, for what the calls in flight will have to write.

It is a file of zeros in a journal's directory. A line that a full disk refuses is written over some of them, after the
name of the file that it was meant for, and is wiped once the database has it. If the process dies first, whoever
adopts its journal puts each line in its own file before reading those.
"""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from zlib import crc32

BYTES_PER_ATTEMPT = 4 << 10  # for its end, its call's trace and a few rows
STEP = 256 << 10
_NAME = "reserve"
_CHECKSUM_LENGTH = 8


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

    def make_room_for(self, attempts: int) -> bool:
        """Grows if need be, and returns whether it has room for so many attempts to end."""
        wanted = self._used + attempts * BYTES_PER_ATTEMPT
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
    """Moves the lines in a dead process's reserve to the files that they were meant for. Raises OSError."""
    reserve = directory / _NAME
    by_path = defaultdict(list)
    with suppress(FileNotFoundError):
        for entry in reserve.read_bytes().replace(b"\0", b"").split(b"\n"):
            named = entry[_CHECKSUM_LENGTH:]
            if entry[:_CHECKSUM_LENGTH] == b"%08x" % crc32(named):
                name, _, line = named.partition(b" ")
                by_path[data_dir / os.fsdecode(name)].append(b"\n" + line)
    for path, lines in by_path.items():
        path.touch(mode=0o600)
        with path.open("ab") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
    reserve.unlink(missing_ok=True)
