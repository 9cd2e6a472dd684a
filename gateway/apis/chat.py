"""OpenAI's chat completions."""

import re
from typing import Any

from msgspec import UNSET

from gateway.apis.base import ERROR_MARKER, Api, Changes, ReplyState, member, text_at, whole_number
from gateway.apis.body import Body
from gateway.apis.history import read_history
from gateway.apis.usage import openai_usage
from gateway.core.finish import Finish, finish_of
from gateway.core.model import Model
from gateway.core.request import RequestFeatures

_CONTENT = (
    *("content", "tool_calls", "reasoning_content", "reasoning", "reasoning_details", "thinking_blocks"),
    *("refusal", "function_call", "audio", "images"),
)


class Chat(Api):
    name = api = "chat"
    limit_fields = ("max_tokens", "max_completion_tokens")
    passed_headers = ("openai-beta",)
    markers = (
        re.compile(rb'_re(?:ason"\s*:\s*"|sp")'),
        re.compile(rb'usage"\s*:\s*\{'),
        ERROR_MARKER,
        re.compile(rb'\{"(?:code|message|detail)"'),
        re.compile(rb"\[DONE\]"),
    )
    terminator = b"[DONE]"
    # LangChain's timer ignores comments.
    keepalive = (
        b'data: {"id":"chatcmpl-keepalive","object":"chat.completion.chunk","created":0,"model":"",'
        b'"choices":[{"index":0,"delta":{},"finish_reason":null}]}\n\n'
    )

    def read_rest(self, body: Body, features: RequestFeatures) -> None:
        data = body.excerpt
        schema = "response_format" in data and text_at(data, "response_format", "type") == "json_schema"
        read_history(body, features, data.get("messages"), schema=schema)
        if "n" in data:
            features.choices = whole_number(data, "n") or 1
        if "reasoning_effort" in data or "reasoning" in data:
            features.effort = text_at(data, "reasoning_effort") or text_at(data, "reasoning", "effort")

    def with_effort(self, data: dict[str, Any], effort: str | None) -> Changes:
        return {"reasoning_effort": effort} if effort else {"reasoning_effort": UNSET, "reasoning": UNSET}

    def with_limit(self, model: Model, limit: int) -> Changes:
        return dict.fromkeys(self.limit_fields, UNSET) | {model.provider.profile.output_limit: limit}

    def with_usage(self, data: dict[str, Any]) -> Changes:
        options = data.get("stream_options")
        if type(options) is not dict:
            options = {}
        return {} if options.get("include_usage") is True else {"stream_options": options | {"include_usage": True}}

    def observe_reply(self, reply: dict[str, Any], seen: ReplyState) -> bool:
        return self._observe(reply, seen, "message") != "error" and (seen.content or seen.finishes > 0)

    def observe_event(self, event: dict[str, Any], seen: ReplyState) -> str:
        return self._observe(event, seen, "delta")

    def _observe(self, chunk: dict[str, Any], seen: ReplyState, part: str) -> str:
        counts, choices = chunk.get("usage"), chunk.get("choices")
        kind = "usage" if counts and not choices else ""
        for choice in choices or ():
            said, reason = choice.get(part), choice.get("finish_reason")
            finish = finish_of(reason)
            if finish is Finish.FAILED or choice.get("error"):
                kind = "error"
                break
            if said and any(map(said.get, _CONTENT)):
                seen.content, kind = True, "content"
            if reason and (said is not None or part == "delta" or finish is Finish.REFUSED):
                seen.finishes += 1
                seen.refused |= finish is Finish.REFUSED
            counts = counts or choice.get("usage")
        if not counts and "x_groq" in chunk:
            counts = member(chunk, "x_groq", "usage")
        if counts and (usage := openai_usage(counts, chunk.get("service_tier"))):
            seen.usage = usage
            seen.usage_final = seen.finishes > 0 or part == "message"
        seen.version = chunk.get("model") or seen.version
        failed = chunk.get("error") or (not choices and _is_flat_error(chunk))
        return "error" if failed or ("base_resp" in chunk and member(chunk, "base_resp", "status_code")) else kind


def _is_flat_error(chunk: dict[str, Any]) -> bool:
    """Without the usual `error` around it, as DashScope, vLLM and FastAPI write one."""
    said = chunk.get("errors") or chunk.get("detail") or text_at(chunk, "message")
    return bool(said) or "error" in (chunk.get("object"), chunk.get("type"))
