"""A LiteLLM file, read so that whatever the import does not take is left over to be listed.

Any value in it may be a key, so messages give a setting's place and never its value.
"""

import math
import os
import re
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gateway.settings.document import BOOLEANS
from gateway.settings.nodes import Node, parse, reading
from gateway.settings.problems import SettingsError

FROM_ENVIRONMENT = "os.environ/"
_LEADING_NAME = re.compile(r"[\w-]*")  # `{api_key:sk-1}`, with no space, is all one name to YAML


class Part:
    """One mapping of the file."""

    def __init__(self, source: "Source", path: str, values: Any) -> None:
        if not isinstance(values, dict | None):
            raise SettingsError((path,), "expected a mapping of `name: value` pairs")
        self.source, self.path = source, path
        self.values = {name: value for name, value in (values or {}).items() if value not in (None, "")}
        self._children: list[Part] = []

    def at(self, name: str) -> str:
        return f"{self.path}.{name}".removeprefix(".")

    def take(self, name: str) -> Any:
        return self.values.pop(name, None)

    def text(self, name: str) -> str:
        """Text that the import has to understand, so that a variable is read now."""
        return self.source.resolve(self.take(name))

    def number(self, name: str) -> float | None:
        """Anything but a number of zero or more stays, and so is listed."""
        with suppress(ValueError):
            if 0 <= (number := float(self.source.resolve(self.values.get(name)))) < math.inf:
                self.take(name)
                return number
        return None

    def items(self, name: str) -> list[Any]:
        items = self.take(name) or []
        if not isinstance(items, list):
            raise SettingsError((self.at(name),), "expected a list")
        return items

    def part(self, name: str) -> "Part":
        return self._child(self.at(name), self.take(name))

    def parts(self, name: str) -> list["Part"]:
        return [self._child(f"{self.at(name)}[{index}]", item) for index, item in enumerate(self.items(name))]

    def _child(self, path: str, values: Any) -> "Part":
        self._children.append(child := Part(self.source, path, values))
        return child

    def discard(self) -> None:
        self.values, self._children = {}, []

    def leftovers(self) -> Iterator[str]:
        for name in self.values:
            yield self.at(_LEADING_NAME.findall(name)[0])
        for child in self._children:
            yield from child.leftovers()


class Source:
    def __init__(self, file: Path) -> None:
        self.root = Part(self, "", _with_includes(file))
        self.variables: dict[str, str] = {}  # that the settings name, each with where its value is to be found
        self.changed: list[str] = []
        self.dropped: list[str] = []
        self._own_environment = self.root.part("environment_variables")
        self._environment = {**os.environ, **self._own_environment.values}
        self._secrets: dict[str, str] = {}
        self._numbering = Numbering("_")

    def resolve(self, value: Any) -> str:
        """Empty for an unset variable, and for anything but a single value."""
        name = variable_in(value)
        value = self._environment.get(name) if name else value
        return value.strip() if isinstance(value, str) else ""

    def is_set(self, name: str) -> bool:
        return bool(self._environment.get(name))

    def variable(self, name: str) -> str:
        in_file = self._own_environment.take(name) is not None
        self.variables.setdefault(name, f"the value of environment_variables.{name}" if in_file else "as for LiteLLM")
        return f"${{{name}}}"

    def public(self, value: Any) -> str:
        name = variable_in(value)
        return self.variable(name) if name else str(value).replace("${", "$${")

    def secret(self, value: Any, place: str, purpose: str) -> str:
        """A secret that is written in the file gets a new variable, with a name that nothing else has."""
        if name := variable_in(value):
            return self.variable(name)
        if str(value) not in self._secrets:
            wanted = "IMPORTED_" + re.sub(r"[^A-Z0-9]+", "_", purpose.upper())
            name = self._secrets[str(value)] = self._numbering.unused(wanted, self.variables)
            self.variables[name] = f"the value of {place}"
        return f"${{{self._secrets[str(value)]}}}"


def variable_in(value: Any) -> str:
    named = isinstance(value, str) and value.startswith(FROM_ENVIRONMENT)
    return str(value).removeprefix(FROM_ENVIRONMENT).strip() if named else ""


class Numbering:
    """Gives `name`, then `name-2` and so on."""

    def __init__(self, joint: str) -> None:
        self._joint, self._last = joint, Counter[str]()

    def unused(self, wanted: str, taken: Container[str]) -> str:
        name = wanted
        while name in taken:
            self._last[wanted] += 1
            name = f"{wanted}{self._joint}{self._last[wanted] + 1}"
        return name


def _with_includes(file: Path) -> dict[str, Any]:
    """As in LiteLLM, an included list extends its namesake and any other value replaces it."""
    merged: dict[str, Any] = {}
    files = [file]
    for each in files:
        values = _read(each)
        included = values.pop("include", None) or []
        for name in included if isinstance(included, list) else [included]:
            beside = each.parent / str(name)
            found = beside if beside.exists() else file.parent / str(name)
            if found.resolve() not in map(Path.resolve, files):
                files.append(found)
        for name, value in values.items():
            both_lists = isinstance(value, list) and isinstance(merged.get(name), list)
            merged[name] = merged[name] + value if both_lists else value
    return merged


def _read(file: Path) -> dict[str, Any]:
    with reading(file) as text:
        values = _plain(parse(text, last_wins=True)) or {}
        if not isinstance(values, dict):
            raise SettingsError((), "expected a LiteLLM proxy file, with a `model_list`")
        return values


def _plain(node: Node) -> Any:
    """Numbers stay text, so that a model called 4.10 keeps its name."""
    if isinstance(node.value, dict):
        return {name: _plain(each) for name, each in node.value.items()}
    if isinstance(node.value, tuple):
        return list(map(_plain, node.value))
    return None if node.is_null else node.value if node.quoted else BOOLEANS.get(node.value.lower(), node.value)
