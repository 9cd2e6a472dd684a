"""Holds each Answer against the Expectation."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from gateway.core.answer import FREE_TEXT, UNCHECKED, Answer, Expectation, ToolCall
from gateway.core.jsontext import MALFORMED, dumps, loads
from gateway.filters.contracts.claims import claimed_actions
from gateway.filters.contracts.refusals import refuses
from gateway.filters.contracts.schemas import Schemas, Uncheckable


class Violation(Struct, frozen=True, gc=False):
    check: str  # json_schema, tool_name, tool_arguments, tool_choice, claim or unchecked_schema
    detail: str  # our own words: it is stored, so it quotes neither the reply nor the request


class Checker:
    def __init__(self) -> None:
        self._schemas = Schemas()

    async def check(
        self, expectation: Expectation | None, answers: Sequence[Answer], *, claim_check: bool, tenant: str = ""
    ) -> Violation | None:
        """The first violation. `tenant` keeps one tenant's slow schemas from taking every subprocess."""
        for answer in answers:
            if answer.refused:
                continue
            try:
                violation = await self._broken(expectation, answer, tenant) if expectation else None
            except Uncheckable as error:
                return Violation(UNCHECKED, str(error))
            if violation and (answer.calls or not refuses(answer.text)):
                cut = "; the reply stopped at its output limit" if answer.truncated else ""
                return Violation(violation.check, violation.detail + cut)
            if claim_check and _claims_falsely(expectation, answer):
                return Violation("claim", "the reply says that an action was done, but this turn called no tool")
        return None

    async def close(self) -> None:
        await self._schemas.close()

    async def _broken(self, expected: Expectation, answer: Answer, tenant: str) -> Violation | None:
        own = [call for call in answer.calls if not call.hosted]
        for number, call in enumerate(own, 1):
            schema = expected.schema_of(call)
            if schema is None:
                return Violation("tool_name", f"tool call {number} names a tool that the request did not offer")
            if schema is not FREE_TEXT:
                arguments = "" if call.arguments is None else call.arguments
                text = arguments.encode() if type(arguments) is str else dumps(arguments)
                if not text.strip() and not answer.truncated:
                    text = b"{}"
                if fault := await self._fault(schema, text, tenant, must_be_object=True):
                    return Violation("tool_arguments", f"the input of tool call {number} {fault}")
        if fault := _choice_fault(expected, answer.calls, own):
            return Violation("tool_choice", fault)
        work_goes_on = own or (answer.calls and not answer.text)
        if expected.output is None or work_goes_on:
            return None
        fault = await self._fault(expected.output, answer.text.encode(), tenant, must_be_object=False)
        return Violation("json_schema", f"the reply {fault}") if fault else None

    async def _fault(self, schema: Any, text: bytes, tenant: str, *, must_be_object: bool) -> str:
        try:
            value = loads(text)
        except MALFORMED:
            return "is not valid JSON"
        if must_be_object and type(value) is not dict:
            return "is not a JSON object"
        keyword = await self._schemas.failed_keyword(schema, value, len(text), tenant)
        return keyword and f"does not fit the schema ({keyword})"


def _choice_fault(expected: Expectation, calls: list[ToolCall], own: list[ToolCall]) -> str:
    if expected.must_call and not calls:
        return "tool_choice requires a tool call, and the reply made none"
    if expected.single_call and len(own) > 1:
        return f"parallel tool calls are off, and the reply made {len(own)}"
    if expected.allowed is None or not calls:
        return ""
    if not expected.allowed:
        return "tool_choice allows no tool call, and the reply made one"
    chosen = [c for c in calls if expected.allowed & {(c.namespace, c.name), (c.namespace, ""), ("", c.name)}]
    # A provider may run tools of its own, such as a tool search, on the way to the chosen one.
    if sum(not call.hosted for call in chosen) < len(own) or (expected.must_call and not chosen):
        return "the reply called a tool that tool_choice rules out"
    return ""


def _claims_falsely(expected: Expectation | None, answer: Answer) -> bool:
    return not answer.calls and not (expected and expected.turn_called_tool()) and any(claimed_actions(answer.text))
