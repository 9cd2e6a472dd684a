"""Replies in chat."""

import time
from typing import Any

from msgspec import Struct, json

from gateway.core.jsontext import dumps
from gateway.core.money import Usage
from gateway.upstream.translated.notes import Json, Notes
from gateway.upstream.translated.replies import answer as base
from gateway.upstream.translated.replies.answer import TEXT, Answer, Part, data_event, decoded, template
from gateway.wire.base import member
from gateway.wire.mends.common import GEMINI_SIGNATURE
from gateway.wire.usage import openai_usage

_FIELDS = {"text": "content", "refusal": "refusal", "reasoning": "reasoning_content"}


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Said(Struct, gc=False):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    thinking_blocks: list[Json] | None = None
    tool_calls: list[_Call] | None = None


class _Choice(Struct, gc=False):
    delta: _Said | None = None
    message: _Said | None = None
    finish_reason: Any = None
    usage: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    model: str | None = None
    usage: Any = None
    x_groq: Any = None


class Reader(base.Reader[_Chunk]):
    decode = json.Decoder(_Chunk).decode

    def __init__(self, answer: Answer, notes: Notes) -> None:
        super().__init__(answer, notes)
        self._calls: dict[int, Part] = {}  # the latest under each of the provider's indexes
        self._nameless: dict[int, tuple[str | None, str]] = {}  # the id and arguments that came ahead of a name

    def read_whole(self, reply: bytes) -> None:
        chunk = decoded(self.decode, reply)
        if not chunk.choices or (message := chunk.choices[0].message) is None:
            raise ValueError("no message")
        for index, call in enumerate(message.tool_calls or ()):
            call.index = index
        chunk.choices[0].delta = message
        self.read(chunk)

    def read(self, event: _Chunk) -> None:
        answer, counts = self.answer, event.usage
        answer.model = event.model or answer.model
        if event.choices:
            choice = event.choices[0]
            answer.reason = choice.finish_reason or answer.reason
            counts = counts or choice.usage
            if choice.delta is not None:
                self._hear(choice.delta)
        if counts or event.x_groq:
            answer.usage = openai_usage(counts or event.x_groq.get("usage")) or answer.usage

    def _hear(self, said: _Said) -> None:
        answer, text, reasoning = self.answer, said.content, said.reasoning_content or said.reasoning
        if isinstance(text, list):  # Mistral gives the answer and the reasoning as parts
            reasoning = "".join(thought.get("text", "") for part in text for thought in part.get("thinking", ()))
            text = "".join(part.get("text", "") for part in text)
        if said.thinking_blocks:
            self._think(said.thinking_blocks, reasoning)
        elif reasoning and type(reasoning) is str:
            answer.say("reasoning", reasoning)
        # Gemini signs a turn's first tool call. The other APIs have no place for that but as redacted thinking.
        extra = said.tool_calls and said.tool_calls[0].extra_content
        if extra and (signature := member(extra, "google", "thought_signature")):
            answer.redact(GEMINI_SIGNATURE + signature)
        if text:
            answer.say("text", text)
        if said.refusal:
            answer.say("refusal", said.refusal)
        for call in said.tool_calls or ():
            self._call(call)

    def _think(self, blocks: list[Json], reasoning: str | None) -> None:
        """litellm gives reasoning twice, and ends a streamed block with its signature."""
        if reasoning and not any(block.get("thinking") for block in blocks):
            self.answer.say("reasoning", reasoning)
        for block in blocks:
            if block.get("thinking"):
                self.answer.say("reasoning", block["thinking"])
            if block.get("signature"):
                self.answer.sign(block["signature"])
            elif block.get("data"):
                self.answer.redact(block["data"])

    def _call(self, call: _Call) -> None:
        """Providers may give every call the same index, or no id, or its name late, or its id and name each time."""
        index, call_id, function = call.index or 0, call.id, call.function or _Function()
        part, arguments = self._calls.get(index), function.arguments or ""
        if type(arguments) is not str:
            arguments = dumps(arguments).decode()
        if part is None:
            early_id, early_arguments = self._nameless.pop(index, (None, ""))
            call_id, arguments = call_id or early_id, early_arguments + arguments
        if function.name and (part is None or (call_id and call_id != part.id)):
            part = self._calls[index] = self.answer.call(call_id, function.name)
        if part is None:
            self._nameless[index] = call_id, arguments
        elif arguments:
            self.answer.add(part, arguments)

    def end(self) -> None:
        if any(map(any, self._nameless.values())):
            raise ValueError("a tool call has no name")
        super().end()


class Writer(base.Writer):
    """Seals are left out: a client would send them back to chat providers, which reject them."""

    def __init__(self, answer: Answer, notes: Notes) -> None:
        super().__init__(answer, notes)
        self._head: Json = {}
        self._templates: dict[Part, bytes] = {}
        self._calls = 0

    def keeps_text(self, part: Part) -> bool:
        return False

    def whole(self) -> Json:
        message: Json = {"role": "assistant"}
        for part in self.answer.parts:
            if part.kind in _FIELDS and not part.is_empty:
                message[_FIELDS[part.kind]] = message.get(_FIELDS[part.kind], "") + part.text
        if self.answer.calls:
            message["tool_calls"] = [_call(call, call.text) for call in self.answer.calls]
        message.setdefault("content", None if self.answer.calls or "refusal" in message else "")
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason()}
        return {**self._begin("chat.completion"), "choices": [choice], "usage": chat_usage(self.answer.usage)}

    def write(self, part: Part, deltas: list[str]) -> bytes:
        opening = b"" if part in self._templates else self._open(part)
        event = self._templates[part]
        return opening + b"".join([event % dumps(text) for text in deltas])

    def _open(self, part: Part) -> bytes:
        opening = b"" if self._head else self._chunk({"content": ""})
        delta: Json = {_FIELDS.get(part.kind, "content"): TEXT}
        if part.kind == "call":
            opening += self._chunk({"tool_calls": [{"index": self._calls, **_call(part, "")}]})
            delta = {"tool_calls": [{"index": self._calls, "function": {"arguments": TEXT}}]}
            self._calls += 1
        self._templates[part] = template(self._chunk(delta))
        return opening

    def finish(self) -> bytes:
        closing = self._chunk({}, self._finish_reason())
        if member(self.notes.asked, "stream_options", "include_usage"):
            closing += data_event({**self._head, "choices": [], "usage": chat_usage(self.answer.usage)})
        return closing + b"data: [DONE]\n\n"

    def _finish_reason(self) -> str:
        """Some providers say `stop` after a tool call, and an agent that believed them would not run it."""
        return self.answer.cut_short or ("tool_calls" if self.answer.calls else "stop")

    def _begin(self, kind: str) -> Json:
        reply_id = f"chatcmpl-{self.notes.token}"
        return {"id": reply_id, "object": kind, "created": int(time.time()), "model": self.answer.model}

    def _chunk(self, delta: Json, finish: str | None = None) -> bytes:
        if not self._head:
            self._head, delta = self._begin("chat.completion.chunk"), {"role": "assistant", **delta}
        return data_event({**self._head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def _call(part: Part, arguments: str) -> Json:
    return {"id": part.id, "type": "function", "function": {"name": part.name, "arguments": arguments}}


def chat_usage(usage: Usage) -> Json:
    details: Json = {"cached_tokens": usage.cached}
    if usage.cache_write_1h:
        details["cache_creation_token_details"] = {"ephemeral_1h_input_tokens": usage.cache_write_1h}
    return {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": details,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        **({"cache_creation_input_tokens": usage.cache_write} if usage.cache_write else {}),
    }
