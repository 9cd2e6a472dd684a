"""OpenAI's Responses."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import UNSET, Raw

from gateway.apis.base import ERROR_MARKER, Api, Changes, ReplyState, invalid, member, text_at, tool_name
from gateway.apis.body import Body
from gateway.apis.history import read_history
from gateway.apis.sse import named_event
from gateway.apis.usage import openai_usage
from gateway.core.errors import GatewayError
from gateway.core.finish import Finish, finish_of
from gateway.core.request import RequestFeatures

MAX_IDS = 20_000  # in one call
COMPACTIONS = ("compaction", "compaction_summary")
_ENDINGS = ("response.completed", "response.incomplete", "response.done")
_NO_CONTENT = frozenset(
    {"response.created", "response.queued", "response.in_progress", "keepalive", "ping", "rate_limits.updated"}
)


def reference_id(item: Any) -> str | None:
    """The id, if the input item is nothing but a pointer at an earlier one."""
    if type(item) is dict and (item.get("type") == "item_reference" or item.keys() <= {"id", "type"}):
        return text_at(item, "id")
    return None


def _issued(turns: list[Any]) -> tuple[tuple[int, dict[str, Any]], ...]:
    items = [
        (index, item)
        for index, item in enumerate(turns)
        if type(item) is dict and ("id" in item or item.get("type") in COMPACTIONS)
    ]
    if len(items) > MAX_IDS:
        raise invalid(f"A call may have at most {MAX_IDS:,} items with ids")
    return tuple(items)


def _tool_carriers(turns: Any) -> list[dict[str, Any]]:
    """The input items that offer the model more tools."""
    return [
        item
        for item in (turns if type(turns) is list else ())
        if type(item) is dict
        and type(item.get("tools")) is list
        and item.get("type") in ("additional_tools", "tool_search_output")
    ]


class Responses(Api):
    name = api = "responses"
    limit_fields = ("max_output_tokens",)
    passed_headers = ("openai-beta",)
    issues_items = True
    markers = (re.compile(rb"response\.(?:completed|incomplete|failed|done)"), ERROR_MARKER)

    def read_rest(self, body: Body, features: RequestFeatures) -> None:
        data = body.excerpt
        if data.get("conversation"):
            raise invalid("`conversation` is shared by all who use a provider key. Use `previous_response_id` instead")
        if data.get("background"):
            raise invalid("A `background` response could not be metered or fetched here. Use `stream` instead")
        turns = data.get("input", [])
        schema = text_at(data, "text", "format", "type") == "json_schema"
        read_history(
            body,
            features,
            [turns] if isinstance(turns, str | Raw) else turns,
            system=data.get("instructions"),
            schema=schema,
        )
        features.effort = text_at(data, "reasoning", "effort")
        features.stores = data.get("store") is not False
        if data.get("previous_response_id") is not None:
            features.previous = str(data["previous_response_id"])
        if type(turns) is list and (items := _issued(turns)):
            features.items, features.points_at_items = (
                items,
                any(len(item) < 3 and reference_id(item) for _, item in items),
            )
            body.send_as_read("input")
        features.continued |= bool(features.previous) or features.points_at_items
        if carriers := _tool_carriers(turns):
            body.send_as_read("input")
        if loaded := [tool_name(tool) for item in carriers for tool in item["tools"]]:
            features.tools, features.needs = (*features.tools, *loaded), features.needs | {"tools"}

    def only_tools(self, data: dict[str, Any], allowed: frozenset[str]) -> Changes:
        changes = super().only_tools(data, allowed)
        if carriers := _tool_carriers(data.get("input")):
            kept = {id(item): [tool for tool in item["tools"] if tool_name(tool) in allowed] for item in carriers}
            changes["input"] = [
                item | {"tools": kept[id(item)]} if id(item) in kept else item
                for item in data["input"]
                if kept.get(id(item)) != [] or item["type"] != "additional_tools"
            ]
        return changes

    def with_effort(self, data: dict[str, Any], effort: str | None) -> Changes:
        others = data["reasoning"] if type(data.get("reasoning")) is dict else {}
        return {"reasoning": others | {"effort": effort} if effort else UNSET}

    def observe_reply(self, reply: dict[str, Any], seen: ReplyState) -> bool:
        self._observe(reply, seen)
        settled = reply.get("status") in ("completed", "incomplete", None) and not reply.get("error")
        return settled and type(reply.get("output")) is list and bool(reply["output"] or reply.get("status"))

    def observe_event(self, event: dict[str, Any], seen: ReplyState) -> str:
        kind = event.get("type") or ""
        if response := event.get("response"):
            self._observe(response, seen)
        if kind in ("error", "response.failed", "response.error") or event.get("error"):
            return "error"
        if kind in _ENDINGS:
            if member(response, "status") == "failed":
                return "error"
            seen.ended = True
        if kind in _NO_CONTENT or not _has_content(kind, event):
            return ""
        seen.content = True
        return "content"

    def _observe(self, response: dict[str, Any], seen: ReplyState) -> None:
        seen.id = response.get("id") or seen.id
        seen.version = response.get("model") or seen.version
        seen.refused |= finish_of(member(response, "incomplete_details", "reason")) is Finish.REFUSED
        if usage := openai_usage(response.get("usage"), response.get("service_tier")):
            seen.usage, seen.usage_final = usage, True

    def fails_cleanly(self, headers: Mapping[str, str]) -> bool:
        """Codex knows overflow only as a streamed failure, and loses the code if the connection is then aborted."""
        return "codex" in f"{headers.get('originator')} {headers.get('user-agent')}".lower() or "thread-id" in headers

    def error_events(self, refusal: GatewayError, *, opened: bool, clean: bool) -> bytes:
        error = {"code": refusal.code, "message": refusal.message}
        response = {"id": "resp_failed", "object": "response", "created_at": 0, "model": "", "output": []}
        events: list[dict[str, Any]] = [
            {"type": "response.created", "response": response | {"status": "in_progress"}},
            {"type": "error", **error, "param": None, **self.error_body(refusal)},
            {"type": "response.failed", "response": response | {"status": "failed", "error": error}},
        ]
        wanted = (not opened, not clean, True)
        return b"".join(named_event(each | {"sequence_number": n}) for n, each in enumerate(events) if wanted[n])


def _has_content(kind: str, event: dict[str, Any]) -> bool:
    if "delta" in event:
        return bool(event["delta"])
    if item := event.get("item"):
        return item.get("type") not in ("message", "reasoning") or any(
            item.get(field) for field in ("content", "summary", "encrypted_content") if kind.endswith(".done")
        )
    if "part" in event:
        return bool(text_at(event, "part", "text") or text_at(event, "part", "refusal"))
    return kind.startswith("response.") and "response" not in event and event.get("text") != ""
