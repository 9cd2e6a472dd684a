"""A call's connection: reads its body within limits, and writes its reply without waiting for a slow reader."""

import asyncio
from collections.abc import Mapping
from http.client import responses as reasons
from typing import Any, cast

from aiohttp import hdrs, http, web
from aiohttp.helpers import rfc822_formatted_time
from multidict import CIMultiDict

from gateway.core.failure import Refusal
from gateway.proxy.exchange import Outgoing
from gateway.wire.body import MAX_BYTES
from gateway.wire.outline import LARGE

MIN_UPLOAD_RATE = 32 * 1024  # bytes a second that earn a body more time than `server.caller_timeout`
ONE_WRITE = 64 * 1024  # a longer reply can meet a caller that has stopped reading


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


class HttpCaller:
    def __init__(self, request: web.Request, patience: float) -> None:
        self.opened = False
        self._request = request
        self._writer = cast(http.StreamWriter, request.writer)
        self._patience = patience
        self._keep_alive = request.keep_alive

    async def read(self) -> bytes:
        content = self._request.content
        try:
            if content.is_eof() and "content-encoding" not in self._request.headers:
                return content.read_nowait()
            if (self._request.content_length or 0) > MAX_BYTES:
                raise _too_large()
            return await self._read_as_it_comes()
        except TimeoutError:
            raise Refusal(408, "request_timeout", "The body arrived too slowly. Send it again.") from None
        except (web.RequestPayloadError, http.HttpProcessingError):
            raise Refusal(400, "invalid_body", "The body does not match its Content-Encoding or length.") from None

    async def _read_as_it_comes(self) -> bytes:
        pieces, size, began = [], 0, asyncio.get_running_loop().time()
        async with asyncio.timeout(self._patience) as timer:
            while piece := await self._request.content.readany():
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_BYTES:
                    raise _too_large()
                if not self._request.content.is_eof():
                    timer.reschedule(began + self._patience + size / MIN_UPLOAD_RATE)
        return await asyncio.to_thread(b"".join, pieces) if size > LARGE else b"".join(pieces)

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
                async with asyncio.timeout(self._patience):
                    await self._writer.drain()
                return
            except TimeoutError:
                if transport.get_write_buffer_size() >= waiting:
                    transport.abort()
                    raise ConnectionResetError from None

    async def finish(self, outgoing: Outgoing) -> web.StreamResponse:
        request, body = self._request, outgoing.body
        if not self.opened:
            await self._begin(outgoing.status, outgoing.headers, len(body))
            await asyncio.sleep(0)  # so that a turn's replies go out together, as its requests do
        if not self._keep_alive and "content-encoding" in request.headers:
            request.protocol.close()  # any rest of its body is read and dropped, not inflated
        if outgoing.abort or len(body) >= ONE_WRITE:
            self._writer.send_headers()
            if not self.write(body):
                await self.catch_up()
            body = b""
        if outgoing.abort:
            return self.drop()
        await self._writer.write_eof(body)
        return _KEPT_ALIVE if self._keep_alive else _CLOSED

    def drop(self) -> web.StreamResponse:
        self._request.protocol.force_close()
        return _CLOSED


def _too_large() -> Refusal:
    return Refusal(413, "request_too_large", f"The body is over the limit of {MAX_BYTES >> 20} MiB. Send less.")
