"""Chat is the pivot itself, so its two sides only leave out what is not standard."""

import time
from collections.abc import Hashable
from functools import cached_property

from litellm.litellm_core_utils.prompt_templates.common_utils import hoist_images_from_tool_messages

from gateway.apis.compat import DEVELOPER_ROLE, GEMINI_SIGNATURE
from gateway.apis.sse import data_event
from gateway.core.jsontext import Json
from gateway.upstream.translated.pivot import CallerSide, Piece, ProviderSide, chat_usage, keep, strip

_PLAIN_CHOICE = {"index", "delta", "logprobs", "finish_reason"}
_SETTLED_ELSEWHERE = ("model", "stream", "stream_options", "n", "modalities")


class Caller(CallerSide):
    _opened = False

    def request(self) -> Json:
        chat = {name: value for name, value in self.data.items() if name not in _SETTLED_ELSEWHERE}
        if limit := chat.pop("max_completion_tokens", None):
            chat["max_tokens"] = limit
        return chat

    def reply(self, message: Json) -> Json:
        message.pop("thinking_blocks", None)  # a client would send them back to chat providers, which reject them
        choice = {"index": 0, "message": message, "finish_reason": self.outcome.finish}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": chat_usage(self.outcome.usage)}

    def write(self, piece: Piece) -> bytes:
        return b"" if piece.kind == "signature" else self._chunk(piece.delta(), None)

    def finish(self) -> bytes:
        closing = self._chunk({}, self.outcome.finish)
        if (self.data.get("stream_options") or {}).get("include_usage"):
            closing += data_event({**self._head, "choices": [], "usage": chat_usage(self.outcome.usage)})
        return closing + b"data: [DONE]\n\n"

    @cached_property
    def _head(self) -> Json:
        return {
            "id": f"chatcmpl-{self.token}",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": self.outcome.model,
        }

    def _chunk(self, delta: Json, finish: str | None) -> bytes:
        if not self._opened:
            self._opened = True
            delta = {"role": "assistant", **delta}
        return data_event({**self._head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


class Provider(ProviderSide):
    carries = (
        *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"),
        *("max_tokens", "temperature", "top_p", "stop", "service_tier"),
    )

    def request(self, chat: Json) -> Json:
        if self.model.provider.profile.thought_signatures:
            for turn in chat["messages"]:
                _sign(turn)
        if "chat" not in self.model.provider.through_litellm:  # which has a place for both
            strip(chat, "cache_control", "cache_control", self.dropped)
            strip(chat, "thinking_blocks", "reasoning", self.dropped)
        turns: list[Json] = hoist_images_from_tool_messages(chat["messages"])  # type: ignore[assignment]
        chat["messages"] = [
            _plain(turn) for turn in turns if turn["content"] or turn["role"] != "assistant" or "tool_calls" in turn
        ]
        for turn in chat["messages"]:
            if turn["role"] == "developer" and not self.model.provider.type:  # few chat templates know this role
                turn["role"] = "system"
                self.dropped.append(DEVELOPER_ROLE)
        if "tools" in chat:
            chat["tools"] = [self._tool(tool) for tool in chat["tools"]]
        return chat

    def reply(self, body: Json) -> Json:
        return body

    def chunks(self, event: Json) -> list[Json]:
        return [event]

    def plain_delta(self, event: Json) -> tuple[Hashable, str] | None:
        choices = event.get("choices")
        if choices and not (event.get("usage") or "x_groq" in event) and choices[0].keys() <= _PLAIN_CHOICE:
            delta = choices[0].get("delta")
            if delta and len(delta) == 1 and type(delta.get("content")) is str and not choices[0].get("finish_reason"):
                return "content", delta["content"]
        return None

    def with_text(self, delta: Json, text: str) -> Json:
        return {"choices": [{"delta": {"content": text}}]}

    def _tool(self, tool: Json) -> Json:
        function = {name: value for name, value in tool["function"].items() if value}
        return {**keep(tool, ("type", "function", "cache_control"), self.dropped), "function": function}


def _sign(turn: Json) -> None:
    """Puts Gemini's signature back on the call that it came with."""
    for block in turn.get("thinking_blocks", ()):
        if "tool_calls" in turn and block.get("data", "").startswith(GEMINI_SIGNATURE):
            signature = block["data"].removeprefix(GEMINI_SIGNATURE)
            turn["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": signature}}
            del turn["thinking_blocks"]
            return


def _plain(turn: Json) -> Json:
    """Many servers take only a string from any role but the user."""
    content = turn["content"]
    if isinstance(content, list) and all(part.keys() == {"type", "text"} for part in content):
        turn["content"] = "\n\n".join(part["text"] for part in content)
    elif not content and "tool_calls" in turn:
        turn["content"] = None
    return turn
