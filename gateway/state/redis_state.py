"""State for many processes. `?namespace=name` in the URL keeps gateways that share one Redis apart."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from importlib.resources import files
from itertools import islice
from math import ceil
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis

from gateway.core.errors import StoreUnavailable
from gateway.core.shares import FairDict, TenantSemaphore, current_tenant
from gateway.settings.problems import SettingsError
from gateway.settings.server import TableSizes
from gateway.state.interface import Table, unavailable
from gateway.state.redis_counters import TIMEOUT, RedisCounters

ENTRY_OVERHEAD = 580  # bytes that an entry takes in Redis besides its key and value, with table.lua's bookkeeping
_TABLE_SCRIPT = files(__package__).joinpath("table.lua").read_bytes()
_CONNECTIONS = 32
_MOST_WAITING = 10_000  # entries of one table that `put_soon` has yet to send
_SENT_AT_ONCE = 200
_SENT_AHEAD_FROM = 64 * 1024  # bytes of a value
_SENT_AHEAD_FOR = 60  # seconds after which one that was never moved into its table is gone
_BUSY_FROM = 3  # calls of `put_soon` for one batch
_BUSY_PAUSE = 0.01  # seconds. A round trip costs as much as a small call, so a busy process gathers more for each


class _Entry(NamedTuple):
    """An entry, as table.lua takes it."""

    key: str
    value: bytes
    tenant: str


class _Command(NamedTuple):
    """A command that waits to be sent with others."""

    words: tuple[Any, ...]
    reply: asyncio.Future[Any]  # its result is an exception if the command failed


def read_url(url: str) -> tuple[BlockingConnectionPool, str]:
    """The pool and the namespace that `store.redis` names. It connects to nothing. Raises SettingsError."""
    address, _, query = url.partition("?")
    options = dict(parse_qsl(query))
    namespace = options.pop("namespace", "gateway")
    try:
        # The timeouts are ours. With its own, redis-py on Python 3.11 can swallow a caller's hang-up.
        pool = BlockingConnectionPool.from_url(
            f"{address}?{urlencode(options)}", max_connections=_CONNECTIONS, socket_timeout=None
        )
        pool.make_connection()  # type: ignore[no-untyped-call]  # which refuses unknown options
    except (ValueError, TypeError):
        problem = "must look like redis://:password@host:6379/0, with only options that redis-py knows."
        raise SettingsError(("store", "redis"), problem) from None
    return pool, namespace


class RedisState:
    """A State in Redis: a pool of connections for the tables, and one of its own for the counters."""

    def __init__(self, url: str, sizes: TableSizes | None = None) -> None:
        self.sizes = sizes or TableSizes()
        pool, self._namespace = read_url(url)
        self.counters = RedisCounters(pool.make_connection(), self._namespace)  # type: ignore[no-untyped-call]
        self.client = Redis.from_pool(pool)
        self._tables: dict[str, RedisTable] = {}
        self._probe: asyncio.Task[None] | None = None
        self._turns = TenantSemaphore(_CONNECTIONS * 3 // 4)
        self._gathered: list[_Command] = []
        self._senders: set[asyncio.Task[None]] = set()

    def table(self, name: str, *, ttl: float, max_bytes: int) -> Table:
        return self._tables.setdefault(name, RedisTable(self, f"{self._namespace}:table:{name}", ttl, max_bytes))

    async def ping(self) -> bool:
        with suppress(StoreUnavailable):
            return bool(await self.ask(self.client.ping))
        return False

    async def close(self) -> None:
        await asyncio.gather(self.counters.close(), *(table.sent() for table in self._tables.values()), *self._senders)
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        with suppress(RedisError, OSError):
            await self.client.aclose()

    async def ask(self, command: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        """Runs a Redis command, or raises StoreUnavailable.

        Once Redis has been silent, calls are refused at once, and only a probe waits for it. The wait for a turn is
        not timed, or one tenant's burst would pass for such a silence.
        """
        async with self._turns.take(current_tenant.get()):
            if self._probe:
                raise unavailable()
            try:
                async with asyncio.timeout(TIMEOUT):
                    return await command(*arguments)
            except (RedisError, OSError) as error:
                if isinstance(error, TimeoutError) and not self._probe:
                    self._probe = asyncio.create_task(self._await_return())
                raise unavailable() from error

    async def ask_with_others(self, *words: Any) -> Any:
        """Like `ask`, in one round trip with the other commands of this turn of the loop. It is for small ones."""
        async with self._turns.take(current_tenant.get()):
            if not self._gathered:
                sender = asyncio.create_task(self._send_gathered(), context=Context())  # as no one tenant's work
                self._senders.add(sender)
                sender.add_done_callback(self._senders.discard)
            command = _Command(words, asyncio.get_running_loop().create_future())
            self._gathered.append(command)
            reply = await command.reply
        if isinstance(reply, Exception):
            raise unavailable() from reply
        return reply

    async def _send_gathered(self) -> None:
        commands = self._gathered
        self._gathered = []
        pipeline = self.client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command.words)
        try:
            replies = await self.ask(partial(pipeline.execute, raise_on_error=False))
        except Exception as error:  # whatever it is, those who wait must be answered
            replies = [error] * len(commands)
        for command, reply in zip(commands, replies, strict=True):
            if not command.reply.cancelled():
                command.reply.set_result(reply)

    async def _await_return(self) -> None:
        with suppress(RedisError, OSError):  # whatever silenced one connection has likely silenced the idle ones
            await self.client.connection_pool.disconnect(inuse_connections=False)
        while True:
            with suppress(RedisError, OSError):
                async with asyncio.timeout(TIMEOUT):
                    await self.client.ping()
                self._probe = None
                return
            await asyncio.sleep(0.1)


class RedisTable:
    """A Table in Redis. Every change goes through table.lua, which keeps it to its size."""

    def __init__(self, state: RedisState, name: str, ttl: float, max_bytes: int) -> None:
        self._state = state
        self._name = name
        self._ttl = ttl
        self._max_bytes = max_bytes
        self._waiting: FairDict[str, _Entry] = FairDict(_MOST_WAITING)  # what `put_soon` has yet to send
        self._puts = 0  # since the last batch. Those of one key make only one entry
        self._sender: asyncio.Task[None] | None = None

    async def get(self, key: str) -> bytes | None:
        waiting = self._waiting.get(key)
        if waiting is not None:
            return waiting.value
        value: bytes | None = await self._state.ask(self._state.client.get, _bytes(f"{self._name}:value:{key}"))
        return value

    async def put(self, key: str, value: bytes, ttl: float | None = None, *, tenant: str = "") -> None:
        await self._change_in_turn("put", _Entry(key, value, tenant), self._ttl if ttl is None else ttl)

    async def claim(self, key: str, value: bytes, ttl: float, *, tenant: str = "") -> bytes | None:
        return await self._change_in_turn("claim", _Entry(key, value, tenant), ttl)

    async def delete(self, key: str) -> None:
        await self._change_in_turn("delete", _Entry(key, b"", ""), self._ttl)

    async def erase(self, tenant: str | None, matches: Callable[[bytes], bool], tail: int) -> None:
        await self.sent()
        client = self._state.client
        if tenant is None:
            tenants = await self._state.ask(client.zrange, f"{self._name}:shares", 0, -1)
        else:
            tenants = [_bytes(tenant)]
        for each in tenants:
            order = _bytes(f"{self._name}:order:") + each
            cursor = None
            while cursor != 0:
                cursor, scored = await self._state.ask(client.zscan, order, cursor or 0, None, _SENT_AT_ONCE)
                await self._erase_among([key.decode(errors="surrogatepass") for key, _ in scored], matches, tail)

    async def has_evicted(self, tenant: str) -> bool:
        return bool(await self._state.ask_with_others("EXISTS", _bytes(f"{self._name}:evicted:{tenant}")))

    def put_soon(self, key: str, value: bytes, *, tenant: str = "") -> None:
        self._waiting.put(tenant, key, _Entry(key, value, tenant))
        self._puts += 1
        if self._sender is None:
            self._sender = asyncio.create_task(self._send(), context=Context())  # as no one tenant's work

    async def sent(self) -> None:
        """Waits until everything given to `put_soon` has been sent, or dropped."""
        if self._sender:
            await asyncio.wait([self._sender])

    async def _erase_among(self, keys: list[str], matches: Callable[[bytes], bool], tail: int) -> None:
        reading = self._state.client.pipeline(transaction=False)
        for key in keys:
            reading.getrange(_bytes(f"{self._name}:value:{key}"), -tail, -1)
        tails = await self._state.ask(reading.execute)
        if found := [_Entry(key, b"", "") for key, end in zip(keys, tails, strict=True) if matches(end)]:
            await self._change("delete", found, self._ttl)

    async def _change_in_turn(self, action: str, entry: _Entry, ttl: float) -> bytes | None:
        """Changes one key, after any earlier `put_soon` of it."""
        if entry.key in self._waiting:
            await self.sent()
        return await self._change(action, [entry], ttl)

    async def _change(self, action: str, entries: list[_Entry], ttl: float) -> bytes | None:
        parts: list[bytes] = []
        for key, value, tenant in entries:
            if len(value) < _SENT_AHEAD_FROM:
                parts += (_bytes(key), value, _bytes(tenant), b"")
            else:
                parts += (_bytes(key), b"", _bytes(tenant), await self._send_ahead(value))
        ttl_ms = max(ceil(ttl * 1000), 1)
        arguments = [action, self._max_bytes, ENTRY_OVERHEAD, ttl_ms, *parts]
        present: bytes | None = await self._state.ask_with_others("EVAL", _TABLE_SCRIPT, 1, self._name, *arguments)
        return present

    async def _send_ahead(self, value: bytes) -> bytes:
        """Sets a large value under a passing key, which it returns.

        Lua hashes and copies its arguments, which for a few megabytes holds up all of Redis for tens of milliseconds.
        """
        key = _bytes(f"{self._name}:ahead:{secrets.token_hex(8)}")
        await self._state.ask(self._state.client.set, key, value, _SENT_AHEAD_FOR)
        return key

    async def _send(self) -> None:
        while self._waiting:
            batch = list(islice(self._waiting.values(), _SENT_AT_ONCE))
            is_busy = self._puts >= _BUSY_FROM
            self._puts = 0
            with suppress(StoreUnavailable):
                await self._change("put", batch, self._ttl)
            for entry in batch:
                if self._waiting.get(entry.key) is entry:
                    self._waiting.pop(entry.key)
            if is_busy and len(batch) < _SENT_AT_ONCE:
                await asyncio.sleep(_BUSY_PAUSE)
        self._sender = None


def _bytes(key: str) -> bytes:
    return key.encode(errors="surrogatepass")
