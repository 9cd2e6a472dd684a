"""The notes which say that a model was left to enforce less of a schema than its caller wrote.

The caller counts on the whole schema, so the gateway then enforces it: see `filters/contracts/filter.py`.
"""

from collections.abc import Iterable

STRICT = "strict"  # translation, or litellm, had no way to say it
STRICT_DROPPED = "strict_dropped"
SCHEMA_MERGED = "schema_merged"
SCHEMA_CONSTRAINTS = "schema_constraints"
SCHEMA_AS_TOOL = "schema_as_tool"
TOOL_GRAMMAR = "tool_grammar"
LOST_KEYWORD = "schema."  # opens the note of each constraint that litellm has left out


def loosens_tools(notes: Iterable[str]) -> bool:
    """Whether a strict tool, if the request has one, may be called outside its schema."""
    return _has_any(notes, (STRICT, STRICT_DROPPED, SCHEMA_CONSTRAINTS, SCHEMA_MERGED, TOOL_GRAMMAR))


def loosens_output(notes: Iterable[str], *, strict: bool) -> bool:
    """Whether the answer may be outside its schema. One that has lost constraints counts, `strict` or not."""
    of_strict = (STRICT, STRICT_DROPPED, SCHEMA_AS_TOOL) if strict else ()
    return _has_any(notes, (SCHEMA_CONSTRAINTS, *of_strict))


def _has_any(notes: Iterable[str], wanted: tuple[str, ...]) -> bool:
    return any(note in wanted or note.startswith(LOST_KEYWORD) for note in notes)
