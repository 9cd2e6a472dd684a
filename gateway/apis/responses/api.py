"""Responses as an `Api`."""

import re
from collections.abc import Iterator, Mapping

from msgspec import UNSET

from gateway.apis.base import EventKind, ReplyState
from gateway.apis.body import Body
from gateway.apis.conversation import ConversationApi
from gateway.apis.draft import Destination, Draft
from gateway.apis.effort import nearest
from gateway.apis.hints import LEAST_OUTPUT
from gateway.apis.responses import compat, failure, items, request, response
from gateway.apis.shapes import as_object, text_at, without
from gateway.apis.tools import tool_name
from gateway.core.answer import Answer
from gateway.core.errors import GatewayError
from gateway.core.jsontext import Json
from gateway.core.profile import ModelProfile
from gateway.core.request import RequestFeatures


class Responses(ConversationApi):
    name = "responses"
    path = "/responses"
    text_fields = ("instructions", "input", "tools", "prompt", "text")
    limit_fields = ("max_output_tokens",)
    format_paths = (("text", "format"),)
    passed_headers = ("openai-beta",)
    history_fitter = compat.ResponsesHistory
    issues_items = True
    call_marker = b'_call"'
    call_start = re.compile(rb'"type"\s*:\s*"(?:function|custom_tool)_call"')
    markers = (
        re.compile(rb"response\.(?:completed|incomplete|failed|done|(?:web_|file_|code_|image_)\w+\.completed)"),
    )

    def read_features(self, body: Body) -> RequestFeatures:
        return request.read_features(body, self.max_output(body))

    def losses(self, body: Body, target: str) -> Iterator[str]:
        return request.losses(body, target)

    def adapt(self, draft: Draft, destination: Destination) -> None:
        if destination.item_copies:
            draft.set("input", items.expanded(draft.turns, destination.item_copies), "items_expanded")
        elif destination.features.has_items or (destination.features.tools and items.tool_carriers(draft.turns)):
            draft.set("input", draft.turns)  # as the gateway read it, so that a repeated key cannot hide inside
        super().adapt(draft, destination)

    def set_effort(self, draft: Draft, effort: str, profile: ModelProfile) -> None:
        draft.set("reasoning", as_object(draft.get("reasoning")) | {"effort": effort}, f"effort={effort}")

    def remove_effort(self, draft: Draft) -> None:
        draft.remove("reasoning")

    def fit_settings(self, draft: Draft, destination: Destination, profile: ModelProfile) -> None:
        if profile.efforts is not None and not profile.ignores_hints:
            self._fit_effort(draft, profile)
        if destination.translated:
            limit = draft.get("max_output_tokens")
            if type(limit) in (int, float) and 0 < limit < LEAST_OUTPUT:
                draft.set("max_output_tokens", LEAST_OUTPUT, f"max_output_tokens={LEAST_OUTPUT}")

    def _fit_effort(self, draft: Draft, profile: ModelProfile) -> None:
        reasoning = draft.get("reasoning")
        effort = text_at(reasoning, "effort")
        level = effort and nearest(effort, profile)
        if level and level != effort:
            self.set_effort(draft, level, profile)
        elif level != effort:
            draft.set("reasoning", without(reasoning, ("effort",)) or UNSET, "effort_dropped")

    def keep_only_tools(self, draft: Draft, allowed: frozenset[str]) -> None:
        super().keep_only_tools(draft, allowed)
        if not items.tool_carriers(draft.turns):
            return
        turns = []
        for item in draft.turns:
            if not items.carries_tools(item):
                turns.append(item)
                continue
            kept = [tool for tool in item["tools"] if tool_name(tool) in allowed]
            if kept or item["type"] != "additional_tools":
                turns.append(item | {"tools": kept})
        draft.set("input", turns)

    def observe_reply(self, reply: Json, state: ReplyState) -> bool:
        return response.observe_reply(reply, state)

    def observe_event(self, event: Json, state: ReplyState) -> EventKind:
        return response.observe_event(event, state)

    def parse_answers(self, reply: bytes, *, streamed: bool, with_text: bool) -> list[Answer]:
        return [response.answer(reply, streamed=streamed)]

    def with_items(self, body: Body, copies: dict[int, Json]) -> tuple[Body, RequestFeatures]:
        return request.with_items(body, copies)

    def output_items(self, reply: bytes, *, streamed: bool) -> list[Json]:
        return response.output_items(reply, streamed=streamed)

    def fails_cleanly(self, headers: Mapping[str, str]) -> bool:
        # Codex knows overflow only as a streamed failure, and loses the code if the connection is then aborted.
        return "codex" in f"{headers.get('originator')} {headers.get('user-agent')}".lower() or "thread-id" in headers

    def error_events(self, error: GatewayError, *, begun: bool, clean: bool) -> bytes:
        return failure.error_events(error, self.error_document(error), begun=begun, clean=clean)
