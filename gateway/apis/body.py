"""A request's JSON: parsed for reading, and kept as bytes for sending on."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any, TypeVar, cast

import msgspec
from msgspec import UNSET, Raw

from gateway.apis.outline import (
    LARGE,
    MAX_DEPTH,
    check_depth,
    in_full,
    is_list,
    is_unread_text,
    opened,
    outline,
    top_level,
)
from gateway.core.errors import GatewayError
from gateway.core.jsontext import (
    AT_ONCE,
    MALFORMED,
    Pieces,
    decode,
    dumps,
    dumps_in_pieces,
    mask_surrogates,
    unmask_surrogates,
    windows,
)

T = TypeVar("T")

MAX_BYTES = 64 * 1024 * 1024
MAX_VALUES = 4_000_000  # counted by commas and brackets; each takes far more memory parsed than written
OUTLINED = 16 * 1024  # past this, the long texts of a history are not parsed
SYSTEM_ROLES = ("system", "developer")
_TOO_SHORT_TO_NEST = 2 * (MAX_DEPTH - 3)  # bytes, for a member of a turn
_LONGEST_ESCAPE = len(r"\ud83d\ude42")
_KEPT_TOOLS = 128 * 1024
_WRITTEN_AT_ONCE = 1000  # elements of a list
_HISTORIES = ("messages", "input")
_TEXTS = frozenset({"content", "output", "text"})

_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Body:
    """The top level is always written anew, so a repeated or escaped key cannot mean one thing to each reader.

    Parsing is most of what a long history costs, so little of it is done:

    - `raw` is what goes on, with the caller's own bytes inside.
    - `excerpt` is what routing reads. It may lack `omitted` later turns that hold nothing but text.
    - `data` has every turn. In both, a long text may stand as `Raw` until `in_full`. Neither is ever mutated.
    """

    omitted = 0
    masked = False
    tools_digest = ""  # if that came with parsing them
    _data: dict[str, Any] | None = None

    def __init__(self, raw: dict[str, Any], excerpt: dict[str, Any], size: int) -> None:
        self.raw = raw
        self.excerpt = excerpt
        self.size = size

    @property
    def data(self) -> dict[str, Any]:
        if not self.omitted:
            return self.excerpt
        if self._data is None:
            try:
                self._data = self.excerpt | {"messages": outline(opened(self.raw["messages"]), 2, _TEXTS)}
            except MALFORMED as error:
                raise _malformed(error) from None
        return self._data

    def send_as_read(self, name: str) -> None:
        """For a field whose insides decide money or access, so that a repeated key cannot hide there either."""
        if name in self.raw:
            self.raw[name] = self.excerpt[name]

    def encode(self, changes: Mapping[str, Any]) -> Pieces:
        """With top-level fields replaced, or removed by UNSET."""
        return self.encode_other(patched(self.raw, changes))

    def encode_other(self, document: Mapping[str, Any], *, masked: bool = False) -> Pieces:
        """Encodes something made from parts of this body."""
        pieces: Pieces = list(_written(document, self.size)) if self.size > LARGE else [dumps(document)]
        return [unmask_surrogates(b"".join(pieces))] if self.masked or masked else pieces

    def in_full(self, part: T) -> T:
        """Some part of `data`, with every text parsed, and nothing that another call shares."""
        return cast(T, in_full(part)) if self.size > OUTLINED or self.tools_digest else part


def patched(fields: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**fields, **changes}
    for name, value in changes.items():
        if value is UNSET:
            del merged[name]
    return merged


def digest(part: Any, body_size: int = 0) -> str:
    hashed = sha256()
    for piece in _written_value(part, body_size):
        hashed.update(piece)
    return hashed.hexdigest()[:16]


def parse_body(text: bytes) -> Body:
    text = text.removeprefix(BOM_UTF8)
    try:
        try:
            return _parse(text)
        except msgspec.DecodeError:
            if not any(b"\\ud" in window or b"\\uD" in window for window in windows(text)):
                raise
            body = _parse(mask_surrogates(text))
            body.masked = True
            return body
    except MALFORMED as error:
        raise _malformed(error) from None


def _parse(text: bytes) -> Body:
    if len(text) <= OUTLINED:
        data = decode(text)
        body = Body(_members(text), check_depth(data, 1) if len(text) > 2 * MAX_DEPTH else data, len(text))
        if "tools" in data:
            data["tools"], body.tools_digest = _tools(bytes(body.raw["tools"]))
        return body
    _check_count(text)
    if not text.isascii():
        for window in windows(text):
            window.decode()  # since nothing else reads the long texts
    body = Body(top_level(text), {}, len(text))
    for name, value in body.raw.items():
        if name == "tools" and len(written := dumps(value)) <= _KEPT_TOOLS:
            body.excerpt[name], body.tools_digest = _tools(written)
        elif name == "input" and is_unread_text(value):
            body.excerpt[name] = value
        elif name == "input" and type(value) is str and len(value) > OUTLINED // _LONGEST_ESCAPE:
            body.excerpt[name] = _members(text)[name]  # as it will stand in the history of the next call
        elif name == "messages" and (abridged := _abridged(opened(value))):
            body.excerpt[name], body.omitted = outline(abridged[0], 2, _TEXTS), abridged[1]
        else:
            body.excerpt[name] = outline(opened(value), 2, _TEXTS if name in _HISTORIES else ())
    return body


@lru_cache(maxsize=64)
def _tools(written: bytes) -> tuple[Any, str]:
    """An agent sends the same ones with every call, and its calls share them."""
    tools = check_depth(decode(written), 2)
    return tools, digest(tools)


def _abridged(history: Any) -> tuple[list[Any], int] | None:
    """Its opening and first answer, and how many turns that omits. None unless those are just text and calls."""
    if not is_list(history):
        return None
    turns, kept, omitted, answered = iter(history), [], 0, False
    for turn in turns:
        kept.append(turn)
        if _role(turn) not in SYSTEM_ROLES:
            break
    for turn in turns:
        if type(turn) is not dict or "type" in turn or "tools" in turn:
            return None
        for name, value in turn.items():
            if (name == "content" or len(value) > _TOO_SHORT_TO_NEST) and memoryview(value)[0] in b"[{":
                return None
        if answered or not (answered := _role(turn) == "assistant"):
            omitted += 1
        else:
            kept.append(turn)
    return kept, omitted


def _role(turn: Any) -> Any:
    return decode(turn.get("role", b'"assistant"')) if type(turn) is dict else None


def _written(document: Mapping[str, Any], body_size: int) -> Iterator[bytes | memoryview]:
    """With no copy of what the caller wrote, and no long call for the rest."""
    yield b"{"
    for number, (name, value) in enumerate(document.items()):
        yield b"%b%b:" % (b"," if number else b"", dumps(name))
        yield from _written_value(value, body_size)
    yield b"}"


def _written_value(value: Any, body_size: int) -> Iterator[bytes | memoryview]:
    if type(value) is list and len(value) > _WRITTEN_AT_ONCE:
        for start in range(0, len(value), _WRITTEN_AT_ONCE):
            yield b"," if start else b"["
            yield memoryview(dumps(value[start : start + _WRITTEN_AT_ONCE]))[1:-1]
        yield b"]"
    elif type(value) is Raw:
        yield memoryview(value)
    elif body_size > AT_ONCE:
        yield from dumps_in_pieces(value)
    else:
        yield dumps(value)


def _check_count(text: bytes) -> None:
    if len(text) <= 2 * MAX_VALUES:  # a value and its comma take two bytes at least
        return
    if _count(windows(text)) > MAX_VALUES and _count(_outside_strings(text)) > MAX_VALUES:
        msgspec.json.decode(text, type=Raw)  # builds nothing, and raises if the real fault is nesting
        raise GatewayError(413, "request_too_large", f"The body has more than {MAX_VALUES:,} values. Send less.")


def _count(parts: Iterator[bytes]) -> int:
    return sum(len(part) - len(part.translate(None, b",[{")) for part in parts)


def _outside_strings(text: bytes) -> Iterator[bytes]:
    inside = 0
    for window in windows(text):
        parts = window.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
        yield b"".join(parts[inside::2])
        inside = (inside + len(parts) - 1) % 2


def _malformed(error: Exception) -> GatewayError:
    if isinstance(error, RecursionError):
        return GatewayError(400, "invalid_json", f"The body is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    cause = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else error
    return GatewayError(400, "invalid_json", f"The body must be a JSON object: {cause}.")
