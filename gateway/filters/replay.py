"""The filter that gives a repeated Idempotency-Key the first call's answer, with no new attempt."""

import asyncio
from contextlib import suppress
from hashlib import sha256
from time import perf_counter

from msgspec.structs import replace

from gateway.context import RequestContext, Response
from gateway.core.errors import NO_RETRY, GatewayError
from gateway.core.offload import offload
from gateway.filters.answered_keys import Slot
from gateway.filters.base import Filter, Resources, Shortcut
from gateway.filters.kept_replies import CopyingConnection, KeptReply, mark_of
from gateway.filters.replay_store import HeldClaim
from gateway.policy.snapshot import Agent

MAX_KEY = 255
_ROUTING_HEADERS = ("x-gateway-role", "x-gateway-pin", "x-gateway-stage", "x-gateway-requires")


def slot_of(agent: Agent, key: str) -> Slot:
    """Where an agent's Idempotency-Key is kept. Raises a GatewayError for one that is too long."""
    if len(key) > MAX_KEY:
        raise GatewayError(400, "invalid_header", f"Idempotency-Key is longer than {MAX_KEY} characters. Shorten it.")
    return Slot(agent.tenant, sha256(f"{agent.owner}\0{agent.name}\0{key!a}".encode()).hexdigest()[:32])


class Replay(Filter):
    """Answers a repeat from the store. A first call claims its key, and leaves its answer there."""

    needs_prompt = False

    def __init__(self, request: RequestContext, resources: Resources) -> None:
        super().__init__(request, resources)
        self._connection = CopyingConnection(request.connection)
        self._mark = mark_of(request)
        self._claim: HeldClaim | None = None

    @classmethod
    def applies(cls, request: RequestContext) -> bool:
        return bool(request.headers.get("idempotency-key"))

    async def on_request(self, request: RequestContext) -> RequestContext | Shortcut:
        slot = slot_of(request.agent, request.headers["idempotency-key"])
        labels = [request.headers.get(name) for name in _ROUTING_HEADERS]
        fingerprint = await offload(request.body.size, request.body.fingerprint, labels)

        began = perf_counter()
        claim = await self.resources.replays.claim(slot, fingerprint, request.seat)
        self.waited = perf_counter() - began
        if isinstance(claim, str):
            return await self._replay(slot, first=claim)
        self._claim = claim
        return replace(request, connection=self._connection)

    async def on_finish(self, response: Response | None) -> None:
        if self._claim is None:
            return
        reply = None
        if response is not None:
            reply = KeptReply(response.status, response.headers, self._connection.whole(response), mark=self._mark)
        with suppress(asyncio.CancelledError):  # the claim is settled all the same, and an answer has been paid for
            await self._claim.end(reply)

    async def _replay(self, slot: Slot, first: str) -> Shortcut:
        reply = await self.resources.replays.reply(slot)
        if reply is not None:
            headers = {"X-Gateway-Replayed": "true", "X-Gateway-Replay-Of": first}
            return Shortcut(reply.response(headers), replay_of=first)
        message = (
            f"This Idempotency-Key was answered and paid for as {first}. The reply is no longer kept: it was too "
            "large, newer ones took its place, it was erased, or the gateway restarted. "
            "To pay for another, use a new key."
        )
        return Shortcut(GatewayError(409, "idempotency_reply_gone", message, headers=NO_RETRY), replay_of=first)
