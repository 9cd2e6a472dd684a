"""Replies in Anthropic's Messages."""

from typing import Any

from litellm.constants import RESPONSE_FORMAT_TOOL_NAME
from litellm.llms.anthropic.chat.handler import ModelResponseIterator
from litellm.llms.base_llm.base_utils import response_format_schema
from msgspec import Struct, json
from msgspec.structs import asdict

from gateway.core.jsontext import dumps, loads
from gateway.upstream.translated.notes import Json, Notes, json_object
from gateway.upstream.translated.replies import answer as base
from gateway.upstream.translated.replies.answer import TEXT, Answer, Part, named_event, template
from gateway.wire.base import text_at
from gateway.wire.mends.common import SIGNATURE_IN_ID
from gateway.wire.usage import anthropic_usage

_DELTAS = {
    **dict.fromkeys(("text", "refusal"), ("text_delta", "text")),
    **dict.fromkeys(("reasoning", "redacted"), ("thinking_delta", "thinking")),
    "call": ("input_json_delta", "partial_json"),
}
_CUT_SHORT = {"length": "max_tokens", "content_filter": "refusal"}


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: Any = None
    content_block: Any = None
    message: Any = None
    usage: Any = None


class Reader(base.Reader[_Event]):
    decode = json.Decoder(_Event).decode

    def __init__(self, answer: Answer, notes: Notes) -> None:
        super().__init__(answer, notes)
        self._calls: dict[int, Part] = {}
        self._unwrapper: Any = None
        if notes.schema_tool is not None:
            schema = response_format_schema(notes.schema_tool)
            self._unwrapper = ModelResponseIterator(None, True, json_mode=True, response_format_schema=schema)

    def read_whole(self, reply: bytes) -> None:
        message = loads(reply)
        self.answer.model = message.get("model") or self.answer.model
        for index, block in enumerate(message["content"]):
            self.read(_Event("content_block_start", index, content_block=block))
            self.read(_Event("content_block_stop", index))
        self.read(_Event("message_delta", delta=message, usage=message.get("usage")))

    def read(self, event: _Event) -> None:
        answer, kind = self.answer, event.type
        if self._unwrapper is not None:
            self._unwrap(event)
        if kind == "content_block_delta":
            self._hear(event.delta, event.index)
        elif kind == "content_block_start":
            self._start(event.content_block, event.index)
        elif kind == "message_start":
            answer.model = event.message.get("model") or answer.model
            answer.usage = anthropic_usage(event.message.get("usage"), None) or answer.usage
        elif kind == "message_delta":
            answer.reason = text_at(event.delta, "stop_reason") or answer.reason
            answer.usage = anthropic_usage(event.usage, answer.usage) or answer.usage
            if answer.reason == "refusal" and (explanation := text_at(event.delta, "stop_details", "explanation")):
                answer.say("refusal", explanation)

    def _start(self, block: Json, index: int) -> None:
        if block["type"] == "redacted_thinking":
            self.answer.redact(block["data"])
        elif block["type"] != "tool_use":
            self._hear(block, index)
        else:
            self._calls.pop(index, None)
            if self._unwrapper is None or block["name"] != RESPONSE_FORMAT_TOOL_NAME:
                name: str = block["name"]
                self._calls[index] = self.answer.call(block.get("id"), self.notes.chat_names.get(name, name))
            if block.get("input"):  # some servers send a call whole, as it opens
                delta = {"type": "input_json_delta", "partial_json": dumps(block["input"]).decode()}
                self.read(_Event("content_block_delta", index, delta))

    def _hear(self, said: Json, index: int) -> None:
        if text := said.get("text"):
            if self._unwrapper is None:
                self.answer.say("text", text)
        elif text := said.get("partial_json"):
            if index in self._calls:
                self.answer.add(self._calls[index], text)
        else:
            if text := said.get("thinking"):
                self.answer.say("reasoning", text)
            if signature := said.get("signature"):
                self.answer.sign(signature)

    def _unwrap(self, event: _Event) -> None:
        """With a schema as a tool, the text is litellm's: it knows how models wrap, split and introduce their JSON."""
        fields = {name: value for name, value in asdict(event).items() if value is not None and name != "usage"}
        if event.content_block:
            fields["content_block"] = {"text": "", **event.content_block}
        if event.type != "message_start" and (text := self._unwrapper.chunk_parser(fields).choices[0].delta.content):
            self.answer.say("text", text)


