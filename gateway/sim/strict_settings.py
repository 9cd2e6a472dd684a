"""The settings that real models reject, in about their providers' own words.

A model is known by how its id starts. One that is in no list here takes any setting.
"""

import re
from collections.abc import Iterator
from typing import Any

from gateway.sim.prompts import Prompt, blocks, dig
from gateway.sim.steps import Json, Seen

# By the start of an id, the first that fits: its levels of effort, the one for a request that names none first.
_GPT_EFFORTS = {
    "gpt-5-pro": "high",
    "gpt-5.1": "none low medium high",
    "gpt-5.2": "none low medium high xhigh",
    "gpt-5.4": "none low medium high xhigh",
    "gpt-5.5": "medium none low high xhigh",
    "gpt-5.6": "medium none low high xhigh",
    "gpt-5": "medium minimal low high",
    "gpt-6-sol": "medium none low high xhigh max",
    "gpt-6": "medium low high xhigh max",
    "o3": "medium low high",
    "o4": "medium low high",
}
# The same for Claude: its kinds of thinking, and then its levels.
_CLAUDES = {
    "claude-haiku-4-5": ("enabled disabled", ""),
    "claude-sonnet-4-5": ("enabled disabled", ""),
    "claude-opus-4-5": ("enabled disabled", "low medium high"),
    "claude-sonnet-4-6": ("enabled adaptive disabled", "low medium high max"),
    "claude-opus-4-6": ("enabled adaptive disabled", "low medium high max"),
    "claude-opus-4-7": ("adaptive disabled", "low medium high xhigh max"),
    "claude-opus-4-8": ("adaptive disabled", "low medium high xhigh max"),
    "claude-sonnet-5-5": ("adaptive between_tools", "low medium high xhigh max"),
    "claude-opus-5-5": ("adaptive", "low medium high xhigh max"),
    "claude-fable-5": ("adaptive", "low medium high xhigh max"),
    "claude-opus-5": ("adaptive disabled", "low medium high xhigh max"),
    "claude-sonnet-5": ("adaptive disabled", "low medium high xhigh max"),
}
_UNFORCED_CLAUDES = ("claude-sonnet-5-5", "claude-opus-5-5", "claude-fable-5-")
_OTHER_EFFORTS = {
    "gemini-2.5-pro": "minimal low medium high",
    "gemini-3.1-pro": "low medium high",
    "gemini-3.8": "none low medium high",
    "mistral-small": "none high",
    "mistral-medium": "none high",
    "mistral-large-latest": "low medium high",
}
_GEMINIS_WITHOUT_PREFILL = ("gemini-3.5-flash-lite", "gemini-3.6", "gemini-3.7", "gemini-3.8")
_NEUTRAL_SAMPLING = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}


def complaints(provider: str, seen: Seen, prompt: Prompt) -> Iterator[str]:
    """All that this provider would reject in a request's settings."""
    if provider == "openai":
        yield from _openai(seen, prompt)
    elif provider == "anthropic" and seen.api == "messages":
        yield from _anthropic(seen, prompt)
    elif seen.api == "chat":
        yield from _other_chat(provider, seen, prompt)


def _listed(table: dict[str, Any], model: str) -> Any:
    return next((value for start, value in table.items() if model.startswith(start)), None)


def _is_forced(prompt: Prompt) -> bool:
    return prompt.tool_choice not in ("auto", "none")


def _is_prefilled(prompt: Prompt) -> bool:
    last = prompt.turns[-1] if prompt.turns else {}
    return last.get("role") == "assistant" and all(block.get("type") == "text" for block in blocks(last))


def _openai(seen: Seen, prompt: Prompt) -> Iterator[str]:
    body = seen.body
    effort = body.get("reasoning_effort") or dig(body, "reasoning", "effort")
    if seen.api == "responses" and 0 < (prompt.limit or 0) < 16:
        yield "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."
    if type(body.get("stop")) is list and len(body["stop"]) > 4:
        yield "Invalid 'stop': array too long. Expected an array with maximum length 4."
    if effort and seen.model.startswith("gpt-4"):
        yield "Unsupported parameter: 'reasoning.effort' is not supported with this model."
    if levels := _listed(_GPT_EFFORTS, seen.model):
        more = ["max"] if seen.api == "responses" and seen.model.startswith("gpt-5.6") else []
        yield from _gpt_reasoning(seen, effort, levels.split() + more)
    if seen.api == "chat" and prompt.tools and effort != "none":
        always = seen.model.startswith(("gpt-5.6", "gpt-6"))
        if always or (effort and seen.model.startswith(("gpt-5.4", "gpt-5.5"))):
            yield (
                f"Function tools with reasoning_effort are not supported for {seen.model} in /v1/chat/completions. "
                "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
            )


