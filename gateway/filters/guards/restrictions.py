"""Which conversations a guard has restricted, for the turns that no longer have what it found.

A mark is a `Binding` under an id of our own making, so it outlasts a restart and nothing evicts it. A call that
continues from a provider's id needs no mark: that id's binding names the guards.
"""

from collections.abc import Iterable
from time import time

from gateway.context import RequestContext
from gateway.records import keyring
from gateway.sessions.binding import Binding
from gateway.sessions.bindings import Bindings

_RENEW_AFTER = 3600  # seconds, so that a conversation's calls do not each write


def may_be_restricted(request: RequestContext) -> bool:
    """Whether an earlier call can have restricted this one's conversation."""
    features = request.body.features
    return bool(request.conversation_name) or features.continued or features.has_items


def guards_in_reach(request: RequestContext) -> set[str]:
    """The guards that this call's agent can have met, on any role and at any stage."""
    snapshot = request.snapshot
    agent = request.agent
    layers = [*snapshot.layers(agent.tenant, agent.name), *snapshot.tenants[agent.tenant].stages.values()]
    guards = {*request.options.guards, *snapshot.defaults.constraints.guards}
    for layer in layers:
        guards.update(layer.constraints.guards, *(rule.constraints.guards for rule in layer.rules.values()))
    return guards


class Restrictions:
    """The marks on one call's conversation. Each lasts as long as a provider's id, from its last renewal."""

    def __init__(self, bindings: Bindings, request: RequestContext) -> None:
        self._bindings = bindings
        self._owner = f"{request.agent.tenant} (restrictions)"  # no caller, so none can use a mark as an id
        self._conversation = request.conversation
        self._stored: set[str] = set()  # the guards whose marks need no writing
        features = request.body.features
        # With no name, a conversation is known by how it opens. A call that only refers to its history does not say.
        self._is_known = bool(request.conversation_name) or (
            bool(features.opening) and features.previous is None and not features.points_at_items
        )

    async def recall(self, guards: Iterable[str]) -> dict[str, bool]:
        """Whether each guard has left a mark. While the database is away, those in doubt are left out."""
        if not self._is_known:
            return dict.fromkeys(guards, False)
        by_id = {id: guard for guard in guards for id in self._ids(guard)}
        to_confirm = by_id if self._bindings.shared else ()  # another process may have just left one
        marked: dict[str, bool] = {}
        fresh = set()
        sightings = await self._bindings.find(self._owner, by_id, to_confirm)
        for id, sighting in sightings.items():
            guard = by_id[id]
            if sighting.binding is None:
                continue
            marked[guard] = True
            if sighting.binding.issued >= time() - _RENEW_AFTER:
                fresh.add(guard)
                if sighting.confirmed:
                    self._stored.add(guard)
        for guard in marked.keys() - fresh:
            self._mark(guard)
        in_doubt = {guard for id, guard in by_id.items() if id not in sightings}
        return {guard: False for guard in by_id.values() if guard not in in_doubt} | marked

    async def add(self, guard: str) -> bool:
        """Marks the conversation as restricted by a guard. Returns whether later calls will know, in every process."""
        if not self._is_known or guard in self._stored:
            return True
        self._mark(guard)
        return await self._bindings.outbox.written()

    def _mark(self, guard: str) -> None:
        mark = Binding("restriction", self._owner, time(), "", "", "", self._conversation, held=False)
        self._bindings.add({self._ids(guard)[0]: mark})

    def _ids(self, guard: str) -> list[str]:
        """Those that its mark may have. The first is for a new one."""
        return [f"{digest}/{guard}" for digest in keyring.every_form(self._conversation)]
