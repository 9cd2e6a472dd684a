"""What a request asks of a reply, and what the reply gave, in terms that are the same for every API."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

FREE_TEXT = object()  # in place of a schema: the tool takes any text
UNCHECKED = "unchecked_schema"  # the check that fails when the schema, not the reply, is at fault


class TextPattern(Struct, frozen=True):
    """In place of a schema: the tool takes a text that matches this regular expression from start to end."""

    regex: str


class ToolCall(Struct, gc=False):
    """A model's call of one tool."""

    name: str
    arguments: Any = ""  # JSON text as the model wrote it, or the value where the API parses it
    namespace: str = ""  # also a toolset, or an MCP server
    hosted: bool = False  # one of the provider's own tools, which the model cannot have made up


class Answer(Struct):
    """One choice of a reply."""

    text: str = ""
    calls: list[ToolCall] = []
    refused: bool = False
    truncated: bool = False


class Expectation(Struct, frozen=True, kw_only=True):
    """What a request asks of its reply."""

    # None if no such tool was offered. It is asked only about a call, so that twenty tools cost no more than one.
    schema_of: Callable[[ToolCall], Any]
    is_strict: Callable[[ToolCall], bool] = lambda call: False  # whether its provider was to enforce that schema
    has_strict_tool: Callable[[], bool] = lambda: False
    output: Any = None  # the schema that the text must fit
    strict_output: bool = False  # its provider was to enforce it
    must_call: bool = False
    allowed: frozenset[tuple[str, str]] | None = None  # (namespace, name), "" standing for any; None allows all
    single_call: bool = False

    @property
    def concerns_text(self) -> bool:
        """Whether a reply without a tool call could fail it."""
        return self.must_call or self.output is not None
