"""Runs the filters that apply to one call, in order."""

from gateway.context import RequestContext, Response
from gateway.core.offload import offload
from gateway.core.records import ContractResult
from gateway.filters import FILTERS
from gateway.filters.base import Filter, ModelReply, Resources, Shortcut


class FilterChain:
    """One call's filters."""

    __slots__ = ("active", "holds_reply", "reads_reply", "waited")

    def __init__(self) -> None:
        self.active: list[Filter] = []
        self.holds_reply = False
        self.reads_reply = False  # so a stream must be copied as it goes out
        self.waited = 0.0

    async def on_request(self, request: RequestContext, resources: Resources) -> RequestContext | Shortcut:
        """The request as the last filter leaves it, or the answer of the first that has one."""
        for kind in FILTERS:
            if not kind.applies(request):
                continue
            instance = kind(request, resources)
            self.active.append(instance)
            outcome = await instance.on_request(request)
            self.waited += instance.waited
            if isinstance(outcome, Shortcut):
                return outcome
            if outcome.body is not request.body:
                await offload(request.body.size, outcome.api.check, outcome.body)
            request = outcome
            if instance.holds_reply:
                self.holds_reply = True
            if kind.on_result is not Filter.on_result:
                self.reads_reply = True
        return request

    async def on_result(self, reply: ModelReply) -> ContractResult | None:
        """The first verdict that fails the reply, or else one that passes it, if any filter gave one."""
        passed = None
        for each in self.active:
            verdict = await each.on_result(reply)
            if verdict is not None and not verdict.passed:
                return verdict
            passed = passed or verdict
        return passed

    async def on_finish(self, response: Response | None) -> None:
        for each in self.active:
            await each.on_finish(response)
