"""A request's body: the caller's bytes, with ways to read them and to make an edited copy.

    body.features                      what routing and billing need to know
    body.get("temperature")            one field, as plain values that are yours to change
    body.texts()                       every text that the model would read
    body.edited({"temperature": 0})    a copy with fields replaced, or removed by UNSET
    body.with_texts(str.upper)         a copy with every text edited

Most of an agent's request is long texts that the gateway has no need to read, and passing over JSON is several times
quicker than parsing it. So one pass splits the body down to the members of its turns, and leaves each of those as the
caller's bytes (`msgspec.Raw`). They are what goes on to the provider. The two levels above them are written anew, so
a key that is repeated there cannot mean one thing to the gateway and another to the provider.
"""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec import UNSET

from gateway.apis import limits, values
from gateway.apis.resent import SHORTEST, STAND_IN, Stretch, find_resent, written_around
from gateway.apis.side_models import side_models
from gateway.apis.splitting import MANY_VALUES, STRING, SplitField, split_in_steps, split_members
from gateway.apis.texts import Edit, edit_texts
from gateway.apis.tools import WORTH_FINDING, Tools, find_tools, read_tools
from gateway.apis.turns import LONG_TEXT, Turns
from gateway.core import surrogates
from gateway.core.jsontext import MALFORMED, Json, Pieces, dumps, dumps_sized
from gateway.core.offload import LARGE
from gateway.core.request import RequestFeatures
from gateway.core.slices import slices

if TYPE_CHECKING:
    from gateway.apis.base import Api

_Writer = Callable[[Any], Iterator[bytes | memoryview]]
_NO_FIELDS: Mapping[str, Any] = {}

_split_fields = msgspec.json.Decoder(dict[str, SplitField]).decode


class Part(NamedTuple):
    """A top-level field, or one turn of the input: as much as an agent sends again unchanged."""

    field: str
    position: int | None  # within the field, unless it is all of it
    written: bytes  # as JSON