class Writer(base.Writer):
    """Blocks cannot interleave as chat's tool calls can, so whatever follows the first call waits for the end."""

    def __init__(self, answer: Answer, notes: Notes) -> None:
        super().__init__(answer, notes)
        self._current: Part | None = None
        self._index = -1
        self._template = b""

    def keeps_text(self, part: Part) -> bool:
        return part.kind in ("call", "refusal") or self._waits(part)

    def whole(self) -> Json:
        inputs = ((part, self._input(part)) for part in self.answer.parts)
        blocks = [self._block(part, part.text, arguments) for part, arguments in inputs if arguments is not None]
        return self._message(blocks) | self._ending()

    def write(self, part: Part, deltas: list[str]) -> bytes:
        return b"" if self._waits(part) else self._write(part, deltas)

    def finish(self) -> bytes:
        answer = self.answer
        for call in answer.calls:
            self._input(call)
        waited = [self._write(part, [] if part.is_empty else [part.text]) for part in answer.parts[self._index + 1 :]]
        ending = named_event("message_delta", delta=self._ending(), usage=self._usage())
        return b"".join((*waited, self._close(), ending, named_event("message_stop")))

    def _waits(self, part: Part) -> bool:
        return self._current is not None and self._current.kind == "call" and part is not self._current

    def _write(self, part: Part, deltas: list[str]) -> bytes:
        opening = b"" if part is self._current else self._close() + self._open(part)
        event = self._template
        return opening + b"".join([event % dumps(text) for text in deltas])

    def _open(self, part: Part) -> bytes:
        self._current = part
        self._index += 1
        kind, field = _DELTAS[part.kind]
        self._template = template(self._delta({"type": kind, field: TEXT}))
        block = self._block(part, "", {}) | ({"signature": ""} if part.kind == "reasoning" else {})
        return named_event("content_block_start", index=self._index, content_block=block)

    def _close(self) -> bytes:
        """What goes ahead of the next block, or of the end."""
        if (part := self._current) is None:
            return named_event("message_start", message=self._message([]))
        stop = named_event("content_block_stop", index=self._index)
        signed = part.kind == "reasoning" and part.seal
        return self._delta({"type": "signature_delta", "signature": part.seal}) + stop if signed else stop

    def _delta(self, delta: Json) -> bytes:
        return named_event("content_block_delta", index=self._index, delta=delta)

    def _block(self, part: Part, text: str, arguments: Json) -> Json:
        if part.kind == "call":
            call = {"type": "tool_use", "id": part.id.partition(SIGNATURE_IN_ID)[0], "name": part.name}
            return {**call, **self.notes.declared.get(part.name, {}), "input": arguments}
        if part.kind == "reasoning":
            return {"type": "thinking", "thinking": text, "signature": part.seal}
        if part.kind == "redacted":
            return {"type": "redacted_thinking", "data": part.seal}
        return {"type": "text", "text": text}

    def _input(self, part: Part) -> Json | None:
        """A tool's input is an object here, and the SDKs would make one out of half of it."""
        arguments = json_object(part.text) if part.kind == "call" else {}
        if arguments is None and not self.answer.cut_short:
            raise ValueError("a tool call's arguments are not a JSON object")
        return arguments

    def _message(self, content: list[Json]) -> Json:
        return {
            "id": f"msg_{self.notes.token}",
            "type": "message",
            "role": "assistant",
            "model": self.answer.model,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._usage(),
        }

    def _ending(self) -> Json:
        answer = self.answer
        refusal = "".join([part.text for part in answer.parts if part.kind == "refusal"])
        usual = "refusal" if refusal else "tool_use" if answer.calls else "end_turn"
        ending: Json = {"stop_reason": _CUT_SHORT.get(answer.cut_short or "", usual), "stop_sequence": None}
        if ending["stop_reason"] == "refusal":
            ending["stop_details"] = {"type": "refusal", "category": None, "explanation": refusal or None}
        return ending

    def _usage(self) -> Json:
        usage = self.answer.usage
        return {
            "input_tokens": max(usage.input - usage.cached - usage.cache_write, 0),
            "output_tokens": usage.output,
            "cache_creation_input_tokens": usage.cache_write,
            "cache_read_input_tokens": usage.cached,
        }
