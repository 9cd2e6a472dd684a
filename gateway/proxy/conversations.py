"""What each conversation last met, so that its next call can start from there. Best effort."""

from contextlib import suppress

import msgspec

from gateway.core.failure import Refusal
from gateway.proxy.exchange import Exchange
from gateway.routing.route import Memory, Route, Stint
from gateway.state import State

IDLE_SECONDS = 30 * 60
MAX_BYTES = 32 * 1024 * 1024
MAX_ENTRIES = 16  # of each kind, in one conversation

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Memory).decode


class Conversations:
    def __init__(self, state: State) -> None:
        self._table = state.table("conversations", ttl=IDLE_SECONDS, max_bytes=MAX_BYTES)

    async def recall(self, conversation: str) -> Memory | None:
        with suppress(Refusal, msgspec.DecodeError):
            if stored := await self._table.get(conversation):
                return _decode(stored)
        return None

    def note(self, exchange: Exchange, route: Route, model: str, key: str) -> None:
        """`model` and `key` are those that answered, or empty."""
        memory, ask, plan = exchange.memory or Memory(), exchange.call.ask, route.plan
        if exchange.failed_models or memory.failed:
            earlier = [name for name in memory.failed if name not in exchange.failed_models]
            memory.failed = [name for name in (*earlier, *exchange.failed_models) if name != model][-MAX_ENTRIES:]
        if model:
            stint = Stint(model, key, plan.stamp, own_from(exchange, route, model, key))
            _put(memory.by_opening, ask.opening, stint)
            if not exchange.call.pin:
                _put(memory.by_role, plan.role, stint)
            memory.last = model
        exchange.memory = memory
        self._table.put_soon(exchange.call.conversation, _encode(memory))


def own_from(exchange: Exchange, route: Route, model: str, key: str) -> int:
    """The first turn of the history that this model and key wrote. Sealed reasoning before it is another's."""
    ask, memory, references = exchange.call.ask, exchange.memory, exchange.references
    if model in exchange.disowned_by:
        return ask.turns
    # A memory is only a guess, since conversations that open alike share one. `outbound.disowns` makes up for that.
    author = memory and (memory.by_opening.get(ask.opening) or memory.by_role.get(route.plan.role))
    since = min(author.since, ask.turns) if author and (author.model, author.key) == (model, key) else None
    if references is not None and (references.authors or references.issuer or references.unclaimed >= 0):
        return max(references.own_from(model, key), 0 if ask.previous else since or 0)  # items say who wrote them
    if not ask.continued or (not author and model == route.first_choice.name):
        return 0
    return ask.turns if since is None else since


def _put(recent: dict[str, Stint], name: str, stint: Stint) -> None:
    if recent and recent.pop(name, None) is None and len(recent) >= MAX_ENTRIES:
        del recent[next(iter(recent))]
    recent[name] = stint
