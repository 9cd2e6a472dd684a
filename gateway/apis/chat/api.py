"""Chat completions as an `Api`."""

import re
from collections.abc import Iterator, Mapping

from gateway.apis.base import ERROR_WORD, EventKind, ReplyState
from gateway.apis.body import Body, parse_body
from gateway.apis.chat import answers, compat, cursor, request, response, settings
from gateway.apis.conversation import ConversationApi
from gateway.apis.draft import Destination, Draft
from gateway.apis.shapes import as_object
from gateway.core.answer import Answer
from gateway.core.jsontext import Json
from gateway.core.model import Model
from gateway.core.profile import ModelProfile
from gateway.core.request import RequestFeatures


class Chat(ConversationApi):
    name = "chat"
    path = "/chat/completions"
    input_field = "messages"
    text_fields = ("messages", "tools", "functions", "prediction", "response_format", "documents")
    limit_fields = ("max_tokens", "max_completion_tokens")
    stop_field = "stop"
    format_paths = (("response_format",),)
    passed_headers = ("openai-beta",)
    history_fitter = compat.ChatHistory
    call_marker = b"_call"
    call_start = re.compile(rb'"tool_calls"\s*:\s*\[\s*\{')
    markers = (
        re.compile(rb'_re(?:ason"\s*:\s*"|sp"|sults")'),  # `finish_reason`, `base_resp`, and what Groq's tools found
        re.compile(rb'usage"\s*:\s*\{'),
        re.compile(rb'\{"(?:code|message|detail)"'),
    )
    terminator = b"[DONE]"
    marker_words = (ERROR_WORD, terminator)
    # LangChain's timer ignores comments.
    keepalive = (
        b'data: {"id":"chatcmpl-keepalive","object":"chat.completion.chunk","created":0,"model":"",'
        b'"choices":[{"index":0,"delta":{},"finish_reason":null}]}\n\n'
    )

    def read(self, headers: Mapping[str, str], content: bytes) -> Body:
        body = parse_body(self, content)
        if not cursor.is_responses_body(body):  # which is checked once admission has converted it
            self.check(body)
        return body

    def read_features(self, body: Body) -> RequestFeatures:
        return request.read_features(body, self.max_output(body))

    def losses(self, body: Body, target: str) -> Iterator[str]:
        return request.losses(body, target)

    def set_effort(self, draft: Draft, effort: str, profile: ModelProfile) -> None:
        draft.set("reasoning_effort", effort, f"effort={effort}")

    def remove_effort(self, draft: Draft) -> None:
        draft.remove("reasoning_effort")
        draft.remove("reasoning")

    def set_limit(self, draft: Draft, model: Model, limit: int) -> None:
        for name in self.limit_fields:
            draft.remove(name)
        draft.set(model.profile.output_limit, limit)

    def fit_settings(self, draft: Draft, destination: Destination, profile: ModelProfile) -> None:
        settings.fit_settings(draft, profile)

    def ask_for_usage(self, draft: Draft) -> bool:
        options = as_object(draft.get("stream_options"))
        if options.get("include_usage") is True:
            return False
        draft.set("stream_options", options | {"include_usage": True})
        return True

    def observe_reply(self, reply: Json, state: ReplyState) -> bool:
        return response.observe(reply, state, "message") != "error" and (state.content or state.finishes > 0)

    def observe_event(self, event: Json, state: ReplyState) -> EventKind:
        return response.observe(event, state, "delta")

    def parse_answers(self, reply: bytes, *, streamed: bool, with_text: bool) -> list[Answer]:
        return answers.stream_answers(reply, with_text) if streamed else answers.answers(reply)
