"""Mends for a Messages request: its history, and the settings that depend on the history."""

from msgspec import UNSET

from gateway.apis.compat.common import (
    EMPTY_BLOCKS,
    GEMINI_SIGNATURE,
    PLACEHOLDER_REASONING,
    REASONING_DROPPED,
    REASONING_FILLED,
    THINKING_OFF,
    TOOL_CALL_IDS,
    accepted_id,
    is_blank,
    without,
    without_blank_text,
)
from gateway.core.jsontext import Json
from gateway.core.profile import ModelProfile

_THINKING = ("thinking", "redacted_thinking")
_WRAPPED = ("litellm_encrypted_reasoning:", GEMINI_SIGNATURE)
_UNSIGNED_THINKING = {"type": "thinking", "thinking": PLACEHOLDER_REASONING, "signature": ""}


def mend_history(data: Json, profile: ModelProfile, own_from: int, notes: list[str]) -> list[Json]:
    new_ids: dict[str, str] = {}
    mended = []
    for index, message in enumerate(data["messages"]):
        content = message["content"]
        if type(content) is list:
            noted = len(notes)
            content = _mend_blocks(content, profile, index < own_from, new_ids, notes)
            if len(notes) != noted:
                if not content and _can_go(message, index, data):
                    continue
                message = {**message, "content": content}
        if not content and not profile.empty_blocks and _can_go(message, index, data):
            notes.append(EMPTY_BLOCKS)
            continue
        mended.append(message)
    return mended


def mend_settings(data: Json, profile: ModelProfile, own_from: int, changes: Json, notes: list[str]) -> None:
    system = data.get("system")
    if type(system) is list and not profile.empty_blocks and (kept := without_blank_text(system, notes)) is not system:
        changes["system"] = kept or UNSET
    if not (thinking := changes.get("thinking", data.get("thinking"))):
        return
    # With adaptive thinking a model may itself have chosen not to think, so only a foreign turn counts.
    mode = thinking.get("type")
    strict = profile.signed_thinking and mode == "enabled"
    if not strict and not (own_from and mode in ("enabled", "adaptive")):
        return
    history = (data | changes)["messages"]
    turn = _open_tool_turn(history)
    foreign = len(data["messages"]) - 2 * len(turn) < own_from
    if turn and (strict or foreign) and not any(_has(message, _THINKING) for message in turn):
        turn_thinking_off(data, changes, notes)


def turn_thinking_off(data: Json, changes: Json, notes: list[str]) -> None:
    changes["thinking"] = UNSET  # models that always think refuse `disabled`
    notes.append(THINKING_OFF)
    match management := data.get("context_management", {}):
        case {"edits": list(edits)}:  # an edit that clears thinking is refused without it
            kept = [edit for edit in edits if not _clears_thinking(edit)]
            if kept != edits:
                changes["context_management"] = {**management, "edits": kept} if kept else UNSET


def _clears_thinking(edit: object) -> bool:
    return isinstance(edit, dict) and str(edit.get("type")).startswith("clear_thinking")


def _can_go(empty: Json, index: int, data: Json) -> bool:
    """Without the user's last message, the assistant's before it would be read as a prefill."""
    return empty["role"] == "assistant" or (empty["role"] == "user" and index + 1 < len(data["messages"]))


def _mend_blocks(
    blocks: list[Json], profile: ModelProfile, foreign: bool, new_ids: dict[str, str], notes: list[str]
) -> list[Json]:
    mended: list[Json] = []
    thought = False
    for block in blocks:
        kind = block["type"]
        if kind == "text":
            if not profile.empty_blocks and is_blank(block):
                notes.append(EMPTY_BLOCKS)
                continue
        elif kind == "tool_use":
            if (accepted := accepted_id(block["id"], profile.tool_ids, foreign)) != block["id"]:
                new_ids[block["id"]] = accepted
                block = {**block, "id": accepted}
                notes.append(TOOL_CALL_IDS)
            if "provider_specific_fields" in block and (foreign or profile.signed_thinking):  # litellm's signature
                block = without(block, ("provider_specific_fields",))
                notes.append(REASONING_DROPPED)
            if profile.wants_reasoning and not thought:
                mended.insert(0, _UNSIGNED_THINKING)
                thought = True
                notes.append(REASONING_FILLED)
        elif kind == "tool_result":
            if new_ids and block["tool_use_id"] in new_ids:
                block = {**block, "tool_use_id": new_ids[block["tool_use_id"]]}
                notes.append(TOOL_CALL_IDS)
            inner = block.get("content")
            if type(inner) is list and not profile.empty_blocks:
                kept = without_blank_text(inner, notes)
                block = block if kept is inner else {**block, "content": kept or ""}
        elif kind in _THINKING and (foreign or _unverifiable(block, profile)):
            notes.append(REASONING_DROPPED)
            continue
        thought = thought or kind == "thinking"
        mended.append(block)
    return mended


def _unverifiable(thinking: Json, profile: ModelProfile) -> bool:
    """Translation gives thinking no signature, or one that wraps another API's encrypted reasoning."""
    signature = thinking.get("signature") or thinking.get("data")
    return signature.startswith(_WRAPPED) if signature else profile.signed_thinking


def _open_tool_turn(history: list[Json]) -> list[Json]:
    """The assistant's messages since the user last did anything but return tool results."""
    turn = []
    for message in reversed(history):
        if message["role"] == "assistant":
            turn.append(message)
        elif message["role"] == "user" and not _has(message, ("tool_result",)):
            break
    return turn if turn and _has(turn[0], ("tool_use",)) else []


def _has(message: Json, kinds: tuple[str, ...]) -> bool:
    return type(message["content"]) is list and any(block["type"] in kinds for block in message["content"])
