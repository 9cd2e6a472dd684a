"""Checks a reply against what its request asked for: a schema, the tools on offer and the tool choice."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway.apis.shapes import as_text
from gateway.core.answer import FREE_TEXT, UNCHECKED, Answer, Expectation, TextPattern, ToolCall
from gateway.core.jsontext import MALFORMED, check_json, dumps_sized, loads
from gateway.core.offload import LARGE, offload
from gateway.core.slices import utf8
from gateway.core.surrogates import parse_leniently
from gateway.filters.contracts.refusals import refuses
from gateway.filters.contracts.schemas import InvalidSchema, Schemas, Uncheckable
from gateway.settings.server import TableSizes

_NOT_JSON = "is not valid JSON"
_OBJECT = re.compile(rb"\s*\{")


class Violation(Struct, frozen=True, gc=False):
    """The way in which a reply broke its contract."""

    check: str  # json_schema, tool_name, tool_arguments, tool_choice or unchecked_schema
    detail: str  # our own words: it is stored, so it quotes neither the reply nor the request
    # It could be taken for data that fits. Words alone could not, and no reply can fit a schema that is invalid.
    misleads: bool = True


class Checker:
    """Checks replies against their contracts. One serves a whole process."""

    def __init__(self, sizes: TableSizes | None = None) -> None:
        self._schemas = Schemas((sizes or TableSizes()).schemas)

    async def check(
        self, expectation: Expectation, answers: Sequence[Answer], *, tenant: str = "", size: int = 0
    ) -> Violation | None:
        """Returns the first violation in a reply's answers, or None. A refusal is no violation.

        `tenant` keeps one tenant's slow schemas from taking every subprocess. `size` is the reply's, in bytes.
        """
        for answer in answers:
            if answer.refused:
                continue
            try:
                violation = await self._violation(expectation, answer, tenant, size)
            except Uncheckable as error:
                return Violation(UNCHECKED, str(error), misleads=not isinstance(error, InvalidSchema))
            if violation and (answer.calls or not refuses(answer.text)):
                cut = "; the reply stopped at its output limit" if answer.truncated else ""
                return replace(violation, detail=violation.detail + cut)
        return None

    async def close(self) -> None:
        await self._schemas.close()

    async def _violation(self, expected: Expectation, answer: Answer, tenant: str, size: int) -> Violation | None:
        """Checks each tool call, then the tool choice, then the text."""
        own_calls = [call for call in answer.calls if not call.hosted]
        for number, call in enumerate(own_calls, 1):
            schema = expected.schema_of(call)
            if schema is None:
                return Violation("tool_name", f"tool call {number} names a tool that the request did not offer")
            fault = await self._input_fault(schema, call, tenant, size, truncated=answer.truncated)
            if fault:
                return Violation("tool_arguments", f"the input of tool call {number} {fault}")
        fault = _choice_fault(expected, answer.calls, own_calls)
        if fault:
            return Violation("tool_choice", fault)
        if expected.output is None or _work_goes_on(answer, own_calls):
            return None
        text = await offload(size, utf8, answer.text)
        fault = await self._json_fault(expected.output, text, tenant, must_be_object=False)
        if not fault:
            return None
        return Violation("json_schema", f"the reply {fault}", misleads=fault != _NOT_JSON or "{" in answer.text)

    async def _input_fault(self, schema: Any, call: ToolCall, tenant: str, size: int, *, truncated: bool) -> str:
        """Says how a call's input fails to be what its tool takes, or "" if it is."""
        if schema is FREE_TEXT:
            return ""
        if isinstance(schema, TextPattern):
            text = await offload(size, dumps_sized, as_text(call.arguments), size)
            return await self._json_fault(schema, text, tenant, must_be_object=False)
        text = await offload(size, _arguments_json, call, size)
        if not truncated and (not text or text.isspace()):  # which stands for an empty object
            text = b"{}"
        return await self._json_fault(schema, text, tenant, must_be_object=True)

    async def _json_fault(self, schema: Any, text: bytes, tenant: str, *, must_be_object: bool) -> str:
        """Says how `text` fails to be JSON that fits the schema, or "" if it fits."""
        try:
            value = loads(text) if len(text) <= LARGE else await offload(len(text), _unparsed, text)
        except MALFORMED:
            return _NOT_JSON
        if must_be_object and not _OBJECT.match(text):
            return "is not a JSON object"
        keyword = await self._schemas.failed_keyword(schema, value, len(text), tenant)
        return f"does not fit the schema ({keyword})" if keyword else ""


def _unparsed(text: bytes) -> Raw:
    """Large JSON on one line, for a subprocess. It is only checked here, since parsing it would hold the GIL."""
    checked, _ = parse_leniently(check_json, text)
    return Raw(bytes(checked).replace(b"\n", b" "))


def _arguments_json(call: ToolCall, size: int) -> bytes:
    """A call's arguments as JSON text, given the size of its reply."""
    arguments = "" if call.arguments is None else call.arguments
    return utf8(arguments) if type(arguments) is str else dumps_sized(arguments, size)


def _work_goes_on(answer: Answer, own_calls: list[ToolCall]) -> bool:
    """Whether the answer is a step on the way to the final one, which alone must fit the output schema."""
    return bool(own_calls or (answer.calls and not answer.text))


def _choice_fault(expected: Expectation, calls: list[ToolCall], own_calls: list[ToolCall]) -> str:
    """Says how the calls go against the request's tool choice, or "" if they do not."""
    if expected.must_call and not calls:
        return "tool_choice requires a tool call, and the reply made none"
    if expected.single_call and len(own_calls) > 1:
        return f"parallel tool calls are off, and the reply made {len(own_calls)}"
    allowed = expected.allowed
    if allowed is None or not calls:
        return ""
    if not allowed:
        return "tool_choice allows no tool call, and the reply made one"
    # A provider may run tools of its own, such as a tool search, on the way to the chosen one.
    own_are_allowed = all(_is_allowed(call, allowed) for call in own_calls)
    lacks_required_call = expected.must_call and not any(_is_allowed(call, allowed) for call in calls)
    if not own_are_allowed or lacks_required_call:
        return "the reply called a tool that tool_choice rules out"
    return ""


def _is_allowed(call: ToolCall, allowed: frozenset[tuple[str, str]]) -> bool:
    return not allowed.isdisjoint({(call.namespace, call.name), (call.namespace, ""), ("", call.name)})
