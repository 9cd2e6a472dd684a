"""Fits a chat request's settings to a model."""

from contextlib import suppress

from gateway.apis.compat import MALFORMED_REQUEST
from gateway.apis.draft import Draft
from gateway.apis.effort import nearest
from gateway.apis.hints import THINKING_OFF, rename
from gateway.apis.shapes import text_at
from gateway.core.profile import ModelProfile


def fit_settings(draft: Draft, profile: ModelProfile) -> None:
    """Fits the fields other than the history."""
    if (profile.efforts is not None or profile.tools_on_chat != "always") and not profile.ignores_hints:
        _fit_effort(draft, profile)
    if profile.thinking_types and "disabled" not in profile.thinking_types:
        _keep_thinking_on(draft)
    if profile.signed_thinking and profile.strict_thinking:
        with suppress(*MALFORMED_REQUEST):
            _fit_claudes_thinking(draft)
    for old, new in profile.renamed.items():
        if old in draft:
            rename(draft, old, new)


def _fit_effort(draft: Draft, profile: ModelProfile) -> None:
    effort = text_at(draft.get("reasoning_effort"))
    level = effort and nearest(effort, profile, lacking=profile.efforts_off_chat)
    # Routing sends such a call to Responses whenever it can.
    if profile.refuses_tools_on_chat(level) and draft.get("tools"):
        level = "none"
    if level and level != effort:
        draft.set("reasoning_effort", level, f"effort={level}")
    elif level != effort:
        draft.remove("reasoning_effort", "effort_dropped")


def _keep_thinking_on(draft: Draft) -> None:
    if text_at(draft.get("thinking"), "type") == "disabled":
        draft.remove("thinking", "thinking_dropped")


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
