"""What the data directory remembers besides the records."""

import fcntl
import os
import secrets
from pathlib import Path

from gateway.core.files import create_file, replace_file, sync_name
from gateway.settings.problems import SettingsError


class DataDir:
    """The data directory's small files: its lock, the admin key, the address, and marks left by earlier runs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.admin_key_file = path / "admin.key"
        self.address_file = path / "address"  # lets the command line find a gateway started with --port
        self._closed_marker = path / "closed"
        self._applied_file = path / "applied"

    def claim(self, *, shared: bool) -> None:
        """Creates the directory and locks it for as long as this process lives.

        Two gateways on one directory would each allow a whole cap, unless they share a Redis.
        """
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            sync_name(self.path)
            lock = os.open(self.path / "lock", os.O_CREAT | os.O_RDWR, 0o600)  # held until the process ends
            mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
        except OSError as error:
            cause = error.strerror
            if isinstance(error, BlockingIOError):
                cause = "another gateway is using it"
            raise SettingsError(("server", "data_dir"), f"cannot use {self.path}: {cause}") from None

    def admin_key(self) -> str:
        """The generated admin key, which is made the first time that it is asked for."""
        create_file(self.admin_key_file, f"gw-admin-{secrets.token_urlsafe(32)}\n".encode())
        key = self.admin_key_file.read_text().strip()
        if not key:
            raise SettingsError(("admins",), f"{self.admin_key_file} is empty. Delete it to have a new key made.")
        return key

    def applied(self) -> list[str]:
        """The digests of the settings file that this node last ran with."""
        if not self._applied_file.exists():
            return []
        return self._applied_file.read_text().split()

    def remember_applied(self, digests: list[str]) -> None:
        if digests != self.applied():
            replace_file(self._applied_file, " ".join(digests).encode())

    @property
    def closed(self) -> bool:
        """Whether this gateway has ever had an agent key."""
        return self._closed_marker.exists()

    def mark_closed(self) -> None:
        """Records that this gateway has had an agent key, so that losing its keys does not open it again."""
        if not self.closed:
            self._closed_marker.touch(mode=0o600)
            sync_name(self._closed_marker)
