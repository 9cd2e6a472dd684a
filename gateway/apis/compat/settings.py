"""Mends for the top level of a request: output limits, renamed fields and refused hints."""

from msgspec import UNSET

from gateway.apis.compat.common import without
from gateway.apis.compat.effort import LEAST_BUDGET
from gateway.apis.compat.messages import turn_thinking_off
from gateway.core.jsontext import Json
from gateway.core.model import Model

_OUTPUT_LIMITS = {
    "chat": ("max_tokens", "max_completion_tokens"),
    "responses": ("max_output_tokens",),
    "messages": ("max_tokens",),
}


def mend(api: str, data: Json, model: Model, changes: Json, notes: list[str]) -> None:
    profile = model.provider.profile
    if api == "chat":
        for old in profile.renamed:
            if old in data:
                _rename(data, old, profile.renamed[old], changes, notes)
    if cap := model.max_output:
        for name in _OUTPUT_LIMITS[api]:
            limit = changes.get(name, data.get(name))
            if isinstance(limit, (int, float)) and limit > cap:
                changes[name] = cap
                notes.append(f"{name}={cap}")
                _fit_thinking_budget(data, cap, changes, notes)
    if api in profile.refused:
        _drop(data, profile.refused[api], changes, notes)
    for starts in profile.refused_by_model:
        if model.id.startswith(starts):
            _drop(data, profile.refused_by_model[starts], changes, notes)


def _rename(data: Json, old: str, new: str, changes: Json, notes: list[str]) -> None:
    changes[old] = UNSET
    if data.get(new) is None and data[old] is not None:
        changes[new] = data[old]
        notes.append(new)
    else:
        notes.append(f"{old}_dropped")


def _fit_thinking_budget(data: Json, limit: int, changes: Json, notes: list[str]) -> None:
    """The budget is a part of the output limit, and must stay under it."""
    match thinking := (data | changes).get("thinking", {}):
        case {"budget_tokens": int(budget)} if budget >= limit:
            if limit <= LEAST_BUDGET:
                turn_thinking_off(data, changes, notes)
                return
            budget = max(limit // 2, LEAST_BUDGET)
            changes["thinking"] = {**thinking, "budget_tokens": budget}
            notes.append(f"budget_tokens={budget}")


def _drop(data: Json, hints: tuple[str, ...], changes: Json, notes: list[str]) -> None:
    for hint in hints:
        if hint in data:
            changes[hint] = UNSET
            notes.append(f"{hint}_dropped")
        elif "." in hint:
            field, _, member = hint.partition(".")
            value = data.get(field)
            if isinstance(value, (dict, list)) and member in value:
                rest = without(value, (member,)) if isinstance(value, dict) else [one for one in value if one != member]
                changes[field] = rest or UNSET
                notes.append(f"{hint}_dropped")
