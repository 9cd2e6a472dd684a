"""What the three conversation APIs share in making a request acceptable to a provider.

Each API's `compat.py` has its own rules. They matter most when another model wrote the history: what is signed,
encrypted or named by a provider before `own_from` is foreign. No rule changes a turn in place. It returns a changed
copy, and adds a note for `X-Gateway-Adjusted`.
"""

import re
import sys
from contextlib import suppress
from hashlib import sha256

from msgspec import Raw

from gateway.apis.draft import Destination, Draft
from gateway.core.history_profile import ToolIds
from gateway.core.jsontext import Json, decode
from gateway.core.profile import ModelProfile

REASONING_DROPPED = "reasoning_dropped"
REASONING_FILLED = "reasoning_filled"
TOOL_CALL_IDS = "tool_call_ids"
DEVELOPER_ROLE = "developer_role"
EMPTY_BLOCKS = "empty_blocks"

DISOWNED = sys.maxsize  # as `own_from`: the model has refused even what would usually pass between models
GEMINI_SIGNATURE = "gemini_thought:"  # opens redacted thinking in which translation carries a call's signature
PLACEHOLDER_REASONING = " "
MALFORMED_REQUEST = (AttributeError, LookupError, TypeError)  # the provider, or translation, will say what is wrong

_ACCEPTS_EVERYTHING = ModelProfile()
_SURELY_NOT_SPACE = re.compile(rb'[^" \\nrtu0-9a-fA-F\x80-\xff]')  # however JSON spells it
_SIGNATURE_IN_ID = "__thought__"  # litellm appends Gemini's signature to a tool call's id after this
_ALPHANUMERIC = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


class HistoryFitter:
    """One pass over a history. Each API's subclass says what becomes of a turn."""

    def __init__(self, draft: Draft, profile: ModelProfile, own_from: int) -> None:
        self.draft = draft
        self.profile = profile
        self.own_from = own_from
        self.notes: list[str] = []
        self.new_ids: dict[str, str] = {}  # of tool calls, so that their results follow

    @classmethod
    def fit(cls, draft: Draft, destination: Destination) -> None:
        """Fits a request's turns and tools to the model."""
        profile = destination.model.profile
        if destination.own_from or profile.reads_history:
            cls._fit_turns(draft, profile, destination.own_from)

    @classmethod
    def drop_foreign(cls, draft: Draft, own_from: int) -> None:
        """Takes out what other models signed or encrypted."""
        cls._fit_turns(draft, _ACCEPTS_EVERYTHING, own_from)

    @classmethod
    def _fit_turns(cls, draft: Draft, profile: ModelProfile, own_from: int) -> None:
        if type(draft.turns) is not list:
            return
        fitter = cls(draft, profile, own_from)
        with suppress(*MALFORMED_REQUEST):
            turns = fitter.fitted()
            if fitter.notes:
                draft.set(draft.original.api.input_field, turns)
                draft.notes += dict.fromkeys(fitter.notes)

    def fit_turn(self, turn: Json, index: int) -> Json | None:
        """The turn as the provider should get it, or None to leave it out."""
        return turn

    def fitted(self) -> list[Json]:
        """The history as the provider should get it. With no `notes`, nothing has changed."""
        turns = map(self.fit_turn, self.draft.turns, range(sys.maxsize))
        return [turn for turn in turns if turn is not None]

    def with_accepted_id(self, call: Json, name: str, *, foreign: bool) -> Json:
        """A tool call whose id, in the member `name`, is one that the provider takes."""
        accepted = accepted_id(call[name], self.profile.tool_ids, foreign)
        if accepted == call[name]:
            return call
        self.new_ids[call[name]] = accepted
        self.notes.append(TOOL_CALL_IDS)
        return {**call, name: accepted}

    def with_new_id(self, result: Json, name: str) -> Json:
        """A tool's result that follows its call's id."""
        if self.new_ids and result.get(name) in self.new_ids:
            self.notes.append(TOOL_CALL_IDS)
            return {**result, name: self.new_ids[result[name]]}
        return result


def accepted_id(call_id: str, rule: ToolIds | None, foreign: bool) -> str:
    """The id itself, or one that depends on nothing else, so that the provider's prompt cache holds between calls."""
    if foreign and _SIGNATURE_IN_ID in call_id:
        call_id = call_id.partition(_SIGNATURE_IN_ID)[0]
    if rule is None or rule.valid.fullmatch(call_id):
        return call_id
    digest = sha256(call_id.encode(errors="replace")).digest()
    return rule.prefix + "".join(_ALPHANUMERIC[byte % len(_ALPHANUMERIC)] for byte in digest[: rule.digits])


def without_blank_text(blocks: list[Json], notes: list[str]) -> list[Json]:
    """The blocks that are not blank text, or the same list if none is."""
    if not any(map(is_blank, blocks)):
        return blocks
    notes.append(EMPTY_BLOCKS)
    return [block for block in blocks if not is_blank(block)]


def is_blank(block: Json) -> bool:
    """Whether it is a text block with nothing but white space."""
    if block.get("type") != "text":
        return False
    text = block.get("text")
    if isinstance(text, Raw):
        return not _SURELY_NOT_SPACE.search(text, 0, 200) and bool(decode(text).isspace())
    return not text or bool(text.isspace())
