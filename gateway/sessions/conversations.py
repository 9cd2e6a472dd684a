"""What each conversation last met, so that its next call can start from there. Best effort."""

from contextlib import suppress

import msgspec

from gateway.core.errors import GatewayError
from gateway.proxy.context import RequestContext
from gateway.routing.route import ConversationState, Placement, Route
from gateway.state import State

IDLE_SECONDS = 30 * 60
MAX_BYTES = 32 * 1024 * 1024
MAX_ENTRIES = 16  # of each kind, in one conversation

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(ConversationState).decode


class Conversations:
    def __init__(self, state: State) -> None:
        self._table = state.table("conversations", ttl=IDLE_SECONDS, max_bytes=MAX_BYTES)

    async def recall(self, conversation: str) -> ConversationState | None:
        with suppress(GatewayError, msgspec.DecodeError):
            if stored := await self._table.get(conversation):
                return _decode(stored)
        return None

    def note(self, exchange: RequestContext, route: Route, model: str, key: str) -> None:
        """`model` and `key` are those that answered, or empty."""
        memory, features, plan = exchange.memory or ConversationState(), exchange.call.features, route.plan
        if exchange.failed_models or memory.failed:
            earlier = [name for name in memory.failed if name not in exchange.failed_models]
            memory.failed = [name for name in (*earlier, *exchange.failed_models) if name != model][-MAX_ENTRIES:]
        if model:
            placement = Placement(model, key, plan.stamp, own_from(exchange, route, model, key))
            _put(memory.by_opening, features.opening, placement)
            if not exchange.call.pin:
                _put(memory.by_role, plan.role, placement)
            memory.last = model
        exchange.memory = memory
        self._table.put_soon(exchange.call.conversation, _encode(memory))


def own_from(exchange: RequestContext, route: Route, model: str, key: str) -> int:
    """The first turn of the history that this model and key wrote. Sealed reasoning before it is another's."""
    features, memory, references = exchange.call.features, exchange.memory, exchange.references
    if model in exchange.disowned_by:
        return features.turns
    # A memory is only a guess, since conversations that open alike share one. `outbound.disowns` makes up for that.
    author = memory and (memory.by_opening.get(features.opening) or memory.by_role.get(route.plan.role))
    since = min(author.since, features.turns) if author and (author.model, author.key) == (model, key) else None
    if references is not None and (references.authors or references.issuer or references.unclaimed >= 0):
        return max(references.own_from(model, key), 0 if features.previous else since or 0)  # items say who wrote them
    if not features.continued or (not author and model == route.first_choice.name):
        return 0
    return features.turns if since is None else since


def _put(recent: dict[str, Placement], name: str, placement: Placement) -> None:
    if recent and recent.pop(name, None) is None and len(recent) >= MAX_ENTRIES:
        del recent[next(iter(recent))]
    recent[name] = placement
