"""One HTTP/1.1 connection to a provider, and the reply that is arriving on it. httptools does the parsing.

The goal is to pass a reply on for as little work as possible, without holding much of it in memory, and to use a
connection again only if nothing of the last request or reply can still be on it. All that a socket read holds is
handed on as one piece, however many HTTP chunks it came in: that is most of why a stream costs so little.

A connection carries one reply at a time. Its `reply` and its transport say which state it is in:

    idle    -> busy     An HttpReply is made on it.
    idle    -> closed   It has been idle too long, the provider closes it, or bytes arrive that nobody asked for.
    busy    -> idle     The reply is closed, and all of these hold: it is ENDED, the provider allows keep-alive,
                        nothing has gone wrong since, reading is not paused, and the whole request has been sent.
    busy    -> closed   The reply is closed in any other case, what arrives is not HTTP, or the provider closes it.

A reply's state follows what has arrived, not what its reader has taken:

    HEAD    -> BODY     The headers of a final status are complete. A 1xx reply is passed over.
    HEAD    -> BROKEN   The connection is lost ("reset"), or what arrives is not HTTP ("not_http"). If it had been
                        idle, and is lost before a single byte comes, it was stale ("stale_connection").
    BODY    -> ENDED    The body is complete. One with neither a length nor chunks ends with a clean close.
    BODY    -> BROKEN   The connection is lost in any other way ("cut"), or the framing is wrong ("not_http").

ENDED and BROKEN are final. In both, the reader first gets all that arrived, and only then the end or the error. A
fault after ENDED costs the connection, but not the reply.

Flow control is apart from those states. Reading is paused when more than READ_AHEAD bytes wait for the reader, which
slows the provider, and is resumed when the reader next has to wait. If it has found no body in all those bytes, the
reply fails as "too_large". While the reader waits in `stream_to`, each piece goes straight to its sink, so nothing
builds up.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from typing import Self, cast

import httptools

from gateway.core.jsontext import Pieces
from gateway.upstream.http.encodings import Decoder, decoder_for
from gateway.upstream.interface import STALE, UpstreamError

READ_AHEAD = 256 * 1024  # what may wait for a slow caller before the provider is slowed too; it bounds headers as well
SENT_AT_ONCE = 256 * 1024  # in one turn of the loop, since a call that needs twenty turns waits for each
FULL_READ = 200_000  # after one, other calls get their turn: libuv would make 32 in a row
ROUND_TRIP = 1.0  # seconds; a stale connection is reset within one, so a later reset may follow work that is billed


class _ReplyState(Enum):
    """How much of a reply has arrived. The module's docstring has the transitions."""

    HEAD = auto()
    BODY = auto()
    ENDED = auto()
    BROKEN = auto()


# These are tested at every read, and a global is quicker to look up than a member of an Enum.
_HEAD = _ReplyState.HEAD
_BODY = _ReplyState.BODY
_ENDED = _ReplyState.ENDED
_BROKEN = _ReplyState.BROKEN
_ARRIVING = (_HEAD, _BODY)


class Connection(asyncio.Protocol):
    """A socket to a provider. It writes requests, and gives what it reads to the current reply."""

    transport: asyncio.Transport  # with TLS, if there is any
    tcp: asyncio.Transport  # reading is paused here, since a paused TLS layer drops what it holds when the peer closes

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.reply: HttpReply | None = None
        self.idle_since = 0.0  # when it was last released, if it ever was
        self.unsent: deque[bytes | memoryview] = deque()
        self._full = False  # the transport has asked for a pause in writing

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.tcp = cast(asyncio.Transport, transport)
        self.transport = self.tcp

    def send(self, pieces: Pieces) -> None:
        """Starts to write these bytes. Many take several turns of the loop."""
        self.unsent += pieces
        self._send()

    def _send(self) -> None:
        if self._full or self.transport.is_closing():
            return
        unsent = self.unsent
        part = []
        room = SENT_AT_ONCE
        while unsent and room:
            piece = unsent.popleft()
            if len(piece) > room:
                unsent.appendleft(memoryview(piece)[room:])
                piece = memoryview(piece)[:room]
            part.append(piece)
            room -= len(piece)
        self.transport.writelines(part)
        if unsent:
            self.loop.call_soon(self._send)

    def pause_writing(self) -> None:
        """Stops writing to a slow provider, since TLS would keep an encrypted copy of all that is written."""
        self._full = True

    def resume_writing(self) -> None:
        self._full = False
        if self.unsent:
            self.loop.call_soon(self._send)

    def data_received(self, data: bytes) -> None:
        if self.reply is None:
            self.transport.abort()
        else:
            self.reply.receive(data)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.reply is not None:
            self.reply.connection_lost(cleanly=exc is None)


