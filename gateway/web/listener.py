"""Accepts connections, so that a caller behind a flood of them does not wait long in the kernel's queue."""

import asyncio
import socket
import sys
from contextlib import suppress

from aiohttp import web

BACKLOG = 4096  # connections that wait to be accepted
SILENT_FOR = 30  # seconds for which the kernel keeps a connection that has sent nothing
OPENED_AT_ONCE = 4  # in one turn of the event loop
DROPPED_AT_ONCE = 32
SHORTAGE_PAUSE = 0.1  # seconds


class Listener:
    """A listening socket that hands its connections to a server.

    The event loop's own accepts one connection a turn, and sets the server up even for one whose caller has left.
    """

    def __init__(self, listener: socket.socket, runner: web.AppRunner) -> None:
        assert runner.server is not None
        self.url = web.SockSite(runner, listener).name
        self._socket = listener
        self._server = runner.server
        self._loop = asyncio.get_running_loop()
        self._opening: set[asyncio.Task[None]] = set()
        self._is_closed = False

    def start(self) -> None:
        # Until its first bytes come, a flood looks just like a caller that is slow to send its key, and room would be
        # made at that one's cost.
        if sys.platform == "linux":
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, SILENT_FOR)
        self._socket.setblocking(False)
        self._socket.listen(BACKLOG)
        self._resume()

    def close(self) -> None:
        self._is_closed = True
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _resume(self) -> None:
        if not self._is_closed:
            self._loop.add_reader(self._socket, self._accept_some)

    def _accept_some(self) -> None:
        opened = 0
        dropped = 0
        while opened < OPENED_AT_ONCE and dropped < DROPPED_AT_ONCE:
            try:
                connection, _ = self._socket.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # out of descriptors or memory, so the rest wait in the queue
                self._loop.remove_reader(self._socket)
                self._loop.call_later(SHORTAGE_PAUSE, self._resume)
                return
            if _has_left(connection):
                connection.close()
                dropped += 1
            else:
                task = self._loop.create_task(self._open(connection))
                self._opening.add(task)
                task.add_done_callback(self._opening.discard)
                opened += 1

    async def _open(self, connection: socket.socket) -> None:
        with suppress(OSError):  # its caller has just left
            await self._loop.connect_accepted_socket(self._server, connection)


def _has_left(connection: socket.socket) -> bool:
    """Whether a caller closed its connection without sending anything."""
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
    except OSError:
        return True
