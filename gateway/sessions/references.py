"""State that lives at a provider: who holds it, and copies of output items for when another model must answer."""

from pathlib import Path

from msgspec import Struct

from gateway.apis.body import Body
from gateway.apis.responses import items
from gateway.core.errors import GatewayError, StoreUnavailable
from gateway.core.jsontext import Json, dumps, loads
from gateway.routing.route import Placement
from gateway.sessions.bindings import ANYONE, Binding, Bindings, filed
from gateway.state import State, Table

ITEM_SECONDS = 30 * 60
MAX_ITEM_BYTES = 64 * 1024 * 1024


class References(Struct, frozen=True, kw_only=True):
    """What one call points at. Items go by their index in its input."""

    conversation: str | None  # the one that they belong to
    issuer: Placement | None  # set when only the issuer can answer
    held_tokens: int  # of the stored reply that the call continues
    authors: dict[int, Binding]
    copies: dict[int, Json]  # of the items that it names by id alone
    last_unknown: int  # the last unknown item that is, or may depend on, reasoning which a provider would look up

    @property
    def name_authors(self) -> bool:
        """Whether they say anything of who wrote the history."""
        return bool(self.authors) or self.issuer is not None or self.last_unknown >= 0

    def unresolvable(self, model: str, key: str) -> dict[int, Json]:
        """The copies of those items that this model and key could not look up."""
        return {
            index: copy
            for index, copy in self.copies.items()
            if not (self.authors[index].held and self.authors[index].is_of(model, key))
        }

    def own_from(self, model: str, key: str) -> int:
        """The index after the last item that is known to be another's, or that must not be looked up."""
        others = [index for index, author in self.authors.items() if not author.is_of(model, key)]
        return max([self.last_unknown, *others]) + 1


class ProviderState:
    """Every id that a provider has issued through the gateway, and copies of the recent items."""

    def __init__(self, state: State, data_dir: Path | None) -> None:
        """`data_dir` is for a gateway without Redis."""
        self._bindings = Bindings(state, data_dir)
        self._copies = state.table("items", ttl=ITEM_SECONDS, max_bytes=MAX_ITEM_BYTES)

    async def look_up(self, tenant: str, body: Body) -> References:
        """What a request refers to. Raises a GatewayError for what its tenant does not have."""
        return await _Lookup(self._bindings, self._copies, tenant, body).references()

    def keep(self, tenant: str, binding: Binding, reply_id: str, output: list[Json], *, copies: bool) -> None:
        """Notes who issued a reply and its output items, and with `copies` keeps the items too."""
        names = [filed(tenant, reply_id)] if type(reply_id) is str and reply_id else []
        for item in output:
            for name in items.names_of(item):
                # Servers that hold nothing may repeat their ids, and those open nothing.
                if binding.held or items.is_compaction(item):
                    names.append(filed(ANYONE, name))
                names.append(filed(tenant, name))  # second, so that it is not evicted first
            item_id = items.item_id(item)
            if copies and item_id is not None:
                self._copies.put_soon(filed(tenant, item_id), dumps(item))
        self._bindings.add(binding, names)


class _Lookup:
    """Follows the references of one request."""

    def __init__(self, bindings: Bindings, copies: Table, tenant: str, body: Body) -> None:
        self._bindings = bindings
        self._stored_copies = copies
        self._tenant = tenant
        self._body = body
        self._needed: list[Binding] = []  # of what nobody but its issuer can make sense of
        self._authors: dict[int, Binding] = {}
        self._copies: dict[int, Json] = {}
        self._conversation: str | None = None
        self._last_unknown = -1

    async def references(self) -> References:
        features = self._body.features
        for index, item in items.issued(self._body.input) if features.has_items else ():
            reference = items.reference_id(item)
            if reference is None:
                await self._read_whole_item(index, item)
            else:
                await self._read_reference(index, reference)
        held_tokens = 0
        if features.previous is not None:
            previous = await self._binding(features.previous)
            self._need_held(previous)
            held_tokens = previous.tokens

        issuers = {(binding.model, binding.key) for binding in self._needed}
        if len(issuers) > 1:
            raise self._body.api.history_lost("The history that this call refers to is split between models or keys")
        return References(
            conversation=self._needed[-1].conversation if self._needed else self._conversation,
            issuer=Placement(*issuers.pop()) if issuers else None,
            held_tokens=held_tokens,
            authors=self._authors,
            copies=self._copies,
            last_unknown=self._last_unknown,
        )

    async def _read_reference(self, index: int, reference: str) -> None:
        binding = await self._binding(reference)
        self._authors[index] = binding
        self._conversation = binding.conversation
        name = filed(self._tenant, reference)
        copy = await self._stored_copies.get(name)
        if copy is None:
            self._need_held(binding)
            return
        self._stored_copies.put_soon(name, copy)  # kept while its conversation lasts
        self._copies[index] = loads(copy)
        if items.is_compaction(self._copies[index]):
            self._needed.append(binding)

    async def _read_whole_item(self, index: int, item: Json) -> None:
        is_compaction = items.is_compaction(item)
        for name in items.names_of(item):
            if author := await self._author(name, essential=is_compaction):
                self._authors[index] = author
        if index in self._authors:
            if is_compaction:
                self._needed.append(self._authors[index])
        elif not is_compaction and (items.is_bare_reasoning(item) or self._last_unknown >= 0):
            self._last_unknown = index

    async def _binding(self, reference: str) -> Binding:
        binding = await self._bindings.get(filed(self._tenant, reference), expected=True)
        if binding is None:
            raise self._not_found(reference)
        return binding

    async def _author(self, name: str, *, essential: bool) -> Binding | None:
        """Who issued a whole item. It may come from anywhere but another tenant."""
        try:
            binding = await self._bindings.get(filed(self._tenant, name), expected=essential)
            if binding is None and await self._bindings.get(filed(ANYONE, name), expected=essential):
                raise self._not_found(name)
        except StoreUnavailable:
            if essential:
                raise
            return None  # the item is whole, so the call can go on while Redis is away
        return binding

    def _need_held(self, binding: Binding) -> None:
        if not binding.held:
            raise self._body.api.history_lost(f"{binding.model} did not keep the history that this call refers to")
        self._needed.append(binding)

    def _not_found(self, reference: str) -> GatewayError:
        api = self._body.api
        lost = api.history_lost(f"This tenant has no stored response or item {reference[:80]!r}")
        if api.resends_history:
            return lost
        code = "previous_response_not_found" if reference == self._body.features.previous else "item_not_found"
        return GatewayError(404, code, lost.message)