class HttpReply:
    """The reply to one request.

    `release` takes the connection back if it can be used again, and `on_stale` is called if it proves stale.

    The connection calls `receive` and `connection_lost`, the parser calls the `on_` methods, and the other public
    methods are the reader's.
    """

    def __init__(
        self, connection: Connection, release: Callable[[Connection], None], on_stale: Callable[[], None]
    ) -> None:
        self.status = 0  # until the headers are complete
        self.headers: dict[str, str] = {}
        self._connection = connection
        self._release = release
        self._on_stale = on_stale
        self._began = connection.loop.time()
        self._state = _HEAD
        self._fault: UpstreamError | None = None  # once it is BROKEN
        self._keep_alive = False
        self._paused = False
        self._unread = 0  # bytes received since the reader last got any of the body
        self._waiter: asyncio.Future[bool] | None = None  # False if the sink said to stop
        self._sink: Callable[[bytes], bool] | None = None
        self._decoder: Decoder | None = None
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        connection.reply = self

    @property
    def is_sending(self) -> bool:
        return bool(self._connection.unsent or self._connection.transport.get_write_buffer_size())

    async def opened(self) -> Self:
        """Waits for the status and headers."""
        while not self.status:
            await self._next_arrival()
        return self

    async def read(self) -> bytes:
        """Returns what has arrived of the body, waiting for at least one byte, or b"" at a clean end."""
        while True:
            piece = self._take_body()
            if piece or self._state is _ENDED:
                return piece
            await self._next_arrival()

    async def stream_to(self, sink: Callable[[bytes], bool]) -> bool:
        """Gives the body to `sink` for as long as it returns True. Returns True at a clean end.

        While this waits, `receive` calls the sink itself, so a stream flows without its task being woken.
        """
        while True:
            while self._pieces or self._decoder:
                piece = self._take_body()
                if not piece:
                    break
                if not sink(piece):
                    return False
                if self._decoder:  # which may have much more, with no need to wait for it
                    await asyncio.sleep(0)
            if self._state is _ENDED:
                return True
            self._sink = sink
            try:
                if not await self._next_arrival():
                    return False
            finally:
                self._sink = None

    def close(self) -> None:
        """Releases the connection if it can be used again, and drops it if not."""
        connection = self._connection
        if connection.reply is not self:
            return
        connection.reply = None
        self._parser = None  # it refers back to this reply
        self._waiter = None
        if self._keep_alive and not (self._paused or self.is_sending):
            self._release(connection)
        else:
            connection.transport.abort()

    def receive(self, data: bytes) -> None:
        """Parses one socket read, and gives its body to the sink or wakes the reader."""
        assert self._parser is not None
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(UpstreamError("not_http"))
            self._connection.transport.abort()
        self._unread += len(data)
        if self._sink is not None and self._pieces and self._decoder is None and self._state is _BODY:
            self._deliver_now(self._sink)
            if len(data) > FULL_READ:
                self._connection.tcp.pause_reading()
                self._connection.loop.call_soon(self._resume_after_turn)
            return
        if self._unread > READ_AHEAD and self._state in _ARRIVING and not self._paused:
            self._paused = True
            self._connection.tcp.pause_reading()
        self._wake()

    def connection_lost(self, *, cleanly: bool) -> None:
        """Ends a body that runs until the connection closes, and breaks any other that is incomplete."""
        framed = "content-length" in self.headers or "transfer-encoding" in self.headers
        if self._state is _BODY and cleanly and not framed:
            self._state = _ENDED
        elif self._state is _HEAD and not self._unread and self._connection.idle_since:
            late = self._connection.loop.time() - self._began > ROUND_TRIP
            self._fail(UpstreamError(STALE, sent=late, local=True))
            self._on_stale()
        else:
            self._fail(UpstreamError("cut" if self.status else "reset"))
        self._wake()

    def on_header(self, name: bytes, value: bytes) -> None:
        field = name.decode("latin-1").lower()
        text = value.decode("latin-1")
        if field == "content-encoding" and field in self.headers:  # a list may come a line at a time
            text = f"{self.headers[field]},{text}"
        self.headers[field] = text

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        if self.status:
            raise ValueError("a second reply to one request")
        status = self._parser.get_status_code()
        if status >= 200:
            self.status = status
            self._state = _BODY
            if "content-encoding" in self.headers:
                self._decoder = decoder_for(self.headers["content-encoding"].encode("latin-1"))

    def on_message_complete(self) -> None:
        assert self._parser is not None
        if self._state is _BODY:  # a 1xx reply is complete too
            self._state = _ENDED
            self._keep_alive = self._parser.should_keep_alive()

    def _fail(self, fault: UpstreamError) -> None:
        """Rules out using the connection again, and breaks the reply if it is still arriving."""
        self._keep_alive = False
        if self._state in _ARRIVING:
            self._state = _BROKEN
            self._fault = fault

    def _take_body(self) -> bytes:
        """Removes and returns what has arrived of the body, decompressed."""
        data = b"".join(self._pieces)
        self._pieces.clear()
        if self._decoder is not None:
            data = self._decoder.read(data)
        if data:
            self._unread = 0
        return data

    def _deliver_now(self, sink: Callable[[bytes], bool]) -> None:
        """Calls the sink for the waiting reader, which is woken only if the sink says to stop or raises."""
        if self._waiter is not None and not self._waiter.done():
            try:
                if not sink(self._take_body()):
                    self._waiter.set_result(False)
            except Exception as error:
                self._waiter.set_exception(error)

    def _resume_after_turn(self) -> None:
        if not (self._paused or self._connection.tcp.is_closing()):
            self._connection.tcp.resume_reading()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(True)

    def _next_arrival(self) -> asyncio.Future[bool]:
        """A future for the reader to wait on. Raises UpstreamError if there is nothing more to wait for."""
        if self._fault is not None:
            raise self._fault
        if self._paused:
            if self._unread:
                raise UpstreamError("too_large")  # over READ_AHEAD bytes, and none of them body
            self._paused = False
            self._connection.tcp.resume_reading()
        self._waiter = self._connection.loop.create_future()
        return self._waiter
