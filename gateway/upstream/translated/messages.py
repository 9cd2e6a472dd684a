"""Anthropic's Messages API, to and from chat."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any

import httpx
from litellm.llms.anthropic.chat.handler import ModelResponseIterator
from litellm.llms.anthropic.chat.transformation import ANTHROPIC_TOOL_NAME_REVERSE_MAP_KEY, AnthropicConfig
from litellm.llms.anthropic.messages.adapters.streaming_iterator import AnthropicStreamWrapper
from litellm.llms.anthropic.messages.adapters.transformation import ChatRouteInputs, LiteLLMAnthropicMessagesAdapter
from litellm.llms.base_llm.base_utils import response_format_schema
from litellm.types.utils import ModelResponse

from gateway.apis.compat import without_blank_text
from gateway.apis.sse import named_event
from gateway.core.finish import Finish, finish_of
from gateway.core.history_profile import ToolIds
from gateway.core.jsontext import Json, dumps
from gateway.core.model import Model
from gateway.core.surrogates import MASK, with_masks_bare
from gateway.upstream.translated.pivot import (
    CallerSide,
    Outcome,
    Piece,
    ProviderSide,
    chat_usage,
    keep,
    whole_arguments,
)
from gateway.upstream.translated.pump import Pump
from gateway.upstream.translated.remembering import remembered

_DEFAULT_MAX_TOKENS = 4096
_MIN_THINKING_TOKENS = 1024
_ANY_OBJECT = {"type": "object", "additionalProperties": True}
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_TOOL_FIELDS = ("type", "name", "description", "input_schema", "strict", "cache_control")
_SAME_IN_CHAT = ("max_tokens", "temperature", "top_p")
_REWRITTEN = (
    *("model", "stream", "messages", "system", "tools", "tool_choice", "stop_sequences"),
    *("thinking", "output_config", "output_format"),
)
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "arguments": ("input_json_delta", "partial_json"),
}
_DELTA_FIELDS = dict(_DELTAS.values())
_NO_HEADERS = httpx.Response(200)

_adapter: Any = LiteLLMAnthropicMessagesAdapter(keep_cache_control=True, keep_tool_errors=True)
_tools_for_chat = remembered(_adapter.translate_anthropic_tools_to_openai)


class Caller(CallerSide):
    def __init__(self, data: Json, outcome: Outcome, dropped: list[str]) -> None:
        super().__init__(data, outcome, dropped)
        self._tool_names: dict[str, str] = {}  # the caller's, by the shortened ones that chat allows
        self._previous = Piece("signature")
        self._block = 0
        self._arguments: defaultdict[int, list[str]] = defaultdict(list)
        self._waiting: list[Piece] = []

    def request(self) -> Json:
        data = keep(self.data, _SAME_IN_CHAT + _REWRITTEN, self.dropped)
        chat = {name: data[name] for name in _SAME_IN_CHAT if name in data}
        # Told of this route, litellm keeps the encrypted reasoning that it packed into thinking blocks.
        route = ChatRouteInputs(thinking={"type": "enabled"})
        turns = _adapter.translate_anthropic_messages_to_openai(
            list(map(_with_documents_as_text, data["messages"])), "unnamed", custom_llm_provider="openai", route=route
        )
        _adapter._add_system_message_to_messages(turns, data)
        if any(turn.get("is_error") for turn in turns):
            self.dropped.append("is_error")
        tools = [keep(tool, _TOOL_FIELDS, self.dropped) for tool in data.get("tools", ())]
        chat["tools"], self._tool_names = _tools_for_chat(tools)
        _adapter._translate_tool_choice_to_openai(data, chat)
        _adapter._translate_stop_sequences_to_openai(data, chat)
        _adapter._translate_output_format_to_openai(data, chat)
        if data.get("tool_choice", {}).get("disable_parallel_tool_use"):
            chat["parallel_tool_calls"] = False
        return {**chat, "messages": turns, "reasoning_effort": self._effort(data)}

    def _effort(self, data: Json) -> str | None:
        effort: str | None = keep(data.get("output_config", {}), ("effort", "format"), self.dropped).get("effort")
        thinking = _adapter.translate_anthropic_thinking_to_reasoning_effort(data.get("thinking"), model="unnamed")
        if thinking == "none":  # few models have this level
            self.dropped.append("reasoning")
            return None
        effort = effort or thinking
        return {"minimal": "low", "xhigh": "high", "max": "high"}.get(effort or "", effort)  # nor these

    def reply(self, message: Json) -> Json:
        calls = message.pop("tool_calls", ())
        for call in calls:
            call["function"]["arguments"] = self._whole(call["function"]["arguments"])
        message["tool_calls"] = [call for call in calls if call["function"]["arguments"]] or None
        response = ModelResponse(
            id=f"msg_{self.token}",
            model=self.outcome.model,
            choices=[
                {"message": {**message, "content": message["content"] or None}, "finish_reason": self.outcome.finish}
            ],
            usage=chat_usage(self.outcome.usage),
        )
        return dict(_adapter.translate_openai_response_to_anthropic(response, self._tool_names))

    def write(self, piece: Piece) -> bytes:
        if piece.kind == "arguments":
            self._arguments[piece.call].append(piece.text)
        # Blocks cannot interleave as chat's tool calls can, so whatever follows the first call waits for the end.
        if self._previous.call == 0 and piece.call != 0:
            self._waiting.append(piece)
            return b""
        return self._write(piece)

    def finish(self) -> bytes:
        for parts in self._arguments.values():
            self._whole("".join(parts))
        waited = b"".join(map(self._write, sorted(self._waiting, key=lambda piece: piece.call)))
        return waited + self._events(self._pump.end(self.outcome.finish, chat_usage(self.outcome.usage)))

    def _whole(self, arguments: str) -> str | None:
        """A tool's input is an object here, and the SDKs would make one out of half of it."""
        whole = whole_arguments(arguments)
        if whole is None and not self.outcome.cut_short:
            raise ValueError("a tool call's arguments are not a JSON object")
        return whole

    def _write(self, piece: Piece) -> bytes:
        previous, self._previous = self._previous, piece
        if piece.continues(previous):  # most of a stream, and litellm would only say the same more slowly
            kind, field = _DELTAS[piece.kind]
            delta = {"type": kind, field: piece.text}
            return named_event({"type": "content_block_delta", "index": self._block, "delta": delta})
        if piece.block:
            piece.block["index"] = 0  # tells litellm that a signature ends its block
        return self._events(self._pump.push(piece.delta()))

    @cached_property
    def _pump(self) -> Pump:
        return Pump(lambda chunks: AnthropicStreamWrapper(chunks, self.outcome.model, self._tool_names))

    def _events(self, events: list[Json]) -> bytes:
        for event in events:
            self._block = event.get("index", self._block)
            if event["type"] == "message_delta":
                event["delta"].setdefault("stop_sequence", None)
        return b"".join(map(named_event, events))


