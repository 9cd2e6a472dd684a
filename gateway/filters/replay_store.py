"""Which Idempotency-Keys are in use or have been answered, and the replies to give again.

A key's *claim* is small and outlasts its reply, so a reply that is gone is an error and never a second charge. A call
that is running renews its claim, so that a dead node's lapses. Answered claims also go to the database, as
`answered_keys.py` describes. Replies never reach the disk.

When Redis has lost its data, each process at once puts back the claims of its running calls. No key is claimed
meanwhile, since the counters grant nothing until every process has had the time for that. A claim that was made before
the loss had been noticed counts for nothing.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from gateway.core.errors import GatewayError, StoreUnavailable
from gateway.filters.answered_keys import AnsweredKeys, Claim, Slot, decode_claim, encode_claim
from gateway.filters.kept_replies import (
    LONGEST_PAUSE,
    MAX_REPLY_BYTES,
    KeptReply,
    decode_reply,
    encode_reply,
    erase,
    polling_pauses,
)
from gateway.records.background import repeat, stop
from gateway.records.claims import KEPT_SECONDS
from gateway.records.database import Database
from gateway.records.rows import Rows
from gateway.room import Seat
from gateway.state import State

CLAIM_SECONDS = 10.0  # after which a running call's claim lapses, unless it is renewed
_WATCH_EVERY = 0.1  # seconds between looks at whether Redis has lost its data


class HeldClaim:
    """The claim of a call that is running."""

    def __init__(self) -> None:
        self.answer: asyncio.Future[KeptReply | None] = asyncio.get_running_loop().create_future()
        self.stored = asyncio.Event()

    async def end(self, reply: KeptReply | None) -> None:
        """Stores the call's answer, or with None frees the key for another try."""
        self.answer.set_result(reply)
        await self.stored.wait()


