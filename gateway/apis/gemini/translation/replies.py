"""Reads a Gemini reply into the neutral terms, and writes one from them."""

from msgspec import Raw

from gateway.apis.compat import GEMINI_SIGNATURE
from gateway.apis.draft import BrokenRule
from gateway.apis.gemini import signatures
from gateway.apis.gemini.response import is_blocked, parts_in
from gateway.apis.gemini.translation.requests import file_part
from gateway.apis.gemini.usage import usage_metadata
from gateway.apis.neutral.reply import Block, Reader, Reply, Writer, each_between, has_whole_input
from gateway.apis.neutral.request import Origin, Reasoning
from gateway.apis.shapes import as_objects, member
from gateway.apis.sse import data_event
from gateway.core.finish import Finish, finish_of
from gateway.core.jsontext import Json, dumps

_FINISH_REASONS = {Finish.COMPLETE: "STOP", Finish.TRUNCATED: "MAX_TOKENS", Finish.REFUSED: "SAFETY"}
_PART_START = b'data: {"candidates":[{"content":{"role":"model","parts":[{%b"text":'


class GeminiReader(Reader):
    """Passes over the parts of Google's own tools, which no translated request offers."""

    def read_whole(self, document: Json) -> None:
        self.read_event(document)

    def read_event(self, event: Json) -> None:
        if "promptFeedback" in event and is_blocked(event):
            self.reply.finish = Finish.REFUSED
        for candidate in (event.get("candidates") or ())[:1]:
            for part in parts_in(candidate):
                self._read_part(part)
            if "groundingMetadata" in candidate:
                self._read_grounding(candidate["groundingMetadata"])
            if reason := candidate.get("finishReason"):
                self._read_ending(candidate, reason)

    def _read_part(self, part: Json) -> None:
        if text := part.get("text"):
            self.reply.say("reasoning" if part.get("thought") else "text", text)
        elif call := part.get("functionCall"):
            if signature := part.get("thoughtSignature"):
                self.reply.seal(GEMINI_SIGNATURE + signature, redacted=True)
            block = self.reply.call(call.get("id"), call["name"])
            self.reply.add_input(block, call.get("args") or {})
            block.ended = True
        elif (file := part.get("inlineData")) and not part.get("thought"):
            if not file["mimeType"].startswith("image/"):
                raise BrokenRule("untranslatable_audio")
            self.reply.draw(f"data:{file['mimeType']};base64,{file['data']}")

    def _read_grounding(self, grounding: Json) -> None:
        for source in as_objects(member(grounding, "groundingChunks")):
            self.reply.cite({"url": member(source, "web", "uri"), "title": member(source, "web", "title")})

    def _read_ending(self, candidate: Json, reason: str) -> None:
        self.reply.finish = finish_of(reason)
        # A call of a tool that was not offered is for contracts to judge, as it is from any model.
        is_whole = reason == "STOP" or (reason == "UNEXPECTED_TOOL_CALL" and self.reply.calls_tools)
        if self.reply.finish is Finish.COMPLETE and not is_whole:  # such as a call that Gemini could not parse
            raise BrokenRule("unfinished")
        for source in as_objects(member(candidate, "citationMetadata", "citationSources")):
            self.reply.cite({"url": source.get("uri"), "title": source.get("title")})


class GeminiWriter(Writer):
    """Writes each call whole, with the reasoning that led to it in its signature. Clients keep that, but no thought."""

    id_prefix = ""

    def __init__(self, reply: Reply, asked: Json, origins: dict[str, Origin]) -> None:
        super().__init__(reply, asked, origins)
        self._sealed: list[Reasoning] = []  # since the last call
        self._part_end = b""

    def whole(self) -> Json:
        parts = []
        for block in self.reply.blocks:
            if block.kind != "call" and block.text and self._is_shown(block):
                parts.append({"text": block.text} | ({"thought": True} if block.kind == "reasoning" else {}))
            parts += self._closing_parts(block, cut_short=self.reply.is_cut_short(block))
        return self._last_chunk(parts)

    def begin(self) -> bytes:
        self._part_end = b'}]},"index":0}],%b\n\n' % dumps(self._names())[1:]
        return b""

    def opened(self, block: Block) -> bytes:
        return b""

    def added(self, block: Block, pieces: list[str]) -> bytes:
        if block.kind == "call" or not self._is_shown(block):
            return b""
        start = _PART_START % (b'"thought":true,' if block.kind == "reasoning" else b"")
        return each_between(start, pieces, self._part_end)

    def closed(self, block: Block, *, cut_short: bool) -> bytes:
        parts = self._closing_parts(block, cut_short=cut_short)
        return data_event({"candidates": [_candidate(parts)], **self._names()}) if parts else b""

    def end(self) -> bytes:
        return data_event(self._last_chunk([]))

    def _is_shown(self, block: Block) -> bool:
        return block.kind != "reasoning" or bool(self.asked.get("includeThoughts"))

    def _closing_parts(self, block: Block, *, cut_short: bool) -> list[Json]:
        if block.seal:
            self._sealed.append(block.as_reasoning())
        if block.kind == "image":
            return [file_part(block.url)]
        if block.kind != "call" or not has_whole_input(block, cut_short=cut_short):
            return []
        part: Json = {"functionCall": {"id": block.id, "name": block.name, "args": Raw(_on_one_line(block.text))}}
        if self._sealed:
            part["thoughtSignature"] = signatures.holding(self._sealed)
            self._sealed = []
        return [part]

    def _last_chunk(self, parts: list[Json]) -> Json:
        reply = self.reply
        declined = not reply.cut_short and any(block.kind == "refusal" for block in reply.blocks)
        candidate = _candidate(parts or [{"text": ""}])
        candidate["finishReason"] = _FINISH_REASONS[Finish.REFUSED if declined else reply.finish]
        cited = [{"uri": each["url"], "title": each["title"]} for block in reply.blocks for each in block.citations]
        if cited:
            candidate["groundingMetadata"] = {"groundingChunks": [{"web": page} for page in cited]}
        return {"candidates": [candidate], "usageMetadata": usage_metadata(reply.usage), **self._names()}

    def _names(self) -> Json:
        return {"modelVersion": self.reply.model, "responseId": self.id}


def _candidate(parts: list[Json]) -> Json:
    return {"content": {"role": "model", "parts": parts}, "index": 0}


def _on_one_line(arguments: str) -> bytes:
    """JSON as an event can hold it. A line can break only between its values."""
    return arguments.encode().replace(b"\n", b" ").replace(b"\r", b" ")
