"""State that lives at a provider: who holds it, and copies of output items for when another model must answer."""

from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

from msgspec import Struct

from gateway.apis import APIS
from gateway.apis.body import Body
from gateway.apis.content import BodyContent
from gateway.apis.history import read_parts
from gateway.apis.responses import COMPACTIONS, reference_id
from gateway.core.errors import GatewayError
from gateway.core.jsontext import Json, dumps, loads
from gateway.core.request import RoutingRequest
from gateway.routing.route import Placement
from gateway.sessions.bindings import ANYONE, Binding, Bindings, filed
from gateway.state import State

ITEM_SECONDS = 30 * 60
MAX_ITEM_BYTES = 64 * 1024 * 1024


class References(Struct):
    """What one call points at. Items go by their index in its input."""

    conversation: str
    issuer: Placement | None = None  # set when only the issuer can answer
    authors: dict[int, Binding] = {}
    copies: dict[int, Json] = {}  # of the items that it names by id alone
    unclaimed: int = -1  # the last unknown item that is, or may depend on, reasoning which a provider would look up

    def expanded(self, turns: list[Any], model: str, key: str, *, always: bool = False) -> list[Any] | None:
        """The input with copies in the place of references that this model and key cannot resolve, if there are any."""
        copies = {
            index: copy
            for index, copy in self.copies.items()
            if always or not (author := self.authors[index]).held or (author.model, author.key) != (model, key)
        }
        return [copies.get(index, turn) for index, turn in enumerate(turns)] if copies else None

    def own_from(self, model: str, key: str) -> int:
        """The index after the last item that is known to be another's, or that must not be looked up."""
        others = (index for index, author in self.authors.items() if (author.model, author.key) != (model, key))
        return max(self.unclaimed, max(others, default=-1)) + 1


class ProviderState:
    def __init__(self, state: State, data_dir: Path | None) -> None:
        """`data_dir` is for a gateway without Redis."""
        self._bindings = Bindings(state, data_dir)
        self._copies = state.table("items", ttl=ITEM_SECONDS, max_bytes=MAX_ITEM_BYTES)

    async def look_up(self, call: RoutingRequest, body: Body) -> References:
        """Also adds what the references stand for to the call, so that models are judged on its whole history."""
        found, previous = References(call.conversation), call.features.previous
        needed: list[Binding] = []
        for index, item in call.features.items:
            if binding := await self._read_item(call, found, index, item):
                needed.append(binding)
        if previous is not None:
            needed.append(_held(call, await self._binding(call, previous)))
            call.features.held_tokens = needed[-1].tokens
        issuers = {(binding.model, binding.key) for binding in needed}
        if len(issuers) > 1:
            raise APIS[call.api].history_lost("The history that this call refers to is split between models or keys")
        if needed:
            found.issuer, found.conversation = Placement(*issuers.pop()), needed[-1].conversation
        if found.copies:
            _count_in(call, body, found)
        return found

    async def _read_item(self, call: RoutingRequest, found: References, index: int, item: Json) -> Binding | None:
        """Returns the item's binding if nobody but its issuer can make sense of it."""
        if (reference := reference_id(item)) is not None:
            binding = found.authors[index] = await self._binding(call, reference)
            found.conversation, name = binding.conversation, filed(call.tenant, reference)
            if (copy := await self._copies.get(name)) is None:
                return _held(call, binding)
            self._copies.put_soon(name, copy)  # kept while its conversation lasts
            found.copies[index] = item = loads(copy)
            return binding if item.get("type") in COMPACTIONS else None
        for name in _names(item):
            if author := await self._author(call, name, essential=item.get("type") in COMPACTIONS):
                found.authors[index] = author
        if item.get("type") in COMPACTIONS:
            return found.authors.get(index)
        bare = item.get("type") == "reasoning" and not item.get("encrypted_content")
        if index not in found.authors and (bare or found.unclaimed >= 0):
            found.unclaimed = index
        return None

    async def _binding(self, call: RoutingRequest, reference: str) -> Binding:
        binding = await self._bindings.get(filed(call.tenant, reference), expected=True)
        if binding is None:
            raise _not_found(call, reference)
        return binding

    async def _author(self, call: RoutingRequest, name: str, *, essential: bool) -> Binding | None:
        """A whole item may come from anywhere but another tenant, and can mostly go on while Redis is away."""
        binding = anothers = None
        with suppress(*(() if essential else (GatewayError,))):
            binding = await self._bindings.get(filed(call.tenant, name), expected=essential)
            anothers = binding is None and await self._bindings.get(filed(ANYONE, name), expected=essential)
        if anothers:
            raise _not_found(call, name)
        return binding

    def keep(self, tenant: str, binding: Binding, reply_id: str, items: list[Json], *, copies: bool) -> None:
        names = [filed(tenant, reply_id)] if type(reply_id) is str and reply_id else []
        for item in items:
            for name in _names(item):
                # Servers that hold nothing may repeat their ids, and those open nothing.
                if binding.held or item.get("type") in COMPACTIONS:
                    names.append(filed(ANYONE, name))
                names.append(filed(tenant, name))  # second, so that it is not evicted first
            if copies and type(item.get("id")) is str:
                self._copies.put_soon(filed(tenant, item["id"]), dumps(item))
        self._bindings.add(binding, names)


def _names(item: Json) -> list[str]:
    """A compaction is also known by its content, since clients may leave its id out."""
    names = [item["id"]] if type(item.get("id")) is str and item["id"] else []
    if item.get("type") in COMPACTIONS:
        names.append(f"compaction:{blake2b(dumps(item.get('encrypted_content')), digest_size=16).hexdigest()}")
    return names


def _count_in(call: RoutingRequest, body: Body, found: References) -> None:
    features, copies = call.features, list(found.copies.values())
    needs = set(features.needs)
    features.text_bytes += (added := len(dumps(copies)))
    read_parts(copies, features, needs)
    whole = body.data | {"input": found.expanded(body.data["input"], "", "", always=True)}
    features.needs, call.content = frozenset(needs), BodyContent(call.api, Body(whole, whole, body.size + added))


def _held(call: RoutingRequest, binding: Binding) -> Binding:
    if not binding.held:
        raise APIS[call.api].history_lost(f"{binding.model} did not keep the history that this call refers to")
    return binding


def _not_found(call: RoutingRequest, reference: str) -> GatewayError:
    wire = APIS[call.api]
    lost = wire.history_lost(f"This tenant has no stored response or item {reference[:80]!r}")
    code = "previous_response_not_found" if reference == call.features.previous else "item_not_found"
    return lost if wire.resends_history else GatewayError(404, code, lost.message)
