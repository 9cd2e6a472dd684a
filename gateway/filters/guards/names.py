"""The names that a caller gives a call, which are recorded in disguise if a guard would mask or block them."""

from collections.abc import Iterable

from msgspec.structs import replace

from gateway.context import RequestContext
from gateway.core.records import Spender, Trace
from gateway.filters.guards.restrictions import guards_in_reach
from gateway.policy.guards import Guard
from gateway.records.erasures import disguised
from gateway.routing.selection import known_stage


def recorded_names(request: RequestContext) -> list[str]:
    """Those from its headers or its body. A person who has signed in, and a stage in the settings, are not its own."""
    names = [request.spender.user, *request.spender.tags, request.conversation_name, request.category]
    if not known_stage(request.snapshot, request.agent.tenant, request.stage):
        names.append(request.stage)
    return [name for name in dict.fromkeys(names) if name and name != request.agent.person]


def hides_names(guard: Guard) -> bool:
    return "request" in guard.settings.on and guard.settings.action in ("mask", "block")


class Disguises:
    """What is recorded in place of some of a call's names."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.by_name = {name: disguised(name) for name in names}

    def add(self, names: Iterable[str]) -> None:
        self.by_name |= Disguises(names).by_name

    def on_request(self, request: RequestContext) -> RequestContext:
        if not self.by_name:
            return request
        spender = request.recorded_spender or request.spender  # an escalation's guards add to the earlier ones
        return replace(
            request,
            recorded_spender=Spender(self._of(spender.user), tuple(map(self._of, spender.tags))),
            conversation_name=self._of(request.conversation_name),
            category=self._of(request.category),
        )

    def on_trace(self, trace: Trace) -> None:
        if self.by_name:
            trace.user = self._of(trace.user)
            trace.tags = tuple(map(self._of, trace.tags))
            trace.conversation = self._of(trace.conversation)
            trace.category = self._of(trace.category)
            trace.stage = self._of(trace.stage)

    def _of(self, name: str) -> str:
        return self.by_name.get(name, name)


def hide_unchecked(request: RequestContext, trace: Trace) -> None:
    """Disguises every name of a call that ended before its guards could look, if one of them might have hidden any."""
    defined = request.snapshot.guards
    guards = request.options.guards if request.selection else guards_in_reach(request)
    if any(name not in defined or hides_names(defined[name]) for name in guards):
        Disguises(recorded_names(request)).on_trace(trace)