class Body:
    """The body of one request, in one API."""

    __slots__ = (
        "_features",
        "_fields",
        "_losses",
        "_padding",
        "_parsed",
        "_stretches",
        "_tools",
        "api",
        "masked",
        "names",
        "size",
        "text",
        "turns",
    )
    content_type = ""  # if it is not its API's usual one; see `forms.py`

    def __init__(
        self,
        api: "Api",
        fields: Json,
        turns: Turns | None = None,
        tools: Tools | None = None,
        size: int | None = None,
        masked: bool = False,
    ) -> None:
        """`fields` are the top level's, in which any part may be `Raw`. The rest is worked out unless it is given."""
        self.api = api
        if turns is None and type(fields.get(api.input_field)) is list:
            turns = Turns(fields[api.input_field], split=False)
        self.turns = turns  # if the API's input is a list
        self._fields = fields
        self._tools = tools
        self.names = fields.keys()
        self.size = sum(map(len, self._pieces())) if size is None else size  # in bytes
        self.masked = masked  # it has half an emoji; see `core/surrogates.py`
        self.text = b""  # as the caller sent it, unless it is large or has been edited
        self._stretches: Sequence[Stretch] = ()  # of its turns as they came, which had come before
        self._parsed: Mapping[str, Any] = _NO_FIELDS  # those that checking the limits has parsed
        self._features: RequestFeatures | None = None
        self._losses: dict[str, str | None] | None = None
        self._padding: int | None = None

    def get(self, name: str) -> Any:
        """One field as plain values, or None. It is a copy: to send a change, pass it to `edited`."""
        value = self._fields.get(name)
        return values.parsed(value) if type(value) in values.COPIED else value

    def peek(self, name: str) -> Any:
        """Like `get`, but to read and never to change, which spares a long system prompt being parsed again."""
        return self._parsed[name] if name in self._parsed else self.get(name)

    def count(self, name: str) -> int:
        """How many values a field has, without copying them: a list's elements, or else one or none."""
        value = self._fields.get(name)
        return len(value) if type(value) is list else int(value is not None)

    def document(self) -> Json:
        """A copy of every field, as plain values."""
        return {name: values.parsed(value) for name, value in self._fields.items()}

    @property
    def input(self) -> Any:
        """The API's input, for `apis/` to read and never to change. A long text in it is `Raw`."""
        return self._fields.get(self.api.input_field) if self.turns is None else self.turns.as_list()

    @property
    def features(self) -> RequestFeatures:
        """What it asks for. Raises a GatewayError if it cannot be routed or metered."""
        if self._features is None:
            self._features = self.api.read_features(self)
        return self._features

    @property
    def tools(self) -> Tools | None:
        """A summary of the list of `tools`, if it has one."""
        if self._tools is None and type(self._fields.get("tools")) is list:
            self._tools = read_tools(self._fields["tools"])
        return self._tools

    def texts(self) -> list[str]:
        """Every text that the model would read: prompts, turns, tools' descriptions, arguments and results."""
        found: list[str] = []

        def collect(text: str) -> str:
            found.append(text)
            return text

        self.with_texts(collect)
        return found

    def with_texts(self, edit: Edit) -> "Body":
        """A copy in which each text is what `edit` returns for it, or this same body if that changes none."""
        if self.masked:
            edit = surrogates.beneath_masks(edit)
        changes = {}
        for name in self.api.text_fields:
            before = self.get(name)
            after = edit_texts(before, edit)
            if after != before:
                changes[name] = after
        return self.edited(changes) if changes else self

    def parts(self, names: Iterable[str]) -> list[Part]:
        """Those of these fields that can hold a string or a whole number, in parts, without parsing them."""
        parts = []
        for name in names:
            value = self._fields[name]
            if name == self.api.input_field and type(value) is list:
                parts += [Part(name, at, dumps(turn)) for at, turn in enumerate(value) if type(turn) is not int]
            elif name == "tools" and self._tools is not None:
                parts.append(Part(name, None, bytes(self._tools.written)))
            elif type(value) in (str, int) or type(value) in values.COPIED:
                parts.append(Part(name, None, dumps_sized(value, self.size)))
        return parts

    def with_parts(self, edited: Mapping[Part, Any]) -> "Body":
        """A copy with these values in place of those parts."""
        changes: Json = {}
        size = self.size
        for part, value in edited.items():
            size += len(dumps(value)) - len(part.written)
            if part.position is None:
                changes[part.field] = value
                continue
            if part.field not in changes:
                changes[part.field] = list(self.input)
            changes[part.field][part.position] = value
        return self.edited(changes, size=size)

    def edited(self, changes: Mapping[str, Any], *, size: int | None = None) -> "Body":
        """A copy with top-level fields replaced, or removed by UNSET. Its `size` is worked out unless it is given."""
        fields = {**self._fields, **changes}
        for name, value in changes.items():
            if value is UNSET:
                del fields[name]
        turns = None if self.api.input_field in changes else self.turns
        tools = None if "tools" in changes else self._tools
        copy = Body(self.api, fields, turns, tools, size, self.masked)
        copy._stretches = self._stretches
        return copy

    def encode(self) -> Pieces:
        """The JSON to send. A large body is written in pieces, so that other threads get the GIL."""
        pieces: Pieces
        if self.size > LARGE:
            pieces = list(self._pieces(values.written_sparingly))
        elif self._stretches:
            pieces = written_around(self._stretches, self._fields, self.api.input_field)
        else:
            pieces = [dumps(self._fields)]
        if self.masked:
            return [surrogates.unmask_surrogates(b"".join(pieces))]
        return pieces

    def fingerprint(self, labels: list[str | None]) -> str:
        """A digest of its meaning and of the labels, in which spacing, escapes and the order of keys do not count."""
        digest = sha256(ascii([self.api.name, self.masked, *labels]).encode())
        for name in sorted(self._fields):
            for piece in values.canonical(name, self._fields[name], self.size):
                digest.update(piece)
        return digest.hexdigest()[:32]

    def lost_in(self, api: str) -> str | None:
        """What translation to another API would lose."""
        if self._losses is None:
            self._losses = {}
        if api not in self._losses:
            self._losses[api] = self.api.lost_in(self, api)
        return self._losses[api]

    def has_media_url(self) -> bool:
        """Whether it names an image or a file that the provider would have to fetch."""
        return self.api.has_media_url(self)

    def side_models(self) -> frozenset[str]:
        """The ids of the other models that it would have the provider run."""
        return side_models(self)

    def padding(self) -> int:
        """The bytes that escapes and spacing add."""
        if self._padding is None:
            fields = {name: self.get(name) for name in self._fields if name != self.api.input_field}
            if self.api.input_field in self._fields:
                fields[self.api.input_field] = self.input
            compact = Body(self.api, fields, size=0)
            parts = (part for piece in compact._pieces() for part in slices(bytes(piece)))
            # Each `\u` escape is six bytes for a character of two or so.
            self._padding = self.size - sum(len(part) - 4 * part.count(b"\\u") for part in parts)
        return self._padding

    def release_prompt(self) -> None:
        """Frees all but what a reply is checked against. This is the one change that a body allows.

        A stream that is under way cannot be sent again, and thousands of them may run for minutes.
        """
        kept = self.api.needed_for_reply(self)
        if self._tools is not None:
            kept["tools"] = self._tools.written
        self._fields = kept
        self.text = b""
        self._stretches = ()
        self._parsed = _NO_FIELDS
        self.names = kept.keys()
        self.turns = Turns(kept.get(self.api.input_field, []), split=False)

    def _pieces(self, write: _Writer = values.written) -> Iterator[bytes | memoryview]:
        yield b"{"
        separator = b""
        for name, value in self._fields.items():
            yield b"%b%b:" % (separator, dumps(name))
            yield from write(value)
            separator = b","
        yield b"}"


