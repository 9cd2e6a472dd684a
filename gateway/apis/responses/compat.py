"""Makes the input items of a Responses request acceptable to a provider."""

import re

from gateway.apis.compat import DEVELOPER_ROLE, REASONING_DROPPED, HistoryFitter
from gateway.apis.shapes import without
from gateway.core.jsontext import Json

_CALLS = frozenset({"function_call", "custom_tool_call"})
# Items that are whole without their id. With it, OpenAI asks for the reasoning item that came before.
_ID_IS_OPTIONAL = _CALLS | {"message", "function_call_output", "custom_tool_call_output"}
_TRANSLATED_ID = re.compile(r"[a-z]+_gw[0-9a-f]{26}")


class ResponsesHistory(HistoryFitter):
    """Fits a list of input items."""

    def fit_turn(self, turn: Json, index: int) -> Json | None:
        kind = turn.get("type") or ("message" if "role" in turn else "item_reference")
        foreign = index < self.own_from
        if foreign or self._is_unknown_here(turn, kind):
            if kind == "reasoning":
                self.notes.append(REASONING_DROPPED)
                return None
            if "id" in turn and kind in _ID_IS_OPTIONAL:
                turn = without(turn, ("id",))
                self.notes.append("item_ids")
        if kind in _CALLS:
            return self.with_accepted_id(turn, "call_id", foreign=foreign)
        if kind != "message":
            return self.with_new_id(turn, "call_id")
        if turn.get("role") == "developer" and not self.profile.developer_role:
            self.notes.append(DEVELOPER_ROLE)
            return {**turn, "role": "system"}
        return turn

    def _is_unknown_here(self, item: Json, kind: str) -> bool:
        """Whether a provider that checks its items' ids cannot have issued this one."""
        prefixes = self.profile.item_id_prefixes
        if not prefixes:
            return False
        item_id = item.get("id") or ""
        if kind in prefixes and "id" in item and not item_id.startswith(prefixes[kind]):
            return True
        # No provider has seen what translation made. What that packs into `encrypted_content` is a JSON list.
        return bool(_TRANSLATED_ID.match(item_id)) or (item.get("encrypted_content") or "").startswith("[")
