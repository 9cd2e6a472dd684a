"""OpenAI's Responses API, to and from chat."""

import re
import time
from collections.abc import Hashable
from functools import cached_property
from typing import Any

from litellm.completion_extras.litellm_responses_transformation.transformation import (
    LiteLLMResponsesTransformationHandler,
    OpenAiResponsesToChatCompletionStreamIterator,
)
from litellm.litellm_core_utils.prompt_templates.reasoning_utils import thinking_blocks_from_reasoning_items
from litellm.responses.additional_tools import hoist_additional_tools
from litellm.responses.litellm_completion_transformation import transformation
from litellm.responses.litellm_completion_transformation.client_tool_search import bridge_client_tool_search
from litellm.types.utils import ModelResponse
from openai.types.responses import ResponseOutputMessage

from gateway.core.finish import Finish, finish_of
from gateway.core.history_profile import ToolIds
from gateway.core.jsontext import Json
from gateway.core.model import Model
from gateway.upstream.translated.pivot import CallerSide, Piece, ProviderSide, keep, strip
from gateway.upstream.translated.responses_stream import EventWriter, output_item

_MIN_OUTPUT_TOKENS = 16
_IN_CHAT = {
    "max_output_tokens": "max_tokens",
    **{name: name for name in ("temperature", "top_p", "parallel_tool_calls", "user", "service_tier")},
}
_REWRITTEN = ("model", "stream", "input", "instructions", "tools", "tool_choice", "text", "reasoning")
_ECHOED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "temperature", "top_p", "reasoning", "previous_response_id")),
    "metadata": {},
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ENDINGS = ("response.completed", "response.incomplete")
_PLACE = ("type", "item_id", "output_index", "content_index", "summary_index")
_SAID_AS = {"message": "content", "function_call": "tool_calls"}
# litellm knows neither event. Refusals it would pass off as answers.
_REASONING_DELTA, _REFUSAL_DELTA = "response.reasoning_text.delta", "response.refusal.delta"

_to_chat: Any = transformation.LiteLLMCompletionResponsesConfig
_from_chat: Any = LiteLLMResponsesTransformationHandler()  # type: ignore[no-untyped-call]

# litellm remembers each tool call by its id, and adds it to any later request that names the id: any tenant's.
transformation.TOOL_CALLS_CACHE.max_size_in_memory = 0


class Caller(CallerSide):
    _input: Any
    _tools: Json  # as litellm wants them, to give calls back their namespace and kind

    def request(self) -> Json:
        data = keep(self.data, (*_IN_CHAT, *_REWRITTEN), self.dropped)
        items: Any = [{"role": "user", "content": data["input"]}] if isinstance(data["input"], str) else data["input"]
        hoisted: Any = hoist_additional_tools(list(items), data.get("tools"), drop_params=True)
        bridged: Any = bridge_client_tool_search(hoisted.input, hoisted.tools)
        self._input, self._tools = bridged.input, {"tools": list(bridged.tools)}
        thoughts = [item for item in self._input if item.get("type") == "reasoning"]
        turns = _to_chat.transform_responses_api_input_to_messages(
            self._input,
            data | self._tools,
            replay_reasoning=bool(thoughts),
            item_cache_control=True,
            tool_call_provider_fields=True,
        )
        if any((item.get("encrypted_content") or "[")[0] != "[" for item in thoughts):  # ours is a JSON list
            self.dropped.append("reasoning")
        tools, _ = _to_chat.transform_responses_api_tools_to_chat_completion_tools(self._tools["tools"])
        reasoning = data.get("reasoning", {})
        self.dropped += ("reasoning_summary" for name in ("summary", "generate_summary") if reasoning.get(name))
        return {
            **{name: data[field] for field, name in _IN_CHAT.items() if field in data},
            "messages": turns,
            "tools": [_to_chat._without_deferral(tool) for tool in tools],
            "tool_choice": _to_chat._chat_tool_choice(data.get("tool_choice"), self._tools["tools"]),
            "response_format": _to_chat.transform_text_format_to_response_format(
                keep(data.get("text", {}), ("format",), self.dropped)
            ),
            "reasoning_effort": reasoning.get("effort"),
        }

    def reply(self, message: Json) -> Json:
        response = ModelResponse(choices=[{"message": message, "finish_reason": self.outcome.finish}])
        asked = (self._tools, self._input) if "tool_calls" in message else ({}, [])  # read only for calls
        items = _to_chat._transform_chat_completion_choices_to_responses_output(response, response.choices, *asked)
        dumped = [item.model_dump(exclude_none=True) for item in items]
        return self._ended([output_item(item, self.token, at, self.outcome) for at, item in enumerate(dumped)])

    def write(self, piece: Piece) -> bytes:
        return self._writer.write(piece)

    def finish(self) -> bytes:
        return self._writer.finish(self._ended)

    @cached_property
    def _writer(self) -> EventWriter:
        return EventWriter(self._begun, self._input, self._tools, self.token, self.outcome)

    @cached_property
    def _begun(self) -> Json:
        return {
            "id": f"resp_{self.token}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": self.outcome.model,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "store": False,
            **{name: default if self.data.get(name) is None else self.data[name] for name, default in _ECHOED.items()},
        }

    def _ended(self, output: list[Json]) -> Json:
        usage, reason = self.outcome.usage, _INCOMPLETE.get(self.outcome.finish)
        return {
            **self._begun,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "usage": {
                "input_tokens": usage.input,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning},
                "total_tokens": usage.input + usage.output,
            },
        }


