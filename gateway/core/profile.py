"""What a model is particular about in a request. The defaults describe a server that accepts everything."""

from typing import Literal, get_args

from msgspec import Struct

from gateway.core.history_profile import HistoryProfile

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
ThinkingType = Literal["enabled", "adaptive", "disabled", "between_tools"]
When = Literal["always", "without_reasoning", "never"]
ToolsOnChat = Literal["always", "without_effort", "without_reasoning"]

EFFORTS: tuple[str, ...] = get_args(Effort)  # from least to most


class ModelProfile(HistoryProfile, Struct, frozen=True):
    """The rules that a request is fitted to before a model gets it. `ProfileSettings` explains each."""

    stream_usage: bool = True
    stores_state: bool = True
    inline_media: bool = False

    # Reasoning. None stands for "not known".
    efforts: frozenset[str] | None = None
    efforts_off_chat: frozenset[str] = frozenset()
    reasons_by_default: bool = False
    thinking_types: frozenset[str] | None = None
    effort_on_messages: bool = True
    strict_thinking: bool = False
    top_efforts_need_thinking: bool = False

    # Sampling.
    sampling: When = "always"
    max_temperature: float | None = None
    temperature_with_top_p: bool = True

    # What an answer's meaning depends on.
    tools_on_chat: ToolsOnChat = "always"
    required_tool: When = "always"
    named_tool: When = "always"
    prefill: bool = True
    max_stops: int | None = None
    blank_stops: bool = True
    native_schema: bool = False
    output_shares_window: bool = True

    # Other fields.
    output_limit: str = "max_tokens"
    renamed: dict[str, str] = {}
    refused: dict[str, tuple[str, ...]] = {}  # by API
    cache_key: bool = False
    ignores_hints: bool = False

    def refuses_tools_on_chat(self, effort: str | None) -> bool:
        """Whether a call that has tools and this effort is taken only on Responses."""
        if self.tools_on_chat == "always" or effort == "none":
            return False
        return effort is not None or self.tools_on_chat == "without_reasoning"