def _with_documents_as_text(holder: Json) -> Json:
    """A message or block whose plain-text documents are text, which litellm would otherwise leave out."""
    match holder:
        case {"type": "document", "source": {"type": "text", "data": text}}:
            return {"type": "text", "text": text}
        case {"content": list(blocks)}:
            return {**holder, "content": list(map(_with_documents_as_text, blocks))}
    return holder


class _Config(AnthropicConfig):
    @staticmethod
    def _messages_within_cache_control_cap(messages: Any, optional_params: Any) -> Any:
        """The caller's cache marks are its own affair, and counting them is a quarter of the work."""
        return messages

    def probes_pdf_link(self, media: Any) -> bool:
        return False

    def uses_native_structured_output_for_schema(self, model: str, json_schema: Any, request_params: Any) -> bool:
        """The native format closes every object, which would leave a caller that asked for any JSON with `{}`."""
        native = super().uses_native_structured_output_for_schema(model, json_schema, request_params)
        return native and json_schema != _ANY_OBJECT

    def calculate_usage(self, usage_object: Any, *_: Any, **__: Any) -> Any:
        """Given the reasoning, litellm would run a tokenizer over it and pass its guess off as a count."""
        return super().calculate_usage(usage_object, None)


_config: Any = _Config()


class Provider(ProviderSide):
    carries = (
        *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"),
        *("max_tokens", "temperature", "top_p", "stop", "user", "cache_control"),
    )
    tool_ids = ToolIds(re.compile(r"[A-Za-z0-9_-]{1,64}"))

    def __init__(self, model: Model, dropped: list[str]) -> None:
        super().__init__(model, dropped)
        self._reading: Json = {}  # what litellm must know of the request to read its reply

    def request(self, chat: Json) -> Json:
        turns = [self._turn(turn) for turn in chat.pop("messages")]
        if all(turn["role"] == "system" for turn in turns):
            turns[-1]["role"] = "user"
        if "max_tokens" not in chat and self.model.max_output is None:
            self.dropped.append(f"max_tokens={_DEFAULT_MAX_TOKENS}")
        chat.setdefault("max_tokens", self.model.max_output or _DEFAULT_MAX_TOKENS)
        asked = chat.pop("response_format", {})
        if asked.get("type") in ("json_object", "json_schema"):
            named = asked.get("json_schema") or {}
            schema = dict(_ANY_OBJECT) if named.get("schema") is None else named["schema"]
            chat["response_format"] = {"type": "json_schema", "json_schema": named | {"schema": schema}}
        self._fit_effort(chat, turns)

        options = _config.map_openai_params(chat, {}, self.model.id, drop_params=True)
        self._fit_options(chat, options)
        json_mode = options.pop("json_mode", False)  # litellm has put the schema in a tool
        if json_mode and "tools" in chat:
            self._free_the_tools(chat, options)
        if output_format := options.pop("output_format", None):  # the field's older name needs a beta
            options["output_config"] = {**options.get("output_config", {}), "format": output_format}
        notes: Json = {"drop_params": True}
        request: Json = _config.transform_request(self.model.id, turns, options, notes, self.headers)
        for tool in request.get("tools", ()):
            tool.pop("type", None)  # the default, which not every server of this API knows by name
        if any(tool["function"].get("strict") for tool in chat.get("tools", ())):
            self.dropped.append("strict")
        schema = response_format_schema(chat["response_format"]["json_schema"]["schema"]) if json_mode else None
        self._reading = {
            "json_mode": json_mode,
            "response_format_schema": schema,
            "tool_name_reverse_map": notes.get(ANTHROPIC_TOOL_NAME_REVERSE_MAP_KEY),
        }
        return request

    def _free_the_tools(self, chat: Json, options: Json) -> None:
        """litellm forces the schema's tool, so that none of the caller's could ever be called."""
        choice = chat.get("tool_choice", "auto")
        forced = options.get("tool_choice", {}).get("type") == "tool"
        if choice == "none" or (choice == "auto" and not forced):
            return
        asked: Json = {name: chat[name] for name in ("tools", "parallel_tool_calls") if name in chat}
        asked["tool_choice"] = "required" if choice == "auto" else choice
        alone = _config.map_openai_params(asked, {}, self.model.id, drop_params=True)
        options["tool_choice"] = alone.get("tool_choice", {"type": "auto"})
        if choice != "auto":  # a call is asked for, and the schema's would not be one
            options["tools"] = alone["tools"]

    def _turn(self, turn: Json) -> Json:
        if turn["role"] == "developer":
            turn["role"] = "system"
        if turn.pop("reasoning_content", None) and "thinking_blocks" not in turn:
            self.dropped.append("reasoning")
        for call in turn.get("tool_calls", ()):
            whole = whole_arguments(call["function"]["arguments"])
            if whole is None:  # an earlier model's mistake, which must not end the conversation
                self.dropped.append("malformed_arguments")
            call["function"]["arguments"] = whole or "{}"
            self.masked |= MASK in (whole or "")
        if type(turn["content"]) is list:  # litellm would put words of its own in their place
            turn["content"] = without_blank_text(turn["content"], self.dropped) or ""
        if "tool_calls" in turn and (not turn["content"] or str(turn["content"]).isspace()):
            turn["content"] = None
        return turn

    def _fit_effort(self, chat: Json, turns: list[Json]) -> None:
        """Anthropic will not think before a forced tool call, nor join a tool turn that began without thinking."""
        effort = chat.get("reasoning_effort")
        if effort in (None, "none"):
            return
        asked = max((index for index, turn in enumerate(turns) if turn["role"] == "user"), default=0)
        replies = [turn for turn in turns[asked:] if turn["role"] == "assistant"]
        forced = chat.get("tool_choice") not in (None, "auto", "none")
        if effort not in _EFFORTS or forced or (replies and "thinking_blocks" not in replies[0]):
            del chat["reasoning_effort"]
            self.dropped.append("reasoning")
        elif _config.validate_effort_for_model(self.model.id, effort, "anthropic"):
            chat["reasoning_effort"] = "high"

    def _fit_options(self, chat: Json, options: Json) -> None:
        """Leaves out the combinations that Anthropic rejects."""
        if "budget_tokens" in options.get("thinking", ()):
            thinking, limit = options.pop("thinking"), options["max_tokens"]
            budget = max(min(thinking["budget_tokens"], limit // 2), _MIN_THINKING_TOKENS)  # leaves room to answer
            if budget < limit:
                options["thinking"] = {**thinking, "budget_tokens": budget}
            else:
                self.dropped.append("reasoning")
        thinks = options.get("thinking", {}).get("type") in ("enabled", "adaptive")
        if thinks or options.get("temperature", 0) > 1:
            options.pop("temperature", None)
        if thinks or "temperature" in options:
            options.pop("top_p", None)
        self.dropped += (name for name in ("temperature", "top_p") if name in chat and name not in options)

    def reply(self, body: Json) -> Json:
        body = _with_known_reason({"model": self.model.id, "usage": {}, "stop_reason": None, **body})
        response = _config.transform_parsed_response(body, _NO_HEADERS, ModelResponse(), **self._reading)
        reply: Json = response.model_dump(exclude_none=True)
        if self._reading["json_mode"] and (message := reply["choices"][0]["message"]).get("content"):
            message["content"] = with_masks_bare(message["content"])
        return reply

    def chunks(self, event: Json) -> Iterator[Json]:
        if event.get("type") == "message_delta" and event.get("delta"):
            event = event | {"delta": _with_known_reason(event["delta"])}
        for each in _opening_and_deltas(event) if "content_block" in event else [event]:
            self._parser.reasoning_content_chunks.clear()  # see calculate_usage
            yield self._parser.chunk_parser(each).model_dump(exclude_none=True)

    def plain_delta(self, event: Json) -> tuple[Hashable, str] | None:
        if event.get("type") != "content_block_delta" or self._reading["json_mode"]:
            return None
        field = _DELTA_FIELDS.get(kind := event["delta"].get("type"))
        return ((event.get("index"), kind), event["delta"][field]) if field and len(event["delta"]) == 2 else None

    def with_text(self, delta: Json, text: str) -> Json:
        return delta | {"delta": {"type": delta["delta"]["type"], _DELTA_FIELDS[delta["delta"]["type"]]: text}}

    @cached_property
    def _parser(self) -> Any:
        return ModelResponseIterator(None, sync_stream=True, **self._reading)


def _with_known_reason(holder: Json) -> Json:
    """litellm reads a `stop_reason` that it does not know as a complete answer."""
    known = {Finish.REFUSED: "refusal", Finish.TRUNCATED: "max_tokens"}.get(finish_of(holder.get("stop_reason")))
    return holder | {"stop_reason": known} if known else holder


def _opening_and_deltas(start: Json) -> Iterator[Json]:
    """Some servers send a block whole as it opens, of which litellm would hear only text."""
    block = start["content_block"]
    yield start | {"content_block": {"text": "", **block} if block.get("type") == "text" else block}
    whole = (
        ("input_json_delta", "partial_json", block.get("input") and dumps(block["input"]).decode()),
        ("thinking_delta", "thinking", block.get("thinking")),
        ("signature_delta", "signature", block.get("signature")),
    )
    for kind, field, said in whole:
        if said:
            yield {"type": "content_block_delta", "index": start["index"], "delta": {"type": kind, field: said}}
