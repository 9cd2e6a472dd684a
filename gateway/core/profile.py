"""What a provider is particular about in a request. The defaults describe a server that accepts everything."""

import re
from functools import cached_property

from msgspec import Struct


class ToolIds(Struct, frozen=True):
    """The tool-call ids that a provider accepts. Any other id becomes `prefix` and `digits` digits of its hash."""

    valid: re.Pattern[str]
    prefix: str = "call_"
    digits: int = 24


class ModelProfile(Struct, frozen=True, dict=True):
    """The rules that a request is fitted to before a provider's model gets it."""

    stream_usage: bool = True  # accepts `stream_options.include_usage` on chat streams
    stores_state: bool = True  # resolves `previous_response_id` and `item_reference`
    inline_media: re.Pattern[str] | None = None  # ids of the models that take images and files only as data
    prefers_responses: re.Pattern[str] | None = None  # ids of the models to translate to Responses rather than chat

    # The top level of a request.
    output_limit: str = "max_tokens"  # the name that it prefers in a chat request
    renamed: dict[str, str] = {}  # chat fields that it knows by another name
    refused: dict[str, tuple[str, ...]] = {}  # by API: hints that it rejects, as `field` or `field.member`
    refused_by_model: dict[tuple[str, ...], tuple[str, ...]] = {}  # more of them, by how a model's id starts

    # The history.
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
