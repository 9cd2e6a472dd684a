"""A call's connection: its reply is written without waiting, and a caller that stops reading is dropped."""

import asyncio
from collections.abc import Awaitable, Mapping
from http.client import responses as reasons
from typing import Any, cast

from aiohttp import hdrs, http, web
from aiohttp.helpers import rfc822_formatted_time
from multidict import CIMultiDict

from gateway.apis.limits import MAX_BYTES
from gateway.context import Response
from gateway.web.uploads import read_upload

ONE_WRITE = 32 * 1024  # a longer reply could fill the transport, and so be made to wait for its caller


class _Sent(web.StreamResponse):
    """Tells aiohttp that a reply went through the request's writer, which costs far less than a Response."""

    keep_alive = True

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: Any = b"") -> None:
        pass


class _SentLast(_Sent):
    keep_alive = False


_KEPT_ALIVE, _CLOSED = _Sent(), _SentLast()


class HttpConnection:
    def __init__(self, request: web.Request, caller_timeout: float) -> None:
        self.opened = False
        self._request = request
        self._writer = cast(http.StreamWriter, request.writer)
        self._caller_timeout = caller_timeout
        self._keep_alive = request.keep_alive

    def read(self) -> Awaitable[bytes]:
        return read_upload(self._request, MAX_BYTES, self._caller_timeout)

    async def open(self, headers: Mapping[str, str]) -> None:
        self.opened = True
        await self._begin(200, headers, None)
        self._writer.send_headers()

    async def _begin(self, status: int, headers: Mapping[str, str], length: int | None) -> None:
        head, old = CIMultiDict(headers), self._request.version < http.HttpVersion11
        head[hdrs.DATE] = rfc822_formatted_time()
        if length is not None:
            head[hdrs.CONTENT_LENGTH] = str(length)
        elif old:  # only closing can end its stream
            self._keep_alive = False
        else:
            head[hdrs.TRANSFER_ENCODING] = "chunked"
            self._writer.enable_chunking()
        if not (self._keep_alive and self._request.content.is_eof()) or hdrs.CONNECTION in head:
            self._keep_alive, head[hdrs.CONNECTION] = False, "close"
        elif old:
            head[hdrs.CONNECTION] = "keep-alive"
        await self._writer.write_headers(f"HTTP/1.1 {status} {reasons.get(status, '')}", head)

    def write(self, events: bytes) -> bool:
        """aiohttp's own `write` is a coroutine, and waking a task for each event costs more than relaying it."""
        protocol = self._request.protocol
        if protocol.transport is None or protocol.transport.is_closing():
            raise ConnectionResetError
        if events:
            protocol.transport.write(b"%x\r\n%b\r\n" % (len(events), events) if self._writer.chunked else events)
        return not protocol.writing_paused

    async def catch_up(self) -> None:
        """A caller that reads at all is waited for."""
        transport = self._request.transport
        while transport is not None and (waiting := transport.get_write_buffer_size()):
            try:
                async with asyncio.timeout(self._caller_timeout):
                    await self._writer.drain()
                return
            except TimeoutError:
                if transport.get_write_buffer_size() >= waiting:
                    transport.abort()
                    raise ConnectionResetError from None

    async def finish(self, outgoing: Response) -> web.StreamResponse:
        request, body = self._request, outgoing.body
        if not self.opened:
            await self._begin(outgoing.status, outgoing.headers, len(body))
            await asyncio.sleep(0)  # so that a turn's replies go out together, as its requests do
        if not self._keep_alive and "content-encoding" in request.headers:
            request.protocol.close()  # any rest of its body is read and dropped, not inflated
        transport = request.transport
        if transport and len(body) + transport.get_write_buffer_size() < ONE_WRITE and not outgoing.abort:
            await self._writer.write_eof(body)
        else:
            self._writer.send_headers()
            if not self.write(body):
                await self.catch_up()
            if outgoing.abort:
                return self.drop()
            self._writer.set_eof()
        return _KEPT_ALIVE if self._keep_alive else _CLOSED

    def drop(self) -> web.StreamResponse:
        self._request.protocol.force_close()
        return _CLOSED
