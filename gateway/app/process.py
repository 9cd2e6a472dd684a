"""One gateway process, from start to drain."""

import asyncio
import gc
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic

from aiohttp import web

from gateway.app.data_dir import DataDir
from gateway.app.launch import Launch, is_open
from gateway.app.periodic import periodic_jobs
from gateway.app.sign_in import follow_oidc
from gateway.app.tuning import collect_garbage, tune
from gateway.app.watching import LOOK_EVERY, Watcher
from gateway.app.wiring import close_services, open_services
from gateway.control import probes
from gateway.control.policies.file import apply_file
from gateway.control.policies.live import POLL_SECONDS, Policies, SettingsFile
from gateway.core.errors import GatewayError
from gateway.policy.file import load_source
from gateway.policy.snapshot import Admin, Snapshot, key_digest
from gateway.proxy.shutdown import drain
from gateway.records.background import repeat
from gateway.sessions.sharing import every_key
from gateway.settings.names import GENERATED_ADMIN
from gateway.settings.problems import SettingsError
from gateway.settings.source import Source
from gateway.telemetry import log
from gateway.telemetry.logs import capture_library_logs
from gateway.upstream.dispatch import Upstreams
from gateway.web.listener import Listener
from gateway.web.server import open_runner

NEEDS_RESTART = ("host", "port", "data_dir", "workers", "idle_connection")
_SECRETS_TIMEOUT = 5.0  # seconds for which a call that was refused waits to learn of a new key
_SECRETS_PAUSE = 0.1  # seconds between the looks that calls cause


def _still_sending(runner: web.AppRunner) -> bool:
    """Whether a slow caller has yet to read the whole reply of a call that is over."""
    assert runner.server is not None
    return any(each.transport and each.transport.get_write_buffer_size() for each in runner.server.connections)


