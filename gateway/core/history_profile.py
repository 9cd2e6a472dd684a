"""The part of a model's profile that concerns the turns and tools of a request."""

import re
from functools import cached_property

from msgspec import Struct


class ToolIds(Struct, frozen=True):
    """The tool-call ids that a provider accepts. Any other id becomes `prefix` and `digits` digits of its hash."""

    valid: re.Pattern[str]
    prefix: str = "call_"
    digits: int = 24


class HistoryProfile(Struct, frozen=True, dict=True):
    """What a model is particular about in a history. The defaults accept everything."""

    tool_ids: ToolIds | None = None
    developer_role: bool = True
    empty_blocks: bool = True  # accepts empty text blocks and empty assistant messages
    refused_in_history: frozenset[str] = frozenset()  # fields of a chat assistant message or of its tool calls
    wants_reasoning: bool = False  # a tool call must come back with reasoning, though any text will do
    signed_thinking: bool = False  # takes thinking only with a signature, and needs some in an open tool turn
    thought_signatures: bool = False  # a tool call must come back with Gemini's signature
    item_id_prefixes: dict[str, str] = {}  # by Responses item type: how the ids that it accepts start

    @cached_property
    def reads_history(self) -> bool:
        """Whether even a history that this provider wrote itself is worth a look."""
        return bool(
            not (self.developer_role and self.empty_blocks)
            or self.tool_ids
            or self.refused_in_history
            or self.wants_reasoning
            or self.signed_thinking
            or self.thought_signatures
            or self.item_id_prefixes
        )
