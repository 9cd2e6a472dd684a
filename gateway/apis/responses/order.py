"""The order of a Responses request's input items."""

from gateway.apis.turn_order import FILLER, NO_RESULT, RESULTS_FILLED, TURNS_MOVED, TurnOrder
from gateway.core.history_profile import HistoryProfile
from gateway.core.jsontext import Json

CALLS = frozenset({"function_call", "custom_tool_call"})
RESULTS = frozenset({"function_call_output", "custom_tool_call_output"})


def kind_of(item: Json) -> str:
    """An item's type, which a message or a reference may leave out."""
    return item.get("type") or ("message" if "role" in item else "item_reference")


def role_of(item: Json) -> str:
    """Whose an item is, in the words of `TurnOrder.role`."""
    kind = kind_of(item)
    if kind == "message":
        return "system" if item["role"] == "developer" else item["role"]
    if kind in RESULTS and item.get("call_id"):
        return "tool"
    return "assistant" if kind == "reasoning" or kind.endswith("_call") else kind


class ResponsesOrder(TurnOrder):
    """Arranges a list of input items."""

    text_type = "input_text"

    def __init__(self, profile: HistoryProfile, notes: list[str], *, continues: bool) -> None:
        super().__init__(profile, notes, continues=continues)
        self._call_types: dict[str, str] = {}

    def role(self, turn: Json) -> str:
        return role_of(turn)

    def call_ids(self, turn: Json) -> list[str]:
        if turn.get("type") not in CALLS:
            return []
        self._call_types[turn["call_id"]] = turn["type"]
        return [turn["call_id"]]

    def result_id(self, result: Json) -> str:
        return str(result["call_id"])

    def missing_result(self, call_id: str) -> Json:
        return {"type": f"{self._call_types[call_id]}_output", "call_id": call_id, "output": NO_RESULT}

    def as_one_answer(self, turns: list[Json]) -> list[Json]:
        calls_last = sorted(turns, key=lambda item: item.get("type") in CALLS)
        if calls_last != turns:
            self.notes.append(TURNS_MOVED)
        return calls_last

    def as_user(self, turn: Json) -> Json:
        return {"role": "user", "content": turn.get("content") or turn.get("output") or FILLER}

    def can_join(self, turn: Json) -> bool:
        return kind_of(turn) == "message" and super().can_join(turn)

    def paired(self, turns: list[Json]) -> list[Json]:
        if not self.profile.interleaved_calls:
            return super().paired(turns)
        # A result may come at any time after its call, so nothing is moved.
        answered_at = {turn["call_id"]: index for index, turn in enumerate(turns) if role_of(turn) == "tool"}
        arranged: list[Json] = []
        missing: list[Json] = []
        for index, turn in enumerate(turns):
            role = role_of(turn)
            if role != "assistant":
                arranged += missing
                missing = []
            for call_id in self.call_ids(turn):
                if answered_at.get(call_id, -1) < index and not turn.get("async"):
                    missing.append(self.missing_result(call_id))
                    self.notes.append(RESULTS_FILLED)
            has_no_call = role == "tool" and turn["call_id"] not in self._call_types
            arranged.append(self.without_call(turn) if has_no_call else turn)
        return arranged + missing
