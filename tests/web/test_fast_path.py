"""The parts of aiohttp's internals that model calls lean on. When one of these fails, aiohttp has moved."""

import asyncio
import gc
import weakref
from contextlib import asynccontextmanager

from aiohttp import web

from gateway.context import Response
from gateway.web.fast_path import HttpConnection, skip_router

POST = b"POST /call?beta=true HTTP/1.1\r\nHost: h\r\nContent-Length: 0\r\n\r\n"


@asynccontextmanager
async def connected(handler):
    """A connection to a server whose router knows no path."""
    runner = web.AppRunner(web.Application(), handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    skip_router(runner.server, {"/call": handler})
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    reader, writer = await asyncio.open_connection(*runner.addresses[0])
    try:
        async with asyncio.timeout(20):
            yield reader, writer
    finally:
        writer.close()
        await runner.cleanup()


async def test_a_call_skips_the_router_and_is_answered_once_on_a_connection_that_stays_open():
    async def handler(request):
        return await HttpConnection(request, 1).finish(Response(200, {}, b"answer"))

    async with connected(handler) as (reader, writer):
        writer.write(POST * 2 + POST.replace(b"POST", b"GET"))
        for _ in range(2):
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200 OK\r\n")
            assert await reader.readexactly(6) == b"answer"
        assert await reader.readline() == b"HTTP/1.1 404 Not Found\r\n"


async def test_a_stream_is_chunked_and_learns_when_its_caller_falls_behind():
    piece, written = b"x" * 65_536, []

    async def handler(request):
        connection = HttpConnection(request, 10)
        await connection.open({})
        written.append(piece)
        while len(written) < 2000 and connection.write(piece):
            written.append(piece)
        await connection.catch_up()
        return await connection.finish(Response(200, {}, b"end"))

    async with connected(handler) as (reader, writer):
        writer.write(POST)
        assert b"Transfer-Encoding: chunked" in await reader.readuntil(b"\r\n\r\n")
        assert len(written) < 2000
        expected = b"10000\r\n%b\r\n" % piece * len(written) + b"3\r\nend\r\n0\r\n\r\n"
        assert await reader.readexactly(len(expected)) == expected


async def test_a_caller_that_leaves_before_the_end_of_its_refused_body_is_freed_without_the_collector():
    tasks = []

    async def refuse(request):
        tasks.append(weakref.ref(request.task))
        return await HttpConnection(request, 5).finish(Response(429, {}, b""))

    gc.disable()
    try:
        async with connected(refuse) as (reader, writer):
            writer.write(POST.replace(b"Length: 0", b"Length: 1000"))
            assert b"429" in await reader.readuntil(b"\r\n\r\n")
            writer.close()
            while tasks[0]() is not None:
                await asyncio.sleep(0.01)
    finally:
        gc.enable()
