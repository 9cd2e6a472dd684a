"""Levels of reasoning effort, and whether a request has its model reason."""

from gateway.apis.draft import Draft
from gateway.apis.shapes import member, text_at
from gateway.core.profile import EFFORTS, ModelProfile, When

THINKING_OFF_TYPES = frozenset({"disabled", "between_tools"})

_HIGH = EFFORTS.index("high")


def nearest(effort: str, profile: ModelProfile, lacking: frozenset[str] = frozenset()) -> str | None:
    """The level to send for this one, or None to send none. A word that is no level is left for the provider."""
    if profile.efforts is None:
        return effort
    levels = profile.efforts - lacking
    if effort in levels or (effort == "none" and not THINKING_OFF_TYPES.isdisjoint(profile.thinking_types or ())):
        return effort
    if levels <= {"none"}:
        return None
    if effort not in EFFORTS:
        return effort
    wanted = EFFORTS.index(effort)
    # Between two as near, `minimal` should not turn reasoning off, nor `xhigh` cost more than was asked.
    return EFFORTS[min(map(EFFORTS.index, levels), key=lambda level: (abs(level - wanted), abs(level - _HIGH)))]


def reasons(draft: Draft, profile: ModelProfile) -> bool:
    """Whether the model will reason, by any API's or provider's switch."""
    if mode := text_at(draft.get("thinking"), "type"):
        return mode in ("enabled", "adaptive")
    reasoning = draft.get("reasoning")
    for switch in (draft.get("enable_thinking"), member(reasoning, "enabled")):
        if type(switch) is bool:
            return switch
    effort = draft.get("reasoning_effort") or member(reasoning, "effort")
    return effort != "none" if effort else profile.reasons_by_default


def allowed(when: When, draft: Draft, profile: ModelProfile) -> bool:
    """Whether something that a model takes at these times may be in this request."""
    return when == "always" or (when == "without_reasoning" and not reasons(draft, profile))
