"""Messages and its count of tokens, each as an `Api`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from gateway.apis.base import EventKind, ReplyState, error_type
from gateway.apis.body import Body
from gateway.apis.compat import MALFORMED_REQUEST
from gateway.apis.conversation import ConversationApi
from gateway.apis.draft import Destination, Draft
from gateway.apis.messages import compat, overflow, request, response, thinking
from gateway.apis.sse import named_event
from gateway.core.answer import Answer
from gateway.core.errors import GatewayError
from gateway.core.jsontext import Json, dumps
from gateway.core.model import Provider
from gateway.core.profile import ModelProfile
from gateway.core.request import RequestFeatures

# What a translated call assumes of a model whose way of thinking is not known: the rules that every server of this API
# can meet, which are those of Claude 4.5.
_CAUTIOUS = {
    "thinking_types": frozenset({"enabled", "disabled"}),
    "effort_on_messages": False,
    "strict_thinking": True,
    "max_temperature": 1,
    "temperature_with_top_p": False,
}


class Messages(ConversationApi):
    name = "messages"
    path = "/messages"
    input_field = "messages"
    text_fields = ("system", "messages", "tools", "output_config", "output_format", "context_management")
    limit_fields = ("max_tokens",)
    stop_field = "stop_sequences"
    format_paths = (("output_config", "format"), ("output_format",))
    storing_fields = ("thread",)
    passed_headers = ("anthropic-version", "anthropic-beta")
    default_headers = {"anthropic-version": "2023-06-01"}  # noqa: RUF012
    history_fitter = compat.MessagesHistory
    resends_history = True
    call_marker = b'tool_use"'
    call_start = re.compile(rb'"type"\s*:\s*"tool_use"')
    # `message_delta`, `message_stop`, and the `page_age` of a search's results: one search, since they share letters.
    markers = (re.compile(rb'ge_(?:delta|stop|age")'),)
    keepalive = b'event: ping\ndata: {"type": "ping"}\n\n'

    def read_features(self, body: Body) -> RequestFeatures:
        return request.read_features(body, self.max_output(body))

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return "anthropic-version" in headers or path.startswith(f"/v1{self.path}")

    def losses(self, body: Body, target: str) -> Iterator[str]:
        return request.losses(body, target)

    def set_effort(self, draft: Draft, effort: str, profile: ModelProfile) -> None:
        if effort != "none":
            effort = "low" if effort == "minimal" else effort
            thinking.set_effort(draft, effort, f"effort={effort}")
        elif profile.reasons_by_default:
            draft.set("thinking", {"type": "disabled"}, "effort=none")

    def remove_effort(self, draft: Draft) -> None:
        draft.remove("thinking")
        thinking.set_effort(draft, None)

    def assumed_of(self, profile: ModelProfile) -> dict[str, Any]:
        if profile.thinking_types is not None:
            return {}
        return _CAUTIOUS | {"sampling": "never" if profile.sampling == "never" else "without_reasoning"}

    def fit_settings(self, draft: Draft, destination: Destination, profile: ModelProfile) -> None:
        effort = destination.features.effort or destination.default_effort
        if destination.translated and effort == "none" and profile.reasons_by_default:
            draft.set("thinking", {"type": "disabled"})
        if "thinking" in draft or "output_config" in draft:
            with suppress(*MALFORMED_REQUEST):
                thinking.fit_thinking(draft, destination, profile)

    def observe_reply(self, reply: Json, state: ReplyState) -> bool:
        return response.observe_reply(reply, state)

    def observe_event(self, event: Json, state: ReplyState) -> EventKind:
        return response.observe_event(event, state)

    def parse_answers(self, reply: bytes, *, streamed: bool, with_text: bool) -> list[Answer]:
        return [response.answer(reply, streamed=streamed, with_text=with_text)]

    def is_stored_by(self, provider: Provider) -> bool:
        # Other servers that speak Messages ignore `thread`, and would answer without the history.
        return provider.type == "anthropic"

    def history_lost(self, cause: str) -> GatewayError:
        message = super().history_lost(cause).message
        return GatewayError(404, "thread_not_found", message, details={"details": {"error_code": "thread_not_found"}})

    def error_document(self, error: GatewayError) -> Json:
        fields = {"type": error_type(error), "message": error.message, "code": error.code}
        return {"type": "error", "error": fields | error.details}

    def error_events(self, error: GatewayError, *, begun: bool, clean: bool) -> bytes:
        return named_event(self.error_document(error))

    def overflow_words(self, said: str) -> str:
        return overflow.overflow_words(said)


class CountTokens(Messages):
    name = "count_tokens"
    path = "/messages/count_tokens"
    part_of = "messages"
    operation = ""
    generates = False
    billed = False

    def observe_reply(self, reply: Json, state: ReplyState) -> bool:
        return type(reply.get("input_tokens")) is int

    def own_reply(self, input_tokens: int) -> bytes:
        return dumps({"input_tokens": input_tokens})