def parse_body(api: "Api", text: bytes) -> Body:
    """Reads a JSON body. Raises a GatewayError for one that is malformed or past a limit."""
    text = text.removeprefix(BOM_UTF8)
    try:
        body, masked = surrogates.parse_leniently(partial(_split, api), text)
    except MALFORMED as error:
        raise limits.malformed(error) from None
    body.masked = masked
    body.size = len(text)  # without any masks
    if len(text) <= LARGE:
        body.text = text
    return body


def _split_fields_in_steps(text: bytes, input_field: str) -> Json:
    """A large body's fields. An input that is one large text stays `Raw`."""
    fields = split_members(text)
    for name, written in fields.items():
        if name != input_field or len(written) <= LARGE or memoryview(written)[0] != STRING:
            fields[name] = split_in_steps(written)
    return fields


def _fields_of(text: bytes, input_field: str = "") -> Json:
    is_dense = limits.check_text(text) > MANY_VALUES
    fields: Json = _split_fields_in_steps(text, input_field) if is_dense else _split_fields(text)
    if len(fields) > limits.MAX_KEYS:
        raise limits.too_many_keys()
    return fields


def _fields_with_tools(text: bytes) -> tuple[Json, Tools | None]:
    """A body's fields, and its tools if they did not need reading. A stand-in shows that they were at the top level."""
    if found := find_tools(text):
        tools, start, end = found
        with suppress(*MALFORMED):  # which is to be told of the body as it came
            fields = _fields_of(b"".join((text[:start], dumps(STAND_IN), text[end:])))
            if fields.get("tools") == STAND_IN:
                fields["tools"] = tools.split
                return fields, tools
    return _fields_of(text), None


def _fields_with_history(text: bytes, input_field: str) -> tuple[Json, Tools | None, list[Stretch]]:
    """The same, and the stretches of its turns that did not need reading."""
    resent = find_resent(text, input_field) if len(text) > SHORTEST else None
    if resent is not None and resent.known:
        with suppress(*MALFORMED):
            fields, tools = _fields_with_tools(resent.shortened())
            later = fields.get(input_field)
            if type(later) is list and later and later.pop(0) == STAND_IN:
                resent.learn(later)
                fields[input_field] = [*chain.from_iterable(stretch.split for stretch in resent.known), *later]
                return fields, tools, resent.known
        resent = None  # they were not where they seemed to be
    fields, tools = _fields_with_tools(text)
    if resent is not None and type(fields.get(input_field)) is list:
        resent.learn(fields[input_field])
    return fields, tools, []


def _split(api: "Api", text: bytes) -> Body:
    """A body whose fields, turns and tools have been checked against the limits."""
    input_field = api.input_field
    known: list[Stretch] = []
    tools = None
    if api.has_history and WORTH_FINDING < len(text) <= LARGE:
        fields, tools, known = _fields_with_history(text, input_field)
    else:
        fields = _fields_of(text, input_field)
    turns = None
    parsed = {}
    for name, value in fields.items():
        if type(value) is list and name == input_field:
            turns = Turns(value, split=True, known=[stretch.turns for stretch in known] if known else ())
        elif type(value) is list and name == "tools":
            tools = tools or read_tools(value)
        elif type(value) in (list, dict):
            parsed[name] = values.parsed(value, len(text))
            limits.check_value(parsed[name])
        elif name == input_field and type(value) is str and len(value) > LONG_TEXT:
            # As it will stand among the turns of the next call, so that the two are known for one conversation.
            fields[name] = split_members(text)[name]
    body = Body(api, fields, turns, tools, len(text))
    body._stretches = known
    if len(text) <= LARGE:
        body._parsed = parsed
    return body
