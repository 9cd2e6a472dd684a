"""A conversation's request, as every API's reader gives it and every API's writer takes it."""

from base64 import b64decode
from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Raw, Struct

from gateway.apis.content import CACHE_CONTROL
from gateway.core.jsontext import Json, dumps

Words = str | Raw  # a long text stays the JSON string that the caller wrote
Role = Literal["system", "developer", "user", "assistant"]
CacheMark = Json | None  # Anthropic's `cache_control`


_PLAIN_TEXT = "data:text/plain;base64,"
_PDF = "data:application/pdf"


class Text(Struct, gc=False):
    text: Words
    cache: CacheMark = None


class Image(Struct, gc=False):
    url: str  # an address, or a data URL
    detail: str | None = None
    cache: CacheMark = None


class File(Struct, gc=False):
    url: str  # a data URL
    name: str | None = None
    cache: CacheMark = None


class Reasoning(Struct, gc=False):
    """What a model thought. `seals.py` says what a seal is."""

    text: Words = ""
    seal: str = ""
    redacted: bool = False  # there is nothing but the seal


class Call(Struct, gc=False):
    """A model's call of a tool."""

    id: str
    name: str
    arguments: str | Json  # JSON text, or the object itself, as the caller's API has it
    cache: CacheMark = None

    def arguments_text(self) -> str:
        if isinstance(self.arguments, str):
            return self.arguments or "{}"
        return dumps(self.arguments).decode()


Content = Text | Image | File


class Result(Struct, gc=False):
    """What a tool returned."""

    call_id: str
    content: list[Content]
    is_error: bool = False
    cache: CacheMark = None


Part = Content | Reasoning | Call | Result


class Turn(Struct, gc=False):
    """One side's turn. The results of tools are the user's."""

    role: Role
    parts: list[Any]  # of Part


class Origin(Struct, frozen=True):
    """What a caller's tool really is, where it had to become a plain function."""

    kind: Literal["function", "custom", "tool_search"]
    name: str
    namespace: str = ""


class Tool(Struct, gc=False):
    """A function that the model may call."""

    name: str
    description: str | None = None
    schema: Json | None = None
    strict: bool = False
    cache: CacheMark = None
    origin: Origin | None = None


class OutputFormat(Struct, gc=False):
    """A demand for JSON."""

    schema: Json | None = None  # None for any object
    name: str = "output"
    description: str | None = None
    strict: bool = False


class Request(Struct, gc=False):
    """All of a request but its list of tools, which is translated apart so that the result can be remembered."""

    turns: list[Turn]
    loaded_tools: list[Json] | None = None  # that the turns add, in the caller's API
    tool_choice: Literal["auto", "none", "required"] | None = None
    forced_tool: str | None = None
    parallel_calls: bool | None = None
    output: OutputFormat | None = None
    max_output: int | None = None
    effort: str | None = None
    stop: list[str] | None = None
    hints: Json | None = None  # by chat's names. A writer takes those that it has a place for
    known: Sequence[tuple[int, dict[Any, Any]]] = ()  # each run of turns that has come before: its end, and its memo


def media(url: str, *, detail: str | None = None, name: str | None = None, is_file: bool = False) -> Content:
    """The part for a URL. Clients send documents as images too, and plain text needs no file."""
    if url.startswith(_PLAIN_TEXT):
        return Text(b64decode(url.removeprefix(_PLAIN_TEXT)).decode(errors="replace"))
    if is_file or url.startswith(_PDF):
        return File(url, name)
    return Image(url, detail)


def inline_data(url: str) -> tuple[str, str] | None:
    """The media type and the base64 of a data URL, or None for an address."""
    if not url.startswith("data:"):
        return None
    head, _, data = url.partition(",")
    return head.removeprefix("data:").partition(";")[0], data


def read_parts(content: list[Json], read_part: Callable[[Json], Content]) -> list[Content]:
    """A list of parts, each with its cache mark, and without the empty texts."""
    parts = []
    for written in content:
        part = read_part(written)
        part.cache = written.get(CACHE_CONTROL)
        if type(part) is not Text or part.text != "":
            parts.append(part)
    return parts


def words(value: Any) -> Words:
    """A value that must be a text."""
    if type(value) is not str and type(value) is not Raw:
        raise TypeError("not a text")
    return value


def stop_sequences(value: Any) -> list[str]:
    """A value that must be one stop sequence or a list of them, if it is anything."""
    sequences = [value] if value and type(value) is str else value or []
    if type(sequences) is not list or not all(type(each) is str for each in sequences):
        raise TypeError("not stop sequences")
    return sequences


def joined(texts: list[Words], between: str = "\n\n") -> Words:
    """Texts as paragraphs of one, without parsing the long ones."""
    if len(texts) == 1:
        return texts[0]
    if Raw not in map(type, texts):
        return between.join(texts)  # type: ignore[arg-type]
    insides = [memoryview(text if isinstance(text, Raw) else dumps(text))[1:-1] for text in texts]
    return Raw(b'"%b"' % dumps(between)[1:-1].join(insides))


def add_parts(turns: list[Turn], role: Role, parts: list[Any]) -> None:
    """Adds to the last turn if it is this side's, for an API that spreads one turn over several messages."""
    if turns and turns[-1].role == role:
        turns[-1].parts += parts
    else:
        turns.append(Turn(role, parts))


def add_result(turns: list[Turn], result: Result) -> None:
    """Adds a tool's result to the turn that has the results before it."""
    if _ends_in_result(turns):
        turns[-1].parts.append(result)
    else:
        turns.append(Turn("user", [result]))


def add_run(turns: list[Turn], run: list[Turn]) -> None:
    """Adds turns that `add_result` made apart from the earlier ones. Other calls may share both, so neither changes."""
    if _ends_in_result(turns) and _ends_in_result(run[:1]):
        turns[-1] = Turn("user", turns[-1].parts + run[0].parts)
        run = run[1:]
    turns += run


def _ends_in_result(turns: list[Turn]) -> bool:
    return bool(turns and turns[-1].parts) and type(turns[-1].parts[-1]) is Result
