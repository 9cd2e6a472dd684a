"""A caller's Idempotency-Key: the first call's answer, again, with no new attempt."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from time import perf_counter, time
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.proxy.context import Connection, RequestContext, Response
from gateway.proxy.offload import offload
from gateway.records.rolling import RollingLog
from gateway.state import State
from gateway.state.memory import MemoryTable

KEPT_SECONDS = 24 * 3600
CLAIM_SECONDS = 10.0  # renewed while the call runs, so that a dead node's claim lapses
MAX_KEY = 255
MAX_REPLY_BYTES = 8 * 1024 * 1024
MAX_BYTES = 128 * 1024 * 1024
MAX_CLAIM_BYTES = 32 * 1024 * 1024
_LOOK_EVERY = 0.1
_ITEMS_AT_ONCE = 16
_ROUTING_HEADERS = ("x-gateway-role", "x-gateway-pin", "x-gateway-stage", "x-gateway-requires")


class Claim(Struct, array_like=True):
    request: str  # its digest
    answered_by: str = ""  # a request's id, once there is an answer


class _Line(NamedTuple):
    answered: int
    slot: str
    claim: Claim


_encode = msgspec.msgpack.Encoder().encode
_decode_claim = msgspec.msgpack.Decoder(Claim).decode
_decode_reply = msgspec.msgpack.Decoder(Response).decode
_canonical = msgspec.json.Encoder(order="sorted").encode


class _Recording:
    """Passes a stream on and keeps a copy."""

    def __init__(self, caller: Connection) -> None:
        self.opened = False
        self.sent: list[bytes] = []
        self._size = 0
        self._caller = caller

    async def read(self) -> bytes:
        return await self._caller.read()

    async def catch_up(self) -> None:
        await self._caller.catch_up()

    async def open(self, headers: Mapping[str, str]) -> None:
        self.opened = True
        await self._caller.open(headers)

    def write(self, events: bytes) -> bool:
        if self._size <= MAX_REPLY_BYTES:
            self.sent.append(events)
            self._size += len(events)
        return self._caller.write(events)


class Replays:
    """Claims are small and outlast replies, so a reply that is gone is an error and never a second charge.

    A lone process, which is given a `data_dir`, keeps its claims there too. Replies never reach the disk.
    """

    def __init__(self, state: State, data_dir: Path | None = None) -> None:
        self._claims = state.table("claims", ttl=KEPT_SECONDS, max_bytes=MAX_CLAIM_BYTES)
        self._replies = state.table("replies", ttl=KEPT_SECONDS, max_bytes=MAX_BYTES)
        self._tending: set[asyncio.Task[None]] = set()
        self._log = RollingLog(data_dir / "claims.log", _Line) if data_dir else None
        if self._log:
            self._claims = _remembered(self._log)

    async def once(self, exchange: RequestContext, key: str, serve: Callable[[], Awaitable[Response]]) -> Response:
        if len(key) > MAX_KEY:
            raise GatewayError(
                400, "invalid_header", f"Idempotency-Key is longer than {MAX_KEY} characters. Shorten it."
            )
        slot = sha256(f"{exchange.call.tenant}\0{exchange.call.agent}\0{key!a}".encode()).hexdigest()[:32]
        request = await offload(exchange.body.size, _digest, exchange)
        if first := await self._claim(exchange, slot, request):
            return await self._replay(exchange, slot, first)

        exchange.caller = recording = _Recording(exchange.caller)
        ended: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        stored = asyncio.Event()
        self._tending.add(task := asyncio.create_task(self._tend(slot, request, ended, stored)))
        task.add_done_callback(self._tending.discard)
        try:
            outgoing = await serve()
            ended.set_result(Response(200, outgoing.headers, b"".join((*recording.sent, outgoing.body))))
        finally:
            ended.cancel()  # unless it has its answer
            await stored.wait()
        return outgoing

    async def _claim(self, exchange: RequestContext, slot: str, request: str) -> str:
        """Returns the id of the request that answered, or nothing once it is this call's turn to try."""
        running, began, pause = _encode(Claim(request)), perf_counter(), 0.005
        while (stored := await self._claims.claim(slot, running, CLAIM_SECONDS)) is not None:
            claim = _decode_claim(stored)
            if claim.request != request:
                message = "This Idempotency-Key was used for another request. Use a new key for each request."
                raise GatewayError(422, "idempotency_key_reused", message)
            if claim.answered_by:
                return claim.answered_by
            await asyncio.sleep(pause := min(pause * 1.5, _LOOK_EVERY))
        exchange.waited += perf_counter() - began
        return ""

    async def _replay(self, exchange: RequestContext, slot: str, first: str) -> Response:
        trace = exchange.trace
        trace.replay_of = first
        if (stored := await self._replies.get(slot)) is None:
            message = (
                f"This Idempotency-Key was answered and paid for as {first}. The reply is no longer kept: it was too "
                "large, newer ones took its place, or the gateway restarted. To pay for another, use a new key."
            )
            raise GatewayError(409, "idempotency_reply_gone", message, headers={"x-should-retry": "false"})
        outgoing = _decode_reply(stored)
        headers, trace.replayed = outgoing.headers, True
        trace.role, trace.model, trace.source = (headers.get(f"X-Gateway-{n}", "") for n in ("Role", "Model", "Source"))
        headers |= {"X-Gateway-Request-Id": trace.id, "X-Gateway-Attempts": "0"}
        headers |= {"X-Gateway-Replayed": "true", "X-Gateway-Replay-Of": first}
        if not trace.streamed:
            headers["X-Gateway-Cost-Usd"] = "0"
        return outgoing

    async def _tend(self, slot: str, request: str, ended: asyncio.Future[Response], stored: asyncio.Event) -> None:
        """One task makes every later write to a claim, so that a renewal cannot land after the last of them."""
        try:
            while not ended.done() and not (await asyncio.wait([ended], timeout=CLAIM_SECONDS / 4))[0]:
                with suppress(GatewayError):
                    await self._claims.put(slot, _encode(Claim(request)), CLAIM_SECONDS)
            if ended.cancelled():
                with suppress(GatewayError):
                    await self._claims.delete(slot)
                return
            while not await self._keep(slot, request, ended.result()):
                stored.set()  # the answer is paid for, so its caller does not wait for Redis to return
                await asyncio.sleep(_LOOK_EVERY)
        finally:
            stored.set()

    async def _keep(self, slot: str, request: str, reply: Response) -> bool:
        claim = Claim(request, reply.headers["X-Gateway-Request-Id"])
        try:
            if len(reply.body) <= MAX_REPLY_BYTES:
                await self._replies.put(slot, _encode(reply))
            else:
                await self._replies.delete(slot)  # the key's last use may have left one
            await self._claims.put(slot, _encode(claim))
        except GatewayError:
            return False
        if self._log:
            self._log.append(_Line(int(time()), slot, claim))
        return True


def _remembered(log: RollingLog[_Line]) -> MemoryTable:
    claims = MemoryTable(KEPT_SECONDS, MAX_CLAIM_BYTES)
    for answered, slot, claim in log:
        claims.put_soon(slot, _encode(claim), answered + KEPT_SECONDS - time())
    return claims


def _digest(exchange: RequestContext) -> str:
    """Spacing, escapes and the order of keys do not count. Lists go in pieces, since encoding holds up every thread."""
    body = exchange.body
    digest = sha256(ascii([exchange.wire.name, body.masked, *map(exchange.headers.get, _ROUTING_HEADERS)]).encode())
    for name, value in sorted(body.data.items()):
        if isinstance(value, list) and value:
            for start in range(0, len(value), _ITEMS_AT_ONCE):
                digest.update(_canonical((name, body.in_full(value[start : start + _ITEMS_AT_ONCE]))))
        else:
            digest.update(_canonical((name, body.in_full(value))))
    return digest.hexdigest()[:32]
