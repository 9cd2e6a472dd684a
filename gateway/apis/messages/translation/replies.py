"""Reads a Messages reply into the neutral terms, and writes one from them."""

from typing import Any

from msgspec import Raw

from gateway.apis.compat import TRANSLATED_CITATION
from gateway.apis.messages.translation.requests import source_of
from gateway.apis.neutral import seals
from gateway.apis.neutral.reply import Block, Reader, Reply, Writer, each_between, has_whole_input
from gateway.apis.shapes import text_at
from gateway.apis.sse import named_event
from gateway.core.finish import Finish, finish_of
from gateway.core.jsontext import Json
from gateway.core.slices import utf8

_STOP_REASONS = {Finish.COMPLETE: "end_turn", Finish.TRUNCATED: "max_tokens", Finish.REFUSED: "refusal"}
_DELTAS = {
    "text": b'"text_delta","text"',
    "refusal": b'"text_delta","text"',
    "reasoning": b'"thinking_delta","thinking"',
    "call": b'"input_json_delta","partial_json"',
}
_DELTA_START = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:'


class MessagesReader(Reader):
    """Passes over the blocks of Anthropic's own tools, which no translated request offers."""

    def __init__(self, reply: Reply, *, structured: bool) -> None:
        super().__init__(reply, structured=structured)
        self._calls: dict[Any, Block] = {}  # by index
        self._signature = ""  # of the thinking that is under way

    def read_whole(self, document: Json) -> None:
        self._read_blocks(document["content"] or ())
        self._read_ending(document)

    def read_event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._read_delta(event["delta"], event.get("index"))
        elif kind == "content_block_start":
            self._open_block(event["content_block"], event.get("index"))
        elif kind == "content_block_stop":
            self._close_block(event.get("index"))
        elif kind == "message_start":
            self._read_blocks(event["message"].get("content") or ())
            self._read_ending(event["message"])
        elif kind == "message_delta":
            self._read_ending(event.get("delta") or {})

    def end(self) -> None:
        self._seal()

    def _read_blocks(self, blocks: Any) -> None:
        for block in blocks:
            self._open_block(block, None)
            self._close_block(None)

    def _open_block(self, block: Json, index: Any) -> None:
        """Reads what a block opens with, which from some servers is all of it."""
        self._seal()
        kind = block.get("type")
        if kind == "text":
            if block.get("text"):
                self.reply.say("text", block["text"])
        elif kind == "tool_use":
            call = self.reply.call(block.get("id"), block["name"])
            self._calls[index] = call
            if block.get("input"):
                self.reply.add_input(call, block["input"])
        elif kind == "thinking":
            if block.get("thinking"):
                self.reply.say("reasoning", block["thinking"])
            self._signature = block.get("signature") or ""
        elif kind == "redacted_thinking":
            self.reply.seal(block["data"], redacted=True)

    def _read_delta(self, delta: Json, index: Any) -> None:
        if text := delta.get("text"):
            self.reply.say("text", text)
        elif arguments := delta.get("partial_json"):
            if index in self._calls:
                self.reply.add_arguments(self._calls[index], arguments)
        elif thinking := delta.get("thinking"):
            self.reply.say("reasoning", thinking)
        elif signature := delta.get("signature"):
            self._signature += signature

    def _close_block(self, index: Any) -> None:
        self._seal()
        if index in self._calls:
            self._calls.pop(index).ended = True

    def _seal(self) -> None:
        if self._signature:
            self.reply.seal(self._signature)
            self._signature = ""

    def _read_ending(self, ending: Json) -> None:
        if not ending.get("stop_reason"):
            return
        self._seal()
        self.reply.finish = finish_of(ending["stop_reason"])
        self.reply.stop_sequence = ending.get("stop_sequence")
        if self.reply.finish is Finish.REFUSED and (why := text_at(ending, "stop_details", "explanation")):
            self.reply.say("refusal", why)


class MessagesWriter(Writer):
    id_prefix = "msg_"
    _index = 0  # of the open block

    def whole(self) -> Json:
        content = []
        for block in self.reply.blocks:
            if block.kind == "reasoning":
                content.append(seals.as_block(block.as_reasoning()))
            elif block.kind == "image":
                content.append(_image(block))
            elif block.citations:
                content.append({"type": "text", "text": block.text, "citations": _citations(block)})
            elif block.kind != "call":
                content.append({"type": "text", "text": block.text})
            elif has_whole_input(block, cut_short=self.reply.is_cut_short(block)):
                content.append(_tool_use(block, Raw(utf8(block.text))))
        return self._message(content) | self._ending()

    def begin(self) -> bytes:
        return named_event({"type": "message_start", "message": self._message([])})

    def opened(self, block: Block) -> bytes:
        if block.kind == "call":
            opening = _tool_use(block, {})
        elif block.kind == "image":
            opening = _image(block)
        elif block.redacted:
            opening = seals.as_block(block.as_reasoning())
        elif block.kind == "reasoning":
            opening = {"type": "thinking", "thinking": "", "signature": ""}
        else:
            opening = {"type": "text", "text": ""}
        return named_event({"type": "content_block_start", "index": self._index, "content_block": opening})

    def added(self, block: Block, pieces: list[str]) -> bytes:
        return each_between(_DELTA_START % (self._index, _DELTAS[block.kind]), pieces, b"}}\n\n")

    def closed(self, block: Block, *, cut_short: bool) -> bytes:
        events = b""
        if block.kind == "call":
            has_whole_input(block, cut_short=cut_short)
        elif block.seal and not block.redacted:
            events = self._delta("signature_delta", signature=block.seal)
        elif block.citations:
            events = b"".join(self._delta("citations_delta", citation=each) for each in _citations(block))
        events += named_event({"type": "content_block_stop", "index": self._index})
        self._index += 1
        return events

    def end(self) -> bytes:
        ending = named_event({"type": "message_delta", "delta": self._ending(), "usage": self._usage()})
        return ending + named_event({"type": "message_stop"})

    def _delta(self, kind: str, **members: Any) -> bytes:
        return named_event({"type": "content_block_delta", "index": self._index, "delta": {"type": kind, **members}})

    def _message(self, content: list[Json]) -> Json:
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.reply.model,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._usage(),
        }

    def _ending(self) -> Json:
        reply = self.reply
        reason = _STOP_REASONS[reply.finish]
        if reply.calls_tools:
            reason = "tool_use"
        elif reply.stop_sequence is not None:
            reason = "stop_sequence"
        elif not reply.cut_short and any(block.kind == "refusal" for block in reply.blocks):
            reason = "refusal"
        return {"stop_reason": reason, "stop_sequence": reply.stop_sequence if reason == "stop_sequence" else None}

    def _usage(self) -> Json:
        usage = self.reply.usage
        # Here the three parts add up to the input. Some providers report more in their caches than was sent.
        cached = min(usage.cached, usage.input)
        written = min(usage.cache_write, usage.input - cached)
        return {
            "input_tokens": usage.input - cached - written,
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": cached,
            "output_tokens": usage.output,
        }


def _tool_use(block: Block, arguments: Any) -> Json:
    return {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments}


def _image(block: Block) -> Json:
    """An image as a request has one. Claude draws none, so a reply has no form of its own for it."""
    return {"type": "image", "source": source_of(block.url)}


def _citations(block: Block) -> list[Json]:
    """A text's citations, as those of Anthropic's own web search are written. What each page says is not known."""
    unknown = {"cited_text": "", "encrypted_index": TRANSLATED_CITATION}
    return [
        {"type": "web_search_result_location", "url": each["url"], "title": each["title"] or None, **unknown}
        for each in block.citations
    ]
