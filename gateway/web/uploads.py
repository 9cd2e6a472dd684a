"""Reads a request's body within limits of size and time."""

import asyncio

from aiohttp import http, web

from gateway.apis.outline import LARGE
from gateway.core.errors import GatewayError
from gateway.proxy.offload import offload

MIN_RATE = 32 * 1024  # bytes a second. A body is refused once it has fallen `patience` seconds behind


async def read_upload(request: web.Request, limit: int, caller_timeout: float) -> bytes:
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
    loop, pieces, size = asyncio.get_running_loop(), [], 0
    async with asyncio.timeout_at(due := loop.time() + caller_timeout) as timer:
        while piece := await request.content.readany():
            pieces.append(piece)
            if (size := size + len(piece)) > limit:
                raise _too_large(limit)
            if not request.content.is_eof():
                timer.reschedule(due := min(due + len(piece) / MIN_RATE, loop.time() + caller_timeout))
            if size > LARGE:  # inflating never has to wait for the caller
                await asyncio.sleep(0)
    return await offload(size, b"".join, pieces)


def _too_large(limit: int) -> GatewayError:
    size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
    return GatewayError(413, "request_too_large", f"The body is over the limit of {size}. Send less.")
