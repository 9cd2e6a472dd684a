"""The order of a chat request's messages."""

from gateway.apis.turn_order import NO_RESULT, TURNS_JOINED, TurnOrder
from gateway.core.jsontext import Json

CALLS_SPLIT = "tool_calls_split"


class ChatOrder(TurnOrder):
    """Arranges a list of chat messages."""

    def role(self, turn: Json) -> str:
        role: str = turn["role"]
        return "system" if role == "developer" else role

    def call_ids(self, turn: Json) -> list[str]:
        return [call["id"] for call in turn.get("tool_calls") or ()]

    def result_id(self, result: Json) -> str:
        return result.get("tool_call_id") or ""

    def missing_result(self, call_id: str) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": NO_RESULT}

    def as_one_answer(self, turns: list[Json]) -> list[Json]:
        self.notes.append(TURNS_JOINED)
        return [self.joined(turns)]

    def joined(self, turns: list[Json]) -> Json:
        message = {name: value for turn in reversed(turns) for name, value in turn.items() if value}
        message["content"] = super().joined(turns)["content"]
        for name in ("tool_calls", "thinking_blocks", "reasoning_details"):
            if name in message:
                message[name] = [each for turn in turns for each in turn.get(name) or ()]
        for name in ("reasoning_content", "reasoning"):
            if type(message.get(name)) is str:
                message[name] = "\n\n".join(turn[name] for turn in turns if turn.get(name))
        if "tool_calls" in message and not message["content"]:
            message["content"] = None
        return message

    def arranged(self, turns: list[Json]) -> list[Json]:
        turns = super().arranged(turns)
        if self.profile.parallel_calls_in_history or all(len(turn.get("tool_calls") or ()) <= 1 for turn in turns):
            return turns
        self.notes.append(CALLS_SPLIT)
        return self._one_call_at_a_time(self.paired(turns))

    def _one_call_at_a_time(self, paired: list[Json]) -> list[Json]:
        """The history with each call in a message of its own, just before its result."""
        arranged: list[Json] = []
        calls: dict[str, list[Json]] = {}
        answer: Json = {}
        for turn in paired:
            if turn["role"] == "assistant" and turn.get("tool_calls"):
                answer = turn
                for call in turn["tool_calls"]:
                    calls.setdefault(call["id"], []).append(call)
                continue
            if turn["role"] == "tool":
                arranged.append({**answer, "tool_calls": [calls[self.result_id(turn)].pop(0)]})
                answer = {"role": "assistant", "content": None}
            arranged.append(turn)
        return arranged
