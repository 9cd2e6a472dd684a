"""How the lines that stand in for the database outlast a crash, a power cut and a full disk."""

from pathlib import Path

from gateway.records.reserve import Reserve
from gateway.records.syncer import Syncer


class Disk:
    """A process's ways to its data directory.

    Every attempt waits for the journal. So that is synced apart from the spools, which a flood of refused calls can
    keep busy.
    """

    def __init__(self, data_dir: Path) -> None:
        self.journal = Syncer()
        self.spools = Syncer()
        self.reserve = Reserve(data_dir)

    def start(self) -> None:
        self.journal.start()
        self.spools.start()

    def close(self) -> None:
        self.journal.close()
        self.spools.close()

    @property
    def is_failing(self) -> bool:
        return self.journal.is_failing or self.spools.is_failing

    def set_aside(self, path: Path, line: bytes) -> bool:
        """Puts in the reserve a line that its own file would not take. Returns whether there was room."""
        self.spools.changed(self.reserve.path)
        return self.reserve.put(path, line)

    def sync_soon(self) -> None:
        """Has all that was written synced within milliseconds."""
        self.journal.sync_soon()
        self.spools.sync_soon()

    async def synced(self) -> bool:
        """Syncs all that was written, and returns whether it would now outlast a power cut."""
        journal = self.journal.synced()
        spools = await self.spools.synced()
        return await journal and spools