class ReplayStore:
    """The claims and replies of a process, or with Redis of all of them."""

    def __init__(self, state: State, db: Database, rows: Rows) -> None:
        sizes = state.sizes
        self._counters = state.counters
        self._claims = state.table("claims", ttl=KEPT_SECONDS, max_bytes=sizes.claims)
        self._answered = AnsweredKeys(db, rows, state, self._claims)
        self._replies = state.table("replies", ttl=KEPT_SECONDS, max_bytes=sizes.replies)
        self._queues: WeakValueDictionary[Slot, asyncio.Lock] = WeakValueDictionary()  # of the repeats that wait
        self._first_here: WeakValueDictionary[Slot, Seat] = WeakValueDictionary()  # the first call in this process
        self._tasks: set[asyncio.Task[None]] = set()
        self._generation = state.counters.generation
        self._next_loss: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def start(self, data_dir: Path) -> None:
        await self._answered.start(data_dir)
        if self._counters.shared:
            self._spawn(repeat(self._watch, _WATCH_EVERY))

    async def close(self) -> None:
        await stop(list(self._tasks))

    async def is_repeat(self, slot: Slot, seat: Seat) -> bool:
        """Whether another call with this key has come to this process, is running anywhere, or was answered."""
        first = self._first_here.get(slot)
        if first is not None and first.taken:
            return True
        self._first_here[slot] = seat
        try:
            return await self._claims.get(slot.digest) is not None or await self._answered.recall(slot) is not None
        except StoreUnavailable as error:
            raise _cannot_tell(error) from None

    async def claim(self, slot: Slot, fingerprint: str, seat: Seat) -> HeldClaim | str:
        """Claims a slot, or returns the id of the request that answered it. Waits while another call holds it."""
        outcome = await self._try_claim(slot, fingerprint)
        if outcome:
            return outcome
        queue = self._queues.setdefault(slot, asyncio.Lock())  # only the first in it polls, however many wait
        async with seat.sheddable():
            await queue.acquire()
        try:
            pauses = polling_pauses()
            while not (outcome := await self._try_claim(slot, fingerprint)):
                async with seat.sheddable():
                    await asyncio.sleep(next(pauses))
            return outcome
        finally:
            queue.release()

    async def reply(self, slot: Slot) -> KeptReply | None:
        """The answer to give again, if it is still kept."""
        stored = await self._replies.get(slot.digest)
        return None if stored is None else decode_reply(stored)

    async def forget(self, tenant: str | None, user: str, conversation: str) -> None:
        """Erases replies, as `erase` does.

        Claims stay, so that no key is paid for twice. Raises StoreUnavailable while Redis is away.
        """
        await erase(self._replies, tenant, user, conversation)

    async def _try_claim(self, slot: Slot, fingerprint: str) -> HeldClaim | str:
        """Like `claim`, but returns an empty id while another call holds the slot."""
        try:
            claim = await self._claim_or_find(slot, fingerprint)
        except StoreUnavailable as error:
            raise _cannot_tell(error) from None
        if isinstance(claim, HeldClaim):
            return claim
        if not claim.is_for(fingerprint):
            message = "This Idempotency-Key was used for another request. Use a new key for each request."
            raise GatewayError(422, "idempotency_key_reused", message)
        return claim.answered_by

    async def _claim_or_find(self, slot: Slot, fingerprint: str) -> HeldClaim | Claim:
        generation = await self._settled_generation()
        running = encode_claim(Claim(fingerprint))
        stored = await self._claims.claim(slot.digest, running, CLAIM_SECONDS, tenant=slot.tenant)
        if stored is not None:
            return decode_claim(stored)
        if await self._settled_generation() != generation:
            return Claim(fingerprint)  # ours lapses, unless the call that had the key first has put its own back
        held = HeldClaim()
        self._spawn(self._maintain(slot, fingerprint, held))
        try:
            answered = await self._answered.recall(slot)
        except BaseException:
            await held.end(None)
            raise
        if answered is not None:
            await held.end(None)
        return answered or held

    async def _settled_generation(self) -> int:
        """The counters' generation, once any loss in Redis until now has been noticed and made good."""
        await self._counters.refresh(())
        self._notice_loss()
        return self._generation

    async def _watch(self) -> None:
        self._notice_loss()

    def _notice_loss(self) -> None:
        """Acts on a break in Redis since the last look."""
        if self._generation != self._counters.generation:
            self._generation = self._counters.generation
            self._answered.note_loss()
            self._next_loss.set_result(None)
            self._next_loss = asyncio.get_running_loop().create_future()

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _maintain(self, slot: Slot, fingerprint: str, held: HeldClaim) -> None:
        """Renews a claim and then settles it. One task makes every write, so that a renewal cannot land last."""
        running = encode_claim(Claim(fingerprint))
        try:
            while not held.answer.done():
                wakers: list[asyncio.Future[Any]] = [held.answer, self._next_loss]
                await asyncio.wait(wakers, timeout=CLAIM_SECONDS / 4, return_when=asyncio.FIRST_COMPLETED)
                if not held.answer.done():
                    with suppress(StoreUnavailable):
                        await self._claims.put(slot.digest, running, CLAIM_SECONDS, tenant=slot.tenant)
            reply = held.answer.result()
            if reply is None:
                with suppress(StoreUnavailable):
                    await self._claims.delete(slot.digest)
                return
            claim = Claim(fingerprint, reply.headers["X-Gateway-Request-Id"])
            self._answered.add(slot, claim, is_free=reply.headers.get("X-Gateway-Attempts") == "0")
            is_stored, _ = await asyncio.gather(self._store(slot, claim, reply), self._answered.publish())
            held.stored.set()  # the answer is paid for, so its caller does not wait for Redis to return
            while not is_stored:
                await asyncio.sleep(LONGEST_PAUSE)
                is_stored = await self._store(slot, claim, reply)
        finally:
            held.stored.set()

    async def _store(self, slot: Slot, claim: Claim, reply: KeptReply) -> bool:
        """Stores an answer and its claim, and returns whether that worked."""
        try:
            if len(reply.body) <= MAX_REPLY_BYTES:
                await self._replies.put(slot.digest, encode_reply(reply), tenant=slot.tenant)
            else:
                await self._replies.delete(slot.digest)  # the key's last use may have left one
            await self._claims.put(slot.digest, encode_claim(claim), tenant=slot.tenant)
        except StoreUnavailable:
            return False
        return True


def _cannot_tell(cause: StoreUnavailable) -> StoreUnavailable:
    """The error for a key while the store that knows of it is away."""
    message = (
        "is not available, so the gateway cannot tell whether this Idempotency-Key has been paid for already. "
        "This call was not sent. Try again shortly with the same key, or with none to go on without that check."
    )
    if cause.code == "state_unavailable":
        return StoreUnavailable(503, "state_unavailable", f"Redis {message}", headers={"Retry-After": "1"})
    return StoreUnavailable(503, "records_unavailable", f"The database {message}", headers={"Retry-After": "1"})
