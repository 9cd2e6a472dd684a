"""How a gateway was asked to start: its settings file, and the flags that override it."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gateway.app.data_dir import DataDir
from gateway.core.errors import StoreUnavailable
from gateway.core.hosts import is_loopback
from gateway.policy.file import check_workers, load_source
from gateway.policy.snapshot import Snapshot
from gateway.providers import entries
from gateway.records.catalogue import peek
from gateway.settings.access import beside
from gateway.settings.env_file import EnvFile
from gateway.settings.problems import SettingsError
from gateway.settings.schema import Settings
from gateway.settings.server import ServerSettings
from gateway.settings.source import Source


class Launch(Struct, frozen=True):
    """The settings file to start from, and the flags that override it. None leaves a setting as it is."""

    config: Path
    host: str | None = None
    port: int | None = None
    data_dir: Path | None = None
    workers: int | None = None
    env_file: EnvFile | None = None
    stays_open: bool = False  # the demo has agent keys, yet serves visitors too

    def server(self, settings: Settings) -> ServerSettings:
        """The server's settings with the flags applied. Raises SettingsError if the workers cannot run."""
        data_dir = self.data_dir or beside(self.config, settings.server.data_dir)
        flags = {"host": self.host, "port": self.port, "workers": self.workers, "data_dir": str(data_dir)}
        server = replace(settings.server, **{name: value for name, value in flags.items() if value is not None})
        check_workers(server.workers, settings)
        return server

    def read(self, in_use: Source | None = None) -> Source:
        """The settings file as it is now, with the variables that the env file has now. Raises SettingsError."""
        if self.env_file is not None:
            self.env_file.apply()
        return Source.read(self.config, in_use.secrets if in_use else None)

    def load(self, source: Source | None = None) -> Snapshot:
        """The settings, compiled with the stored catalogue, on which they may rely. Raises SettingsError."""
        return load_source(source or self.read(), self.prepare)

    def prepare(self, settings: Settings) -> bool:
        """Checks the stores' URLs, and takes up the stored catalogue. Returns False if the database is away."""
        if settings.store.redis:
            from gateway.state.redis_state import read_url

            read_url(settings.store.redis)
        try:
            stored = peek(Path(self.server(settings).data_dir), settings.store.postgres)
        except StoreUnavailable:
            return False
        entries.use(entries.read_update(stored))
        return True


def is_open(snapshot: Snapshot, data: DataDir, host: str) -> bool:
    """Whether callers need no key. Raises SettingsError if that would be so anywhere but on loopback."""
    if snapshot.agents or snapshot.settings.oidc or (data.closed and not snapshot.settings.server.open):
        return False
    if not is_loopback(host):
        problem = f"a gateway with no agent keys listens only on loopback, not on {host}. Give an agent a `key`."
        raise SettingsError(("server", "host"), problem)
    return True
