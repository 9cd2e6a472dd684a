"""Reads a provider's stream into Pieces, by way of the chat chunks that its side makes of it."""

from collections.abc import Hashable, Iterator
from secrets import token_hex

from gateway.core.jsontext import Json
from gateway.upstream.translated.pivot import Outcome, Piece, ProviderSide, arguments_text, signatures, texts

MAX_SAID = 64 * 1024 * 1024  # characters in one stream, since litellm keeps them all
_MAX_UNTOLD = 1000  # deltas


class Steps:
    def __init__(self, provider: ProviderSide, outcome: Outcome) -> None:
        self.has_arguments: list[bool] = []  # by call
        self._provider = provider
        self._outcome = outcome
        self._calls: dict[int, Piece] = {}  # the latest under each of the provider's indexes
        self._nameless: dict[int, Json] = {}  # what has come of a call ahead of its name
        self._said = 0
        self._run: tuple[Hashable, Json, Piece] | None = None  # a delta's place, the delta, and what it was read as
        self._untold: list[str] = []

    def read(self, event: Json) -> list[Piece]:
        """Once a delta has been read as just its text, so are the next in its place. litellm hears them together."""
        place, text = self._provider.plain_delta(event) or (None, "")
        if self._run and place == self._run[0] and len(self._untold) < _MAX_UNTOLD:
            self._untold.append(text)
            return [Piece(self._run[2].kind, text, self._run[2].call)] if text else []
        if self._run and (untold := "".join(self._untold)):
            heard = self._through_chat(self._provider.with_text(self._run[1], untold))
            if [piece.text for piece in heard] != [untold]:
                raise ValueError("a run of deltas was not read as its text")
        self._untold.clear()
        pieces = self._through_chat(event)
        self._run = (place, event, pieces[0]) if text and [piece.text for piece in pieces] == [text] else None
        return pieces

    def end(self) -> None:
        if any(call["id"] or call["arguments"] for call in self._nameless.values()):
            raise ValueError("a tool call has no name")

    def _through_chat(self, event: Json) -> list[Piece]:
        pieces: list[Piece] = []
        for chunk in self._provider.chunks(event):
            if delta := self._outcome.note(chunk).get("delta"):
                pieces += self._pieces(delta)
        for piece in pieces:
            self._said += len(piece.text)
        if self._said > MAX_SAID:
            raise ValueError("the stream is too long")
        return pieces

    def _pieces(self, delta: Json) -> Iterator[Piece]:
        text, reasoning = texts(delta)
        if reasoning:
            yield Piece("reasoning", reasoning)
        for block in delta.get("thinking_blocks") or signatures(delta):
            if block.get("signature"):
                if block.get("thinking") and not reasoning:
                    yield Piece("reasoning", block["thinking"])
                yield Piece("signature", block={"type": "thinking", "thinking": "", "signature": block["signature"]})
            elif block.get("data"):
                yield Piece("signature", block={"type": "redacted_thinking", "data": block["data"]})
        if text:
            yield Piece("text", text)
        if refusal := delta.get("refusal"):
            yield Piece("refusal", refusal)
        for call in delta.get("tool_calls") or ():
            yield from self._call_pieces(call)

    def _call_pieces(self, call: Json) -> Iterator[Piece]:
        """Providers may give every call the same index, or no id, or its name late, or its id and name each time."""
        index, function = call.get("index") or 0, call.get("function") or {}
        opened, early = self._calls.get(index), self._nameless.pop(index, {})
        call_id, arguments = call.get("id") or early.get("id"), early.get("arguments", "") + arguments_text(function)
        if opened is None and not function.get("name"):
            self._nameless[index] = {"id": call_id, "arguments": arguments}
            return
        if opened is None or (function.get("name") and call_id not in (None, opened.id)):
            call_id = call_id or f"call_{token_hex(12)}"
            opened = self._calls[index] = Piece("call", function["name"], len(self.has_arguments), call_id)
            self.has_arguments.append(False)
            yield opened
        if arguments:
            self.has_arguments[opened.call] = True
            yield Piece("arguments", arguments, opened.call)
