"""Reads a request's body within limits of size and time, once there is room for it."""

import asyncio
from collections.abc import Iterable
from io import BytesIO
from itertools import islice
from time import monotonic

from aiohttp import http, web

from gateway.core.errors import GatewayError
from gateway.core.offload import LARGE, SMALL, offload
from gateway.room import Seat
from gateway.web.encodings import Decoder, damaged, decoder_for
from gateway.web.weights import weight_of

MIN_RATE = 32 * 1024  # bytes a second. A body is refused once it has fallen `caller_timeout` behind
READ_AHEAD = 768 * 1024  # the most that aiohttp takes from a socket before it is asked to
PIECES_AT_ONCE = 16
INFLATING_EFFORT = 4  # times that of parsing the same bytes, so it leaves the event loop sooner
TURN = 0.001  # seconds of reading after which other calls get the event loop


async def read_upload(request: web.Request, seat: Seat, limit: int, caller_timeout: float) -> bytes:
    """A request's whole body, inflated. Raises a GatewayError if it is too large, too slow or damaged."""
    content = request.content
    try:
        if content.is_eof() and "content-encoding" not in request.headers:
            size = content.total_bytes
            # A small one needs no room, since `max_in_flight` bounds these well enough.
            if size <= SMALL or (size <= min(limit, LARGE) and seat.reserve_now(size)):
                return content.read_nowait()
        if (request.content_length or 0) > limit:
            raise _too_large(limit)
        async with seat.sheddable():
            return await _Upload(request, seat, limit, caller_timeout).read()
    except TimeoutError:
        raise GatewayError(408, "request_timeout", "The body arrived too slowly. Send it again.") from None
    except (web.RequestPayloadError, http.HttpProcessingError):
        raise damaged() from None


class _Upload:
    """A body that is being read.

    One of known length gets its room before any of it is read. Any other gets twice what it has outgrown while that
    needs no wait, and then room for the largest. What it turns out not to need is given back.
    """

    def __init__(self, request: web.Request, seat: Seat, limit: int, caller_timeout: float) -> None:
        self._request = request
        self._seat = seat
        self._limit = limit
        self._caller_timeout = caller_timeout
        self._decoder = decoder_for(request.headers.get("content-encoding", ""))
        self._body = BytesIO()  # which hands over its bytes without a copy
        self._size = 0
        self._room = SMALL
        self._seconds_left = caller_timeout  # for the caller. Waiting for room takes none of it
        self._turn_ends = monotonic() + TURN

    async def read(self) -> bytes:
        length = self._request.content_length
        if self._decoder is None and length is not None and length > SMALL:
            await self._reserve(length)
        received_bytes = 0
        while received := await self._receive():
            received_bytes += len(received)
            if received_bytes > self._limit:
                raise _too_large(self._limit)
            if self._decoder:
                await self._add_decoded(self._decoder, received)
            else:
                self._write([received])
                await self._keep_to_limits()
        if self._decoder:
            self._decoder.finish()
        body = self._body.getvalue()
        weight = self._size
        is_everyday = self._size <= (SMALL if self._decoder else LARGE)  # and so not worth the count
        if not is_everyday and not body.startswith(b"--"):  # a form does, and no JSON
            weight = await offload(self._size, weight_of, body)
        if weight > self._room:
            await self._reserve(weight)
        self._seat.resize(weight)
        return body

    async def _receive(self) -> bytes:
        content = self._request.content
        if content.is_eof():
            return content.read_nowait()
        began = monotonic()
        async with asyncio.timeout(self._seconds_left):
            received = await content.readany()
        earned = len(received) / MIN_RATE - (monotonic() - began)
        self._seconds_left = min(self._seconds_left + earned, self._caller_timeout)
        return received

    async def _add_decoded(self, decoder: Decoder, received: bytes) -> None:
        """Once a body is large it has room for the rest, which is made in a thread, many pieces at a time."""
        if decoder.unseen_bytes > self._room:
            await self._reserve(decoder.unseen_bytes)
        pieces = decoder.decode(received)
        while True:
            at_once = PIECES_AT_ONCE if self._size > LARGE else 1
            effort = self._size * INFLATING_EFFORT + decoder.unseen_bytes
            if not await offload(effort, self._write, islice(pieces, at_once)):
                return
            await self._keep_to_limits()

    def _write(self, pieces: Iterable[bytes]) -> bool:
        """Adds to the body, and returns whether there was any piece. It may run in a thread."""
        sizes = list(map(self._body.write, pieces))
        self._size += sum(sizes)
        return bool(sizes)

    async def _keep_to_limits(self) -> None:
        if self._size > self._limit:
            raise _too_large(self._limit)
        if self._size > self._room:
            await self._reserve(min(self._next_room(), self._limit))
        if monotonic() > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = monotonic() + TURN

    def _next_room(self) -> int:
        if self._size <= LARGE:
            return LARGE
        return 2 * self._size if self._seat.is_assured(2 * self._size) else self._limit

    async def _reserve(self, size: int) -> None:
        self._room = size
        unread = min(self._request.content_length or READ_AHEAD, READ_AHEAD)
        await self._seat.reserve(size, buffered=self._size + unread)


def _too_large(limit: int) -> GatewayError:
    size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
    return GatewayError(413, "request_too_large", f"The body is over the limit of {size}. Send less.")
