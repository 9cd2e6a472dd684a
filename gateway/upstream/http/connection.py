"""One HTTP/1.1 connection to a provider, and the reply that is arriving on it. httptools does the parsing.

All that a socket read holds is handed on as one piece, however many HTTP chunks it came in: that is most of why a
stream costs so little.
"""

import asyncio
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import cast

import httptools

from gateway.core.jsontext import Pieces
from gateway.upstream.interface import UpstreamError

READ_AHEAD = 256 * 1024  # what may wait for a slow caller before the provider is slowed too; it bounds headers as well
SENT_AT_ONCE = 1024 * 1024  # in one turn of the loop, since encrypting more would hold up other calls
FULL_READ = 200_000  # after one, other calls get their turn: libuv would make 32 in a row
_GZIP = 16 + zlib.MAX_WBITS


class Connection(asyncio.Protocol):
    transport: asyncio.Transport  # with TLS, if there is any
    tcp: asyncio.Transport  # reading is paused here, since a paused TLS layer drops what it holds when the peer closes

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.reply: HttpReply | None = None
        self.idle_since = 0.0
        self.unsent: deque[bytes | memoryview] = deque()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = self.tcp = cast(asyncio.Transport, transport)

    def send_soon(self, pieces: Pieces) -> None:
        """A turn's writes then go out together, and wake a receiver on this machine once, not each time."""
        self.unsent += pieces
        self.loop.call_soon(self._send)

    def _send(self) -> None:
        if self.transport.is_closing():
            return
        unsent, part, room = self.unsent, [], SENT_AT_ONCE
        while unsent and room:
            if len(piece := unsent.popleft()) > room:
                unsent.appendleft(memoryview(piece)[room:])
                piece = memoryview(piece)[:room]
            part.append(piece)
            room -= len(piece)
        self.transport.writelines(part)
        if unsent:
            self.loop.call_soon(self._send)

    def data_received(self, data: bytes) -> None:
        if self.reply is None:
            self.transport.abort()
        else:
            self.reply.receive(data)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.reply is not None:
            self.reply.lose(cleanly=exc is None)


class HttpReply:
    """`release` takes the connection back once the reply has been read to its end."""

    def __init__(self, connection: Connection, release: Callable[[Connection], None]) -> None:
        self._connection, self._release = connection, release
        self.status = self._unread = 0
        self._ended = self._framed = self._reusable = self._paused = False
        self._broken = ""
        self._waiter: asyncio.Future[bool] | None = None  # False if the sink said to stop
        self._sink: Callable[[bytes], bool] | None = None
        self._inflater: zlib._Decompress | None = None
        self._fields: dict[bytes, bytes] = {}
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        connection.reply = self

    @cached_property
    def headers(self) -> Mapping[str, str]:
        return {name.decode("latin-1"): value.decode("latin-1") for name, value in self._fields.items()}

    async def begun(self) -> None:
        while not self.status:
            await self._next_arrival()

    async def read(self) -> bytes:
        while not ((piece := self._arrived()) or self._ended):
            await self._next_arrival()
        return piece

    async def stream_to(self, sink: Callable[[bytes], bool]) -> bool:
        """While this waits, `receive` calls the sink itself, so a stream flows without its task being woken."""
        while True:
            while (self._pieces or self._inflater) and (piece := self._arrived()):
                if not sink(piece):
                    return False
                if self._inflater:  # which may have much more, with no need to wait for it
                    await asyncio.sleep(0)
            if self._ended:
                return True
            self._sink = sink
            try:
                if not await self._next_arrival():
                    return False
            finally:
                self._sink = None

    def close(self) -> None:
        connection = self._connection
        if connection.reply is self:
            connection.reply = self._parser = self._waiter = None
            sending = connection.unsent or connection.transport.get_write_buffer_size()
            if self._reusable and not (self._paused or sending):
                self._release(connection)
            else:
                connection.transport.abort()

    def receive(self, data: bytes) -> None:
        assert self._parser is not None
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._broken, self._reusable = "not_http", False
            self._connection.transport.abort()
        self._unread += len(data)
        if self._sink is not None and self._pieces and self._inflater is None and not (self._ended or self._broken):
            self._deliver_now(self._sink)
            if len(data) > FULL_READ:
                self._connection.tcp.pause_reading()
                self._connection.loop.call_soon(self._read_on)
            return
        if self._unread > READ_AHEAD and not (self._ended or self._broken or self._paused):
            self._paused = True
            self._connection.tcp.pause_reading()
        self._wake()

    def lose(self, *, cleanly: bool) -> None:
        self._reusable = False
        if cleanly and self.status and not (self._framed or self._broken):
            self._ended = True
        self._broken = self._broken or ("cut" if self.status else "reset")
        self._wake()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields[name.lower()] = value

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        if self.status:
            raise ValueError("a second reply to one request")
        if (status := self._parser.get_status_code()) >= 200:
            self.status, fields = status, self._fields
            self._framed = b"content-length" in fields or b"transfer-encoding" in fields
            if fields.get(b"content-encoding") == b"gzip":
                self._inflater = zlib.decompressobj(_GZIP)

    def on_message_complete(self) -> None:
        assert self._parser is not None
        self._ended = self.status > 0
        self._reusable = self._ended and self._parser.should_keep_alive()

    def _arrived(self) -> bytes:
        data = b"".join(self._pieces)
        self._pieces.clear()
        if self._inflater is not None:
            data = self._inflate(self._inflater, data)
        if data:
            self._unread = 0
        return data

    def _deliver_now(self, sink: Callable[[bytes], bool]) -> None:
        """The waiter is in no variable here, or it and an error's traceback would keep each other in memory."""
        if self._waiter is not None and not self._waiter.done():
            try:
                if not sink(self._arrived()):
                    self._waiter.set_result(False)
            except Exception as error:
                self._waiter.set_exception(error)

    def _read_on(self) -> None:
        if not (self._paused or self._connection.tcp.is_closing()):
            self._connection.tcp.resume_reading()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(True)

    def _next_arrival(self) -> asyncio.Future[bool]:
        if self._broken:
            raise UpstreamError(self._broken)
        if self._paused:
            if self._unread:
                raise UpstreamError("too_large")  # all that, and none of it body
            self._paused = False
            self._connection.tcp.resume_reading()
        self._waiter = self._connection.loop.create_future()
        return self._waiter

    def _inflate(self, inflater: "zlib._Decompress", data: bytes) -> bytes:
        while True:
            if inflater.eof:  # some servers start a new member at each flush
                data, inflater = inflater.unused_data + data, zlib.decompressobj(_GZIP)
            try:
                self._inflater, plain = inflater, inflater.decompress(inflater.unconsumed_tail + data, READ_AHEAD)
            except zlib.error:
                raise UpstreamError("bad_gzip") from None
            if plain or not inflater.unused_data:
                return plain
            data = b""
