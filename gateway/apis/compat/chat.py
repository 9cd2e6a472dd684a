"""Mends for the history of a chat request."""

from msgspec import UNSET

from gateway.apis.compat.common import (
    DEVELOPER_ROLE,
    DISOWNED,
    EMPTY_BLOCKS,
    PLACEHOLDER_REASONING,
    REASONING_DROPPED,
    REASONING_FILLED,
    THINKING_OFF,
    TOOL_CALL_IDS,
    accepted_id,
    without,
    without_blank_text,
)
from gateway.core.jsontext import Json
from gateway.core.profile import ModelProfile

# Where OpenRouter, litellm and Gemini put what only its issuer can read.
_SIGNED = frozenset(
    {"reasoning_details", "thinking_blocks", "reasoning_items", "provider_specific_fields", "extra_content"}
)
_REASONING = _SIGNED | {"reasoning_content", "reasoning"}
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def mend_history(data: Json, profile: ModelProfile, own_from: int, notes: list[str]) -> list[Json]:
    refused = refused_if_foreign = profile.refused_in_history
    if own_from:  # only Gemini writes `extra_content`, and any Gemini model reads it
        shared = profile.thought_signatures and own_from != DISOWNED
        refused_if_foreign = refused | (_SIGNED - {"extra_content"} if shared else _SIGNED)
    wants_reasoning, refuses_blanks = profile.wants_reasoning, not profile.empty_blocks
    new_ids: dict[str, str] = {}
    mended = []
    for index, message in enumerate(data["messages"]):
        role = message["role"]
        if role == "assistant":
            foreign = index < own_from
            unwanted = refused_if_foreign if foreign else refused
            if unwanted and not unwanted.isdisjoint(message):
                message = _strip(message, unwanted, notes)
            if "tool_calls" in message:
                message = _mend_calls(message, profile, unwanted, foreign, new_ids, notes)
            if wants_reasoning and (message.get("tool_calls") or data.get("tools")):
                message = _with_reasoning(message, notes)
        elif role == "tool":
            if new_ids and message.get("tool_call_id") in new_ids:
                message = {**message, "tool_call_id": new_ids[message["tool_call_id"]]}
        elif role == "developer" and not profile.developer_role:
            message = {**message, "role": "system"}
            notes.append(DEVELOPER_ROLE)
        if refuses_blanks:
            content = message.get("content")
            if type(content) is list and (kept := without_blank_text(content, notes)) is not content:
                content = kept or (None if role == "assistant" else "")
                message = {**message, "content": content}
            if not content and role == "assistant" and not (message.get("tool_calls") or message.get("function_call")):
                notes.append(EMPTY_BLOCKS)
                continue
        mended.append(message)
    return mended


def mend_claude_settings(data: Json, changes: Json, notes: list[str]) -> None:
    """Claude behind litellm has the rule of the Messages API: a tool turn that began without thinking ends so."""
    switches = [name for name in ("thinking", "reasoning_effort") if data.get(name)]
    if not switches or data["messages"][-1]["role"] != "tool":
        return
    for message in reversed((data | changes)["messages"]):
        if message.get("thinking_blocks"):
            return
        if message["role"] == "user":
            break
    changes.update(dict.fromkeys(switches, UNSET))
    notes.append(THINKING_OFF)


def _strip(fields: Json, unwanted: frozenset[str], notes: list[str]) -> Json:
    lost_reasoning = any(fields.get(name) for name in unwanted & _REASONING)
    notes.append(REASONING_DROPPED if lost_reasoning else "message_fields")
    return without(fields, unwanted)


def _mend_calls(
    message: Json,
    profile: ModelProfile,
    unwanted: frozenset[str],
    foreign: bool,
    new_ids: dict[str, str],
    notes: list[str],
) -> Json:
    calls = message["tool_calls"]
    if not calls:
        if calls is None or not profile.reads_history:
            return message
        notes.append(EMPTY_BLOCKS)  # vLLM answers with an empty list, which OpenAI and DeepSeek refuse
        return without(message, ("tool_calls",))
    noted = len(notes)
    mended = []
    for call in calls:
        if unwanted and not unwanted.isdisjoint(call):
            call = _strip(call, unwanted, notes)
        if (accepted := accepted_id(call["id"], profile.tool_ids, foreign)) != call["id"]:
            new_ids[call["id"]] = accepted
            call = {**call, "id": accepted}
            notes.append(TOOL_CALL_IDS)
        mended.append(call)
    # Of parallel calls, Gemini signs only the first.
    if profile.thought_signatures and not _is_signed(mended[0]):
        mended = [call if _is_signed(call) else {**call, "extra_content": _NO_SIGNATURE} for call in mended]
        notes.append("thought_signatures")
    return message if len(notes) == noted else {**message, "tool_calls": mended}


def _is_signed(call: Json) -> bool:
    extra = call.get("extra_content")
    return bool(extra and (extra.get("google") or {}).get("thought_signature"))


def _with_reasoning(message: Json, notes: list[str]) -> Json:
    if message.get("reasoning_content"):
        return message
    notes.append(REASONING_FILLED)
    reasoning = message.get("reasoning")  # the same thing, as Groq, vLLM and OpenRouter name it
    return {
        **message,
        "reasoning_content": reasoning if reasoning and type(reasoning) is str else PLACEHOLDER_REASONING,
    }
