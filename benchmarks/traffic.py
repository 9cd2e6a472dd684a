"""Both ends of the traffic. They speak just enough HTTP to cost far less than the target between them."""

import asyncio
import gzip
import http.client
import io
import itertools
import json
import random
import re
import socket
import time
from array import array
from dataclasses import dataclass, field
from functools import partial

from benchmarks.apis import RawLoad
from benchmarks.histories import POOL, as_json, stamped
from benchmarks.loads import small
from gateway.sim import Simulator
from gateway.sim.shapes import APIS
from tests.harness import Client, Reply
from tests.upstream.clouds.hosts import chunk as aws_chunk

UPSTREAM_MODEL = "simulated"
REPLY_TIMEOUT = 120
LAST_CHUNK = b"0\r\n\r\n"
CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
OVERLOADED = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"
STREAM_ENDS = {"chat": b"[DONE]", "responses": b"response.completed", "messages": b"message_stop"}


class BenchmarkError(Exception):
    """The target cannot be measured on this load."""


class HttpReader(asyncio.Protocol):
    """Calls `message_received` with each whole HTTP message. The peer never pipelines."""

    def connection_made(self, transport):
        self.transport = transport
        self._begin_message()

    def _begin_message(self):
        self._pieces = []
        self._size = 0
        self._head = None
        self._length = None  # with its head; None if it is chunked

    def data_received(self, data):
        self._pieces.append(data)
        self._size += len(data)
        if self._head is None:
            head, found, _ = b"".join(self._pieces).partition(b"\r\n\r\n")
            if not found:
                return
            self._head = head
            if b"chunked" not in head:
                stated = CONTENT_LENGTH.search(head)
                self._length = len(head + found) + int(stated[1] if stated else 0)
        if self._is_whole():
            message = self._head, self._pieces
            self._begin_message()
            self.message_received(*message)

    def _is_whole(self):
        if self._length is None:
            return b"".join(self._pieces[-2:]).endswith(b"\r\n" + LAST_CHUNK)
        return self._size >= self._length


class Provider:
    """Gives every call the same reply, a stream's events each in an HTTP chunk of its own."""

    def __init__(self, load):
        self.answered = 0
        self.refused = 0
        self._flaky_calls = 0
        self.serve(load)

    def serve(self, load):
        """Gives this load's reply from now on."""
        self.load = load
        if isinstance(load, RawLoad):
            pieces = load.reply()
            self.reply = pieces if type(pieces) is bytes else b"".join(pieces)
            self._writes = {"": [b"".join(_chunks(load.reply_type, pieces))]}
        else:
            self._simulate(load)

    def _simulate(self, load):
        with Simulator().in_thread() as sim:
            sim.script(UPSTREAM_MODEL, load.answer)
            options = {"stream": load.stream, "stream_options": {"include_usage": True}, **small(load.upstream)}
            self.reply = Client(sim.port).call(load.upstream, UPSTREAM_MODEL, **options)
        content_type = self.reply.headers["Content-Type"]
        events = [event + b"\n\n" for event in self.reply.raw.split(b"\n\n")[:-1]]
        self._writes = {APIS[load.upstream].path: self._framed(content_type, events)}  # by how the path ends
        if load.preset == "bedrock" and load.stream:
            frames = list(map(aws_chunk, self.reply.events))
            self._writes["/invoke-with-response-stream"] = self._framed("application/vnd.amazon.eventstream", frames)
        elif load.preset == "bedrock":
            self._writes["/invoke"] = self._framed(content_type, events)

    def _framed(self, content_type, events):
        """The writes that make up the HTTP reply."""
        chunks = _chunks(content_type, events if self.load.stream else self.reply.raw)
        return chunks if self.load.answer.pace else [b"".join(chunks)]

    def outgoing(self, data):
        """The bytes to write, at the moment of writing. A subclass may change them."""
        return data

    def connection(self):
        protocol = HttpReader()
        protocol.message_received = lambda head, _: self._respond(protocol.transport, head)
        return protocol

    def _respond(self, transport, head):
        path = head.split(b" ", 2)[1].partition(b"?")[0].decode()
        writes = next((writes for ending, writes in self._writes.items() if path.endswith(ending)), None)
        if writes is None:
            return transport.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        if path.startswith("/flaky/"):
            self._flaky_calls += 1
            if self._flaky_calls % self.load.fails_one_in == 0:
                self.refused += 1
                return transport.write(OVERLOADED)
        self.answered += 1
        return self._write(transport, writes, 0, time.monotonic())

    def _write(self, transport, writes, index, due):
        if transport.is_closing():
            return
        transport.write(self.outgoing(writes[index]))
        if index + 1 < len(writes):
            due += self.load.answer.pace
            asyncio.get_running_loop().call_later(
                due - time.monotonic(), self._write, transport, writes, index + 1, due
            )


