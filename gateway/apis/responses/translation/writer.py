"""Writes a response from the neutral terms. Each block is one item."""

from time import time
from typing import Any

from gateway.apis.draft import BrokenRule
from gateway.apis.neutral import seals
from gateway.apis.neutral.reply import Block, Reply, Writer, quoted
from gateway.apis.neutral.request import Origin, inline_data
from gateway.apis.responses.resource import DRAWN, response_object
from gateway.apis.responses.translation.tools import CUSTOM_INPUT
from gateway.apis.sse import named_event, parse_object
from gateway.core.finish import Finish
from gateway.core.jsontext import Json, dumps

_INCOMPLETE = {Finish.TRUNCATED: "max_output_tokens", Finish.REFUSED: "content_filter"}
# By the kind of block: the name of its text's events, and the member that has the whole text.
_TEXT_EVENTS = {
    "text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "reasoning": ("reasoning_summary_text", "text"),
    "call": ("function_call_arguments", "arguments"),
}
_PART_EVENTS = {"text": "content_part", "refusal": "content_part", "reasoning": "reasoning_summary_part"}


class ResponsesWriter(Writer):
    id_prefix = "resp_"

    def __init__(self, reply: Reply, asked: Json, origins: dict[str, Origin]) -> None:
        super().__init__(reply, asked, origins)
        self._items: list[Json] = []  # that have ended
        self._sequence = 0
        self._place: Json = {}  # where the open item's text is, as its events say it
        self._has_part = False
        self._delta_start = b""

    def whole(self) -> Json:
        for block in self.reply.blocks:
            self._items.append(self._item(block, "incomplete" if self.reply.is_cut_short(block) else "completed"))
        return self._ended_response()

    def begin(self) -> bytes:
        response = self._response()
        return self._event("created", response=response) + self._event("in_progress", response=response)

    def opened(self, block: Block) -> bytes:
        index = len(self._items)
        if block.kind == "image":
            self._has_part = False
            return self._event("output_item.added", output_index=index, item=self._image_item(None, "in_progress"))
        item = self._item(Block(block.kind, [], block.id, block.name), "in_progress")
        self._place = {"item_id": item["id"], "output_index": index}
        if block.kind != "call":
            self._place["summary_index" if block.kind == "reasoning" else "content_index"] = 0
        self._has_part = False
        kind = f"response.{_TEXT_EVENTS[block.kind][0]}.delta"
        members = {"type": kind, **self._place, **_no_logprobs(block)}
        self._delta_start = b'event: %b\ndata: %b,"delta":' % (kind.encode(), dumps(members)[:-1])
        return self._event("output_item.added", output_index=index, item=item)

    def added(self, block: Block, pieces: list[str]) -> bytes:
        if self._is_wrapped(block):  # its input comes whole, as it closes
            return b""
        events = []
        if block.kind != "call" and not self._has_part:
            self._has_part = True
            events.append(self._event(f"{_PART_EVENTS[block.kind]}.added", **self._place, part=_part(block, "")))
        start = self._delta_start
        for number, piece in enumerate(quoted(pieces), self._sequence):
            events += (start, piece, b',"sequence_number":%d}\n\n' % number)
        self._sequence += len(pieces)
        return b"".join(events)

    def closed(self, block: Block, *, cut_short: bool) -> bytes:
        item = self._item(block, "incomplete" if cut_short else "completed")
        events = []
        name, member = _TEXT_EVENTS.get(block.kind, ("", ""))
        text = block.text
        if self._has_part:
            for index, annotation in enumerate(item["content"][0]["annotations"] if block.citations else ()):
                placed = {"annotation_index": index, "annotation": annotation}
                events.append(self._event("output_text.annotation.added", **self._place, **placed))
            events.append(self._event(f"{name}.done", **self._place, **{member: text}, **_no_logprobs(block)))
            part = (item.get("content") or item["summary"])[0]
            events.append(self._event(f"{_PART_EVENTS[block.kind]}.done", **self._place, part=part))
        elif item["type"] == "function_call":
            events.append(self._event(f"{name}.done", **self._place, name=item["name"], arguments=text))
        events.append(self._event("output_item.done", output_index=len(self._items), item=item))
        self._items.append(item)
        return b"".join(events)

    def end(self) -> bytes:
        response = self._ended_response()
        return self._event(response["status"], response=response)

    def _event(self, kind: str, **members: Any) -> bytes:
        self._sequence += 1
        event = {"type": f"response.{kind}", **members, "sequence_number": self._sequence - 1}
        return named_event(event, self.reply.size)

    def _response(self) -> Json:
        reply = self.reply
        return response_object(self.id, reply.model, reply.created_at, self.asked)

    def _ended_response(self) -> Json:
        usage = self.reply.usage
        response = self._response()
        response["output"] = self._items
        response["usage"] = {
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.input + usage.output,
        }
        if self.reply.cut_short:
            return response | {"status": "incomplete", "incomplete_details": {"reason": _INCOMPLETE[self.reply.finish]}}
        return response | {"status": "completed", "completed_at": int(time())}

    def _item(self, block: Block, status: str) -> Json:
        if block.kind == "call":
            return self._call_item(block, status)
        if block.kind == "image":
            return self._image_item(block.url, "completed")
        parts = [_part(block, block.text)] if block.pieces else []
        if parts and block.kind == "text":
            parts[0]["annotations"] = [{"type": "url_citation", **each} for each in block.citations]
        if block.kind != "reasoning":
            return {"id": self._id("msg"), "type": "message", "status": status, "role": "assistant", "content": parts}
        item = {"id": self._id("rs"), "type": "reasoning", "summary": parts}
        if block.seal:
            item["encrypted_content"] = seals.packed(block.as_reasoning())
        return item

    def _image_item(self, url: str | None, status: str) -> Json:
        item: Json = {"id": self._id("ig"), "type": DRAWN, "status": status, "result": None}
        if url is None:
            return item
        inline = inline_data(url)
        if inline is None:  # the gateway fetches nothing
            raise BrokenRule("image_by_url")
        return item | {"result": inline[1], "output_format": inline[0].removeprefix("image/")}

    def _call_item(self, block: Block, status: str) -> Json:
        """A call, as the kind of tool that the caller declared."""
        origin = self.origins.get(block.name) or Origin("function", block.name)
        arguments = block.text
        item: Json = {"status": status, "call_id": block.id}
        if origin.kind == "tool_search":
            searching = {"execution": "client", "arguments": parse_object(arguments.encode())}
            return {"id": self._id("item"), "type": "tool_search_call", **item, **searching}
        item["name"] = origin.name
        if origin.namespace:
            item["namespace"] = origin.namespace
        if origin.kind == "function":
            return {"id": self._id("fc"), "type": "function_call", **item, "arguments": arguments}
        said = parse_object(arguments.encode()).get(CUSTOM_INPUT)
        return {"id": self._id("ctc"), "type": "custom_tool_call", **item, "input": _text_or(said, arguments)}

    def _is_wrapped(self, block: Block) -> bool:
        return block.name in self.origins and self.origins[block.name].kind != "function"

    def _id(self, prefix: str) -> str:
        return f"{prefix}_{self.reply.token}{len(self._items):02x}"


def _part(block: Block, text: str) -> Json:
    if block.kind == "text":
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    if block.kind == "refusal":
        return {"type": "refusal", "refusal": text}
    return {"type": "summary_text", "text": text}


def _no_logprobs(block: Block) -> Json:
    return {"logprobs": []} if block.kind == "text" else {}


def _text_or(said: Any, otherwise: str) -> str:
    return said if type(said) is str else otherwise
