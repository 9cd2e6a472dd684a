"""The orders of turns that real providers and chat templates reject, in about their own words."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from gateway.sim.cache import prompt_blocks
from gateway.sim.prompts import Prompt, blocks, call_ids_in, dig, result_ids_in
from gateway.sim.steps import Json, Seen

_WITHOUT_SYSTEM_TURNS = re.compile(r"claude-(3|\w+-4($|-[0-7]))")


def _role(turn: Json) -> str:
    if result_ids_in(turn):
        return "tool"
    role = turn.get("role") or "assistant"
    return "system" if role == "developer" else role


def _roles(seen: Seen, prompt: Prompt) -> list[str]:
    """The roles as a chat template sees them."""
    opening = ["system"] if seen.body.get("instructions") or seen.body.get("system") else []
    return opening + [_role(turn) for turn in prompt.turns]


def _steps(prompt: Prompt) -> Iterator[Json]:
    """The turns, with each block of a user's Messages turn on its own."""
    for turn in prompt.turns:
        if turn.get("role") == "user":
            yield from ({"role": "user", "content": [block]} for block in blocks(turn) or [{}])
        else:
            yield turn


def results_follow_calls(seen: Seen, prompt: Prompt) -> Iterator[str]:
    """Requires the results of an answer's calls straight after it."""
    waiting: list[str] = []
    answering = False
    for turn in _steps(prompt):
        # Messages reads neighbouring turns as one, and Responses neighbouring calls.
        same_answer = answering and (turn.get("role") == "assistant" if seen.api == "messages" else "call_id" in turn)
        if results := result_ids_in(turn):
            if results[0] in waiting:
                waiting.remove(results[0])
            elif not (seen.body.get("thread") or seen.body.get("previous_response_id")):
                yield f"The result for {results[0]} must be a response to a preceding message with that tool call."
        elif waiting and not same_answer:
            break
        waiting += call_ids_in(turn)
        answering = _role(turn) == "assistant"
    if waiting:
        yield f"No tool output found for tool call {waiting[0]} immediately after it."


def unique_call_ids(seen: Seen, prompt: Prompt) -> Iterator[str]:
    if any(count > 1 for count in Counter(prompt.call_ids).values()):
        yield "messages: `tool_use` ids must be unique"


def some_turn(seen: Seen, prompt: Prompt) -> Iterator[str]:
    if set(_roles(seen, prompt)) <= {"system"}:
        yield "messages: at least one message is required"


def claudes_system_turns(seen: Seen, prompt: Prompt) -> Iterator[str]:
    """Rejects a system turn for an earlier Claude, and for a later one anywhere but where it is about to answer."""
    roles = [turn["role"] for turn in prompt.turns]
    if "system" in roles and _WITHOUT_SYSTEM_TURNS.search(seen.model):
        yield "role 'system' is not supported on this model"
    for before, after in pairwise(["assistant", *roles]):
        if (before, after) in (("assistant", "system"), ("system", "user")):
            yield "messages: role 'system' must follow a 'user' message, and precede an 'assistant' message or the end"
    if any("output_config" in turn and turn["role"] != "system" for turn in prompt.turns):
        yield "messages.output_config: Extra inputs are not permitted"


def four_cache_marks(seen: Seen, prompt: Prompt) -> Iterator[str]:
    marked = [block for block in prompt_blocks(seen.body) if "cache_control" in block]
    if len(marked) > 4:
        yield f"A maximum of 4 blocks with cache_control may be provided. Found {len(marked)}."
    if any("thinking" in block.get("type", "") for block in marked):
        yield "thinking.cache_control: Extra inputs are not permitted"


def mistrals_order(seen: Seen, prompt: Prompt) -> Iterator[str]:
    roles = _roles(seen, prompt)
    for before, after in pairwise(roles):
        if after == "system" and before in ("assistant", "tool"):
            yield f"Unexpected role 'system' after role '{before}'"
    if roles[-1] not in ("user", "tool") and not prompt.turns[-1].get("prefix"):
        yield f"Expected last role User or Tool (or Assistant with prefix True) for serving but got {roles[-1]}"


def reasoning_items_returned(seen: Seen, prompt: Prompt) -> Iterator[str]:
    """Requires DeepSeek's reasoning in a tool turn that is still open on Responses."""
    spoken = max((index for index, turn in enumerate(prompt.turns) if turn.get("role") == "user"), default=0)
    has_reasoning = any(item.get("type") == "reasoning" and item.get("content") for item in prompt.turns[spoken:])
    if prompt.after_tool_result and not has_reasoning and dig(seen.body, "reasoning", "effort") != "none":
        calls = (call for turn in prompt.turns[spoken:] for call in call_ids_in(turn))
        if any(calls):
            yield "The `reasoning_text` in the thinking mode must be passed back to the API."


# Chat templates.


def one_system_first(seen: Seen, prompt: Prompt) -> Iterator[str]:
    """Qwen's template raises on any other system message. That of gpt-oss drops it, which is rejected here too."""
    if "system" in _roles(seen, prompt)[1:]:
        yield "System message must be at the beginning."


def user_query(seen: Seen, prompt: Prompt) -> Iterator[str]:
    if not any(_role(step) == "user" for step in _steps(prompt)):
        yield "No user query found in messages."


def alternating(seen: Seen, prompt: Prompt) -> Iterator[str]:
    yield from _alternation([role for role in _roles(seen, prompt) if role != "system"])


def alternating_but_for_tools(seen: Seen, prompt: Prompt) -> Iterator[str]:
    spoken = [_role(turn) for turn in prompt.turns if not call_ids_in(turn)]
    yield from _alternation([role for role in spoken if role in ("user", "assistant")])


def _alternation(roles: list[str]) -> Iterator[str]:
    if any((role == "assistant") != (index % 2 == 1) for index, role in enumerate(roles)):
        yield "Conversation roles must alternate user/assistant/user/assistant/..."


def single_calls(seen: Seen, prompt: Prompt) -> Iterator[str]:
    if any(len(turn.get("tool_calls") or ()) > 1 for turn in prompt.turns):
        yield "This model only supports single tool-calls at once!"
