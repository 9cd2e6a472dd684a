"""The tools that a request offers.

An agent sends the same list with every call, so each is checked and summed up once. A long one is also recognised in a
body's bytes, and then is not even split.
"""

from collections.abc import Callable, Hashable
from functools import cached_property
from threading import Lock
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from gateway.apis import limits, values
from gateway.apis.splitting import SplitList, split_elements, split_list
from gateway.core.jsontext import decode, dumps
from gateway.core.shares import FairDict, current_tenant

T = TypeVar("T")

TOOL_FIELDS = ("tools", "functions")
CALLERS_OWN = (None, "function", "custom")  # the types of tool that a caller names and runs
MAX_CACHED_BYTES = 128 * 1024
WORTH_FINDING = 4096  # bytes of a body

_FIELD = b'"tools":'
_OPENING = 64  # bytes of a list, spaces aside, by which it is looked up
_MOST_ALIKE = 32  # lists with one opening
_MOST_PLACES = 8  # in a body that look like the field, since a tool may have `tools` of its own


class Tools(Struct, frozen=True, dict=True):
    """What routing needs of a list of tools. Calls share one, so it hands out only copies."""

    written: Raw
    names: tuple[str, ...]
    digest: str

    def named(self, name: str) -> list[Any]:
        """Copies of the tools that have this name, without parsing the rest."""
        return list(map(decode, self._written_by_name.get(name, ())))

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` makes of these tools, worked out once for each key. Calls share it, and must not change it."""
        if key not in self._memo:
            self._memo[key] = compute()
        result: T = self._memo[key]
        return result

    @cached_property
    def split(self) -> SplitList:
        """The list as a body is split. Calls share it, and must not change it."""
        return split_list(self.written)

    @cached_property
    def spaced(self) -> bytes | None:
        """The list as Python's `json` writes it by default, if it came that way."""
        spaced = msgspec.json.format(self.written, indent=0)
        return spaced if dumps(split_list(spaced)) == bytes(self.written) else None

    @cached_property
    def _memo(self) -> dict[Hashable, Any]:
        return {}

    @cached_property
    def _written_by_name(self) -> dict[str, list[Raw]]:
        by_name: dict[str, list[Raw]] = {}
        for name, tool in zip(self.names, split_elements(self.written), strict=True):
            by_name.setdefault(name, []).append(tool)
        return by_name


# By tenant and opening, newest first. A serving process sets the bound.
tool_lists: FairDict[tuple[str, bytes], tuple[Tools, ...]] = FairDict(256)
_adding = Lock()  # large bodies are read in threads


def read_tools(tools: list[Any]) -> Tools:
    """Checks and sums up a request's tools."""
    written = dumps(tools)
    if len(written) > MAX_CACHED_BYTES:
        return _summary(written, values.parsed(tools))
    key = _key(written, 0)
    alike = tool_lists.get(key) or ()
    for known in alike:
        if len(known.written) == len(written) and written.startswith(known.written):
            return known
    summary = _summary(written, decode(written))
    alike = (summary, *alike)[: min(_MOST_ALIKE, tool_lists.bound)]
    with _adding:
        tool_lists.put(current_tenant.get(), key, alike, len(alike))
    return summary


def find_tools(text: bytes) -> tuple[Tools, int, int] | None:
    """A known list that follows `"tools":` somewhere in a body, with where it starts and ends. It may be nested."""
    at = len(text)
    for _ in range(_MOST_PLACES):
        at = text.rfind(_FIELD, 0, at)  # clients write it late, and this is the quicker way to search
        if at < 0:
            break
        start = at + len(_FIELD)
        is_spaced = text.startswith(b" ", start)
        start += is_spaced
        for known in tool_lists.get(_key(text, start)) or ():
            written = known.spaced if is_spaced else known.written
            if written is not None and text.startswith(written, start):
                return known, start, start + len(written)
    return None


def _key(text: bytes, start: int) -> tuple[str, bytes]:
    """What a list that starts here is kept under. With no tenant in it, timing could show what tools another has."""
    return current_tenant.get(), text[start : start + 2 * _OPENING].replace(b" ", b"")[:_OPENING]


def _summary(written: bytes, tools: list[Any]) -> Tools:
    limits.check_value(tools)
    return Tools(Raw(written), tuple(map(tool_name, tools)), values.digest(tools))


def tool_name(tool: Any) -> str:
    """The name of a tool in any API's shape. A hosted tool goes by its type."""
    try:
        definition = tool.get("function") or tool.get("custom") or tool
        name = definition.get("name") or tool.get("type")
    except AttributeError:
        return ""
    return name if type(name) is str else ""
