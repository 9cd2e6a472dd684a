"""Reads a request's body within limits of size and time."""

import asyncio

from aiohttp import http, web

from gateway.core.errors import GatewayError
from gateway.core.offload import LARGE, offload

MIN_RATE = 32 * 1024  # bytes a second. A body is refused once it has fallen `caller_timeout` behind


async def read_upload(request: web.Request, limit: int, caller_timeout: float) -> bytes:
    """A request's whole body, inflated. Raises a GatewayError if it is too large, too slow or damaged."""
    content = request.content
    try:
        if content.is_eof() and content.total_bytes <= limit and "content-encoding" not in request.headers:
            return content.read_nowait()
        if (request.content_length or 0) > limit:
            raise _too_large(limit)
        return await _as_it_comes(request, limit, caller_timeout)
    except TimeoutError:
        raise GatewayError(408, "request_timeout", "The body arrived too slowly. Send it again.") from None
    except (web.RequestPayloadError, http.HttpProcessingError):
        raise GatewayError(400, "invalid_body", "The body does not match its Content-Encoding or length.") from None


async def _as_it_comes(request: web.Request, limit: int, caller_timeout: float) -> bytes:
    loop = asyncio.get_running_loop()
    pieces = []
    size = 0
    due = loop.time() + caller_timeout
    async with asyncio.timeout_at(due) as timer:
        while piece := await request.content.readany():
            pieces.append(piece)
            size += len(piece)
            if size > limit:
                raise _too_large(limit)
            if not request.content.is_eof():
                due = min(due + len(piece) / MIN_RATE, loop.time() + caller_timeout)
                timer.reschedule(due)
            if size > LARGE:  # inflating never has to wait for the caller
                await asyncio.sleep(0)
    return await offload(size, b"".join, pieces)


def _too_large(limit: int) -> GatewayError:
    size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
    return GatewayError(413, "request_too_large", f"The body is over the limit of {size}. Send less.")
