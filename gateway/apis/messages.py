"""Anthropic's Messages, and its count of tokens."""

import re
from typing import Any

from msgspec import UNSET

from gateway.apis.base import ERROR_MARKER, Api, Changes, ReplyState, error_type, member, text_at
from gateway.apis.body import Body
from gateway.apis.history import read_history
from gateway.apis.sse import named_event
from gateway.apis.usage import anthropic_usage
from gateway.core.errors import GatewayError
from gateway.core.finish import Finish, finish_of
from gateway.core.model import Provider
from gateway.core.request import RequestFeatures

_HIGH_THINKING = 16_000  # a thinking budget from here on counts as high effort
_EFFORTS = {"minimal": "low"}


class Messages(Api):
    name = api = "messages"
    limit_fields = ("max_tokens",)
    passed_headers = ("anthropic-version", "anthropic-beta")
    default_headers = {"anthropic-version": "2023-06-01"}  # noqa: RUF012
    markers = (re.compile(rb"message_(?:delta|stop)"), ERROR_MARKER)
    resends_history = True
    storing_fields = ("thread",)
    keepalive = b'event: ping\ndata: {"type": "ping"}\n\n'

    def read_rest(self, body: Body, features: RequestFeatures) -> None:
        data = body.excerpt
        schema = bool(member(data, "output_config", "format") or data.get("output_format"))
        read_history(body, features, data.get("messages"), system=data.get("system"), schema=schema)
        features.effort = text_at(data, "output_config", "effort")
        if features.effort is None and (thinking := text_at(data, "thinking", "type")):
            budget = member(data, "thinking", "budget_tokens")
            high = type(budget) is int and budget >= _HIGH_THINKING
            features.effort = "none" if thinking == "disabled" else "high" if high else "medium"
        if data.get("thread"):
            features.stores = True
            features.previous = text_at(data, "thread", "previous_message_id")
            features.continued |= features.previous is not None

    def with_effort(self, data: dict[str, Any], effort: str | None) -> Changes:
        config = data["output_config"] if type(data.get("output_config")) is dict else {}
        if effort == "none":  # which is to leave thinking out
            return {}
        if effort:
            return {"output_config": config | {"effort": _EFFORTS.get(effort, effort)}}
        return {"thinking": UNSET, "output_config": {k: v for k, v in config.items() if k != "effort"} or UNSET}

    def is_stored_by(self, provider: Provider) -> bool:
        """Other servers that speak Messages ignore `thread`, and would answer without the history."""
        return provider.type == "anthropic"

    def observe_reply(self, reply: dict[str, Any], seen: ReplyState) -> bool:
        self._observe(reply, seen)
        seen.usage_final = seen.usage is not None
        seen.refused = finish_of(reply.get("stop_reason")) is Finish.REFUSED
        return not reply.get("error") and bool(reply.get("content") or reply.get("stop_reason"))

    def observe_event(self, event: dict[str, Any], seen: ReplyState) -> str:
        kind = event.get("type")
        if kind == "error" or event.get("error"):
            return "error"
        if kind == "message_start":
            self._observe(event["message"], seen)
        elif kind == "message_delta":
            seen.usage = anthropic_usage(event.get("usage"), seen.usage)
            seen.usage_final = seen.usage is not None and bool(event.get("usage"))
            if reason := member(event, "delta", "stop_reason"):
                seen.finishes += 1
                seen.refused = finish_of(reason) is Finish.REFUSED
        elif kind == "message_stop":
            seen.ended = True
        elif _has_content(event.get("delta") or event.get("content_block") or {}):
            seen.content = True
            return "content"
        return ""

    def _observe(self, message: dict[str, Any], seen: ReplyState) -> None:
        seen.id, seen.version = message.get("id") or "", message.get("model") or ""
        seen.usage = anthropic_usage(message.get("usage"), None)

    def history_lost(self, cause: str) -> GatewayError:
        message = super().history_lost(cause).message
        return GatewayError(404, "thread_not_found", message, details={"details": {"error_code": "thread_not_found"}})

    def overflow_words(self, said: str) -> str:
        """Claude Code compacts only on Anthropic's own phrases."""
        return said if re.search("prompt is too long|exceed context limit", said) else f"prompt is too long: {said}"

    def error_body(self, refusal: GatewayError) -> dict[str, Any]:
        error = {"type": error_type(refusal), "message": refusal.message, "code": refusal.code}
        return {"type": "error", "error": error | refusal.details}

    def error_events(self, refusal: GatewayError, *, opened: bool, clean: bool) -> bytes:
        return named_event(self.error_body(refusal))


def _has_content(block: dict[str, Any]) -> bool:
    return any(value for field, value in block.items() if field != "type")


class CountTokens(Messages):
    name = "count_tokens"
    suffix = "/count_tokens"
    billed = False
    generates = False

    def observe_reply(self, reply: dict[str, Any], seen: ReplyState) -> bool:
        return type(reply.get("input_tokens")) is int
