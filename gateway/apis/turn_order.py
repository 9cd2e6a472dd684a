"""`TurnOrder`: puts a history's turns in an order, and in roles, that a model accepts.

No text is lost. What becomes of a turn does not depend on later answers, so a conversation's next request begins with
this one, and the provider's prompt cache holds. The rules are written here once, and each API's subclass says how its
turns are read and made.
"""

from abc import ABC, abstractmethod
from collections import Counter
from itertools import groupby
from typing import ClassVar

from gateway.apis import content
from gateway.core.history_profile import HistoryProfile
from gateway.core.jsontext import Json

SYSTEM_JOINED = "system_joined"
SYSTEM_AS_USER = "system_as_user"
SYSTEM_MOVED = "system_moved"
TURNS_JOINED = "turns_joined"
TURNS_FILLED = "turns_filled"
TURNS_MOVED = "turns_moved"
RESULTS_FILLED = "tool_results_filled"
RESULTS_AS_USER = "tool_results_as_user"

FILLER = "."  # the whole of a turn that is there only because the model needs one
NO_RESULT = "No result was recorded for this call."


class TurnOrder(ABC):
    """Arranges one history. It changes no turn in place, and adds a note for every change."""

    text_type: ClassVar[str] = "text"

    def __init__(self, profile: HistoryProfile, notes: list[str], *, continues: bool) -> None:
        """`continues` says that the provider holds earlier turns, which may have the call for a result."""
        self.profile = profile
        self.notes = notes
        self.continues = continues

    # How an API's turns are read and made.

    @abstractmethod
    def role(self, turn: Json) -> str:
        """`system`, `user`, `assistant`, or `tool` for one tool's result. Any other word leaves the turn alone."""

    @abstractmethod
    def call_ids(self, turn: Json) -> list[str]:
        """The ids of the calls in an assistant's turn that the caller must answer."""

    @abstractmethod
    def result_id(self, result: Json) -> str:
        """The id of the call that a result answers."""

    @abstractmethod
    def missing_result(self, call_id: str) -> Json:
        """A result which says that there is none."""

    @abstractmethod
    def as_one_answer(self, turns: list[Json]) -> list[Json]:
        """Neighbouring assistant turns, the first with a call, in a form that their results can follow."""

    def as_user(self, turn: Json) -> Json:
        """A user's turn with the content of a system turn or of a result."""
        return {"role": "user", "content": turn.get("content") or FILLER}

    def joined(self, turns: list[Json]) -> Json:
        """Neighbouring turns of one role as one."""
        return {**turns[0], "content": content.joined([turn.get("content") for turn in turns], self.text_type)}

    def can_join(self, turn: Json) -> bool:
        return self.role(turn) in ("user", "assistant")

    def takes_system(self, before: Json, run: list[Json], after: Json | None) -> bool:
        """Whether a run of system turns may stand between these two, in mid-history."""
        return self.profile.later_system and self.profile.system_role

    # The rules.

    def arranged(self, turns: list[Json]) -> list[Json]:
        """The history as the model takes it. With no new `notes`, the one given will do."""
        noted = len(self.notes)
        if self.profile.paired_calls:
            turns = self.paired(turns)
        leading = next((index for index, turn in enumerate(turns) if self.role(turn) != "system"), len(turns))
        system, turns = turns[:leading], self._with_later_system(turns[leading:])
        system, turns = self._with_user(system, turns)
        if len(system) > 1 and self.profile.several_system is False:
            system = [self.joined(system)]
            self.notes.append(SYSTEM_JOINED)
        # A history that has been changed anyway may as well take the form that is surely accepted.
        in_doubt = self.profile.answer_after_results is None and len(self.notes) != noted
        if self.profile.answer_after_results or in_doubt:
            turns = self._with_answers_after_results(turns)
        if self.profile.alternating:
            turns = self._alternating(turns)
        return system + turns

    def paired(self, turns: list[Json]) -> list[Json]:
        """The history with every call's result straight after it."""
        arranged: list[Json] = []
        index = 0
        while index < len(turns):
            turn = turns[index]
            role = self.role(turn)
            if role == "assistant" and self.call_ids(turn):
                index = self._add_round(turns, index, arranged)
                continue
            arranged.append(self.without_call(turn) if role == "tool" else turn)
            index += 1
        return arranged

    def without_call(self, result: Json) -> Json:
        """What becomes of a result whose call is not there."""
        if self.continues:
            return result
        self.notes.append(RESULTS_AS_USER)
        return self.as_user(result)

    def _add_round(self, turns: list[Json], index: int, arranged: list[Json]) -> int:
        """Adds the answer at `index`, its calls' results, and then all that came between. Returns the next index."""
        answer: list[Json] = []
        between: list[Json] = []
        while index < len(turns) and (role := self.role(turns[index])) in ("assistant", "system"):
            if role == "assistant" and between:
                self.notes.append(TURNS_MOVED)
            (answer if role == "assistant" else between).append(turns[index])
            index += 1
        arranged += self.as_one_answer(answer) if len(answer) > 1 else answer
        waiting = Counter(call_id for turn in answer for call_id in self.call_ids(turn))
        index = self._add_results(turns, index, waiting, arranged, between)
        for call_id in waiting.elements():
            arranged.append(self.missing_result(call_id))
            self.notes.append(RESULTS_FILLED)
        arranged += between
        return index

    def _add_results(
        self, turns: list[Json], index: int, waiting: Counter[str], arranged: list[Json], between: list[Json]
    ) -> int:
        """Adds the results that come before the next answer, and sets the other turns aside."""
        while index < len(turns) and (role := self.role(turn := turns[index])) != "assistant":
            if role != "tool":
                between.append(turn)
            elif waiting[self.result_id(turn)] > 0:
                waiting[self.result_id(turn)] -= 1
                arranged.append(turn)
                if between:
                    self.notes.append(TURNS_MOVED)
            else:
                between.append(self.without_call(turn))
            index += 1
        return index

    def _with_later_system(self, turns: list[Json]) -> list[Json]:
        """Turns that do not open with the system's, with each system turn that may not stay as the user's."""
        arranged: list[Json] = []
        for is_system, group in groupby(turns, lambda turn: self.role(turn) == "system"):
            run = list(group)
            end = len(arranged) + len(run)
            if is_system and not self.takes_system(arranged[-1], run, turns[end] if end < len(turns) else None):
                run = list(map(self.as_user, run))
                self.notes.append(SYSTEM_AS_USER)
            arranged += run
        return arranged

    def _with_user(self, system: list[Json], turns: list[Json]) -> tuple[list[Json], list[Json]]:
        """The leading system turns and the rest, with a user's turn where the model needs one."""
        profile = self.profile
        if system and not profile.system_role:
            self.notes.append(SYSTEM_AS_USER)
            return [], [*map(self.as_user, system), *turns]
        if self.continues or not (profile.needs_user or profile.user_first):
            return system, turns
        if system and not turns:
            self.notes.append(SYSTEM_AS_USER)
            return system[:-1], [self.as_user(system[-1])]
        if turns and "user" not in map(self.role, turns[:1] if profile.user_first else turns):
            self.notes.append(TURNS_FILLED)
            return system, [{"role": "user", "content": FILLER}, *turns]
        return system, turns

    def _with_answers_after_results(self, turns: list[Json]) -> list[Json]:
        arranged: list[Json] = []
        for turn in turns:
            if arranged and self.role(turn) == "user" and self.role(arranged[-1]) == "tool":
                arranged.append({"role": "assistant", "content": FILLER})
                self.notes.append(TURNS_FILLED)
            arranged.append(turn)
        return arranged

    def _alternating(self, turns: list[Json]) -> list[Json]:
        arranged: list[Json] = []
        for role, group in groupby(turns, lambda turn: self.can_join(turn) and self.role(turn)):
            run = list(group)
            if role and len(run) > 1:
                run = [self.joined(run)]
                self.notes.append(TURNS_JOINED)
            arranged += run
        return arranged
