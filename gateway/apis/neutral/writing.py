"""What the writers of requests share."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Raw, Struct

from gateway.apis.content import CACHE_CONTROL
from gateway.apis.neutral.notes import note_names
from gateway.apis.neutral.reply import is_object
from gateway.apis.neutral.request import Call, Request
from gateway.apis.turns import Turns
from gateway.core.jsontext import Json
from gateway.core.model import Model
from gateway.core.surrogates import with_escapes_masked

NO_PARAMETERS = {"type": "object", "properties": {}}


class Writing(Struct):
    """One request being written: whom it is for, and what the reply will have to make good."""

    model: Model
    notes: list[str]
    masked: bool = False  # as the body is; see `core/surrogates.py`
    tools: Raw | None = None  # already in the provider's API
    known: Sequence[Turns] = ()  # the runs that its turns open with, which earlier calls have written
    stop: tuple[str, ...] = ()  # sequences that the API has no place for
    schema_tool: str = ""  # the tool that stands for the output format
    wrapped: bool = False  # that tool's input has the answer as its one member

    def drop_mark(self, holder: Any) -> None:
        """Reports the cache mark of a part or a tool, for an API that has none."""
        if holder.cache:
            self.notes.append(CACHE_CONTROL)

    def input_of(self, call: Call) -> Any:
        """A call's arguments as an object, whose members stay as they were written."""
        if not isinstance(call.arguments, str):
            return call.arguments
        text = call.arguments or "{}"
        if not is_object(text):  # an earlier model's mistake, which must not end the conversation
            self.notes.append("malformed_arguments")
            return {}
        return Raw(with_escapes_masked(text) if self.masked else text)

    def carry_hints(self, request: Request, fields: Json, carried: Iterable[str]) -> None:
        """Copies the hints that the API has under the same names, and reports the rest."""
        if not request.hints:
            return
        for name in carried:
            if name in request.hints:
                fields[name] = request.hints.pop(name)
        note_names(request.hints, self.notes)


def marked(block: Json, holder: Any) -> Json:
    """A block or tool, with the cache mark of the part or tool that it was made from."""
    if holder.cache:
        block[CACHE_CONTROL] = holder.cache
    return block
