"""Finds the texts in a request: the strings that a model reads, as against ids, names, settings and media."""

from collections.abc import Callable
from typing import Any

from gateway.core.jsontext import MALFORMED, decode, dumps
from gateway.core.surrogates import beneath_masks, parse_leniently, unmask_surrogates

Edit = Callable[[str], str]

# A string under one of these names is a text, wherever it is.
_TEXTS = frozenset(
    {
        *("content", "text", "refusal", "transcript", "title", "context", "description", "instructions"),
        *("thinking", "reasoning", "reasoning_content", "summary", "cited_text"),
        *("output", "stdout", "stderr", "query", "queries", "command", "commands", "code", "diff"),
    }
)
# These hold values of the caller's own design, such as a tool's input, in which every string is a text.
_FREE_FORM = frozenset({"input", "arguments", "variables"})


def edit_texts(value: Any, edit: Edit, *, is_text: bool = True) -> Any:
    """A copy of a parsed field with `edit` applied to each text. `is_text` is for a string that `value` itself is."""
    if type(value) is str:
        return edit(value) if is_text else value
    if type(value) is list:
        return [edit_texts(each, edit, is_text=is_text) for each in value]
    if type(value) is dict:
        return {name: _edit_member(value, name, edit) for name in value}
    return value


def _edit_member(holder: dict[str, Any], name: str, edit: Edit) -> Any:
    value = holder[name]
    if name == "arguments" and type(value) is str:
        return _edit_inner_json(value, edit)
    if name in _FREE_FORM:
        return _edit_strings(value, edit)
    is_plain_document = name == "data" and holder.get("type") == "text"
    return edit_texts(value, edit, is_text=name in _TEXTS or is_plain_document)


def _edit_strings(value: Any, edit: Edit) -> Any:
    if type(value) is list:
        return [_edit_strings(each, edit) for each in value]
    if type(value) is dict:
        return {name: _edit_strings(each, edit) for name, each in value.items()}
    return edit(value) if type(value) is str else value


def _edit_inner_json(arguments: str, edit: Edit) -> str:
    """Edits the strings inside a tool call's arguments, so that escapes hide nothing and the JSON stays whole."""
    try:
        before, masked = parse_leniently(decode, arguments.encode())
        after = _edit_strings(before, beneath_masks(edit) if masked else edit)
    except MALFORMED:  # a model's mistake, which is still text
        return edit(arguments)
    if after == before:
        return arguments
    return (unmask_surrogates(dumps(after)) if masked else dumps(after)).decode()
