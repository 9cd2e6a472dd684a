"""Which Idempotency-Keys are in use or have been answered, and the replies to give again.

A key's *claim* is small and outlasts its reply, so a reply that is gone is an error and never a second charge. A call
that is running renews its claim, so that a dead node's lapses. A lone process also writes answered claims to its data
directory. Replies never reach the disk.
"""

import asyncio
from contextlib import suppress
from pathlib import Path
from time import time
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gateway.context import Response
from gateway.core.errors import GatewayError, StoreUnavailable
from gateway.records.rolling import RollingLog
from gateway.state import State, Table
from gateway.state.memory import MemoryTable

KEPT_SECONDS = 24 * 3600
CLAIM_SECONDS = 10.0
MAX_REPLY_BYTES = 8 * 1024 * 1024
MAX_BYTES = 128 * 1024 * 1024
MAX_CLAIM_BYTES = 32 * 1024 * 1024
_LOOK_EVERY = 0.1


class Claim(Struct, array_like=True):
    """What a key was used for."""

    fingerprint: str  # of the request
    answered_by: str = ""  # a request's id, once there is an answer


class _LogLine(NamedTuple):
    answered: int
    slot: str
    claim: Claim


_encode = msgspec.msgpack.Encoder().encode
_decode_claim = msgspec.msgpack.Decoder(Claim).decode
_decode_response = msgspec.msgpack.Decoder(Response).decode


class HeldClaim:
    """The claim of a call that is running."""

    def __init__(self) -> None:
        self.answer: asyncio.Future[Response | None] = asyncio.get_running_loop().create_future()
        self.stored = asyncio.Event()

    async def end(self, response: Response | None) -> None:
        """Stores the call's answer, or with None frees the key for another try."""
        self.answer.set_result(response)
        await self.stored.wait()


class ReplayStore:
    """The claims and replies of a process, or with Redis of all of them. A *slot* is an agent's key, digested."""

    def __init__(self, state: State, data_dir: Path | None = None) -> None:
        """`data_dir` is for a gateway without Redis."""
        self._log = RollingLog(data_dir / "claims.log", _LogLine) if data_dir else None
        if self._log:
            self._claims = _read_claims(self._log)
        else:
            self._claims = state.table("claims", ttl=KEPT_SECONDS, max_bytes=MAX_CLAIM_BYTES)
        self._replies = state.table("replies", ttl=KEPT_SECONDS, max_bytes=MAX_BYTES)
        self._tasks: set[asyncio.Task[None]] = set()

    async def claim(self, slot: str, fingerprint: str) -> HeldClaim | str:
        """Claims a slot, or returns the id of the request that answered it. Waits while another call holds it."""
        running = _encode(Claim(fingerprint))
        pause = 0.005
        while (stored := await self._claims.claim(slot, running, CLAIM_SECONDS)) is not None:
            claim = _decode_claim(stored)
            if claim.fingerprint != fingerprint:
                message = "This Idempotency-Key was used for another request. Use a new key for each request."
                raise GatewayError(422, "idempotency_key_reused", message)
            if claim.answered_by:
                return claim.answered_by
            pause = min(pause * 1.5, _LOOK_EVERY)
            await asyncio.sleep(pause)
        held = HeldClaim()
        task = asyncio.create_task(self._maintain(slot, fingerprint, held))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return held

    async def reply(self, slot: str) -> Response | None:
        """The answer to give again, if it is still kept."""
        stored = await self._replies.get(slot)
        return None if stored is None else _decode_response(stored)

    async def _maintain(self, slot: str, fingerprint: str, held: HeldClaim) -> None:
        """Renews a claim and then settles it. One task makes every write, so that a renewal cannot land last."""
        try:
            while not held.answer.done():
                await asyncio.wait([held.answer], timeout=CLAIM_SECONDS / 4)
                if not held.answer.done():
                    with suppress(StoreUnavailable):
                        await self._claims.put(slot, _encode(Claim(fingerprint)), CLAIM_SECONDS)
            response = held.answer.result()
            if response is None:
                with suppress(StoreUnavailable):
                    await self._claims.delete(slot)
                return
            while not await self._store(slot, fingerprint, response):
                held.stored.set()  # the answer is paid for, so its caller does not wait for Redis to return
                await asyncio.sleep(_LOOK_EVERY)
        finally:
            held.stored.set()

    async def _store(self, slot: str, fingerprint: str, response: Response) -> bool:
        """Stores an answer and its claim, and returns whether that worked."""
        claim = Claim(fingerprint, response.headers["X-Gateway-Request-Id"])
        try:
            if len(response.body) <= MAX_REPLY_BYTES:
                await self._replies.put(slot, _encode(response))
            else:
                await self._replies.delete(slot)  # the key's last use may have left one
            await self._claims.put(slot, _encode(claim))
        except StoreUnavailable:
            return False
        if self._log:
            self._log.append(_LogLine(int(time()), slot, claim))
        return True


def _read_claims(log: RollingLog[_LogLine]) -> Table:
    claims = MemoryTable(KEPT_SECONDS, MAX_CLAIM_BYTES)
    for answered, slot, claim in log:
        claims.put_soon(slot, _encode(claim), answered + KEPT_SECONDS - time())
    return claims
