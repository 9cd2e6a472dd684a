"""The two ways round aiohttp's public interface, which model calls take and nothing else does.

- `skip_router` hands a call straight to its handler. The router adds 6% to a small call.
- `HttpConnection` writes through the request's own writer. A `Response` adds 8% to a small call, and a
  `StreamResponse`, whose `write` must be awaited, adds 19% to a stream whose events come one at a time.

Both lean on aiohttp's internals, so `pyproject.toml` bounds its version, and `tests/web/test_fast_path.py` fails when
they move.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http.client import responses as reasons
from typing import Any, cast

from aiohttp import hdrs, http, web
from aiohttp.helpers import rfc822_formatted_time
from multidict import CIMultiDict

from gateway.apis.limits import MAX_BYTES
from gateway.context import Response
from gateway.core.stepping import give_way
from gateway.room import Seat
from gateway.web.uploads import read_upload

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

ONE_WRITE = 32 * 1024  # a longer reply could fill the transport, and so be made to wait for its caller


def skip_router(server: web.Server, handlers: Mapping[str, Handler]) -> None:
    """Has plain POSTs to these paths go straight to their handlers."""
    routed = server.request_handler

    def dispatch(request: Any) -> Awaitable[web.StreamResponse]:
        handler = handlers.get(request.raw_path.partition("?")[0])
        if handler is None or request.method != "POST" or "expect" in request.headers:
            return routed(request)
        return handler(request)

    server.request_handler = dispatch


class _Sent(web.StreamResponse):
    """What a handler returns to tell aiohttp that its reply has been written already."""

    keep_alive = True

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: Any = b"") -> None:
        pass


class _SentLast(_Sent):
    keep_alive = False


_KEPT_ALIVE = _Sent()
_CLOSED = _SentLast()


class HttpConnection:
    """A call's `Connection`. Its reply is written without waiting, and a caller that stops reading is dropped."""

    def __init__(self, request: web.Request, caller_timeout: float) -> None:
        self.opened = False
        self.edit: Callable[[bytes], bytes] | None = None  # for a whole reply, or whole events
        self._request = request
        self._protocol = request.protocol
        self._writer = cast(http.StreamWriter, request.writer)
        self._caller_timeout = caller_timeout
        self._keep_alive = request.keep_alive

    def read(self, seat: Seat) -> Awaitable[bytes]:
        return read_upload(self._request, seat, MAX_BYTES, self._caller_timeout)

    async def open(self, headers: Mapping[str, str]) -> None:
        self.opened = True
        await self._write_head(200, headers, None)
        self._writer.send_headers()

    def write(self, events: bytes) -> bool:
        if self.edit is not None:
            events = self.edit(events)
        transport = self._protocol.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError
        if not self._writer.chunked:
            transport.write(events)
        elif len(events) > ONE_WRITE:  # not worth a copy
            transport.writelines((b"%x\r\n" % len(events), events, b"\r\n"))
        elif events:
            transport.write(b"%x\r\n%b\r\n" % (len(events), events))
        return not self._protocol.writing_paused

    async def catch_up(self) -> None:
        transport = self._request.transport
        while transport is not None and (waiting := transport.get_write_buffer_size()):
            try:
                async with asyncio.timeout(self._caller_timeout):
                    await self._writer.drain()
                return
            except TimeoutError:
                if transport.get_write_buffer_size() >= waiting:  # a caller that reads at all is waited for
                    transport.abort()
                    raise ConnectionResetError from None

    async def finish(self, response: Response) -> web.StreamResponse:
        """Sends a whole reply or the last of a stream, and returns what the handler must."""
        request = self._request
        body = response.body
        if self.edit is not None:
            body = self.edit(body)
            self.edit = None  # or `write` would edit it again
        if not request.content.is_eof():
            request.task.add_done_callback(_release_cancellation)
        if not self.opened:
            await self._write_head(response.status, response.headers, len(body))
            await give_way()  # so that a turn's replies go out together, as its requests did
        transport = request.transport
        if transport and len(body) + transport.get_write_buffer_size() < ONE_WRITE and not response.abort:
            await self._writer.write_eof(body)
        else:
            self._writer.send_headers()
            if not self.write(body):
                await self.catch_up()
            if response.abort:
                return self.drop()
            self._writer.set_eof()
        return _KEPT_ALIVE if self._keep_alive else _CLOSED

    def drop(self) -> web.StreamResponse:
        """Closes the connection without ending the reply, and returns what the handler must."""
        self._protocol.force_close()
        return _CLOSED

    def _write_head(self, status: int, headers: Mapping[str, str], length: int | None) -> Awaitable[None]:
        """Gives the writer a reply's head, which it holds until the body or `send_headers`."""
        head = CIMultiDict(headers)
        head[hdrs.DATE] = rfc822_formatted_time()
        is_http_1_0 = self._request.version < http.HttpVersion11
        if length is not None:
            head[hdrs.CONTENT_LENGTH] = str(length)
        elif is_http_1_0:  # only closing can end its stream
            self._keep_alive = False
        else:
            head[hdrs.TRANSFER_ENCODING] = "chunked"
            self._writer.enable_chunking()
        if not (self._keep_alive and self._request.content.is_eof()) or hdrs.CONNECTION in head:
            self._keep_alive = False
            head[hdrs.CONNECTION] = "close"
        elif is_http_1_0:
            head[hdrs.CONNECTION] = "keep-alive"
        return self._writer.write_headers(f"HTTP/1.1 {status} {reasons.get(status, '')}", head)


def _release_cancellation(task: asyncio.Task[None]) -> None:
    """Frees a connection whose caller left before the end of its body.

    aiohttp leaves its task in a cycle with the cancellation, and a flood of those would make for long collections.
    """
    with suppress(asyncio.CancelledError):
        task.exception()
