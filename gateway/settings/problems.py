"""What is wrong with some settings, and where."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

Where = tuple[str | int, ...]

_LONGEST = 1000  # characters of each part of a message
_MOST_COMPARED = 1000  # names, in search of the nearest


class SettingsError(Exception):
    def __init__(self, path: Where, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.path = path
        self.problem = problem
        self.line = line
        self.file = ""

    def __str__(self) -> str:
        place = ", ".join(filter(None, (self.file, f"line {self.line}" if self.line else "")))
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path).removeprefix(".")
        return ": ".join(part[:_LONGEST] for part in (place, path, self.problem) if part)


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    name, names = name[:200], {candidate.lower(): candidate for candidate in islice(known, _MOST_COMPARED)}
    if nearest := get_close_matches(name.lower(), names, n=1, cutoff=0.55):
        return f"unknown {kind} {name!r}. Did you mean {names[nearest[0]]!r}?"
    listed = ", ".join(sorted(names.values())[:40])
    return f"unknown {kind} {name!r}. " + (f"Valid names: {listed}." if listed else "None is defined.")
