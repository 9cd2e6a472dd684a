"""Fits a Messages request's thinking to the model, and to the turn that it continues."""

import re

from msgspec import UNSET

from gateway.apis.draft import Destination, Draft
from gateway.apis.hints import LEAST_THINKING_BUDGET, turn_thinking_off
from gateway.apis.shapes import as_list, without
from gateway.core.jsontext import Json
from gateway.core.model import Model

THINKING_BLOCKS = ("thinking", "redacted_thinking")
HIGH_BUDGET = 16_000  # the thinking budget that counts as high effort

_BUDGETS = {"low": LEAST_THINKING_BUDGET, "medium": 4096}
_BUDGET_ONLY = re.compile(r"claude-(3|(opus|sonnet|haiku)-4([-.][015](?!\d)|-20|$))")
_ALSO_TAKES_EFFORT = re.compile(r"opus-4[-.]5")


def effort_to_budget(draft: Draft, model: Model) -> None:
    """Gives a thinking budget to a Claude from before `output_config.effort` and adaptive thinking."""
    if ("output_config" not in draft and "thinking" not in draft) or not _BUDGET_ONLY.search(model.id):
        return
    config = draft.get("output_config") or {}
    mode = (draft.get("thinking") or {}).get("type")
    effort = config.get("effort")
    drops_effort = effort and not _ALSO_TAKES_EFFORT.search(model.id)
    if drops_effort:
        draft.set("output_config", without(config, ("effort",)) or UNSET, "effort_dropped")
    if mode == "adaptive" or (drops_effort and not mode):
        _set_budget(draft, effort)


def _set_budget(draft: Draft, effort: str | None) -> None:
    limit = draft.get("max_tokens") or 2 * HIGH_BUDGET  # a count of tokens has none
    wanted = _BUDGETS.get(effort or "medium", HIGH_BUDGET)
    budget = max(min(wanted, limit // 2), LEAST_THINKING_BUDGET)
    if budget < limit and _may_think(draft):
        draft.set("thinking", {"type": "enabled", "budget_tokens": budget}, f"budget_tokens={budget}")
    elif (draft.get("thinking") or {}).get("type"):
        turn_thinking_off(draft)


def _may_think(draft: Draft) -> bool:
    """Whether Claude takes thinking here: not before a forced call, after a prefill, or with unusual sampling."""
    forced = (draft.get("tool_choice") or {}).get("type") in ("any", "tool")
    sampled = draft.get("temperature") not in (None, 1) or draft.get("top_k") or draft.get("top_p") is not None
    return not (forced or sampled or draft.original.input[-1]["role"] == "assistant")


def fit_to_open_turn(draft: Draft, destination: Destination) -> None:
    """Turns thinking off in a tool turn that began without any, where the provider would refuse it."""
    mode = (draft.get("thinking") or {}).get("type")
    # With adaptive thinking a model may itself have chosen not to think, so only a foreign turn counts.
    strict = destination.model.profile.signed_thinking and mode == "enabled"
    if not strict and not (destination.own_from and mode in ("enabled", "adaptive")):
        return
    answers = _open_tool_turn(draft.turns)
    foreign = len(draft.original.input) - 2 * len(answers) < destination.own_from
    if answers and (strict or foreign) and not any(_has(message, THINKING_BLOCKS) for message in answers):
        turn_thinking_off(draft)


def _open_tool_turn(history: list[Json]) -> list[Json]:
    """The assistant's messages since the user last did anything but return tool results, newest first."""
    answers = []
    for message in reversed(history):
        if message["role"] == "assistant":
            answers.append(message)
        elif message["role"] == "user" and not _has(message, ("tool_result",)):
            break
    return answers if answers and _has(answers[0], ("tool_use",)) else []


def _has(message: Json, kinds: tuple[str, ...]) -> bool:
    return any(block["type"] in kinds for block in as_list(message["content"]))
