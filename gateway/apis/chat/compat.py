"""Makes the history of a chat request acceptable to a provider."""

from gateway.apis.compat import (
    DEVELOPER_ROLE,
    DISOWNED,
    EMPTY_BLOCKS,
    PLACEHOLDER_REASONING,
    REASONING_DROPPED,
    REASONING_FILLED,
    HistoryFitter,
    without_blank_text,
)
from gateway.apis.draft import Draft
from gateway.apis.shapes import without
from gateway.core.jsontext import Json
from gateway.core.profile import ModelProfile

# Where OpenRouter, litellm and Gemini put what only its issuer can read.
_SIGNED = frozenset(
    {"reasoning_details", "thinking_blocks", "reasoning_items", "provider_specific_fields", "extra_content"}
)
_REASONING = _SIGNED | {"reasoning_content", "reasoning"}
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatHistory(HistoryFitter):
    """Fits a list of chat messages."""

    def __init__(self, draft: Draft, profile: ModelProfile, own_from: int) -> None:
        super().__init__(draft, profile, own_from)
        # Only Gemini writes `extra_content`, and any Gemini model reads it.
        shares_signatures = profile.thought_signatures and own_from != DISOWNED
        unreadable = _SIGNED - {"extra_content"} if shares_signatures else _SIGNED
        self._refused_if_foreign = profile.refused_in_history | unreadable
        self._always_wants_reasoning = profile.wants_reasoning and bool(draft.get("tools"))

    def fit_turn(self, turn: Json, index: int) -> Json | None:
        role = turn["role"]
        if role == "assistant":
            turn = self._fit_answer(turn, foreign=index < self.own_from)
        elif role == "tool" and self.new_ids:
            turn = self.with_new_id(turn, "tool_call_id")
        elif role == "developer" and not self.profile.developer_role:
            turn = {**turn, "role": "system"}
            self.notes.append(DEVELOPER_ROLE)
        return turn if self.profile.empty_blocks else self._without_blanks(turn)

    def _fit_answer(self, message: Json, *, foreign: bool) -> Json:
        refused = self._refused_if_foreign if foreign else self.profile.refused_in_history
        if not refused.isdisjoint(message):
            message = self._stripped(message, refused)
        if "tool_calls" in message:
            message = self._fit_calls(message, refused, foreign=foreign)
        if self._always_wants_reasoning or (self.profile.wants_reasoning and message.get("tool_calls")):
            message = self._with_reasoning(message)
        return message

    def _stripped(self, members: Json, refused: frozenset[str]) -> Json:
        loses_reasoning = any(members.get(name) for name in refused & _REASONING)
        self.notes.append(REASONING_DROPPED if loses_reasoning else "message_fields")
        return without(members, refused)

    def _fit_calls(self, message: Json, refused: frozenset[str], *, foreign: bool) -> Json:
        calls = message["tool_calls"]
        if not calls:
            if calls is None or not self.profile.reads_history:
                return message
            self.notes.append(EMPTY_BLOCKS)  # vLLM answers with an empty list, which OpenAI and DeepSeek refuse
            return without(message, ("tool_calls",))
        noted = len(self.notes)
        fitted = []
        for call in calls:
            if not refused.isdisjoint(call):
                call = self._stripped(call, refused)
            fitted.append(self.with_accepted_id(call, "id", foreign=foreign))
        # Of parallel calls, Gemini signs only the first.
        if self.profile.thought_signatures and not _is_signed(fitted[0]):
            fitted = [call if _is_signed(call) else {**call, "extra_content": _NO_SIGNATURE} for call in fitted]
            self.notes.append("thought_signatures")
        return message if len(self.notes) == noted else {**message, "tool_calls": fitted}

    def _with_reasoning(self, message: Json) -> Json:
        if message.get("reasoning_content"):
            return message
        self.notes.append(REASONING_FILLED)
        reasoning = message.get("reasoning")  # the same thing, as Groq, vLLM and OpenRouter name it
        if not reasoning or type(reasoning) is not str:
            reasoning = PLACEHOLDER_REASONING
        return {**message, "reasoning_content": reasoning}

    def _without_blanks(self, message: Json) -> Json | None:
        is_answer = message["role"] == "assistant"
        content = message.get("content")
        if type(content) is list:
            kept = without_blank_text(content, self.notes)
            if kept is not content:
                empty = None if is_answer else ""
                message = {**message, "content": kept or empty}
        if is_answer and not (message.get("content") or message.get("tool_calls") or message.get("function_call")):
            self.notes.append(EMPTY_BLOCKS)
            return None
        return message


def _is_signed(call: Json) -> bool:
    extra = call.get("extra_content")
    return bool(extra and (extra.get("google") or {}).get("thought_signature"))