def _chunks(content_type, body):
    """An HTTP reply: whole if the body is bytes, and chunked if it is a list of them."""
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\n"
    if type(body) is bytes:
        return [f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body]
    chunks = [b"%x\r\n%s\r\n" % (len(piece), piece) for piece in body]
    chunks[0] = f"{head}Transfer-Encoding: chunked\r\n\r\n".encode() + chunks[0]
    chunks[-1] += LAST_CHUNK
    return chunks


class Caller(HttpReader):
    """One connection to a target."""

    def ask(self, request):
        self._reply = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        if hasattr(socket, "TCP_QUICKACK"):
            # Or a target that leaves Nagle's algorithm on is charged 40 ms for our delayed acknowledgement.
            self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return self._reply

    def message_received(self, head, pieces):
        self._reply.set_result((head, b"".join(pieces)[len(head) + 4 :]))

    def connection_lost(self, error):
        if not self._reply.done():
            self._reply.set_exception(BenchmarkError("it closed a connection before the reply ended"))


@dataclass
class Run:
    """What some callers saw."""

    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    replies: dict[bytes, bytes] = field(default_factory=dict)  # Each distinct body, with its head.


def requests_for(load, endpoint, api):
    """The load's requests as bytes, endlessly, from each of the endpoint's keys in turn."""
    size = {"turns": POOL} if load.history else {}
    if isinstance(load, RawLoad):
        line = f"{load.method} {load.path.format(role=endpoint.model)}"
        headers = {"Content-Type": load.request_type}
        raw = load.request(endpoint.model, **size)
    else:
        line = f"POST {endpoint.prefix}{APIS[api].path}"
        headers = {"Content-Type": "application/json", "anthropic-version": "2023-06-01"}
        raw = as_json({"model": endpoint.model, **load.body(api, **size), **({"stream": True} if load.stream else {})})
    if load.gzipped:
        raw = gzip.compress(raw, 1)
        headers["Content-Encoding"] = "gzip"
    headers["Host"] = f"127.0.0.1:{endpoint.port}"
    head = f"{line} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    def whole(key, body):
        own = f"Idempotency-Key: {random.getrandbits(64)}\r\n" if load.keyed else ""
        return f"{head}{own}Content-Length: {len(body)}\r\nAuthorization: Bearer {key}\r\n\r\n".encode() + body

    if load.history:  # All from one agent, whose conversations they are.
        return map(partial(whole, endpoint.keys[0]), load.history(json.loads(raw)))
    if load.unique or load.keyed:
        return (whole(endpoint.keys[0], stamped(raw)) for _ in itertools.count())
    return itertools.cycle([whole(key, raw) for key in endpoint.keys])


async def drive(port, requests, callers, seconds):
    """Each caller sends its next request as soon as it has a reply."""
    run = Run()
    started = time.perf_counter()

    async def call_repeatedly():
        transport, caller = await asyncio.get_running_loop().create_connection(Caller, "127.0.0.1", port)
        try:
            while True:
                sent = time.perf_counter()
                head, body = await caller.ask(next(requests))
                now = time.perf_counter()
                if not head.startswith(b"HTTP/1.1 200"):
                    raise BenchmarkError(f"it answered {head[9:12].decode()}: {body[:300]!r}")
                run.latencies.append(now - sent)
                run.replies[body] = head
                if now - started > seconds:
                    return
        finally:
            transport.close()

    try:
        async with asyncio.timeout(seconds + REPLY_TIMEOUT), asyncio.TaskGroup() as group:
            for _ in range(callers):
                group.create_task(call_repeatedly())
    except* (BenchmarkError, OSError) as errors:
        raise BenchmarkError(str(errors.exceptions[0]) or "it stopped answering") from None
    run.seconds = time.perf_counter() - started
    return run


def verify(run, load, expected):
    """Every reply must say what the provider said, to its end. This runs after the clock has stopped."""
    for body, head in run.replies.items():
        headers = http.client.parse_headers(io.BytesIO(head.partition(b"\r\n")[2]))
        reply = Reply(200, headers, body if "Content-Length" in headers else _unchunked(body), aborted=False)
        if not _is_right(reply, load, expected):
            raise BenchmarkError(f"it gave a wrong reply: {reply.raw[:150]!r} ... {reply.raw[-150:]!r}")


def _is_right(reply, load, expected):
    if isinstance(load, RawLoad):
        return load.is_right(reply.raw, expected)
    ended = not load.stream or STREAM_ENDS[load.api] in reply.raw
    return not reply.error and ended and _meaning(reply, load) == _meaning(expected, load)


def _meaning(reply, load):
    if load.api == "embeddings":
        return array("f", reply.json["data"][0]["embedding"])  # Some targets keep only single precision.
    return reply.text, reply.arguments


def _unchunked(body):
    stream = io.BytesIO(body)
    chunks = []
    while size := int(stream.readline(), 16):
        chunks.append(stream.read(size + 2)[:-2])
    return b"".join(chunks)
