"""YAML text as a tree of text, lists and mappings that know their lines.

It is built from the parser's events, so that it is measured as it grows, with every alias counted in full.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from msgspec import Struct

from gateway.settings.problems import SettingsError, Where

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 64
MAX_VALUES = 1_000_000

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_CURLY_QUOTED = re.compile("[\u201c\u201e\u2018].*[\u201d\u201c\u2019]")
_HINTS = {
    rb"\t": "Indent with spaces, not tabs.",
    rb"```": "Remove the ``` lines.",
    rb'"[A-Za-z]:\\': "Put text with a backslash in single quotes.",
    rb"""[^"']\$\{""": 'Inside [ ] or { }, put "${NAME}" in quotes.',
    rb"\xc2\xa0": "Replace the no-break space with a plain one.",
}


class Node(Struct, gc=False):  # the collector's passes over a large tree would stall traffic
    value: "str | tuple[Node, ...] | dict[str, Node]"
    line: int  # of its name, if it has one
    quoted: bool = False

    @property
    def is_null(self) -> bool:
        return isinstance(self.value, str) and not self.quoted and self.value in _NULLS


NOTHING = Node("", 1)


@contextmanager
def reading(file: Path, advice: str = "") -> Iterator[bytes]:
    """Gives enough of the file for `parse` to judge it, and names it in any SettingsError."""
    try:
        try:
            with file.open("rb") as opened:
                text = opened.read(MAX_BYTES + 1)
        except OSError as error:
            raise SettingsError((), f"cannot be read: {error.strerror}{advice}") from None
        yield text
    except SettingsError as error:
        error.file = error.file or str(file)
        raise


def parse(text: bytes | str, *, last_wins: bool = False) -> Node:
    """A name that is set twice is an error, unless `last_wins`. No error quotes a value, which may be a key."""
    if len(text) > MAX_BYTES:
        raise SettingsError((), f"larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        return _Builder(text, last_wins).root()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise SettingsError((), f"not valid YAML: {error.problem}{_syntax_hint(text, line)}", line) from None
    except yaml.reader.ReaderError as error:
        raise SettingsError((), f"not UTF-8 text ({error.reason}). Save the file as UTF-8.") from None


class _Builder:
    def __init__(self, text: bytes | str, last_wins: bool) -> None:
        self._events: Iterator[yaml.Event] = yaml.parse(text, yaml.CBaseLoader)
        self._last_wins = last_wins
        self._values = self._characters = self._depth = 0  # so far
        self._anchors: dict[str | None, tuple[Node, int, int, int]] = {}  # with what it adds to those three

    def root(self) -> Node:
        root = NOTHING
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and not (node := self._node(event, ())).is_null:
                if root is not NOTHING:
                    raise SettingsError((), "a second document starts here. Remove the `---` before it.", node.line)
                root = node
        return root

    def _node(self, event: yaml.NodeEvent, path: Where) -> Node:
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise SettingsError(path, "`*` names no anchor above it. Put text that starts so in quotes.", line)
            node, values, characters, depth = self._anchors[event.anchor]
            self._count(values, characters, len(path) + depth, path, line)
            return Node(node.value, line, node.quoted)
        if not (getattr(event, "tag", None) or "tag:").startswith("tag:"):
            raise SettingsError(path, "`!` starts a tag, and none is known. Put text that starts so in quotes.", line)
        values, characters, depth, self._depth = self._values, self._characters, self._depth, 0
        if isinstance(event, yaml.ScalarEvent):
            self._count(1, len(event.value), len(path), path, line)
            node = Node(event.value, line, bool(event.style))
            if not event.style and _CURLY_QUOTED.fullmatch(event.value):
                raise SettingsError(path, "is in curly quotes, as a word processor writes them. Use plain ones.", line)
        else:
            self._count(1, 0, len(path), path, line)
            node = Node(self._pairs(path) if isinstance(event, yaml.MappingStartEvent) else self._items(path), line)
        if event.anchor:
            added = self._values - values, self._characters - characters, self._depth - len(path)
            self._anchors[event.anchor] = (node, *added)
        self._depth = max(depth, self._depth)
        return node

    def _count(self, values: int, characters: int, depth: int, path: Where, line: int) -> None:
        self._values += values
        self._characters += characters
        self._depth = max(depth, self._depth)
        if depth > MAX_DEPTH:
            raise SettingsError(path[:4], f"exceeds the nesting depth of {MAX_DEPTH}", line)
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limits = f"{MAX_VALUES:,} values or {MAX_BYTES >> 20} MiB"
            raise SettingsError(path[:4], f"is past the limit of {limits}, with aliases counted in full", line)

    def _inside(self) -> Iterator[yaml.NodeEvent]:
        """The event that starts each member of the list or mapping that has just started."""
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield event

    def _items(self, path: Where) -> tuple[Node, ...]:
        return tuple(self._node(event, (*path, index)) for index, event in enumerate(self._inside()))

    def _pairs(self, path: Where) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        pairs: dict[str, Node] = {}
        for event in (inside := self._inside()):
            key = self._node(event, (*path, "?"))
            if not isinstance(key.value, str):
                raise SettingsError(path, "a name must be plain text", key.line)
            if key.value.startswith("\N{NO-BREAK SPACE}"):  # as text copied from a web page has
                raise SettingsError(path, "is indented with no-break spaces. Use plain ones.", key.line)
            name = key.value.strip()
            if name in pairs and not self._last_wins:
                raise SettingsError((*path, name), "duplicate key: it is set twice", key.line)
            item = self._node(next(inside), (*path, name))
            item.line = key.line
            if name != "<<":
                pairs[name] = item
                continue
            for source in item.value if isinstance(item.value, tuple) else [item]:
                if not isinstance(source.value, dict):
                    raise SettingsError(path, "`<<` merges mappings of `name: value` pairs", key.line)
                merged.update({name: each for name, each in source.value.items() if name not in merged})
        return merged | pairs if merged else pairs


def _syntax_hint(text: bytes | str, line: int | None) -> str:
    lines = (text if isinstance(text, bytes) else text.encode()).splitlines()
    near = lines[max(line - 2, 0) : line] if line else []  # the parser may stumble a line late
    return next((f". {hint}" for each in near[::-1] for sign, hint in _HINTS.items() if re.search(sign, each)), "")
