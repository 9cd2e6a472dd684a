"""Writing files that outlast a power cut, and that other processes may be reading."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile


def replace_file(path: Path, content: bytes) -> None:
    """Puts a file in place whole, readable by its owner alone."""
    with _draft(path, content) as draft:
        draft.replace(path)


def create_file(path: Path, content: bytes) -> None:
    """Like `replace_file`, but leaves one that is there. Of processes that try at once, the first wins."""
    if not path.exists():
        with _draft(path, content) as draft, suppress(FileExistsError):
            path.hardlink_to(draft)


def sync_path(path: Path) -> None:
    """Waits until the disk has all that was written to a file or a directory, if that is still there."""
    with suppress(FileNotFoundError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_name(path: Path) -> None:
    """Waits until the disk has a new file's entry in its directory."""
    with suppress(OSError):  # some file systems cannot sync a directory
        sync_path(path.parent)


@contextmanager
def _draft(path: Path, content: bytes) -> Iterator[Path]:
    """A synced file beside `path`, for the block to give that name to."""
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        draft = Path(file.name)
        try:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            yield draft
        finally:
            draft.unlink(missing_ok=True)
    sync_name(path)
