"""What litellm did to a request, found by comparing the body that it wrote with the one that it was asked to send.

litellm reports nothing itself, and each provider's body has its own shape. So the comparison is of values, wherever
they stand: a setting, a text or a schema's keyword that was asked for should be somewhere in what is sent.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gateway.apis.loosening import LOST_KEYWORD, STRICT
from gateway.apis.neutral.notes import note_names
from gateway.apis.shapes import as_object
from gateway.apis.sse import parse_object
from gateway.core.jsontext import Json, dumps
from gateway.upstream.litellm.arguments import Unsupported, unlisted

# OpenAI's own, which its clients send by default and other servers refuse.
_NEVER_ADDED = ("store", "metadata", "prediction", "safety_identifier", "prompt_cache_retention")

_TURNS = ("messages", "contents", "system", "system_instruction", "systemInstruction")
_TOOLS = ("tools", "toolConfig")
_TOOL_RESULTS = ("tool_call_id", "tool_use_id", "toolUseId", "function_response", "functionResponse")
# Settings whose values mean the same in every API, and so should arrive as they are.
_PLAIN_SETTINGS = (
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "seed", "stop"),
    *("frequency_penalty", "presence_penalty"),
)
_REASONING = re.compile("thinking|reasoning|effort", re.IGNORECASE)
_CONSTRAINTS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern"),
    *("format", "minItems", "maxItems", "uniqueItems", "enum", "const", "oneOf", "allOf", "not"),
)


def finish_request(api: str, asked: Json, written: bytes, notes: list[str], *, may_add: bool) -> bytes:
    """The body to send, with a note for each way in which it differs from `asked`.

    `may_add` says that it has OpenAI's shape and no signature, so the fields that litellm does not know can go back in.
    """
    sent = parse_object(written)
    if api == "chat" and sent:
        _check_forced_call(asked, sent)
        notes += _changed_settings(asked, sent)
        notes += _changed_history(asked, sent)
        notes += _changed_schemas(asked, sent)
        if _strict_schemas(sent) < _strict_schemas(asked):
            notes.append(STRICT)
    if api == "embeddings" and not _scalars(asked.get("dimensions")) <= _scalars(sent):
        raise Unsupported("This model does not support `dimensions`.")
    others = unlisted(api, asked)
    added = {name: others[name] for name in others if may_add and sent and name not in (*_NEVER_ADDED, *sent)}
    note_names([name for name in others if name not in added and sent.get(name) != others[name]], notes)
    return dumps(sent | added) if added else written


def _members(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Every value inside a document, with the name of the member that it is, or is in a list of."""
    pending = [(name, value)]
    while pending:
        name, value = pending.pop()
        yield name, value
        if type(value) is dict:
            pending += value.items()
        elif type(value) is list:
            pending += ((name, each) for each in value)


def _scalars(value: Any) -> set[Any]:
    return {each for _, each in _members(value) if type(each) in (str, int, float)}


def _changed_settings(asked: Json, sent: Json) -> Iterator[str]:
    settings = {name: value for name, value in sent.items() if name not in (*_TURNS, *_TOOLS)}
    values = _scalars(settings)
    for name in _PLAIN_SETTINGS:
        if not _scalars(asked.get(name)) <= values:
            yield name
    reasons = any(_REASONING.search(name) for name, _ in _members(settings))
    effort = asked.get("reasoning_effort")
    levels = {str(value).lower() for name, value in _members(settings) if re.search("(?i)effort|level", name)}
    if effort not in (None, "none") and (not reasons or (levels and effort not in levels)):
        yield "reasoning_effort"
    if not _scalars(as_object(asked.get("thinking")).get("budget_tokens")) <= values:
        yield "thinking"


def _check_forced_call(asked: Json, sent: Json) -> None:
    """Raises Unsupported if litellm has made optional a call that the request forces."""
    choice = sent.get("tool_choice") or as_object(sent.get("toolConfig")).get("toolChoice")
    is_optional = choice in ("auto", {"auto": {}}) or as_object(choice).get("type") == "auto"
    if is_optional and asked.get("tool_choice") not in (None, "auto", "none"):
        raise Unsupported("This model does not support a forced `tool_choice`.")


def _changed_history(asked: Json, sent: Json) -> Iterator[str]:
    written = list(_members({name: sent[name] for name in _TURNS if name in sent}))
    has_results = any(as_object(turn).get("role") == "tool" for turn in asked["messages"])
    if has_results and not any(name in _TOOL_RESULTS for name, _ in written):
        yield "tool_history_as_text"
        return
    own_texts = _scalars(asked["messages"])
    texts = (value for name, value in written if name == "text" and type(value) is str)
    if any(text not in own_texts and text.strip() for text in texts):
        yield "message_text"


def _strict_schemas(request: Json) -> int:
    outside_turns = {name: value for name, value in request.items() if name not in _TURNS}
    return sum(name == "strict" and value is True for name, value in _members(outside_turns))


def _changed_schemas(asked: Json, sent: Json) -> Iterator[str]:
    def constraints(value: Any) -> Counter[str]:
        return Counter(
            name for _, each in _members(value) if type(each) is dict for name in each if name in _CONSTRAINTS
        )

    wanted = constraints([asked.get("tools"), asked.get("response_format")])
    if not wanted:
        return
    outside_turns = {name: value for name, value in sent.items() if name not in _TURNS}
    kept = constraints(outside_turns)
    for name, value in _members(outside_turns):
        if name == "schema" and type(value) is str:  # Converse takes a reply's schema as text
            kept += constraints(parse_object(value.encode()))
    yield from (LOST_KEYWORD + name for name in wanted - kept)
