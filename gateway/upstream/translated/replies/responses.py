"""Replies in OpenAI's Responses."""

import time
from typing import Any

from litellm.litellm_core_utils.prompt_templates.reasoning_utils import encrypted_reasoning_signature
from litellm.responses.litellm_completion_transformation.custom_tools import unwrap_custom_tool_arguments
from litellm.responses.litellm_completion_transformation.reasoning_items import encode_thinking_blocks
from msgspec import Struct, json

from gateway.core.jsontext import dumps
from gateway.upstream.translated.notes import Json, Notes, json_object
from gateway.upstream.translated.replies import answer as base
from gateway.upstream.translated.replies.answer import NUMBER, TEXT, Answer, Kind, Part, decoded, named_event, template
from gateway.wire.base import text_at
from gateway.wire.usage import openai_usage

_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "refusal",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
}
_ENDINGS = ("response.completed", "response.incomplete", "response.done")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_ECHOED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "temperature", "top_p", "reasoning", "previous_response_id")),
    "metadata": {},
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}


class _Response(Struct, gc=False):
    model: str | None = None
    status: str | None = None
    output: list[Json] | None = None
    usage: Any = None
    incomplete_details: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    output_index: int | None = None
    summary_index: int | None = None
    arguments: Any = None
    item: Any = None
    response: _Response | None = None


_decode_response = json.Decoder(_Response).decode


class Reader(base.Reader[_Event]):
    """Some servers give text or a call only whole, as its item or the response ends, and some number no item."""

    decode = json.Decoder(_Event).decode

    def __init__(self, answer: Answer, notes: Notes) -> None:
        super().__init__(answer, notes)
        self._calls: dict[int | str | None, Part] = {}  # by output index, or else by id
        self._items: dict[int | str | None, Json] = {}  # likewise, as they were last given
        self._thinking = False  # deltas have come of a reasoning item that has not ended
        self._muted = False  # after a first message of JSON, which some models go on to repeat

    def read_whole(self, reply: bytes) -> None:
        response = decoded(_decode_response, reply)
        if response.output is None or response.status not in (None, "completed", "incomplete"):
            raise ValueError("the response has not ended")
        self.read(_Event("response.completed", response=response))

    def read(self, event: _Event) -> None:
        answer, kind = self.answer, event.type
        if said := _DELTAS.get(kind):
            if event.delta and (said == "reasoning" or not self._muted):
                answer.say(said, event.delta)
                self._thinking |= said == "reasoning"
        elif kind == "response.function_call_arguments.delta":
            if event.delta:
                answer.add(self._calls.get(event.output_index) or answer.calls[-1], event.delta)
        elif kind == "response.function_call_arguments.done" and event.output_index in self._calls:
            self._fill(self._calls[event.output_index], event.arguments)
        elif kind == "response.reasoning_summary_part.added" and event.summary_index:
            answer.say("reasoning", "\n\n")
        elif event.item:
            self._item(event.item, event.output_index, done=kind == "response.output_item.done")
        elif response := event.response:
            answer.model = response.model or answer.model
            answer.usage = openai_usage(response.usage) or answer.usage
            if kind == "response.incomplete" or response.status == "incomplete":
                filtered = text_at(response.incomplete_details, "reason") == "content_filter"
                answer.reason = "content_filter" if filtered else "length"
            if kind in _ENDINGS:
                self._add_unstreamed(response.output or list(self._items.values()))

    def _item(self, item: Json, index: int | None, *, done: bool) -> None:
        key = item.get("call_id") or item.get("id") if index is None else index
        self._items[key] = item
        if item["type"] == "function_call":
            if key not in self._calls:
                self._calls[key] = self.answer.call(item.get("call_id") or item.get("id"), item["name"])
            if done:
                self._fill(self._calls[key], item.get("arguments"))
        elif done and item["type"] == "reasoning":
            self._reasoning(item)
        elif done and item["type"] == "message":
            self._muted = self.notes.structured

    def _add_unstreamed(self, output: list[Json]) -> None:
        answer = self.answer
        streamed, calls = {part.kind for part in answer.parts}, iter(answer.calls.copy())
        for item in output:
            if item["type"] == "function_call":
                call = next(calls, None) or answer.call(item.get("call_id") or item.get("id"), item["name"])
                self._fill(call, item.get("arguments"))
            elif item["type"] == "reasoning" and streamed.isdisjoint(("reasoning", "redacted")):
                self._reasoning(item)
            elif item["type"] == "message":
                for part in item.get("content") or ():
                    kind: Kind = "refusal" if part["type"] == "refusal" else "text"
                    if kind not in streamed and part.get(kind):
                        answer.say(kind, part[kind])
                if self.notes.structured:
                    streamed.add("text")

    def _fill(self, call: Part, arguments: Any) -> None:
        if call.is_empty and arguments:
            self.answer.add(call, arguments if type(arguments) is str else dumps(arguments).decode())

    def _reasoning(self, item: Json) -> None:
        answer = self.answer
        if not self._thinking:
            parts = [*(item.get("summary") or ()), *(item.get("content") or ())]
            if text := "\n\n".join([part["text"] for part in parts if part.get("text")]):
                answer.say("reasoning", text)
        self._thinking = False
        if sealed := item.get("encrypted_content"):
            seal = answer.sign if answer.open("reasoning") else answer.redact
            seal(encrypted_reasoning_signature(sealed))


