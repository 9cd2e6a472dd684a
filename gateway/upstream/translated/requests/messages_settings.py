"""All of a Messages request but its history, to and from chat: litellm's rewriting, fitted to what Anthropic takes."""

from typing import Any

from litellm.llms.anthropic.chat.transformation import ANTHROPIC_TOOL_NAME_REVERSE_MAP_KEY, AnthropicConfig
from litellm.llms.anthropic.messages.adapters.transformation import LiteLLMAnthropicMessagesAdapter
from msgspec import Struct

from gateway.core.model import Model
from gateway.upstream.translated.notes import Json, Notes, keep
from gateway.upstream.translated.requests.pivot import remembered, tool_call
from gateway.wire.mends.effort import LEAST_BUDGET

_DEFAULT_MAX_TOKENS = 4096
_ANY_OBJECT = {"type": "object", "additionalProperties": True}
_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
_COMMON_EFFORTS = {"minimal": "low", "xhigh": "high", "max": "high"}  # few models have these levels
_TOOL_FIELDS = ("type", "name", "description", "input_schema", "strict", "cache_control")
_SAME_IN_CHAT = ("max_tokens", "temperature", "top_p")
_SETTINGS = (*_SAME_IN_CHAT, "tools", "tool_choice", "stop_sequences", "thinking", "output_config", "output_format")
_KNOWN = frozenset({*_SETTINGS, "model", "stream", "messages", "system"})


class _Config(AnthropicConfig):
    @staticmethod
    def _messages_within_cache_control_cap(messages: Any, optional_params: Any) -> Any:
        """The caller's cache marks are its own affair."""
        return messages

    def uses_native_structured_output_for_schema(self, model: str, json_schema: Any, request_params: Any) -> bool:
        """The native format closes every object, which would leave a caller that asked for any JSON with `{}`."""
        native = super().uses_native_structured_output_for_schema(model, json_schema, request_params)
        return native and json_schema != _ANY_OBJECT


_adapter: Any = LiteLLMAnthropicMessagesAdapter(keep_cache_control=True)
_config: Any = _Config()


def to_chat(data: Json, notes: Notes) -> Json:
    known = keep(data, _KNOWN, notes.dropped)
    chat, notes.declared, dropped = _in_chat({name: known[name] for name in _SETTINGS if name in known})
    notes.dropped += dropped
    return chat


@remembered
def _in_chat(data: Json) -> tuple[Json, dict[str, Json], list[str]]:
    """Chat's fields, the tools whose names chat makes shorter, and what was dropped."""
    dropped: list[str] = []
    chat = {name: data[name] for name in _SAME_IN_CHAT if name in data}
    tools = [keep(tool, _TOOL_FIELDS, dropped) for tool in data.get("tools", ())]
    chat["tools"], names = _adapter.translate_anthropic_tools_to_openai(tools)
    _adapter._translate_tool_choice_to_openai(data, chat)
    _adapter._translate_stop_sequences_to_openai(data, chat)
    _adapter._translate_output_format_to_openai(data, chat)
    if data.get("tool_choice", {}).get("disable_parallel_tool_use"):
        chat["parallel_tool_calls"] = False
    effort = keep(data.get("output_config", {}), ("effort", "format"), dropped).get("effort")
    thinking = _adapter.translate_anthropic_thinking_to_reasoning_effort(data.get("thinking"), model="unnamed")
    if thinking == "none":  # few models have this level either
        dropped.append("reasoning")
    elif effort := effort or thinking:
        chat["reasoning_effort"] = _COMMON_EFFORTS.get(effort, effort)
    return chat, {short: {"name": name} for short, name in names.items()}, dropped


class _Settings(Struct):
    fields: Json
    headers: dict[str, str]
    chat_names: dict[str, str]
    schema_tool: Json | None
    dropped: list[str]


def from_chat(chat: Json, turns: list[Json], model: Model, notes: Notes) -> Json:
    has_called = any("tool_calls" in turn for turn in turns)
    settings = _in_messages(chat, model.id, model.max_output, _may_think(turns), has_called)
    notes.dropped += settings.dropped
    notes.headers, notes.chat_names, notes.schema_tool = settings.headers, settings.chat_names, settings.schema_tool
    return settings.fields


