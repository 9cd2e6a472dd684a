"""Makes the history and the system prompt of a Messages request acceptable to a provider."""

from typing import Any

from msgspec import UNSET

from gateway.apis import prompt_cache
from gateway.apis.compat import (
    EMPTY_BLOCKS,
    PLACEHOLDER_REASONING,
    REASONING_DROPPED,
    REASONING_FILLED,
    TRANSLATED_CITATION,
    HistoryFitter,
    without_blank_text,
)
from gateway.apis.content import THINKING_BLOCKS, is_blank_text, parts_of, plain
from gateway.apis.draft import Draft
from gateway.apis.messages.order import TURN_EFFORT_DROPPED, MessagesOrder, with_neighbours_joined
from gateway.apis.neutral import seals
from gateway.apis.neutral.notes import DRAWN_IMAGES
from gateway.apis.shapes import as_objects, member, without
from gateway.apis.turn_order import FILLER, SYSTEM_MOVED
from gateway.core.history_profile import MESSAGES_TOOL_IDS, MESSAGES_TOOL_NAMES, HistoryProfile
from gateway.core.jsontext import Json

_UNSIGNED_THINKING = {"type": "thinking", "thinking": PLACEHOLDER_REASONING, "signature": ""}


class MessagesHistory(HistoryFitter):
    """Fits a list of Anthropic's messages."""

    parameters_field = "input_schema"
    format_paths = (("output_config", "format"), ("output_format",))
    enforces_any_schema = True

    _worded: tuple[list[Json] | None, bool] = (None, False)  # the last blocks asked about, so that each is read once

    @classmethod
    def needs_of_any_server(cls, profile: HistoryProfile) -> dict[str, Any]:
        return {
            "tool_ids": profile.tool_ids or MESSAGES_TOOL_IDS,
            "unique_tool_ids": True,
            "tool_names": profile.tool_names or MESSAGES_TOOL_NAMES,
            "typed_parameters": True,
            "root_unions": False,
            "schema_constraints": False,
            "empty_blocks": False,
            "system_turns": bool(profile.system_turns),
            "needs_user": True,
            "paired_calls": True,
        }

    @classmethod
    def fit_prompt(cls, draft: Draft, profile: HistoryProfile) -> None:
        if "system" not in draft:
            return
        given = draft.peek("system")
        system = given
        notes = []
        if not profile.billing_line:
            system = prompt_cache.without_billing_line(system)
            if system is not given:
                notes.append(prompt_cache.BILLING_LINE)
        if not profile.empty_blocks and type(system) is list:
            system = without_blank_text(system, notes)
        if notes:
            draft.set("system", system or UNSET)
            draft.notes += notes

    @classmethod
    def mark_for_cache(cls, draft: Draft, profile: HistoryProfile) -> None:
        if profile.cache_marks:
            prompt_cache.add_marks(draft)

    def fitted(self, turns: list[Json]) -> list[Json]:
        turns = super().fitted(turns)
        if self.profile.signed_thinking and turns and turns[-1]["role"] == "assistant":
            turns[-1] = self._trimmed(turns[-1])
        # Translation gave each role one message at a time, and a turn that was left out may have undone that.
        return with_neighbours_joined(turns) if self.translated and self.notes else turns

    def arranged(self, turns: list[Json]) -> list[Json]:
        continues = bool(member(self.draft.get("thread"), "previous_message_id"))
        order = MessagesOrder(self.profile, self.notes, continues=continues)
        if continues:  # what comes before its first turn is not known
            return turns if turns and turns[0]["role"] == "system" else order.arranged(turns)
        system = parts_of(self.draft.get("system"))
        if system and not turns and self.translated:
            turns = [{"role": "system", "content": [system.pop()]}]
            self.fields["system"] = system or UNSET
        turns = order.arranged(turns)
        if turns and order.role(turns[0]) == "system" and self.profile.system_turns is not None:
            self.fields["system"] = system + parts_of(turns.pop(0)["content"])
            self.notes.append(SYSTEM_MOVED)
        return turns

    def fit_turn(self, turn: Json, index: int) -> Json | None:
        role = turn["role"]
        content = turn["content"]
        if role == "system":
            turn = self._fit_system_turn(turn)
        elif self.waiting and (role == "assistant" or type(content) is not list):
            self.out_of_order = True
        if role != "assistant":
            self.answer_from = index + 1
        if type(content) is not list:
            is_refused = not self.profile.empty_blocks and is_blank_text(content)
            return self._emptied(turn, index) if is_refused else turn
        noted = len(self.notes)
        blocks = self._fit_blocks(content, index, is_answer=role == "assistant")
        if len(self.notes) != noted:
            turn = {**turn, "content": blocks}
        return turn if blocks or (not content and self.profile.empty_blocks) else self._emptied(turn, index)

    def _fit_system_turn(self, turn: Json) -> Json:
        self.out_of_order = True
        if "output_config" in turn and (self.profile.system_turns is False or not self.profile.turn_effort):
            self.notes.append(TURN_EFFORT_DROPPED)
            return without(turn, ("output_config",))
        return turn

    def _emptied(self, turn: Json, index: int) -> Json | None:
        """What becomes of a message with nothing in it. Without the user's last, the one before would be a prefill."""
        is_users_last = turn["role"] == "user" and index + 1 == len(self.draft.turns)
        # A system turn may be there to set an effort.
        if (is_users_last and not self.translated) or (turn["role"] == "system" and "output_config" in turn):
            return turn
        if not self.profile.empty_blocks and REASONING_DROPPED not in self.notes[-1:]:
            self.notes.append(EMPTY_BLOCKS)
        return {**turn, "content": parts_of(FILLER)} if is_users_last else None

    def _trimmed(self, prefill: Json) -> Json:
        """Claude refuses a prefill that ends in white space."""
        blocks = parts_of(prefill["content"])
        if not blocks or not plain(blocks[-1].get("text", ""))[-1:].isspace():
            return prefill
        self.notes.append("prefill_trimmed")
        blocks = without_blank_text(blocks, self.notes)
        text = plain(blocks[-1].get("text", ""))
        if not text:
            return {**prefill, "content": blocks}
        return {**prefill, "content": [*blocks[:-1], {**blocks[-1], "text": text.rstrip()}]}

    def _fit_blocks(self, blocks: list[Json], index: int, *, is_answer: bool) -> list[Json]:
        fitted: list[Json] = []
        for block in blocks:
            kind = block["type"]
            if kind == "tool_result":
                fitted.append(self._fit_result(block))
                continue
            if self.waiting and not is_answer:
                self.out_of_order = True
            if kind == "tool_use":
                fitted.append(self._fit_call(block, index))
            elif kind == "text" and not self.profile.empty_blocks and self._is_refused(block, blocks, is_answer):
                self.notes.append(EMPTY_BLOCKS)
            elif kind in THINKING_BLOCKS and (index < self.own_from or self._is_unverifiable(block)):
                self.notes.append(REASONING_DROPPED)
            elif kind == "image" and is_answer and (self.translated or self.profile.signed_thinking):
                self.notes.append(DRAWN_IMAGES)  # which Claude refuses
            else:
                fitted.append(self._fit_citations(block) if "citations" in block else block)
        if self.profile.wants_reasoning and _calls_before_thinking(fitted):
            fitted.insert(0, _UNSIGNED_THINKING)
            self.notes.append(REASONING_FILLED)
        return fitted

    def _fit_citations(self, block: Json) -> Json:
        """Leaves out those that came from translation, which no provider could look up."""
        if not any(each.get("encrypted_index") == TRANSLATED_CITATION for each in as_objects(block["citations"])):
            return block
        self.notes.append("citations")
        return without(block, ("citations",))

    def _is_refused(self, text: Json, blocks: list[Json], in_answer: bool) -> bool:
        """Whether a text block is blank. Claude itself puts a space between two cited passages, and takes that back."""
        if not is_blank_text(text.get("text")):
            return False
        return not (in_answer and text.get("text") and self._has_words(blocks))

    def _has_words(self, blocks: list[Json]) -> bool:
        if self._worded[0] is not blocks:
            self._worded = blocks, any(not is_blank_text(block.get("text")) for block in blocks)
        return self._worded[1]

    def _fit_call(self, block: Json, index: int) -> Json:
        block = self.with_accepted_name(self.with_accepted_id(block, "id", index))
        # litellm's signature.
        if "provider_specific_fields" in block and (index < self.own_from or self.profile.signed_thinking):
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
            return not seals.is_anthropics(signature)
        return self.profile.signed_thinking


def _calls_before_thinking(blocks: list[Json]) -> bool:
    kinds = (block["type"] for block in blocks if block["type"] in ("thinking", "tool_use"))
    return next(kinds, None) == "tool_use"
