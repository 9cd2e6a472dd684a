"""The order of a Messages request's turns. The API reads neighbours of one role as one turn."""

from gateway.apis.content import parts_of
from gateway.apis.turn_order import FILLER, NO_RESULT, TurnOrder
from gateway.core.jsontext import Json

TURN_EFFORT_DROPPED = "turn_effort_dropped"


class MessagesOrder(TurnOrder):
    """Arranges a list of Anthropic's messages. While it does, each tool's result is a message of its own."""

    def role(self, turn: Json) -> str:
        blocks = turn["content"]
        if turn["role"] == "user" and type(blocks) is list and blocks and blocks[0]["type"] == "tool_result":
            return "tool"
        # One that adds a tool or sets an effort has no other form, and rules of its own about its place.
        if turn["role"] == "system" and not (blocks and all(block["type"] == "text" for block in parts_of(blocks))):
            return "setting"
        return str(turn["role"])

    def call_ids(self, turn: Json) -> list[str]:
        return [block["id"] for block in parts_of(turn["content"]) if block["type"] == "tool_use"]

    def result_id(self, result: Json) -> str:
        return str(result["content"][0]["tool_use_id"])

    def missing_result(self, call_id: str) -> Json:
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": NO_RESULT}]}

    def as_one_answer(self, turns: list[Json]) -> list[Json]:
        return turns

    def as_user(self, turn: Json) -> Json:
        if "output_config" in turn:
            self.notes.append(TURN_EFFORT_DROPPED)
        said = turn["content"] if turn["role"] == "system" else turn["content"][0].get("content")
        return {"role": "user", "content": parts_of(said or FILLER)}

    def joined(self, turns: list[Json]) -> Json:
        return {**turns[0], "content": [block for turn in turns for block in parts_of(turn["content"])]}

    def takes_system(self, before: Json, run: list[Json], after: Json | None) -> bool:
        if self.profile.system_turns is None:
            return super().takes_system(before, run, after)
        # Claude takes one where it is about to answer: after the user, or after the result of a tool of its own.
        said = parts_of(before["content"])
        follows = before["role"] != "assistant" or (bool(said) and said[-1]["type"].endswith("_tool_result"))
        return self.profile.system_turns and follows and (after is None or after["role"] != "user")

    def arranged(self, turns: list[Json]) -> list[Json]:
        return with_neighbours_joined(super().arranged([piece for turn in turns for piece in _pieces(turn)]))


def _pieces(turn: Json) -> list[Json]:
    """The turn, or if it has results, one for each of its blocks."""
    blocks = turn["content"]
    if turn["role"] != "user" or type(blocks) is not list or all(block["type"] != "tool_result" for block in blocks):
        return [turn]
    return [{**turn, "content": [block]} for block in blocks]


def with_neighbours_joined(turns: list[Json]) -> list[Json]:
    """The same history, with one message for each run of a role."""
    joined: list[Json] = []
    role = None
    blocks = None  # of the last message, once that is a copy
    for turn in turns:
        if turn["role"] != role or len(turn) != len(("role", "content")):
            role = turn["role"]
            blocks = None
            joined.append(turn)
            continue
        if blocks is None:
            blocks = [*parts_of(joined[-1]["content"])]
            joined[-1] = {**joined[-1], "content": blocks}
        blocks += parts_of(turn["content"])
    return joined
