"""Mends for the input items of a Responses request."""

import re

from gateway.apis.compat.common import DEVELOPER_ROLE, REASONING_DROPPED, TOOL_CALL_IDS, accepted_id, without
from gateway.core.jsontext import Json
from gateway.core.profile import ModelProfile

# Items that are whole without their id. With it, OpenAI asks for the reasoning item that came before.
_CALLS = frozenset({"function_call", "custom_tool_call"})
_ID_IS_OPTIONAL = _CALLS | {"message", "function_call_output", "custom_tool_call_output"}
_TRANSLATED_ID = re.compile(r"[a-z]+_gw[0-9a-f]{26}")


def mend_history(data: Json, profile: ModelProfile, own_from: int, notes: list[str]) -> list[Json]:
    prefixes = profile.item_id_prefixes
    new_ids: dict[str, str] = {}
    mended = []
    for index, item in enumerate(data["input"]):
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        foreign = index < own_from
        misnamed = kind in prefixes and "id" in item and not (item["id"] or "").startswith(prefixes[kind])
        if foreign or misnamed or (prefixes and _from_translation(item)):
            if kind == "reasoning":
                notes.append(REASONING_DROPPED)
                continue
            if "id" in item and kind in _ID_IS_OPTIONAL:
                item = without(item, ("id",))
                notes.append("item_ids")
        if kind == "message":
            if not profile.developer_role and item.get("role") == "developer":
                item = {**item, "role": "system"}
                notes.append(DEVELOPER_ROLE)
        elif kind in _CALLS:
            if (accepted := accepted_id(item["call_id"], profile.tool_ids, foreign)) != item["call_id"]:
                new_ids[item["call_id"]] = accepted
                item = {**item, "call_id": accepted}
                notes.append(TOOL_CALL_IDS)
        elif new_ids and item.get("call_id") in new_ids:
            item = {**item, "call_id": new_ids[item["call_id"]]}
        mended.append(item)
    return mended


def _from_translation(item: Json) -> bool:
    """No provider has seen such an item. What translation packs into `encrypted_content` is a JSON list."""
    return bool(_TRANSLATED_ID.match(item.get("id") or "")) or (item.get("encrypted_content") or "").startswith("[")
