"""The filter that holds a reply to its request's tools and output format."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from gateway.apis.loosening import loosens_output, loosens_tools
from gateway.context import RequestContext
from gateway.core.answer import FREE_TEXT, Answer, Expectation, ToolCall
from gateway.core.offload import offload
from gateway.filters.base import Filter, ModelReply, Resources, Verdict
from gateway.filters.contracts.checker import Violation


class Contract(Filter):
    """Checks a reply against what its request asked for. Under `contract: enforce`, a bad one goes no further.

    Nor does one, under any contract, that is outside a schema which the gateway loosened for its model.
    """

    needs_prompt = False  # what it reads, `Api.needed_for_reply` keeps

    def __init__(self, request: RequestContext, resources: Resources) -> None:
        super().__init__(request, resources)
        self.holds_reply = is_enforced(request)

    @classmethod
    def applies(cls, request: RequestContext) -> bool:
        if not request.api.generates:
            return False
        # These two also catch a tool call in reply to a request that offered none.
        if is_enforced(request) or request.options.claim_check:
            return True
        return request.api.expects_anything(request.body)

    async def on_result(self, reply: ModelReply) -> Verdict | None:
        request = reply.request
        expected = request.api.expectation(reply.offered)
        with_text = expected.concerns_text or request.options.claim_check
        size = len(reply.content)
        answers = await offload(size, lambda: reply.answers(with_text=with_text))
        violation = await self.resources.checker.check(expected, answers, tenant=request.agent.tenant, size=size)
        if violation is None:
            return Verdict(passed=True)
        stopping = None
        if not (self.holds_reply or request.evaluation):
            stopping = await self._outside_loosened_schema(reply, expected, answers)
        violation = stopping or violation
        return Verdict(passed=False, check=violation.check, detail=violation.detail, stops=stopping is not None)

    async def _outside_loosened_schema(
        self, reply: ModelReply, expected: Expectation, answers: Sequence[Answer]
    ) -> Violation | None:
        """The first violation that the caller's provider would have ruled out, had the schema reached it whole."""
        checks_tools = loosens_tools(reply.adjusted)
        checks_output = loosens_output(reply.adjusted, strict=expected.strict_output)
        if not (checks_tools or checks_output):
            return None

        @cache
        def strict_schema(name: str, namespace: str) -> Any:
            call = ToolCall(name, namespace=namespace)
            return expected.schema_of(call) if checks_tools and expected.is_strict(call) else FREE_TEXT

        of_calls = Expectation(schema_of=lambda call: strict_schema(call.name, call.namespace))
        of_all = replace(of_calls, output=expected.output if checks_output else None)
        tenant = reply.request.agent.tenant
        for answer in answers:
            promised = of_all
            if answer.truncated:  # no provider can keep its promise for the part that was cut, and the reply says so
                promised = of_calls
                answer = replace(answer, calls=answer.calls[:-1])
            violation = await self.resources.checker.check(promised, [answer], tenant=tenant, size=len(reply.content))
            if violation is not None and violation.misleads:
                return violation
        return None


def is_enforced(request: RequestContext) -> bool:
    """Whether a failed check fails the call. An eval sees the bad reply instead."""
    return request.options.contract == "enforce" and not request.evaluation
