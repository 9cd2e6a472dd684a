"""Responses events for a caller: litellm's, with what the SDKs need put right.

litellm's reasoning events open no summary part and close without the signature, so those are written here, and its
other items are numbered around them.
"""

from collections.abc import Callable
from typing import Any

from litellm.responses.litellm_completion_transformation.reasoning_items import encode_thinking_blocks
from litellm.responses.litellm_completion_transformation.streaming_iterator import LiteLLMCompletionStreamingIterator

from gateway.apis.sse import named_event
from gateway.core.jsontext import Json
from gateway.upstream.translated.pivot import Outcome, Piece
from gateway.upstream.translated.pump import Pump

_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_OPENING = ("created", "in_progress")
_DELTAS = ("response.output_text.delta", "response.function_call_arguments.delta")
_MAX_UNTOLD = 200  # pieces; litellm's work on catching up grows with them
_ANY_USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}  # or litellm would run a tokenizer


def output_item(item: Json, token: str, index: int, outcome: Outcome) -> Json:
    """One of litellm's items as OpenAI writes it. litellm's ids repeat whenever a provider's call ids do."""
    item["id"] = f"{_ID_PREFIXES.get(item['type'], 'item')}_{token}{index:02x}"
    if item["type"] == "reasoning":
        summary = [{"type": "summary_text", "text": part["text"]} for part in item.get("content", ())]
        return {name: item[name] for name in ("id", "type", "encrypted_content") if item.get(name)} | {
            "summary": summary
        }
    if outcome.cut_short and item["status"] == "completed":
        item["status"] = "incomplete"
    return item


class _Iterator(LiteLLMCompletionStreamingIterator):
    """Without the events that carry the whole response, or their numbering."""

    def return_default_initial_events(self) -> None:
        return None

    def _emit_terminal_response_event(self, litellm_model_response: Any) -> None:
        return None

    async def __anext__(self) -> Any:
        return await self._anext_unstamped_event()


class EventWriter:
    def __init__(self, response: Json, request_input: Any, tools: Any, token: str, outcome: Outcome) -> None:
        self._token = token
        self._outcome = outcome
        self._pump = Pump(lambda chunks: _Iterator(outcome.model, chunks, request_input, tools))
        self._events: list[Json] = [{"type": f"response.{kind}", "response": response} for kind in _OPENING]
        self._sequence = 0
        self._items: list[Json] = []
        self._indexes: dict[int, int] = {}  # ours, by litellm's
        self._thought: list[str] | None = None  # the text of the reasoning item that is open
        self._previous = Piece("signature")
        self._pattern: Json | None = None  # the last event, if more of the same piece would repeat it
        self._untold: list[str] = []  # text that went out by the pattern, which litellm has yet to hear

    def write(self, piece: Piece) -> bytes:
        if self._pattern and piece.continues(self._previous) and len(self._untold) < _MAX_UNTOLD:
            self._untold.append(piece.text)
            self._events.append({**self._pattern, "delta": piece.text})
            return self._flush()
        self._catch_up()
        self._previous = piece
        if piece.kind == "reasoning":
            self._think(piece.text)
        elif piece.kind == "signature":
            self._end_thought(piece.block)
        else:
            self._end_thought(None)
            self._relay(self._pump.push(piece.delta()))
            if self._events and self._events[-1]["type"] in _DELTAS:
                self._pattern = self._events[-1]
        return self._flush()

    def finish(self, ended: Callable[[list[Json]], Json]) -> bytes:
        self._catch_up()
        self._end_thought(None)
        closing = self._pump.end(self._outcome.finish, _ANY_USAGE)
        self._relay(sorted(closing, key=lambda event: event.output_index))  # clients keep items in the order they end
        response = ended(self._items)
        self._events.append({"type": f"response.{response['status']}", "response": response})
        return self._flush()

    def _flush(self) -> bytes:
        written = b""
        for event in self._events:
            event["sequence_number"] = self._sequence
            self._sequence += 1
            written += named_event(event)
        self._events.clear()
        return written

    def _catch_up(self) -> None:
        if self._untold:
            self._pump.push(Piece(self._previous.kind, "".join(self._untold), self._previous.call).delta())
            self._untold.clear()
        self._pattern = None

    def _relay(self, events: list[Any]) -> None:
        for typed in events:
            event = typed.model_dump(mode="json", exclude_none=True)
            index = event["output_index"] = self._indexes.setdefault(event["output_index"], len(self._items))
            if "item" in event:
                event["item"] = output_item(event["item"], self._token, index, self._outcome)
                self._items[index : index + 1] = [event["item"]]
            elif self._items[index]["type"] in ("message", "function_call"):
                event["item_id"] = self._items[index]["id"]
            else:  # a custom tool's input is wrapped in these arguments, and comes whole when its item ends
                continue
            if event["type"].startswith("response.output_text."):
                event["logprobs"] = []
            self._events.append(event)

    def _think(self, text: str) -> None:
        thought = self._begin_thought()
        if not thought:
            self._summary("part.added", part={"type": "summary_text", "text": ""})
        thought.append(text)
        self._summary("text.delta", delta=text)

    def _begin_thought(self) -> list[str]:
        if self._thought is None:
            self._thought = []
            self._items.append({})
            self._reasoning("added", {})
        return self._thought

    def _end_thought(self, block: Json | None) -> None:
        if self._thought is None and block is None:
            return
        text = "".join(self._begin_thought())
        fields: Json = {}
        if text:
            self._summary("text.done", text=text)
            self._summary("part.done", part={"type": "summary_text", "text": text})
            fields["content"] = [{"text": text}]
        if block:
            signed = {**block, "thinking": text} if block["type"] == "thinking" else block
            fields["encrypted_content"] = encode_thinking_blocks([signed])
        self._reasoning("done", fields)
        self._thought = None

    def _reasoning(self, stage: str, fields: Json) -> None:
        index = len(self._items) - 1
        item = self._items[index] = output_item({"type": "reasoning", **fields}, self._token, index, self._outcome)
        self._events.append({"type": f"response.output_item.{stage}", "output_index": index, "item": item})

    def _summary(self, kind: str, **fields: Any) -> None:
        place = {"item_id": self._items[-1]["id"], "output_index": len(self._items) - 1, "summary_index": 0}
        self._events.append({"type": f"response.reasoning_summary_{kind}", **place, **fields})
