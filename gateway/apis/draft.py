"""The request that one attempt is about to send, while it is being changed to suit its model."""

from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from gateway.apis.body import Body
from gateway.core.constraints import UNCONSTRAINED, Constraints
from gateway.core.jsontext import Json
from gateway.core.model import Model
from gateway.core.request import RequestFeatures


class Destination(Struct, frozen=True, kw_only=True, gc=False):
    """The model that an attempt goes to, and the terms on which it goes."""

    model: Model
    features: RequestFeatures
    constraints: Constraints = UNCONSTRAINED
    default_effort: str | None = None  # the role's
    output_limit: int | None = None  # set by a budget
    read_tools: frozenset[str] | None = None  # the only tools that this model may be offered
    stores: bool = True  # a later call can continue from what this model answers
    own_from: int = 0  # the first turn that this model wrote itself; see `sessions/authorship.py`
    item_copies: dict[int, Json] | None = None  # by index: items to send in place of references to them
    input_tokens: int = 0  # as estimated for this model
    unsupported: tuple[str, ...] = ()  # hints that this model has said that it does not take
    translated: bool = False  # the caller wrote in another API
    cache_marks: bool = False  # the call is likely to be continued, so marks are to be added if the model needs them


class ReplyRules(Struct, frozen=True):
    """What the gateway must do to a reply, to keep a meaning that the request had to give up."""

    tool_names: dict[str, str] = {}  # the caller's, by those that the model was given
    stop: tuple[str, ...] = ()  # sequences at which to end its text
    echo: str = ""  # a prefill that a chat model repeats at the start of its answer
    must_call: frozenset[str] | None = None  # it fails unless it calls one of these tools, or if empty any


class BrokenRule(ValueError):
    """A reply cannot mean what this caller asked for, although its model is sound."""

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail


class Draft:
    """Changes to a body, and the notes that report them in `X-Gateway-Adjusted`. The body itself is left alone."""

    __slots__ = ("_changes", "notes", "original", "reply_rules")

    def __init__(self, body: Body, notes: list[str] | None = None) -> None:
        self.original = body
        self._changes: Json = {}
        self.notes = notes or []
        self.reply_rules: ReplyRules | None = None

    def __contains__(self, name: str) -> bool:
        if name in self._changes:
            return self._changes[name] is not UNSET
        return name in self.original.names

    def get(self, name: str) -> Any:
        """A field as it now stands, or None."""
        if name not in self._changes:
            return self.original.get(name) if name in self.original.names else None
        value = self._changes[name]
        return None if value is UNSET else value

    def peek(self, name: str) -> Any:
        """Like `get`, but to read and never to change."""
        return self.get(name) if name in self._changes else self.original.peek(name)

    @property
    def turns(self) -> Any:
        """The input as it now stands, to read and never to change. A long text in it is `Raw`."""
        name = self.original.api.input_field
        if name in self._changes:
            return self._changes[name]
        return self.original.input

    def set(self, name: str, value: Any, note: str = "") -> None:
        """Replaces a field, or removes it by UNSET."""
        self._changes[name] = value
        if note:
            self.notes.append(note)

    def remove(self, name: str, note: str = "") -> None:
        self.set(name, UNSET, note)

    def keep_meaning(self, **rules: Any) -> None:
        """Adds to the `ReplyRules`."""
        self.reply_rules = replace(self.reply_rules or ReplyRules(), **rules)

    def body(self) -> Body:
        """The body with every change made, which counts as being of the same size."""
        return self.original.edited(self._changes, size=self.original.size) if self._changes else self.original
