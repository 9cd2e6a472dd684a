"""Runs the filters that apply to one call, in order."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gateway.context import RequestContext, Response
from gateway.core.offload import offload
from gateway.core.records import ContractResult, GuardAction, Trace
from gateway.filters import FILTERS
from gateway.filters.base import Filter, ModelReply, Resources, Shortcut
from gateway.filters.capture import as_captured
from gateway.filters.guards.filter import Guards
from gateway.sessions.references import References

ENFORCE = "enforce"
OBSERVE = "observe"


class FilterChain:
    """One call's filters."""

    __slots__ = ("active", "holds_reply", "needs_prompt", "reads_reply")

    def __init__(self) -> None:
        self.active: list[Filter] = []
        # Each of these is true if it is for any active filter; `Filter` says what they mean.
        self.holds_reply = False
        self.reads_reply = False
        self.needs_prompt = False

    async def on_request(self, request: RequestContext, resources: Resources) -> RequestContext | Shortcut:
        """The request as the last filter leaves it, or the answer of the first that has one."""
        for kind in FILTERS:
            if not kind.applies(request):
                continue
            instance = kind(request, resources)
            self.active.append(instance)
            outcome = await instance.on_request(request)
            if isinstance(outcome, Shortcut):
                if outcome.replay_of:
                    await self._on_repeat(FILTERS[FILTERS.index(kind) + 1 :], request, resources)
                return outcome
            if outcome.body is not request.body:
                await offload(request.body.size, outcome.api.check, outcome.body)
            request = outcome
            has_on_result = kind.on_result is not Filter.on_result
            if instance.holds_reply:
                self.holds_reply = True
            if instance.reads_reply and has_on_result:
                self.reads_reply = True
            if kind.needs_prompt and (has_on_result or kind.on_finish is not Filter.on_finish):
                self.needs_prompt = True
        return request

    async def _on_repeat(self, later: Sequence[type[Filter]], request: RequestContext, resources: Resources) -> None:
        for kind in later:
            if kind.on_repeat is not Filter.on_repeat and kind.applies(request):
                instance = kind(request, resources)
                self.active.append(instance)
                await instance.on_repeat(request)

    def has_checked_names(self) -> bool:
        """Whether any filter has looked at the names that the caller gave the call."""
        return any(each.has_checked_names for each in self.active)

    async def on_references(
        self, request: RequestContext, references: References | None
    ) -> tuple[RequestContext, References | None]:
        """The request and what it refers to, if anything, as the last filter leaves them."""
        if references is not None:
            for each in self.active:
                request, references = await each.on_references(request, references)
        return request, references

    async def add_guards(
        self, names: frozenset[str], request: RequestContext, references: References | None, resources: Resources
    ) -> tuple[RequestContext, References | None]:
        """Runs more guards on a call whose reply is being held, as it moves to a role that has them."""
        request = replace(request, options=replace(request.options, guards=tuple(names)))
        guards = Guards(request, resources)
        self.active.insert(0, guards)
        recording = request.recording  # which began before these guards had seen the request
        try:
            request = await guards.on_request(request)
            if references is not None:
                request, references = await guards.on_references(request, references)
            if recording is not None and any(each.action == "mask" for each in guards.guarded):
                recording.masked(await offload(request.body.size, as_captured, request.body))
        except BaseException:
            if recording is not None:
                resources.content.discard(recording)
            raise
        return request, references

    def guarded(self) -> tuple[GuardAction, ...]:
        """What guards have done so far."""
        return tuple(dict.fromkeys(action for each in self.active for action in each.guarded))

    async def on_result(self, reply: ModelReply) -> ContractResult | None:
        """The gravest verdict on a reply: one that stops it, or else the first to fail it, or else one that passes it.

        A verdict stops the reply if it says so, or if its filter holds the reply.
        """
        gravest = None
        for each in self.active:
            verdict = await each.on_result(reply)
            if verdict is None:
                continue
            mode = ENFORCE if each.holds_reply or verdict.stops else OBSERVE
            result = ContractResult(mode, verdict.passed, verdict.check, verdict.detail)
            if stops_reply(result):
                return result
            if gravest is None or (gravest.passed and not result.passed):
                gravest = result
        return gravest

    def on_trace(self, trace: Trace, crashed: Callable[[Exception, str], None]) -> None:
        """Shows every filter the call's trace. What one raises goes to `crashed`, with the call's id."""
        for each in self.active:
            try:
                each.on_trace(trace)
            except Exception as error:
                crashed(error, trace.id)

    async def on_finish(self, response: Response | None) -> list[Exception]:
        """Gives every filter its last turn, and returns what any of them raised."""
        raised = []
        for each in self.active:
            try:
                await each.on_finish(response)
            except Exception as error:
                raised.append(error)
        return raised


def stops_reply(result: ContractResult) -> bool:
    """Whether the reply must not reach the caller."""
    return not result.passed and result.mode == ENFORCE