def _may_think(turns: list[Json]) -> bool:
    """Anthropic will not join a tool turn that began without thinking."""
    began_thinking = True
    for turn in reversed(turns):
        if turn["role"] == "user":
            break
        if turn["role"] == "assistant":
            began_thinking = "thinking_blocks" in turn
    return began_thinking


@remembered
def _in_messages(chat: Json, model: str, max_output: int | None, may_think: bool, has_called: bool) -> _Settings:
    dropped: list[str] = []
    if "max_tokens" not in chat and max_output is None:
        dropped.append(f"max_tokens={_DEFAULT_MAX_TOKENS}")
    chat.setdefault("max_tokens", max_output or _DEFAULT_MAX_TOKENS)
    wanted = chat.pop("response_format", {})
    schema = wanted.get("json_schema", {}).get("schema") or dict(_ANY_OBJECT)
    if wanted.get("type", "text") != "text":
        chat["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    _fit_effort(chat, model, may_think, dropped)

    options = _config.map_openai_params(chat, {}, model, drop_params=True)
    _fit_options(chat, options, dropped)
    output_format = options.pop("output_format", None)
    if output_format:  # the field's older name needs a beta
        options["output_config"] = {**options.get("output_config", {}), "format": output_format}
    schema_tool = None
    if options.pop("json_mode", False) and not output_format:
        schema_tool = schema
        if "tools" in chat:
            _free_the_tools(chat, model, options)
    if any(tool["function"].get("strict") for tool in chat.get("tools", ())):
        dropped.append("strict")

    # All that litellm needs of the history: after a tool call, Anthropic wants some tool to be offered.
    turns: list[Json] = [{"role": "user", "content": "?"}]
    turns += [{"role": "assistant", "tool_calls": [tool_call("1", "f", "{}")]}] if has_called else []
    said: Json = {"drop_params": True}
    headers: dict[str, str] = {}
    fields = _config.transform_request(model, turns, options, said, headers)
    for tool in fields.get("tools", ()):
        tool.pop("type", None)  # the default, which not every server of this API knows by name
    return _Settings(fields, headers, said.get(ANTHROPIC_TOOL_NAME_REVERSE_MAP_KEY, {}), schema_tool, dropped)


def _fit_effort(chat: Json, model: str, may_think: bool, dropped: list[str]) -> None:
    effort = chat.get("reasoning_effort")
    if effort in (None, "none"):
        return
    forced = chat.get("tool_choice") not in (None, "auto", "none")  # Anthropic will not think before such a call
    if effort not in _EFFORTS or forced or not may_think:
        del chat["reasoning_effort"]
        dropped.append("reasoning")
    elif _config.validate_effort_for_model(model, effort, "anthropic"):
        chat["reasoning_effort"] = "high"


def _fit_options(chat: Json, options: Json, dropped: list[str]) -> None:
    """Leaves out the combinations that Anthropic rejects."""
    if "budget_tokens" in options.get("thinking", ()):
        thinking, limit = options.pop("thinking"), options["max_tokens"]
        budget = max(min(thinking["budget_tokens"], limit // 2), LEAST_BUDGET)  # leaves room to answer
        if budget < limit:
            options["thinking"] = {**thinking, "budget_tokens": budget}
        else:
            dropped.append("reasoning")
    thinks = options.get("thinking", {}).get("type") in ("enabled", "adaptive")
    if thinks or options.get("temperature", 0) > 1:
        options.pop("temperature", None)
    if thinks or "temperature" in options:
        options.pop("top_p", None)
    dropped += (name for name in ("temperature", "top_p") if name in chat and name not in options)


def _free_the_tools(chat: Json, model: str, options: Json) -> None:
    """litellm forces the schema's tool, so that none of the caller's could ever be called."""
    choice = chat.get("tool_choice", "auto")
    forced = options.get("tool_choice", {}).get("type") == "tool"
    if choice == "none" or (choice == "auto" and not forced):
        return
    asked: Json = {name: chat[name] for name in ("tools", "parallel_tool_calls") if name in chat}
    asked["tool_choice"] = "required" if choice == "auto" else choice
    alone = _config.map_openai_params(asked, {}, model, drop_params=True)
    options["tool_choice"] = alone.get("tool_choice", {"type": "auto"})
    if choice != "auto":  # a call is asked for, and the schema's would not be one
        options["tools"] = alone["tools"]
