"""Makes the history and the system prompt of a Messages request acceptable to a provider."""

from contextlib import suppress

from msgspec import UNSET

from gateway.apis.compat import (
    EMPTY_BLOCKS,
    GEMINI_SIGNATURE,
    MALFORMED_REQUEST,
    PLACEHOLDER_REASONING,
    REASONING_DROPPED,
    REASONING_FILLED,
    HistoryFitter,
    is_blank,
    without_blank_text,
)
from gateway.apis.draft import Destination, Draft
from gateway.apis.messages.thinking import THINKING_BLOCKS
from gateway.apis.shapes import without
from gateway.core.jsontext import Json
from gateway.core.profile import ModelProfile

_WRAPPED_SIGNATURES = ("litellm_encrypted_reasoning:", GEMINI_SIGNATURE)
_UNSIGNED_THINKING = {"type": "thinking", "thinking": PLACEHOLDER_REASONING, "signature": ""}


class MessagesHistory(HistoryFitter):
    """Fits a list of Anthropic's messages."""

    @classmethod
    def fit(cls, draft: Draft, destination: Destination) -> None:
        super().fit(draft, destination)
        with suppress(*MALFORMED_REQUEST):
            _fit_system(draft, destination.model.profile)

    def fit_turn(self, turn: Json, index: int) -> Json | None:
        content = turn["content"]
        if type(content) is list:
            noted = len(self.notes)
            content = self._fit_blocks(content, foreign=index < self.own_from)
            if len(self.notes) != noted:
                if not content and self._can_go(turn, index):
                    return None
                turn = {**turn, "content": content}
        if not content and not self.profile.empty_blocks and self._can_go(turn, index):
            self.notes.append(EMPTY_BLOCKS)
            return None
        return turn

    def _can_go(self, empty: Json, index: int) -> bool:
        """Whether an empty message can be left out. Without the user's last, the one before would be a prefill."""
        return empty["role"] == "assistant" or (empty["role"] == "user" and index + 1 < len(self.draft.turns))

    def _fit_blocks(self, blocks: list[Json], *, foreign: bool) -> list[Json]:
        fitted: list[Json] = []
        for block in blocks:
            kind = block["type"]
            if kind == "tool_use":
                fitted.append(self._fit_call(block, foreign=foreign))
            elif kind == "tool_result":
                fitted.append(self._fit_result(block))
            elif kind == "text" and not self.profile.empty_blocks and is_blank(block):
                self.notes.append(EMPTY_BLOCKS)
            elif kind in THINKING_BLOCKS and (foreign or self._is_unverifiable(block)):
                self.notes.append(REASONING_DROPPED)
            else:
                fitted.append(block)
        if self.profile.wants_reasoning and _calls_before_thinking(fitted):
            fitted.insert(0, _UNSIGNED_THINKING)
            self.notes.append(REASONING_FILLED)
        return fitted

    def _fit_call(self, block: Json, *, foreign: bool) -> Json:
        block = self.with_accepted_id(block, "id", foreign=foreign)
        if "provider_specific_fields" in block and (foreign or self.profile.signed_thinking):  # litellm's signature
            self.notes.append(REASONING_DROPPED)
            return without(block, ("provider_specific_fields",))
        return block

    def _fit_result(self, block: Json) -> Json:
        block = self.with_new_id(block, "tool_use_id")
        content = block.get("content")
        if type(content) is list and not self.profile.empty_blocks:
            kept = without_blank_text(content, self.notes)
            if kept is not content:
                return {**block, "content": kept or ""}
        return block

    def _is_unverifiable(self, thinking: Json) -> bool:
        """Whether it came from translation, which gives no signature or one that wraps another API's reasoning."""
        signature = thinking.get("signature") or thinking.get("data")
        if signature:
            return bool(signature.startswith(_WRAPPED_SIGNATURES))
        return self.profile.signed_thinking


def _calls_before_thinking(blocks: list[Json]) -> bool:
    kinds = (block["type"] for block in blocks if block["type"] in ("thinking", "tool_use"))
    return next(kinds, None) == "tool_use"


def _fit_system(draft: Draft, profile: ModelProfile) -> None:
    """Takes blank blocks out of the system prompt, for a provider that refuses them."""
    system = None if profile.empty_blocks else draft.get("system")
    if type(system) is list:
        kept = without_blank_text(system, draft.notes)
        if kept is not system:
            draft.set("system", kept or UNSET)