class _Shape(Struct):
    """The events that stream the one part of an item."""

    type: str  # of the item
    stem: str  # of the events for its text
    field: str  # that holds the whole text
    place: Json = {}
    part_stem: str = ""
    part: Json = {}
    extras: Json = {}

    def part_with(self, text: str) -> Json:
        return {**self.part, self.field: text}


_CONTENT = {"content_index": 0}
_OUTPUT_TEXT = {"type": "output_text", "annotations": []}
_SUMMARY = {"summary_index": 0}, "reasoning_summary_part", {"type": "summary_text"}
_SHAPES = {
    "text": _Shape("message", "output_text", "text", _CONTENT, "content_part", _OUTPUT_TEXT, {"logprobs": []}),
    "refusal": _Shape("message", "refusal", "refusal", _CONTENT, "content_part", {"type": "refusal"}),
    **dict.fromkeys(("reasoning", "redacted"), _Shape("reasoning", "reasoning_summary_text", "text", *_SUMMARY)),
    "call": _Shape("function_call", "function_call_arguments", "arguments"),
}


class _Item(Struct, eq=False):
    index: int
    type: str
    id: str
    shape: _Shape
    parts: list[Part]  # all the text is one message, whatever comes between
    template: bytes = b""  # for its deltas, once it has had one
    ended: Json | None = None

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts])

    @property
    def place(self) -> Json:
        return {"item_id": self.id, "output_index": self.index, **self.shape.place}


