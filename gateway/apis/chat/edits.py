"""Edits a chat reply on its way to a chat caller. A reply that needs none goes on byte for byte."""

import re
from collections import defaultdict
from typing import Any

from gateway.apis.chat.calls import is_another_call
from gateway.apis.editing import edit_events
from gateway.apis.shapes import as_object, as_objects, as_text
from gateway.apis.sse import EVERY_EVENT, data_event, parse_object
from gateway.apis.stops import Stops
from gateway.core.finish import Finish, finish_of
from gateway.core.jsontext import Json, dumps_sized
from gateway.core.surrogates import unmask_surrogates

_OPENS_A_CALL = re.compile(rb'"name"\s*:\s*"[^"]')
_TERMINATOR = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE)
HAS_A_CALL = re.compile(rb'"tool_calls"')


class _CallIndexes:
    """Numbers one choice's tool calls. From 0, as the SDKs need. Gemini gives them all index 0, or none."""

    def __init__(self) -> None:
        self._latest: dict[Any, tuple[int, Json]] = {}  # by the provider's index: ours, and the call's first piece
        self._by_id: dict[str, tuple[int, Json]] = {}
        self._next = 0

    def index_of(self, piece: Json) -> int:
        given = piece.get("index") if type(piece.get("index")) is int else None
        call_id = as_text(piece.get("id"))
        if call_id in self._by_id and not as_object(piece.get("function")).get("name"):
            self._latest[given] = self._by_id[call_id]  # it goes on with that call, whatever its index
        latest = self._latest.get(given)
        if latest is None or self._opens_another(piece, latest[1]):
            latest = (self._next, piece)
            self._latest[given] = latest
            self._next += 1
            if call_id:
                self._by_id[call_id] = latest
        return latest[0]

    def _opens_another(self, piece: Json, first: Json) -> bool:
        function = as_object(piece.get("function"))
        open_name = as_object(first.get("function")).get("name")
        another = is_another_call(first.get("id"), open_name, piece.get("id"), function.get("name"))
        if another is not None or (piece.get("id") and first.get("id")):
            return bool(another)
        # The open call's arguments have not been read, so only a piece that is whole shows itself to be new.
        arguments = function.get("arguments")
        return type(arguments) is str and bool(parse_object(arguments.encode()))


class Echo:
    """Takes a prefill off the start of each choice, where the model has repeated it."""

    def __init__(self, prefill: str) -> None:
        self._prefill = prefill
        self._held: defaultdict[str, str | None] = defaultdict(str)  # by choice: its start, until that is settled

    def edit(self, document: Json) -> bool:
        """Edits a reply or a chunk in place, and returns whether it changed."""
        changed = False
        for choice in as_objects(document.get("choices")):
            field = "message" if "message" in choice else "delta"
            said = as_object(choice.get(field))
            held = self._held[str(choice.get("index"))]
            if held is None or type(said.get("content") or "") is not str:
                continue
            start = held + (said.get("content") or "")
            is_last = field == "message" or choice.get("finish_reason")
            is_settled = is_last or not self._prefill.startswith(start)
            self._held[str(choice.get("index"))] = None if is_settled else start
            if start:
                choice[field] = said | {"content": start.removeprefix(self._prefill) if is_settled else ""}
                changed = True
        return changed


class ChatEdits:
    """A `Rewriter` that keeps parallel tool calls apart, and ends each choice at the first stop sequence."""

    response_id = None

    def __init__(self, stop: tuple[str, ...]) -> None:
        self._stop = stop
        self._stops: defaultdict[Any, Stops] = defaultdict(lambda: Stops(stop))  # by choice
        self._indexes: defaultdict[str, _CallIndexes] = defaultdict(_CallIndexes)
        # Until an index proves wrong, only the pieces that open a call need reading.
        self._marker = EVERY_EVENT if stop else _OPENS_A_CALL

    def reply(self, body: bytes) -> bytes:
        document = parse_object(body)
        for choice in as_objects(document.get("choices")):
            self._apply_stops(choice, as_object(choice.get("message")), is_last=True)
        if all(stops.met is None for stops in self._stops.values()):
            return body
        return unmask_surrogates(dumps_sized(document, len(body)))

    def feed(self, events: bytes) -> bytes:
        events = edit_events(events, self._next_to_edit, self._edit_chunk)
        if self._stop and (terminator := _TERMINATOR.search(events)):
            return events[: terminator.start()] + self.finish() + events[terminator.start() :]
        return events

    def finish(self) -> bytes:
        """Returns the text that is still held back, of a choice that gave no finish reason."""
        rests = {index: stops.rest() for index, stops in self._stops.items()}
        choices = [{"index": index, "delta": {"content": rest}} for index, rest in rests.items() if rest]
        return unmask_surrogates(data_event({"choices": choices})) if choices else b""

    def _next_to_edit(self, events: bytes, position: int) -> re.Match[bytes] | None:
        return self._marker.search(events, position)  # which an edit may have changed

    def _edit_chunk(self, chunk: Json) -> bool:
        changed = False
        for choice in as_objects(chunk.get("choices")):
            delta = as_object(choice.get("delta"))
            if self._stop:
                choice["delta"] = delta
                changed |= self._apply_stops(choice, delta, is_last=bool(choice.get("finish_reason")))
            for piece in as_objects(delta.get("tool_calls")):
                index = self._indexes[str(choice.get("index"))].index_of(piece)
                if piece.get("index") != index:
                    piece["index"] = index
                    changed = True
                    self._marker = EVERY_EVENT if self._stop else HAS_A_CALL
        return changed

    def _apply_stops(self, choice: Json, said: Json, *, is_last: bool) -> bool:
        stops = self._stops[choice["index"] if type(choice.get("index")) is int else 0]
        before = said.get("content") if type(said.get("content")) is str else ""
        after = stops.take(before or "")
        if is_last or said.get("tool_calls"):
            after += stops.rest()
        if after != before:
            said["content"] = after
        if stops.met is None:
            return after != before
        said.pop("tool_calls", None)
        if is_last and finish_of(choice.get("finish_reason")) is not Finish.REFUSED:
            choice["finish_reason"] = "stop"
        return True
