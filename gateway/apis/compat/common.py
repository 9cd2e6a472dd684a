"""What the mends of every API share."""

import re
import sys
from collections.abc import Container
from hashlib import sha256

from msgspec import Raw

from gateway.core.jsontext import Json, decode
from gateway.core.profile import ToolIds

_SURELY_NOT_SPACE = re.compile(rb'[^" \\nrtu0-9a-fA-F\x80-\xff]')  # however JSON spells it


REASONING_DROPPED = "reasoning_dropped"
REASONING_FILLED = "reasoning_filled"
THINKING_OFF = "thinking_off"
TOOL_CALL_IDS = "tool_call_ids"
DEVELOPER_ROLE = "developer_role"
EMPTY_BLOCKS = "empty_blocks"

DISOWNED = sys.maxsize  # as `own_from`: the model has refused even what would usually pass between models
GEMINI_SIGNATURE = "gemini_thought:"  # opens redacted thinking in which translation carries a call's signature
PLACEHOLDER_REASONING = " "
_SIGNATURE_IN_ID = "__thought__"  # litellm appends Gemini's signature to a tool call's id after this
_ALPHANUMERIC = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def without(fields: Json, names: Container[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def accepted_id(call_id: str, rule: ToolIds | None, foreign: bool) -> str:
    """The id itself, or one that depends on nothing else, so that the provider's prompt cache holds between calls."""
    if foreign and _SIGNATURE_IN_ID in call_id:
        call_id = call_id.partition(_SIGNATURE_IN_ID)[0]
    if rule is None or rule.valid.fullmatch(call_id):
        return call_id
    digest = sha256(call_id.encode(errors="replace")).digest()
    return rule.prefix + "".join(_ALPHANUMERIC[byte % len(_ALPHANUMERIC)] for byte in digest[: rule.digits])


def without_blank_text(blocks: list[Json], notes: list[str]) -> list[Json]:
    """`blocks` itself if none is blank."""
    for block in blocks:
        if is_blank(block):
            notes.append(EMPTY_BLOCKS)
            return [block for block in blocks if not is_blank(block)]
    return blocks


def is_blank(block: Json) -> bool:
    return block.get("type") == "text" and (not (text := block.get("text")) or _is_space(text))


def _is_space(text: str | Raw) -> bool:
    if isinstance(text, Raw):
        return not _SURELY_NOT_SPACE.search(text, 0, 200) and bool(decode(text).isspace())
    return text.isspace()
