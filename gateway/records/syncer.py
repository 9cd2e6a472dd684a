"""Syncs files in rounds, each of which serves many calls.

A line is written at once, and whoever must not go on without it waits for `Syncer.synced`. One thread syncs for all who
are waiting, so a busy process makes few syncs, and its event loop waits for none.
"""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from time import monotonic

from msgspec import Struct

from gateway.core.files import sync_path

SYNC_WITHIN = 5.0  # seconds
_LOOK_EVERY = 1.0
_SOON = 0.01  # seconds
_GATHER_FOR = 0.008  # seconds at most


class _Round(Struct):
    """What is synced together, and who waits for it."""

    files: set[int] = set()  # descriptors
    paths: set[Path] = set()
    closing: list[int] = []  # descriptors to close afterwards
    waiters: list[asyncio.Future[bool]] = []
    is_timed: bool = False  # it begins soon, even if nobody waits


class Syncer:
    """Writes to some files, and has the disk keep that."""

    def __init__(self) -> None:
        self.is_failing = False  # the latest sync failed, or is overdue
        self._next = _Round()
        self._current: _Round | None = None
        self._overdue_at = 0.0
        self._rounds: SimpleQueue[_Round | None] = SimpleQueue()

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        Thread(target=self._keep_syncing, name="syncer", daemon=True).start()
        self._watch()

    def close(self) -> None:
        self._watching.cancel()
        self._rounds.put(None)
        self._next.files.clear()
        _close_all(self._next.closing)

    def write(self, descriptor: int, line: bytes) -> int:
        """Appends to a file, and returns how many of the bytes the disk took."""
        try:
            written = os.write(descriptor, line)
        except OSError:
            return 0
        self._next.files.add(descriptor)
        return written

    def changed(self, *paths: Path) -> None:
        """Has the next sync take in these too, such as a directory that has a new entry."""
        self._next.paths.update(paths)

    def close_file(self, descriptor: int) -> None:
        """Has a file closed soon, after its last sync. To close one that is unlinked can take as long as a sync."""
        self._next.closing.append(descriptor)
        self.sync_soon()

    def synced(self) -> asyncio.Future[bool]:
        """Starts a sync of all that has been written. The result says whether it would now outlast a power cut."""
        waiter = self._loop.create_future()
        if self._current is None and not self._next.waiters:
            self._loop.call_soon(self._gather, 0, monotonic() + _GATHER_FOR)
        self._next.waiters.append(waiter)
        return waiter

    def sync_soon(self) -> None:
        """Has what was written synced within milliseconds, with whatever is synced next."""
        if not self._next.is_timed:
            self._next.is_timed = True
            self._loop.call_later(_SOON, self._hurry, self._next)

    def _hurry(self, timed: _Round) -> None:
        if timed is self._next:
            self.synced()

    def _watch(self) -> None:
        """Fails all who are waiting, for as long as the disk has stopped answering."""
        self._watching = self._loop.call_later(_LOOK_EVERY, self._watch)
        if self._current is not None and monotonic() > self._overdue_at:
            self.is_failing = True
            for each in self._current, self._next:
                _wake(each.waiters, False)

    def _gather(self, gathered: int, until: float) -> None:
        """Puts a round off while each turn of the loop brings more calls to share it, which only a busy one does."""
        if len(self._next.waiters) > gathered and monotonic() < until:
            self._loop.call_soon(self._gather, len(self._next.waiters), until)
        else:
            self._begin_round()

    def _begin_round(self) -> None:
        self._current = self._next
        self._next = _Round()
        self._overdue_at = monotonic() + SYNC_WITHIN
        if self._current.files or self._current.paths or self._current.closing:
            self._rounds.put(self._current)
        else:
            self._end_round(True)

    def _keep_syncing(self) -> None:
        while each := self._rounds.get():
            succeeded = _sync(each)
            each.files.difference_update(each.closing)
            _close_all(each.closing)
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._end_round, succeeded)

    def _end_round(self, succeeded: bool) -> None:
        assert self._current is not None
        _wake(self._current.waiters, succeeded)
        if not succeeded:  # or a round with nothing in it would vouch for these
            self._next.files |= self._current.files
            self._next.paths |= self._current.paths
        self._current = None
        self.is_failing = not succeeded
        if self._next.waiters:
            self._loop.call_soon(self._gather, 0, monotonic() + _GATHER_FOR)


def _sync(each: _Round) -> bool:
    succeeded = True
    for path in each.paths:
        try:
            sync_path(path)
        except OSError:
            # Some file systems cannot sync a directory.
            succeeded &= os.path.isdir(path)  # noqa: PTH112 (Path.is_dir can raise)
    for descriptor in each.files:
        try:
            os.fsync(descriptor)
        except OSError:
            succeeded = False
    return succeeded


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        with suppress(OSError):  # it is closed all the same
            os.close(descriptors.pop())


def _wake(waiters: list[asyncio.Future[bool]], succeeded: bool) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(succeeded)
    waiters.clear()
