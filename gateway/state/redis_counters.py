"""Counters in Redis, kept by one exchange at a time that carries whatever has gathered since the last.

Any break (an error, a flush, a lapsed lease) has one remedy. The process joins again by saying all its shares, and
grants nothing until its peers have had the time to do the same.
"""

import asyncio
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha1
from importlib.resources import files
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import structlog
from redis import RedisError
from redis.asyncio.connection import AbstractConnection

from gateway.state.counters import Counter, Counters, Reservation
from gateway.state.interface import unavailable

log = structlog.get_logger()

# Seconds.
TIMEOUT = 2.0
HEARTBEAT = 0.25
LEASE = 10.0  # a process that has been silent for this long loses its holds
QUIET = 0.5  # after joining again, for peers that this process has never heard of
PEERS_RETURN = 3.0  # and at most this, for those it has

_SCRIPT = files(__package__).joinpath("counters.lua").read_bytes()
_SCRIPT_ID = sha1(_SCRIPT, usedforsecurity=False).hexdigest()


class _Request(msgspec.Struct):
    reservations: Sequence[Reservation]
    generation: int | None
    answer: asyncio.Future[bool | None]  # None: Redis is away


class RedisCounters(Counters):
    shared = True

    def __init__(self, connection: AbstractConnection, namespace: str) -> None:
        self._connection = connection
        self._members, self._prefix = f"{namespace}:members", f"{namespace}:counter:"
        self._known: WeakKeyDictionary[Counter, bool] = WeakKeyDictionary()  # whether Redis should have spend for it
        self._changed: set[Counter] = set()
        self._floors: dict[Counter, dict[str, int]] = {}
        self._evicted: set[str] = set()
        self._requests: list[_Request] = []
        self._wake = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._closing = False
        self._turn = 0
        self._joined = False
        self._peers: set[str] = set()
        self._awaited: set[str] = set()
        self._quiet_since: int | None = None  # in Redis's milliseconds
        self._fault = ""

    def join(self, writer: str) -> None:
        if not self._task:
            self.writer = writer
            self._task = asyncio.create_task(self._run())

    async def hold(self, reservations: Sequence[Reservation], generation: int | None = None) -> bool:
        if self._closing:
            raise unavailable()
        if not self._task:
            self.join(secrets.token_hex(6))
        answer: asyncio.Future[bool | None] = asyncio.get_running_loop().create_future()
        self._requests.append(_Request(reservations, generation, answer))
        self._wake.set()
        try:
            granted = await answer
        except asyncio.CancelledError:
            if answer.done() and not answer.cancelled() and answer.result():
                self.release(reservations)
            raise
        if granted is None:
            raise unavailable()
        return granted

    def release(self, reservations: Sequence[Reservation]) -> None:
        super().release(reservations)
        self.publish(claim[0] for claim in reservations)

    def merge(self, counter: Counter, shares: Mapping[str, int]) -> None:
        super().merge(counter, shares)
        floors = self._floors.setdefault(counter, {})
        floors.update({writer: max(share, floors.get(writer, 0)) for writer, share in shares.items()})
        self.publish((counter,))

    def publish(self, counters: Iterable[Counter]) -> None:
        self._changed.update(counters)
        if self._changed and self._joined:
            self._wake.set()

    async def refresh(self, counters: Iterable[Counter]) -> None:
        await self.hold([(counter, 0, 0) for counter in counters])

    def evict(self, writer: str) -> None:
        self._evicted.add(writer)
        self._wake.set()

    async def close(self) -> None:
        """Makes one last exchange, and leaves."""
        self._closing = True
        if self._task:
            self._wake.set()
            await self._task

    async def _run(self) -> None:
        loop, last = asyncio.get_running_loop(), False
        while not last:
            last = self._closing
            self._wake.clear()
            try:
                async with asyncio.timeout(TIMEOUT):
                    await self._exchange()
            except Exception as error:  # whatever it is, calls that wait on this task must be answered
                await self._broke(error)
            if not self._closing:
                heartbeat = loop.call_later(HEARTBEAT, self._wake.set)
                await self._wake.wait()
                heartbeat.cancel()
        self._refuse_all()
        with suppress(RedisError, OSError):
            async with asyncio.timeout(TIMEOUT):
                if self._joined:
                    await self._ask("HDEL", self._members, self.writer)
        await self._connection.disconnect(nowait=True)

    async def _exchange(self) -> None:
        await self._connection.connect()  # type: ignore[no-untyped-call]
        joining = not self._joined
        requests = [] if joining or self._quiet_since is not None else self._due_requests()
        changed, self._changed = self._changed, set()
        changed.update(claim[0] for request in requests for claim in request.reservations)
        if joining:
            changed.update(self._known)
        # If these are lost on the way, the next generation has them merged again.
        floors, self._floors = self._floors, {}
        evicted = list(self._evicted)
        index = {counter: at for at, counter in enumerate(changed, 1)}
        shares = [
            (c.key, c.keep, c.spent, c.held, c.others_spent, self._known.setdefault(c, False), floors.get(c, {}))
            for c in index
        ]
        reservations = [
            [(index[counter], amount, cap) for counter, amount, cap in request.reservations] for request in requests
        ]
        self._turn += 1
        message = (self._prefix, self.writer, self._turn, joining, LEASE * 1000, evicted, shares, reservations)
        script = ("EVAL", _SCRIPT) if joining else ("EVALSHA", _SCRIPT_ID)
        reply = await self._ask(*script, 1, self._members, msgspec.json.encode(message))
        if not reply:
            log.warning("redis_forgot")
            self._joined = False
            self._wake.set()
            return

        now, peers, views, granted = reply
        for counter, view in zip(index, views, strict=True):
            counter.others_spent, counter.others_held = max(counter.others_spent, view[0]), view[1]
            self._known[counter] = counter.all_spent > 0
        for request, taken in zip(requests, granted, strict=True):
            self._answer(request, bool(taken))
        self._requests = [request for request in self._requests if not request.answer.done()]
        self._meet(now, {name.decode(): seen for name, seen in peers}, joining)
        self._evicted.difference_update(evicted)
        if self._quiet_since is None and (self._requests or self._changed):
            self._wake.set()

    def _due_requests(self) -> list[_Request]:
        for request in self._requests:
            if request.generation not in (None, self.generation):
                self._answer(request, False)
        return [request for request in self._requests if not request.answer.done()]

    def _answer(self, request: _Request, taken: bool) -> None:
        if request.answer.done():  # its caller has gone, so Redis must hear that nothing is held
            self.publish(claim[0] for claim in request.reservations)
            return
        for counter, amount, _ in request.reservations if taken else ():
            counter.held += amount
        request.answer.set_result(taken)

    def _meet(self, now: int, peers: dict[str, int], joining: bool) -> None:
        """Decides whether Redis knows everyone's shares yet."""
        if joining:
            self._joined, self._fault = True, ""
            if again := self._turn > 1:
                self.generation += 1
                self._awaited |= self._peers | peers.keys()
            if again or not peers:  # an empty Redis may have been flushed a moment ago
                self._quiet_since = now
        self._peers = set(peers)
        if (since := self._quiet_since) is not None:
            self._awaited -= self._evicted | {name for name, seen in peers.items() if seen >= since}
            if not 0 <= now - since < 1000 * (PEERS_RETURN if self._awaited else QUIET):
                self._quiet_since = None
                self._awaited.clear()

    async def _broke(self, error: Exception) -> None:
        if self._fault != (fault := type(error).__name__):
            self._fault = fault
            log.warning("redis_unavailable", cause=fault)
        self._joined = False
        self._turn += 1
        self._refuse_all()
        await self._connection.disconnect(nowait=True)

    def _refuse_all(self) -> None:
        requests, self._requests = self._requests, []
        for request in requests:
            if not request.answer.done():
                request.answer.set_result(None)

    async def _ask(self, *words: Any) -> Any:
        await self._connection.send_command(*words)
        return await self._connection.read_response()
