"""Bindings on their way to the database.

Each is in a file before the caller sees its id, so that neither a crash nor an outage of the database loses it. A
process locks its own file, and at start takes in any that nobody has locked. All that has gathered goes to the
database in one transaction: soon, or at once if a call is waiting for that.
"""

import asyncio
import secrets
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import structlog
from msgspec import json
from msgspec.structs import replace

from gateway.core.errors import StoreUnavailable
from gateway.records import provider_ids
from gateway.records.background import stop
from gateway.records.database import Database
from gateway.records.disk import Disk
from gateway.records.spool import Spool, read_lines
from gateway.sessions.binding import Binding, as_row, encode

log = structlog.get_logger()

PAUSE_ALONE = 0.4  # seconds between writes that no call waits for
PAUSE_SHARED = 0.02  # the same, where other processes may be asked about these ids
WRITE_WITHIN = 3.0  # how long a call waits
MOST_WAITING = 100_000  # ids in memory. More wait in the file alone
MAX_FILE_BYTES = 4 * 1024 * 1024
_ROWS_AT_ONCE = 5000

_decode_line = json.Decoder(dict[str, Binding]).decode


class Outbox:
    """The bindings that this process has yet to write. It is `shared` if other processes use the same database."""

    def __init__(self, db: Database, disk: Disk, directory: Path, *, shared: bool) -> None:
        self.waiting: dict[str, dict[str, Binding]] = {}  # by id, then by tenant, the earliest first
        self._db = db
        self._disk = disk
        self._directory = directory
        self._shared = shared
        self._spilled = False  # a file has bindings that are not in memory
        self._failing = False
        self._added = asyncio.Event()
        self._awaited = asyncio.Event()
        self._next_write: asyncio.Future[None] | None = None

    async def start(self) -> None:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._disk.spools.changed(self._directory.parent)
        await self._adopt()
        self._start_file()
        self._task = asyncio.create_task(self._keep_writing())

    async def close(self) -> None:
        await stop([self._task])
        with suppress(StoreUnavailable, TimeoutError):
            await asyncio.wait_for(self._write(), WRITE_WITHIN)
        if not (self.waiting or self._spilled):
            self._file.remove()
        self._file.close()

    def add(self, bindings: Mapping[str, Binding]) -> None:
        """Appends bindings, by their ids, to the file, and queues them for the database."""
        self._append(bindings)
        self._added.set()
        if len(self.waiting) >= MOST_WAITING:
            self._spilled = True
            return
        for id, binding in bindings.items():
            _merge(self.waiting.setdefault(id, {}), binding)

    async def written(self) -> bool:
        """Waits until what has been added would outlast a power cut, and any other processes can read it.

        Returns False if they cannot, since the database is away.
        """
        if not self.waiting or (self._shared and await self._stored()):
            return True
        await self._disk.synced()
        return not self._shared

    async def _stored(self) -> bool:
        """Has what is waiting written at once, and returns whether the database took it."""
        if self._failing:
            return False
        if self._next_write is None:
            self._next_write = asyncio.get_running_loop().create_future()
        self._added.set()
        self._awaited.set()
        done, _ = await asyncio.wait([self._next_write], timeout=WRITE_WITHIN)
        if not done:
            self._failing = True
        return not self._failing

    async def _keep_writing(self) -> None:
        while await self._added.wait():
            self._added.clear()
            self._awaited.clear()
            awaited = self._next_write
            self._next_write = None
            try:
                await self._write()
                self._failing = False
            except Exception as error:
                self._failing = True
                self._added.set()
                if not isinstance(error, StoreUnavailable):  # which the database has logged
                    log.error("provider_ids_not_stored", error=type(error).__name__)
            if awaited is not None:
                awaited.set_result(None)
            with suppress(TimeoutError):
                async with asyncio.timeout(PAUSE_SHARED if self._shared and not self._failing else PAUSE_ALONE):
                    await self._awaited.wait()

    async def _write(self) -> None:
        """Stores all that is waiting now, and lets go of the file's copy."""
        batch = [(id, binding) for id, by_tenant in self.waiting.items() for binding in by_tenant.values()]
        await self._store(batch)
        for id, binding in batch:
            by_tenant = self.waiting[id]
            if by_tenant[binding.tenant] is binding:
                del by_tenant[binding.tenant]
                if not by_tenant:
                    del self.waiting[id]
        if self._spilled or self._file_size > MAX_FILE_BYTES or self._disk.reserve.has_lines_for(self._file.path):
            await self._change_file()

    def _start_file(self) -> None:
        self._file = Spool(self._disk, self._directory / f"{secrets.token_hex(6)}.log")
        self._file_size = 0

    def _append(self, bindings: Mapping[str, Binding]) -> None:
        line = encode(bindings)
        self._file.append(line)
        self._file_size += len(line)

    async def _change_file(self) -> None:
        """Starts a new file with what is still waiting, and stores any bindings that only the old one has."""
        full = self._file
        has_more = self._spilled
        self._spilled = False
        self._start_file()
        for id, by_tenant in self.waiting.items():
            for binding in by_tenant.values():
                self._append({id: binding})
        with closing(full):
            if await self._disk.synced():
                self._disk.reserve.wipe(full.path)
            else:  # it is the only copy that is known to last
                has_more = True
            if not has_more:
                full.remove()
        if has_more:
            is_stored = False
            try:
                if await self._disk.spools.synced():  # after which it is unlocked
                    await self._adopt()
                    is_stored = True
            finally:
                self._spilled |= not is_stored

    async def _store(self, bindings: Iterable[tuple[str, Binding]]) -> None:
        rest = iter(bindings)
        while some := list(islice(rest, _ROWS_AT_ONCE)):
            by_id: dict[str, dict[str, Binding]] = {}
            for id, binding in some:
                _merge(by_id.setdefault(id, {}), binding)
            merged = [(id, binding) for id, by_tenant in by_id.items() for binding in by_tenant.values()]
            for found, store in ((False, provider_ids.store), (True, provider_ids.store_missing)):
                rows = [as_row(id, binding) for id, binding in merged if binding.found == found]
                if rows:
                    await self._db.write(partial(store, rows))

    async def _adopt(self) -> None:
        """Stores, and then removes, each file that no process is writing."""
        for path in self._directory.glob("[!.]*.log"):
            with closing(Spool(self._disk, path)) as spool:
                if spool.take_over():
                    batches = read_lines(path, _decode_line)
                    await self._store(pair for lines in batches for line, _ in lines for pair in line.items())
                    spool.remove()


def _merge(by_tenant: dict[str, Binding], binding: Binding) -> None:
    """Adds one of an id's bindings. A tenant that is shown the id again keeps its place, which decides the owner."""
    earlier = by_tenant.get(binding.tenant)
    if earlier is None:
        by_tenant[binding.tenant] = binding
    elif not binding.found:
        by_tenant[binding.tenant] = replace(binding, issued=earlier.issued)