class Process:
    """A gateway process: it opens the stores, serves, follows changes of settings and policy, and drains."""

    def __init__(self, launch: Launch, source: Source, snapshot: Snapshot) -> None:
        self.launch = launch
        self.server = launch.server(snapshot.settings)
        self.data = DataDir(Path(self.server.data_dir))
        self.stopping = asyncio.Event()
        self._first = snapshot
        self._watcher = Watcher(source, snapshot.settings)
        self._upstreams = Upstreams()
        self._reloading = asyncio.Lock()
        self._unsaved = False  # the file's edits of policy have yet to reach the database
        self._next_look: asyncio.Task[None] | None = None  # at the secrets, for calls
        self._looked = 0.0
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, listener: socket.socket) -> None:
        """Serves on the listener until SIGTERM or SIGINT, and then drains."""
        capture_library_logs()
        tune(self._first.settings.store.sizes)
        loop = asyncio.get_running_loop()
        for stop in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(stop, self.stopping.set)
        services = await open_services(self._first, self.data.path, self._upstreams, self._reread_secrets)
        self.services = services
        try:
            self.policies = Policies(services, self._with_admin(self._first), self._adopt)
            await self.policies.refresh()
            await self._apply(self.policies.file)
            await self._upstreams.prepare(services.snapshot.every_model())
            await probes.follow(services)
            self._spawn(partial(repeat, self._follow, POLL_SECONDS))
            loop.add_signal_handler(signal.SIGHUP, lambda: self._spawn(self._reload))
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # one sent during start-up arrives now
            for job in (self.policies.keep_time, *periodic_jobs(services, self.server.workers)):
                self._spawn(partial(repeat, job, 1.0, first=0))
            self._spawn(partial(repeat, self._watch, LOOK_EVERY))
            self._spawn(collect_garbage)
            await self._serve(listener)
        finally:
            services.telemetry.flush()
            for task in self._tasks:
                task.cancel()
            await close_services(services, self._upstreams)

    def _with_admin(self, snapshot: Snapshot) -> SettingsFile:
        """The settings, with the generated admin if they name none."""
        if not snapshot.settings.admins:
            snapshot.admins[key_digest(self.data.admin_key())] = Admin(GENERATED_ADMIN)
        return SettingsFile(snapshot)

    async def _apply(self, file: SettingsFile) -> None:
        """Serves by the file, and saves its edits of policy as versions."""
        if not self.policies.stored.keys:
            is_open(file.snapshot, self.data, self.server.host)  # refuses the file before any of it is saved
        self.data.remember_applied(await apply_file(self.policies, file, self.data.applied()))
        self._unsaved = False

    def _adopt(self, snapshot: Snapshot) -> None:
        """Makes this the snapshot that new calls use."""
        written = self.policies.file.snapshot.agents  # some may belong to agents that await approval
        if written or self.policies.stored.ever_keyed:
            self.data.mark_closed()
        opened = False
        with suppress(SettingsError):  # off loopback, revoking the last key leaves it closed
            opened = not written and is_open(snapshot, self.data, self.server.host)
        self.services.health.follow(self.services.snapshot, snapshot)
        self.services.snapshot = snapshot
        follow_oidc(self.services, self.data)
        self.services.is_open = opened or self.launch.stays_open
        self._upstreams.keep_only(snapshot.providers, every_key(snapshot))
        self._spawn(partial(self._upstreams.prepare, snapshot.every_model()))  # a saved policy may name a new model

    async def _follow(self) -> None:
        """Takes up what other processes save. While the database is away, the last known policy serves."""
        try:
            await self.policies.refresh()
            if self._unsaved:
                async with self._reloading:
                    await self._apply(self.policies.file)
        except SettingsError as error:
            self._unsaved = False
            log.error("settings_refused", problem=str(error), action="the last good policy stays in use")

    async def _serve(self, listener: socket.socket) -> None:
        services = self.services
        runner = await open_runner(services, self.policies, self.server.idle_connection)
        accepting = Listener(listener, runner)
        accepting.start()
        gc.freeze()  # what start-up made lives for good
        log.info("listening", url=accepting.url, open=services.is_open, data_dir=str(self.data.path))
        await self.stopping.wait()

        log.info("draining", in_flight=len(services.in_flight))
        accepting.close()
        grace_ends = services.loop.time() + services.snapshot.settings.server.grace
        await drain(services)
        while _still_sending(runner) and services.loop.time() < grace_ends:
            await asyncio.sleep(0.05)
        await runner.cleanup()

    async def _watch(self) -> None:
        """Takes up changes to the files of secrets, and with `server.watch` to the settings file."""
        if self._watcher.is_idle:
            return
        await self._follow_secrets()
        if await asyncio.to_thread(self._watcher.is_edited):
            await self._reload()

    async def _reread_secrets(self) -> None:
        """Looks for new secrets, for a call. Calls share the next look, which goes on if they end."""
        if self._watcher.source.secrets:
            self._next_look = self._next_look or self._spawn(self._look_soon)
            await asyncio.wait([self._next_look], timeout=_SECRETS_TIMEOUT)

    async def _look_soon(self) -> None:
        await asyncio.sleep(self._looked + _SECRETS_PAUSE - monotonic())
        self._looked = monotonic()
        self._next_look = None
        await self._follow_secrets()

    async def _follow_secrets(self) -> None:
        """Serves by the settings in use, with the secrets that their files have now. It waits for no database."""
        async with self._reloading:
            for changed in await asyncio.to_thread(self._watcher.new_secrets):
                if source := self._watcher.with_secrets(changed):
                    files = list(map(str, changed))
                    try:
                        file = await self._compile(source)
                        await self.policies.use(file)
                    except SettingsError as error:
                        self._refused(error, files=files)
                        continue
                    self._unsaved = True  # for the audit trail
                    self._watcher.follow(source, file.settings)
                    log.info("secrets_reloaded", files=files, needs_restart=self._needs_restart(file))

    async def _reload(self) -> None:
        """Takes up the settings file as it is now. If that is refused, the last good one stays in use."""
        async with self._reloading:
            source = None
            try:
                source = await asyncio.to_thread(self.launch.read, self._watcher.source)
                file = await self._compile(source)
                try:
                    await self._apply(file)
                except GatewayError:  # a leaked key must be replaceable while the database is away
                    await self.policies.use(file)
                    self._unsaved = True
            except SettingsError as error:
                self._watcher.refused(source)
                self._refused(error)
                return
            self._watcher.follow(source, file.settings)
        self.services.telemetry.metrics.reloads.labels("ok").inc()
        log.info("settings_reloaded", needs_restart=self._needs_restart(file), policy_awaits_database=self._unsaved)

    async def _compile(self, source: Source) -> SettingsFile:
        """The settings, ready to serve by. Raises SettingsError."""
        snapshot = await asyncio.to_thread(load_source, source)
        self.launch.server(snapshot.settings)  # raises if they do not suit the flags
        await self._upstreams.prepare(snapshot.every_model())
        return await asyncio.to_thread(self._with_admin, snapshot)

    def _refused(self, error: SettingsError, **more: object) -> None:
        self.services.telemetry.metrics.reloads.labels("refused").inc()
        log.error("settings_refused", problem=str(error), action="the last good settings stay in use", **more)

    def _needs_restart(self, file: SettingsFile) -> list[str]:
        """The settings that have changed, and that a running process cannot take up."""
        server = self.launch.server(file.settings)
        waiting = [f"server.{name}" for name in NEEDS_RESTART if getattr(server, name) != getattr(self.server, name)]
        if file.settings.store != self._first.settings.store:
            waiting.append("store")
        return waiting

    def _spawn(self, job: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        task = asyncio.ensure_future(job())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