class Provider(ProviderSide):
    carries = (
        *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"),
        *("max_tokens", "temperature", "top_p", "user", "service_tier", "verbosity", "store", "metadata"),
        *("prompt_cache_key", "prompt_cache_retention", "safety_identifier"),
    )
    tool_ids = ToolIds(re.compile(r".{1,64}"))

    def __init__(self, model: Model, dropped: list[str]) -> None:
        super().__init__(model, dropped)
        self._structured = False
        self._ended_items: list[Json] = []
        self._unstreamed = ["content", "refusal", "tool_calls"]

    def request(self, chat: Json) -> Json:
        strip(chat, "cache_control", "cache_control", self.dropped)
        turns = chat.pop("messages")
        for turn in turns:
            if "tool_calls" not in turn and turn["role"] == "assistant" and not turn["content"]:
                turn["content"] = None
        if all(turn["role"] == "system" for turn in turns) and len(turns) > 1:  # or there would be no input
            turns[-1]["role"] = "developer"
        output_format = chat.get("response_format", {}).get("type", "text")
        self._structured = output_format != "text"
        # JSON mode looks for the word "JSON" in the input alone.
        items, instructions = _from_chat.convert_chat_completion_messages_to_responses_api(
            turns, drop_params=True, preserve_system_instructions=output_format != "json_object" and len(turns) > 1
        )
        # Nothing is stored, so reasoning can be sent back only with its encrypted content.
        items = [item for item in items if item["type"] != "reasoning" or item.get("encrypted_content")]
        thoughts = sum("thinking_blocks" in turn or "reasoning_content" in turn for turn in turns)
        if thoughts > sum(item["type"] == "reasoning" for item in items):
            self.dropped.append("reasoning")

        request: Json = {"input": items, "store": False}  # as in chat, unless the caller says otherwise
        if instructions:
            request["instructions"] = instructions
        _from_chat._map_optional_params_to_responses_api_request(chat, request, drop_params=True)
        for tool in request.get("tools", ()):
            tool["strict"] = bool(tool["strict"])  # unset means strict here, and lax everywhere else
            tool["parameters"] = tool["parameters"] or {"type": "object", "properties": {}}
            tool["description"] = tool["description"] or ""
        if "reasoning" in request or "reasoning" in (self.model.capabilities or ()):
            request["include"] = ["reasoning.encrypted_content"]
        if request.get("max_output_tokens", _MIN_OUTPUT_TOKENS) < _MIN_OUTPUT_TOKENS:
            request["max_output_tokens"] = _MIN_OUTPUT_TOKENS
            self.dropped.append("max_tokens")
        return request

    def reply(self, body: Json) -> Json:
        if body.get("status") not in (None, "completed", "incomplete"):
            raise ValueError("the response has not ended")
        output = body["output"]
        typed = [ResponseOutputMessage.construct(**item) if item["type"] == "message" else item for item in output]
        choices = _from_chat._convert_response_output_to_choices(typed, structured_output=self._structured)
        message = choices[0].message.model_dump(exclude_none=True) if choices else {}

        parts = [part for item in output for part in (*(item.get("summary") or ()), *(item.get("content") or ()))]
        message["refusal"] = "".join(part.get("refusal", "") for part in parts)
        thoughts = [part["text"] for part in parts if part["type"] in ("summary_text", "reasoning_text")]
        message["reasoning_content"] = "\n\n".join(thoughts)
        reasoning = [item for item in output if item["type"] == "reasoning"]
        message["thinking_blocks"] = list(thinking_blocks_from_reasoning_items(reasoning))
        reason = (body.get("incomplete_details") or {}).get("reason")
        finish = "content_filter" if finish_of(reason) is Finish.REFUSED else "length"
        return {
            "model": body.get("model"),
            "choices": [
                {"message": message, "finish_reason": finish if body.get("status") == "incomplete" else "stop"}
            ],
            "usage": body.get("usage"),
        }

    def chunks(self, event: Json) -> list[Json]:
        """Some servers give text or a call only whole, as its item or the response ends. litellm would lose it."""
        chunk, kind = self._parsed(event), event.get("type")
        delta = (chunk.get("choices") or [{}])[0].get("delta", {})
        self._unstreamed = [name for name in self._unstreamed if not delta.get(name)]
        if kind == "response.output_item.done" and "item" in event:
            self._ended_items.append(event["item"])
        elif kind in _ENDINGS:
            response = event.get("response", {})
            if finish_of((response.get("incomplete_details") or {}).get("reason")) is Finish.REFUSED:
                chunk["choices"][0]["finish_reason"] = "content_filter"  # litellm knows only OpenAI's word
            output = response.get("output") or self._ended_items
            if missed := [item for item in output if _SAID_AS.get(item["type"], "") in self._unstreamed]:
                whole = self.reply({"output": missed})["choices"][0]["message"]
                delta |= {name: whole.get(name) for name in self._unstreamed}
        return [chunk]

    def plain_delta(self, event: Json) -> tuple[Hashable, str] | None:
        if type(event.get("delta")) is not str or self._structured:
            return None
        return tuple(map(event.get, _PLACE)), event["delta"]

    def with_text(self, delta: Json, text: str) -> Json:
        return delta | {"delta": text}

    def _parsed(self, event: Json) -> Json:
        if event.get("type") == _REFUSAL_DELTA:
            return {"choices": [{"delta": {"refusal": event["delta"]}}]}
        if event.get("delta") == "":
            return {}
        if event.get("type") == _REASONING_DELTA:
            event["type"] = "response.reasoning_summary_text.delta"
        chunk: Json = self._parser.chunk_parser(event).model_dump(exclude_none=True)
        chunk["model"] = event.get("response", {}).get("model")
        return chunk

    @cached_property
    def _parser(self) -> Any:
        return OpenAiResponsesToChatCompletionStreamIterator(
            None, sync_stream=True, structured_output=self._structured, streams_reasoning_signatures=True
        )
