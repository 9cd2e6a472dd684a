"""How connections are taken from the kernel's queue."""

import asyncio
import resource
import socket
from contextlib import ExitStack, asynccontextmanager

import psutil
import uvloop
from aiohttp import web

from gateway.web.listener import OPENED_AT_ONCE, Listener
from tests.proxy.test_connections import settings

WAITING = 40 * OPENED_AT_ONCE


@asynccontextmanager
async def listening():
    """Gives the address, and a list of the connections that the server has been set up for."""
    runner = web.AppRunner(web.Application())
    await runner.setup()
    made = []
    runner.server.connection_made = lambda handler, transport: made.append(transport)
    bound = socket.create_server(("127.0.0.1", 0))
    listener = Listener(bound, runner)
    listener.start()
    try:
        yield bound.getsockname(), made
    finally:
        listener.close()
        for transport in made:
            transport.abort()
        await runner.cleanup()


async def turns_until(condition):
    turns = 0
    while not condition() and turns < WAITING:
        await asyncio.sleep(0)
        turns += 1
    return turns


def test_a_queue_of_connections_is_accepted_many_at_a_time():
    async def scene(stack):
        async with listening() as (address, made):
            for _ in range(WAITING):
                stack.enter_context(socket.create_connection(address)).sendall(b"P")
            return await turns_until(lambda: len(made) == WAITING)

    with ExitStack() as stack:
        assert uvloop.run(scene(stack)) < WAITING // 2


def test_the_server_is_not_set_up_for_callers_that_have_left():
    async def scene():
        async with listening() as (address, made):
            for _ in range(WAITING):
                socket.create_connection(address).close()
            with socket.create_connection(address) as last:
                last.sendall(b"P")
                await turns_until(lambda: made)
                assert [transport.get_extra_info("peername") for transport in made] == [last.getsockname()]

    uvloop.run(scene())


def test_a_caller_that_comes_while_no_descriptor_is_free_is_served_once_one_is(sim, start_gateway):
    gateway = start_gateway(settings(sim.url))
    process = psutil.Process(gateway.process.pid)
    earlier = gateway.send("GET", "/healthz")
    earlier.getresponse().read()
    usual = process.rlimit(resource.RLIMIT_NOFILE)

    process.rlimit(resource.RLIMIT_NOFILE, (3, usual[1]))
    waiting = gateway.send("GET", "/healthz")
    earlier.request("GET", "/healthz")  # by whose answer the gateway has tried to accept the other
    assert earlier.getresponse().status == 200
    process.rlimit(resource.RLIMIT_NOFILE, usual)

    assert waiting.getresponse().status == 200
