"""The filter that catches a model saying that it did something, in a turn that called no tool."""

from gateway.context import RequestContext
from gateway.core.answer import Answer
from gateway.core.offload import offload
from gateway.filters.base import Filter, ModelReply, Resources, Verdict
from gateway.filters.contracts.claims import claimed_actions
from gateway.filters.contracts.filter import is_enforced

_DETAIL = "the reply says that an action was done, but this turn called no tool"


class ClaimCheck(Filter):
    """Under `claim_check: true`, fails a reply that claims an action. The role's `contract` says what follows."""

    needs_prompt = False

    def __init__(self, request: RequestContext, resources: Resources) -> None:
        super().__init__(request, resources)
        self.holds_reply = is_enforced(request)
        self._called_tool = False

    @classmethod
    def applies(cls, request: RequestContext) -> bool:
        return request.options.claim_check and request.api.generates

    async def on_request(self, request: RequestContext) -> RequestContext:
        # Read now, since a stream lets go of its prompt.
        self._called_tool = await offload(request.body.size, request.api.turn_called_tool, request.body)
        return request

    async def on_result(self, reply: ModelReply) -> Verdict | None:
        if self._called_tool:  # so the reply is a report
            return None
        answers = await offload(len(reply.content), reply.answers)
        if any(map(claims_action, answers)):
            return Verdict(passed=False, check="claim", detail=_DETAIL)
        return None


def claims_action(answer: Answer) -> bool:
    """Whether an answer says that something was done, and calls no tool to do it."""
    return not answer.refused and not answer.calls and any(claimed_actions(answer.text))
