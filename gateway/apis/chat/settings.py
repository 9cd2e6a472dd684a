"""Fits a chat request's settings to a model."""

from contextlib import suppress

from gateway.apis.compat import MALFORMED_REQUEST
from gateway.apis.draft import Draft
from gateway.apis.hints import THINKING_OFF
from gateway.core.model import Model


def fit_settings(draft: Draft, model: Model) -> None:
    """Fits the fields other than the history."""
    profile = model.profile
    if profile.signed_thinking and "claude" in model.id:
        with suppress(*MALFORMED_REQUEST):
            _fit_claudes_thinking(draft)
    for old, new in profile.renamed.items():
        if old in draft:
            _rename(draft, old, new)


def _fit_claudes_thinking(draft: Draft) -> None:
    """Applies a rule of Messages to Claude behind litellm: a tool turn that began without thinking ends so."""
    switches = [name for name in ("thinking", "reasoning_effort") if draft.get(name)]
    if not switches or draft.original.input[-1]["role"] != "tool":
        return
    for message in reversed(draft.turns):
        if message.get("thinking_blocks"):
            return
        if message["role"] == "user":
            break
    for name in switches:
        draft.remove(name)
    draft.notes.append(THINKING_OFF)


def _rename(draft: Draft, old: str, new: str) -> None:
    value = draft.get(old)
    draft.remove(old)
    if draft.get(new) is None and value is not None:
        draft.set(new, value, new)
    else:
        draft.notes.append(f"{old}_dropped")
