"""Claude models from before `output_config.effort` and adaptive thinking take a thinking budget instead."""

import re

from msgspec import UNSET

from gateway.apis.compat.common import without
from gateway.apis.compat.messages import turn_thinking_off
from gateway.core.jsontext import Json
from gateway.core.model import Model

LEAST_BUDGET = 1024

_BUDGETS = {"low": LEAST_BUDGET, "medium": 4096}
_HIGH_BUDGET = 16_000
_BUDGET_ONLY = re.compile(r"claude-(3|(opus|sonnet|haiku)-4([-.][015](?!\d)|-20|$))")
_ALSO_TAKES_EFFORT = re.compile(r"opus-4[-.]5")


def mend(data: Json, model: Model, changes: Json, notes: list[str]) -> None:
    if ("output_config" not in data and "thinking" not in data) or not _BUDGET_ONLY.search(model.id):
        return
    config, mode = data.get("output_config") or {}, (data.get("thinking") or {}).get("type")
    effort = config.get("effort")
    replaced = effort and not _ALSO_TAKES_EFFORT.search(model.id)
    if replaced:
        changes["output_config"] = without(config, ("effort",)) or UNSET
        notes.append("effort_dropped")
    if mode == "adaptive" or (replaced and not mode):
        limit = data.get("max_tokens") or 2 * _HIGH_BUDGET  # a count of tokens has none
        budget = max(min(_BUDGETS.get(effort or "medium", _HIGH_BUDGET), limit // 2), LEAST_BUDGET)
        if budget < limit and _may_think(data):
            changes["thinking"] = {"type": "enabled", "budget_tokens": budget}
            notes.append(f"budget_tokens={budget}")
        elif mode:
            turn_thinking_off(data, changes, notes)


def _may_think(data: Json) -> bool:
    """Not before a forced tool call, after a prefill, or with other than the usual sampling."""
    forced = (data.get("tool_choice") or {}).get("type") in ("any", "tool")
    sampled = data.get("temperature") not in (None, 1) or data.get("top_k") or data.get("top_p") is not None
    return not (forced or sampled or data["messages"][-1]["role"] == "assistant")
