"""The list of turns in a body, read only as far as it is needed."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from gateway.apis import limits
from gateway.apis.shapes import as_list, as_objects, member
from gateway.apis.splitting import LIST, STRING, split_in_steps, split_list
from gateway.core.jsontext import decode
from gateway.core.offload import LARGE

T = TypeVar("T")

LONG_TEXT = 200  # bytes

_TEXT_MEMBERS = frozenset({"content", "output", "parts", "text"})
_PLAIN_MEMBERS = frozenset({"role", "name", "tool_call_id", "tool_calls"})  # and `content`, if that is a text
_TURN_DEPTH = 3  # the body is level 1, and its list of turns level 2
_DEEPEST_PARTS = 7  # those in a tool's result. Each list of parts is another pass over the same bytes
_TOO_SHORT_TO_NEST = 2 * (limits.MAX_DEPTH - _TURN_DEPTH)  # bytes
_UNPARSED = object()


class _Result(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    name: str = ""
    id: str = ""
    response: Raw = Raw()


class _PlainPart(msgspec.Struct, forbid_unknown_fields=True, gc=False, rename="camel"):
    """One of Gemini's parts that has only a text, or a function's result without files."""

    text: Raw = Raw()
    function_response: _Result | None = None


_check_plain_parts = msgspec.json.Decoder(list[_PlainPart]).decode


class Turns:
    """Every turn of a conversation, or every input of a batch. A long text in one is `Raw`, at any size of body.

    Most turns are *plain*: a role with a text, some tool calls or their results. They say nothing about where a call
    may go, so they are parsed only when someone reads them. All others are parsed at once, and checked against the
    limits.
    """

    __slots__ = ("_added_tools", "_first_new", "_new", "_split", "_turns", "count", "known", "memo", "structured")

    def __init__(self, turns: list[Any], *, split: bool, known: Sequence["Turns"] = ()) -> None:
        """`turns` are plain values, or with `split` a SplitList. The first of them may be `known` already."""
        self.count = len(turns)
        self.structured = turns  # all that are not plain, and perhaps more
        self._added_tools: list[Any] | None = None
        self._turns = turns
        self._split = turns if split else None  # until every turn has been parsed
        self.known = known  # the runs that it opens with, which earlier calls have read; see `resent.py`
        self._first_new = 0  # the turn after those
        self._new = turns  # the structured ones from there on
        self.memo: dict[Hashable, Any] = {}  # what has been worked out from these turns, if they are such a run
        if split:
            self._turns = []
            self.structured = []
            self._new = []
            for earlier in known:
                self._turns += earlier._turns
                self.structured += earlier.structured
            self._first_new = len(self._turns)
            for turn in turns[self._first_new :]:
                if _is_plain(turn):
                    self._turns.append(_UNPARSED)
                else:
                    self._turns.append(_parse_part(turn, _TURN_DEPTH))
                    self._new.append(self._turns[-1])
            self.structured += self._new
        elif known:
            self._first_new = sum([earlier.count for earlier in known])
            self._new = turns[self._first_new :]

    def __getitem__(self, index: int) -> Any:
        if self._turns[index] is _UNPARSED:
            self._parse((index,))
        return self._turns[index]

    def as_list(self) -> list[Any]:
        """All of them, to read and never to change."""
        if self._split is not None and len(self.structured) < self.count:
            self._turns[: self._first_new] = chain.from_iterable(map(Turns.as_list, self.known))
            self._parse(range(self._first_new, self.count))
        self._split = None
        return self._turns

    @property
    def so_far(self) -> list[Any]:
        """All of them, but with a placeholder for each that nobody has read."""
        return self._turns

    def parse_all_but_light(self) -> int:
        """Parses the turns that may take any amount of memory. Returns the bytes that are left to parse."""
        unparsed_bytes = 0
        for index, turn in enumerate(self._split or ()):
            if self._turns[index] is not _UNPARSED:
                continue
            if "parts" in turn:
                self._parse((index,))
            else:  # anything longer is a text, and stays as it is
                unparsed_bytes += sum([size for size in map(len, turn.values()) if size <= _TOO_SHORT_TO_NEST])
        return unparsed_bytes

    def summaries(self, summarise: Callable[..., T], *arguments: Hashable) -> Iterator[T]:
        """What a function makes of the structured turns, a run of them at a time and in order.

        It must go by its arguments alone. For turns that were known it is worked out once, so calls share the result.
        """
        key = (summarise, arguments)
        for earlier in self.known:
            if earlier.structured:
                if key not in earlier.memo:
                    earlier.memo[key] = summarise(earlier.structured, *arguments)
                yield earlier.memo[key]
        if self._new:
            yield summarise(self._new, *arguments)

    def readings(self, read: Callable[[list[Any]], T]) -> Iterator[T]:
        """Like `summaries`, but of every turn."""
        for earlier in self.known:
            if read not in earlier.memo:
                earlier.memo[read] = read(earlier.as_list())
            yield earlier.memo[read]
        yield read(self.as_list()[self._first_new :])

    def added_tools(self) -> list[Any]:
        """The tools that they add to the request's own: in Responses' items, and in Messages' system turns."""
        if self._added_tools is None:
            self._added_tools = [tool for tools in self.summaries(_tools_added_by) for tool in tools]
        return self._added_tools

    def _parse(self, indexes: Iterable[int]) -> None:
        split = self._split or []  # another thread may be reading these too, and get to the end first
        try:
            for index in indexes:
                if self._turns[index] is _UNPARSED:
                    self._turns[index] = _parse_part(split[index], _TURN_DEPTH)
        except msgspec.DecodeError as error:  # a number out of range, which is all that splitting lets through
            raise limits.malformed(error) from None


def _tools_added_by(turns: list[Any]) -> list[Any]:
    tools = []
    for turn in as_objects(turns):
        if "tools" in turn:
            tools += as_list(turn["tools"])
        elif turn.get("role") == "system":
            tools += [member(block, "tool", "definition") for block in as_list(turn.get("content"))]
    return tools


def _is_plain(turn: Any) -> bool:
    if type(turn) is not dict:
        return False
    for name, written in turn.items():
        if name == "content":
            if memoryview(written)[0] in b"[{":
                return False
        elif name == "parts":
            try:
                _check_plain_parts(written)
            except (msgspec.DecodeError, RecursionError):
                return False
        elif name not in _PLAIN_MEMBERS or len(written) > _TOO_SHORT_TO_NEST:
            return False
    return True


def _parse_part(part: Any, depth: int) -> Any:
    """Parses the members of a turn, or of a part of one, but for the long texts."""
    if type(part) is not dict:
        if type(part) is list:
            limits.check_value(part, depth)
        return part
    members = {}
    for name, written in part.items():
        if len(written) <= LONG_TEXT:  # and so too short to pass a limit
            members[name] = decode(written)
        elif name in _TEXT_MEMBERS and memoryview(written)[0] == STRING:
            members[name] = written
        else:
            members[name] = _parse_long_member(name, written, depth + 1)
    if len(members) > limits.MAX_KEYS:
        raise limits.too_many_keys()
    return members


def _parse_long_member(name: str, written: Raw, depth: int) -> Any:
    if name in _TEXT_MEMBERS and depth < _DEEPEST_PARTS and memoryview(written)[0] == LIST:
        parts = split_in_steps(written) if len(written) > LARGE else split_list(written)
        return [_parse_part(part, depth + 1) for part in parts]
    value = decode(written)
    limits.check_value(value, depth)
    return value