def _gpt_reasoning(seen: Seen, effort: str | None, levels: list[str]) -> Iterator[str]:
    if effort and effort not in levels:
        yield f"Unsupported value: 'reasoning_effort' does not support '{effort}' with this model."
    if seen.body.get("stop") and not seen.model.startswith("o3-mini"):
        yield "Unsupported parameter: 'stop' is not supported with this model."
    if (effort or levels[0]) != "none":
        for name, neutral in _NEUTRAL_SAMPLING.items():
            if seen.body.get(name) not in (None, neutral):
                yield f"Unsupported parameter: '{name}' is not supported with this model."


def _anthropic(seen: Seen, prompt: Prompt) -> Iterator[str]:
    # Bedrock's and Vertex's ids have a prefix or a suffix.
    model = re.sub(r"^.*anthropic\.", "", seen.model)
    known = _listed(_CLAUDES, model)
    if known is None:
        return
    kinds, levels = (words.split() for words in known)
    yield from _claudes_thinking(seen.body, prompt, model, kinds, levels)
    yield from _claudes_sampling(seen.body, kinds)
    if _is_forced(prompt) and model.startswith(_UNFORCED_CLAUDES):
        yield 'tool_choice: type "tool" and "any" are not supported for this model.'
    if "adaptive" in kinds and _is_prefilled(prompt):
        yield "This model does not support assistant message prefill. The conversation must end with a user message."
    if any(not stop.strip() for stop in seen.body.get("stop_sequences") or ()):
        yield "stop_sequences: each stop sequence must contain non-whitespace"


def _claudes_thinking(body: Json, prompt: Prompt, model: str, kinds: list[str], levels: list[str]) -> Iterator[str]:
    kind = dig(body, "thinking", "type")
    effort = dig(body, "output_config", "effort")
    if kind and kind not in kinds:
        yield f'"thinking.type.{kind}" is not supported for this model.'
    if effort and not levels:
        yield "This model does not support the effort parameter."
    if effort and effort not in levels:
        yield f"This model does not support effort level '{effort}'. Supported levels: {', '.join(levels)}."
    capped = model.startswith(("claude-opus-5", "claude-sonnet-5-5"))
    if capped and effort in ("xhigh", "max") and kind in ("disabled", "between_tools"):
        yield f"output_config.effort '{effort}' is not supported when thinking is disabled on this model."
    if kind == "enabled" and body["thinking"].get("budget_tokens", 0) < 1024:
        yield "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
    edits = [edit.get("type", "") for edit in dig(body, "context_management", "edits") or ()]
    thinks = kind in ("enabled", "adaptive") if kind else "-4-" not in model
    if not thinks and any(edit.startswith("clear_thinking") for edit in edits):
        yield "`clear_thinking_20251015` strategy requires `thinking` to be enabled or adaptive"
    if kind == "enabled" and _is_forced(prompt):
        yield "Thinking may not be enabled when tool_choice forces tool use."


def _claudes_sampling(body: Json, kinds: list[str]) -> Iterator[str]:
    temperature, top_p, top_k = (body.get(name) for name in ("temperature", "top_p", "top_k"))
    if temperature is not None and not 0 <= temperature <= 1:
        yield "temperature: range: 0..1"
    if "enabled" not in kinds:
        for name, neutral in (("temperature", 1), ("top_p", 1), ("top_k", None)):
            if body.get(name) not in (None, neutral):
                yield f"`{name}` is deprecated for this model."
    if temperature is not None and top_p is not None:
        yield "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
    if dig(body, "thinking", "type") in ("enabled", "adaptive"):
        if temperature not in (None, 1):
            yield "`temperature` may only be set to 1 when thinking is enabled."
        if top_k is not None or (top_p is not None and top_p < 0.95):
            yield "`top_k` must be unset, and `top_p` at least 0.95 or unset, when thinking is enabled."


def _other_chat(provider: str, seen: Seen, prompt: Prompt) -> Iterator[str]:
    body = seen.body
    effort = body.get("reasoning_effort")
    levels = _listed(_OTHER_EFFORTS, seen.model)
    if effort and levels and effort not in levels.split():
        yield f"reasoning_effort='{effort}' is not supported for this model. Must be one of: {levels}."
    if provider == "gemini" and type(body.get("stop")) is list and len(body["stop"]) > 5:
        yield "The number of stop_sequences must not exceed 5."
    if provider == "mistral" and (body.get("temperature") or 0) > 1.5:
        yield "temperature: Input should be less than or equal to 1.5"
    if seen.model.startswith(_GEMINIS_WITHOUT_PREFILL) and _is_prefilled(prompt):
        yield "Requests ending with a model turn are not supported."
    switch = dig(body, "thinking", "type")
    thinks = switch != "disabled" if switch else effort != "none"
    if seen.model.startswith("deepseek-v4") and thinks and _is_forced(prompt):
        yield "Thinking mode does not support this tool_choice"
