"""Providers that are called over plain HTTP, which is nearly all of them. It never retries or follows a redirect."""

import asyncio
import socket
import ssl
from base64 import b64encode
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cache, lru_cache, partial

from aiohappyeyeballs import start_connection
from msgspec import Struct
from yarl import URL

from gateway.core.jsontext import Pieces
from gateway.upstream.http.connection import Connection, HttpReply
from gateway.upstream.interface import UpstreamError, UpstreamRequest

# How long a connection is kept, by whether it has TLS: under uvicorn's 5 s, which vLLM runs on, and under the 60 s of
# most load balancers. One that the server closed just as we sent would count as a failed attempt.
IDLE_SECONDS = {False: 4.0, True: 50.0}


class _Origin(Struct, frozen=True):
    host: str
    port: int
    tls: bool
    proxy: URL | None


@lru_cache(maxsize=4096)
def _target(address: str | URL, proxy_address: str | None) -> tuple[_Origin, str, str]:
    """Where to connect, how a request starts, and its usual Host header."""
    url, proxy = URL(address), URL(proxy_address) if proxy_address else None
    origin = _Origin(url.raw_host or "", url.port or 0, url.scheme == "https", proxy)
    head, host = _basic("authorization", url), f"host: {url.host_port_subcomponent}\r\n"
    if proxy is None or origin.tls:
        return origin, f"POST {url.raw_path_qs} HTTP/1.1\r\n{head}", host
    return origin, f"POST {url.with_user(None)} HTTP/1.1\r\n{head}{_basic('proxy-authorization', proxy)}", host


def _basic(header: str, url: URL) -> str:
    credentials = f"{url.user}:{url.password or ''}"
    return f"{header}: Basic {b64encode(credentials.encode()).decode()}\r\n" if url.user else ""


_tls = cache(ssl.create_default_context)


class HttpClient:
    def __init__(self) -> None:
        self._idle: defaultdict[_Origin, deque[Connection]] = defaultdict(deque)
        self._sweep: asyncio.TimerHandle | None = None

    async def send(self, dispatch: UpstreamRequest) -> HttpReply:
        origin, start, host = _target(dispatch.url, dispatch.model.provider.proxy)
        fields = "".join([f"{name}: {value}\r\n" for name, value in dispatch.headers.items()])
        if fields.count("\n") != len(dispatch.headers):
            raise UpstreamError("bad_header", sent=False)
        if (connection := self._take(origin)) is None:
            dispatch.connecting = True
            connection = await _connect(origin, dispatch.connect_timeout)
            dispatch.connecting = False
        length = sum(map(len, dispatch.body))
        head = f"{start}{'' if 'host' in dispatch.headers else host}{fields}content-length: {length}\r\n\r\n"
        return await _ask(connection, head, dispatch.body, partial(self._put, origin))

    async def close(self) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        for idle in self._idle.values():
            while idle:
                idle.pop().transport.abort()

    def _take(self, origin: _Origin) -> Connection | None:
        idle = self._idle[origin]
        while idle:
            connection = idle.pop()
            if not connection.transport.is_closing():
                return connection
        return None

    def _put(self, origin: _Origin, connection: Connection) -> None:
        connection.idle_since = connection.loop.time()
        self._idle[origin].append(connection)
        if self._sweep is None:
            self._sweep = connection.loop.call_later(0.5, self._close_stale, connection.loop)

    def _close_stale(self, loop: asyncio.AbstractEventLoop) -> None:
        for origin, idle in self._idle.items():
            while idle and loop.time() - idle[0].idle_since > IDLE_SECONDS[origin.tls]:
                idle.popleft().transport.abort()
        self._sweep = loop.call_later(0.5, self._close_stale, loop) if any(self._idle.values()) else None


async def _ask(connection: Connection, head: str, body: Pieces, release: Callable[[Connection], None]) -> HttpReply:
    reply = HttpReply(connection, release)
    try:
        if connection.transport.is_closing():
            raise UpstreamError("reset", sent=False)
        connection.send_soon([head.encode(), *body])
        await reply.begun()
    except BaseException:
        reply.close()
        raise
    return reply


async def _connect(origin: _Origin, timeout: float) -> Connection:
    proxy, connection = origin.proxy, None
    try:
        async with asyncio.timeout(timeout):
            if proxy is None:
                connection = await _open(origin.host, origin.port)
            else:
                connection = await _open(proxy.raw_host or "", proxy.port or 0)
                await _pass_through(connection, proxy, origin)
            if origin.tls:
                await _secure(connection, origin.host)
            return connection
    except BaseException as error:
        if connection is not None:
            connection.tcp.abort()
        if isinstance(error, OSError | UpstreamError):
            raise _not_connected(error) from None
        raise


async def _open(host: str, port: int) -> Connection:
    loop = asyncio.get_running_loop()
    addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    connected = await start_connection(addresses, happy_eyeballs_delay=0.25, loop=loop)
    return (await loop.create_connection(Connection, sock=connected))[1]


async def _pass_through(connection: Connection, proxy: URL, origin: _Origin) -> None:
    if proxy.scheme == "https":
        await _secure(connection, proxy.raw_host or "")
    if origin.tls:
        authority = URL.build(scheme="tcp", host=origin.host, port=origin.port).host_port_subcomponent
        head = f"CONNECT {authority} HTTP/1.1\r\nhost: {authority}\r\n{_basic('proxy-authorization', proxy)}\r\n"
        if (await _ask(connection, head, [], lambda _: None)).status != 200:
            raise UpstreamError("proxy")
        connection.reply = None


async def _secure(connection: Connection, host: str) -> None:
    secured = await connection.loop.start_tls(connection.transport, connection, _tls(), server_hostname=host)
    assert secured is not None
    connection.transport = secured


def _not_connected(error: Exception) -> UpstreamError:
    causes = {TimeoutError: "connect", UpstreamError: "proxy", ssl.SSLError: "tls", socket.gaierror: "dns"}
    detail = next((word for kind, word in causes.items() if isinstance(error, kind)), "refused")
    return UpstreamError(detail, sent=False, timed_out=detail == "connect")
