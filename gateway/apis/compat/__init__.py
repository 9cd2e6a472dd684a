"""Changes that make a request acceptable to a provider, above all when another model wrote its history.

A request is never mutated. A mend comes back as new top-level values (`msgspec.UNSET` removes a field) and as notes
for `X-Gateway-Adjusted`. `own_from` is the index of the first history entry that the model itself issued: what is
signed, encrypted or named by a provider before it is foreign. Each API's history has a module, and `settings` has the
rest of the request.
"""

from typing import Any

from gateway.apis.compat import chat, effort, messages, responses, settings
from gateway.apis.compat.common import DISOWNED
from gateway.core.jsontext import Json
from gateway.core.model import Model
from gateway.core.profile import ModelProfile

__all__ = ["DISOWNED", "drop_foreign", "mend", "reads_turns"]

_HISTORIES = {
    "chat": ("messages", chat.mend_history),
    "responses": ("input", responses.mend_history),
    "messages": ("messages", messages.mend_history),
}
_ACCEPTS_EVERYTHING = ModelProfile()
_MALFORMED = (AttributeError, LookupError, TypeError)  # the provider will say what is wrong with such a request


def mend(api: str, data: Json, model: Model, own_from: int) -> tuple[dict[str, Any], list[str]]:
    """Fit a request in `api` to the model that is about to get it."""
    if api not in _HISTORIES:
        return {}, []
    profile = model.provider.profile
    changes, notes = _history(api, data, profile, own_from) if own_from or profile.reads_history else ({}, [])
    try:
        if api == "messages":
            effort.mend(data, model, changes, notes)
            messages.mend_settings(data, profile, own_from, changes, notes)
        elif api == "chat" and profile.signed_thinking and "claude" in model.id:
            chat.mend_claude_settings(data, changes, notes)
    except _MALFORMED:
        pass
    settings.mend(api, data, model, changes, notes)
    return changes, notes


def reads_turns(api: str, model: Model, own_from: int) -> bool:
    """Whether `mend` needs every turn of the history."""
    return bool(own_from) or api == "messages" or model.provider.profile.reads_history


def drop_foreign(api: str, data: Json, own_from: int) -> tuple[dict[str, Any], list[str]]:
    """Take out only what other models issued. For a request that is yet to be translated."""
    return _history(api, data, _ACCEPTS_EVERYTHING, own_from) if own_from and api in _HISTORIES else ({}, [])


def _history(api: str, data: Json, profile: ModelProfile, own_from: int) -> tuple[dict[str, Any], list[str]]:
    field, mend_history = _HISTORIES[api]
    notes: list[str] = []
    if type(data.get(field)) is not list:
        return {}, notes
    try:
        history = mend_history(data, profile, own_from, notes)
    except _MALFORMED:
        return {}, []
    return ({field: history}, list(dict.fromkeys(notes))) if notes else ({}, notes)
