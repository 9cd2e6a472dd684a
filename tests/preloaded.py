"""`python -m gateway` without the second of imports: each run is forked from a process that has made them.

A run is still a process of its own, with its own arguments, environment, directory, output, signals and exit status.
As a program, this file is that parent. It takes orders on its standard input, which is a socket, until that closes.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import time
from functools import cache
from itertools import cycle
from pathlib import Path

ROOT = Path(__file__).parent.parent
ENV = {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"}

_IMPORTS = (
    *("gateway.cli.serve", "gateway.app.workers", "gateway.records.move"),
    *("sqlalchemy.dialects.sqlite", "sqlalchemy.dialects.postgresql", "psycopg", "redis.asyncio"),
    "cryptography.hazmat.primitives.ciphers.aead",
)
_USUAL_SETTINGS = """
server: {grace: 1}
store: {trace_retention: 1d}
admins: {admin: {key: an-admins-key-0123456789}}
providers: {p: {type: vllm}}
models: {m: {provider: p, price: {input: 1, output: 1}}}
defaults: {timeouts: {reply: 1}}
roles: {chat: {chain: [m]}}
tenants: {t: {budget: {daily_usd: 1}, agents: {a: {key: an-agents-key-0123456789}}}}
"""
_READ_AT_START = ("PYTHON", "SSL_", "LD_", "LC_", "LANG")
# Two parents take turns, so that two nodes, or one before and after a restart, differ in their seed for `hash`.
_turns = cycle(range(2))


def suits(env):
    """Whether a fork can honour this environment. Python and OpenSSL read some variables only as they start."""
    usual = os.environ | ENV
    return all(usual.get(name) == value for name, value in env.items() if name.startswith(_READ_AT_START))


class Fork:
    """One run, in a session of its own. It has the part of `subprocess.Popen` that tests use."""

    def __init__(self, words, *, cwd, env, stdin, stdout, stderr):
        self.args = list(map(str, words))
        self.returncode = None
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_parent(next(_turns)), [b"."], [each.fileno() for each in (theirs, stdin, stdout, stderr)])
        with ours:
            ours.sendall(json.dumps([self.args, str(cwd), env], default=str).encode() + b"\n")
            self._reports = ours.makefile("rb", buffering=0)
        self.pid = int(self._reports.readline())

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._reports], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._reports:
                self.returncode = int(self._reports.readline())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


@cache
def _parent(turn):
    """The socket of a process that has made the imports."""
    orders, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-m", __name__]
        process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, env=os.environ | ENV, cwd=ROOT)
    atexit.register(process.wait)
    atexit.register(orders.close)
    return orders


def _preload():
    """Imports what serving needs, and fills the caches that every start would: of settings' types and of routes."""
    for module in _IMPORTS:
        importlib.import_module(module)
    from aiohttp.web import UrlDispatcher

    from gateway.settings.document import Document
    from gateway.settings.schema import Settings
    from gateway.web.paths import call_routes

    Document(_USUAL_SETTINGS).read(Settings)
    for _, template in call_routes():
        UrlDispatcher().add_resource(template)


def _take_orders():
    """Returns only in a new process, with the descriptors of its order."""
    orders = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(orders, 1, 4)[1]:
        if not os.fork():
            orders.close()
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def _run(channel, *streams):
    """Forks the run itself, and reports its id and then its exit status."""
    with open(channel, "rb", closefd=False) as order:
        words, cwd, env = json.loads(order.readline())
    if pid := os.fork():
        with contextlib.suppress(BrokenPipeError):
            os.write(channel, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)

    os.setsid()
    os.write(channel, b"%d\n" % os.getpid())
    os.close(channel)
    for standard, descriptor in enumerate(streams):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.path[0] = cwd
    sys.argv[1:] = words
    runpy.run_module("gateway", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.disable()
    _preload()
    gc.freeze()
    gc.enable()
    _run(*_take_orders())
