"""Gives llama.cpp's Responses events the indexes that they lack.

Without those, Vercel's SDK passes over every event, and returns an empty answer as a success.
"""

from gateway.apis.editing import edit_events
from gateway.apis.shapes import as_object, as_text
from gateway.apis.sse import EVERY_EVENT
from gateway.core.jsontext import Json

_OF_A_PART = ("response.content_part.", "response.output_text.", "response.reasoning_text.")


class Numbering:
    """A `Rewriter` that says in each event which item and part it is about. One that says so goes on as it is."""

    response_id = None

    def __init__(self) -> None:
        self._indexes: dict[str, int] = {}  # by the id of an item

    def reply(self, body: bytes) -> bytes:
        return body

    def feed(self, events: bytes) -> bytes:
        return edit_events(events, EVERY_EVENT.search, self._number)

    def finish(self) -> bytes:
        return b""

    def _number(self, event: Json) -> bool:
        item = as_object(event.get("item"))
        id = as_text(event.get("item_id") or item.get("id") or item.get("call_id"))
        if not id or "output_index" in event:
            return False
        event["output_index"] = self._indexes.setdefault(id, len(self._indexes))
        if item:
            item["id"] = id  # a call has only its `call_id`, by which its deltas name it
        if as_text(event.get("type")).startswith(_OF_A_PART):
            event.setdefault("content_index", 0)
        return True