class Writer(base.Writer):
    """Reasoning ends when the next item begins. The rest end with the reply, so that half a call is never run."""

    def __init__(self, answer: Answer, notes: Notes) -> None:
        super().__init__(answer, notes)
        self._items: dict[Part | str, _Item] = {}
        self._thought: _Item | None = None
        self._sequence = 0
        self._begun: Json = {}

    def whole(self) -> Json:
        for part in self.answer.parts or [Part("text")]:
            self._place(part)
        return self._ended([self._fields(item, done=True) for item in self._items.values()])

    def write(self, part: Part, deltas: list[str]) -> bytes:
        opening = b"" if self._begun else self._open_stream()
        item, is_new = self._place(part)
        if self._thought and self._thought is not item and (is_new or part.kind != "call"):
            opening += self._close(self._thought)
        if is_new:
            opening += self._event("output_item.added", output_index=item.index, item=self._fields(item, done=False))
            self._thought = item if item.type == "reasoning" else None
        # The input of other kinds of call is wrapped in these arguments, and comes whole when its item ends.
        if not deltas or item.type != item.shape.type:
            return opening
        if not item.template:
            opening += self._open_part(item)
        event, first = item.template, self._sequence
        self._sequence += len(deltas)
        return opening + b"".join([event % (dumps(text), number) for number, text in enumerate(deltas, first)])

    def finish(self) -> bytes:
        written = [] if self._items else [self.write(Part("text"), [""])]
        written += [self._close(item) for item in self._items.values() if item.ended is None]
        response = self._ended([item.ended for item in self._items.values()])
        return b"".join(written) + self._event(response["status"], response=response)

    def _place(self, part: Part) -> tuple[_Item, bool]:
        """The part's item, and whether that is new."""
        key = part.kind if part.kind in ("text", "refusal") else part
        if (item := self._items.get(key)) is None:
            index, shape = len(self._items), _SHAPES[part.kind]
            kind = self._declared(part).get("type", shape.type)
            item_id = f"{_ID_PREFIXES.get(kind, 'item')}_{self.notes.token}{index:02x}"
            item = self._items[key] = _Item(index, kind, item_id, shape, [part])
            return item, True
        if item.parts[-1] is not part:
            item.parts.append(part)
        return item, False

    def _open_stream(self) -> bytes:
        response = self._response()
        return self._event("created", response=response) + self._event("in_progress", response=response)

    def _open_part(self, item: _Item) -> bytes:
        shape, place = item.shape, item.place
        delta = named_event(f"response.{shape.stem}.delta", **place, **shape.extras, delta=TEXT, sequence_number=NUMBER)
        item.template = template(delta)
        return self._event(f"{shape.part_stem}.added", **place, part=shape.part_with("")) if shape.part else b""

    def _close(self, item: _Item) -> bytes:
        self._thought, written = None, b""
        item.ended = self._fields(item, done=True)
        if item.template:
            shape, place, text = item.shape, item.place, item.text
            written = self._event(f"{shape.stem}.done", **place, **shape.extras, **{shape.field: text})
            if shape.part:
                written += self._event(f"{shape.part_stem}.done", **place, part=shape.part_with(text))
        return written + self._event("output_item.done", output_index=item.index, item=item.ended)

    def _declared(self, part: Part) -> Json:
        return self.notes.declared.get(part.name, {}) if part.kind == "call" else {}

    def _event(self, kind: str, **fields: Any) -> bytes:
        self._sequence += 1
        return named_event(f"response.{kind}", **fields, sequence_number=self._sequence - 1)

    def _fields(self, item: _Item, *, done: bool) -> Json:
        part, text = item.parts[0], item.text if done else ""
        fields: Json = {"id": item.id, "type": item.type}
        if item.type == "reasoning":
            fields["summary"] = [item.shape.part_with(text)] if text else []
            if done and part.seal:
                fields["encrypted_content"] = encode_thinking_blocks([_thinking_block(part, text)])
            return fields
        fields["status"] = "in_progress" if not done else "incomplete" if self.answer.cut_short else "completed"
        if item.type == "message":
            return {**fields, "role": "assistant", "content": [item.shape.part_with(text)] if done else []}
        return {**fields, "call_id": part.id, **_call(item.type, part.name, text), **self._declared(part)}

    def _response(self) -> Json:
        asked = self.notes.asked
        self._begun = self._begun or {
            "id": f"resp_{self.notes.token}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": self.answer.model,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "store": False,
            **_ECHOED,
            **{name: value for name, value in asked.items() if name in _ECHOED and value is not None},
        }
        return self._begun

    def _ended(self, output: list[Any]) -> Json:
        usage, reason = self.answer.usage, _INCOMPLETE.get(self.answer.cut_short or "")
        return {
            **self._response(),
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


def _call(kind: str, name: str, arguments: str) -> Json:
    if kind == "custom_tool_call":
        return {"name": name, "input": unwrap_custom_tool_arguments(arguments)}
    if kind == "tool_search_call":
        return {"arguments": json_object(arguments) or {}}
    return {"name": name, "arguments": arguments}


def _thinking_block(part: Part, text: str) -> Json:
    if part.kind == "redacted":
        return {"type": "redacted_thinking", "data": part.seal}
    return {"type": "thinking", "thinking": text, "signature": part.seal}
