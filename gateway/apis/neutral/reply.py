"""A reply, as every API's reader fills it in and every API's writer takes it.

A reply is a list of blocks. A reader adds to them in whatever order its provider sends things, and chat's tool calls
can interleave. A writer gets them in strict order, one block at a time:

    Opened(block)    Added(block, pieces) ...    Closed(block)

A block closes only once the next has begun, or the reply has ended. So a writer knows, as it closes the last one,
whether the reply was cut short.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from secrets import token_hex
from time import time
from typing import Any, ClassVar, Literal

from msgspec import Struct

from gateway.apis.base import ReplyState
from gateway.apis.neutral.request import Origin, Reasoning
from gateway.apis.splitting import split_members
from gateway.core.finish import Finish
from gateway.core.jsontext import MALFORMED, Json, dumps, dumps_sized
from gateway.core.money import Usage
from gateway.core.offload import LARGE
from gateway.core.slices import utf8
from gateway.core.surrogates import parse_leniently

Kind = Literal["text", "refusal", "reasoning", "call", "image"]

MAX_SAID = 64 * 1024 * 1024  # characters in one stream, all of which its last event may repeat

_CITATION = {"url": "", "title": "", "start_index": 0, "end_index": 0}


class Block(Struct, eq=False, gc=False):
    """A run of one kind of output."""

    kind: Kind
    pieces: list[str]  # of its text, or of a call's arguments
    id: str = ""  # a call's
    name: str = ""
    url: str = ""  # an image's, which has no pieces
    seal: str = ""  # reasoning's
    redacted: bool = False
    ended: bool = False  # nothing more will be added to it
    citations: tuple[Json, ...] = ()  # a text's, of pages on the web; known once it has closed
    withheld: bool = False  # it may yet be changed, so no writer may have it

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def as_reasoning(self) -> Reasoning:
        return Reasoning(self.text, self.seal, self.redacted)


class Opened(Struct, gc=False):
    block: Block


class Added(Struct, gc=False):
    block: Block
    pieces: list[str]  # each came in an event of its own


class Closed(Struct, gc=False):
    block: Block
    cut_short: bool


Event = Opened | Added | Closed


def is_object(arguments: str) -> bool:
    """Whether a tool call's arguments are one whole JSON object."""
    try:
        parse_leniently(split_members, utf8(arguments))
    except MALFORMED:
        return False
    return True


def has_whole_input(call: Block, *, cut_short: bool) -> bool:
    """Raises for half an input that the reply does not own up to, since the SDKs would make an object of it."""
    whole = is_object(call.text)
    if not whole and not cut_short:
        raise ValueError("a tool call's arguments are not a JSON object")
    return whole


class Reply:
    """One reply, as far as it has come."""

    def __init__(self, model: str, state: ReplyState) -> None:
        self.token = f"gw{token_hex(12)}"  # makes its ids unique, and marks them as ours if they come back
        self.created_at = int(time())
        self._state = state  # the scanner's, which has its usage
        self.size = 0  # bytes of the provider's that have been read into it
        self.blocks: list[Block] = []
        self.finish = Finish.COMPLETE
        self.stop_sequence: str | None = None
        self._model = model
        self._over = False
        self._citations: list[Json] = []  # that no block has taken yet
        self._call_ids: set[str] = set()
        self._said = 0
        self._current = 0  # the block that the writer has reached
        self._written: int | None = None  # how many of its pieces, once it has been opened
        self._unfinished: Block | None = None  # a call that was overtaken before its arguments were whole

    @property
    def model(self) -> str:
        version = self._state.version
        return version if version and type(version) is str else self._model

    @property
    def usage(self) -> Usage:
        return self._state.usage or Usage()

    @property
    def cut_short(self) -> bool:
        return self.finish is not Finish.COMPLETE

    @property
    def calls_tools(self) -> bool:
        """Whether it ends by calling tools. Some providers say `stop` even so, and an agent would not run them."""
        return bool(self._call_ids) and not self.cut_short

    # For a reader.

    def say(self, kind: Kind, text: str) -> None:
        """Adds text, a refusal or reasoning."""
        blocks = self.blocks
        if blocks and blocks[-1].kind == kind and not blocks[-1].ended:
            blocks[-1].pieces.append(text)
        else:
            blocks.append(Block(kind, [text]))

    def seal(self, seal: str, *, redacted: bool = False) -> None:
        """Ends the reasoning that is under way with its seal. If none is, the seal is a block by itself."""
        last = self.blocks[-1] if self.blocks else None
        if last is None or last.kind != "reasoning" or last.ended or redacted:
            last = Block("reasoning", [], redacted=redacted)
            self.blocks.append(last)
        last.seal = seal
        last.ended = True

    def call(self, id: str | None, name: str) -> Block:
        """Begins a tool call."""
        if not id or id in self._call_ids:  # or two results could not be told apart
            id = f"call_{token_hex(12)}"
        self._call_ids.add(id)
        block = Block("call", [], id=id, name=name)
        self.blocks.append(block)
        return block

    def add_arguments(self, call: Block, text: str) -> None:
        if not call.ended:
            call.pieces.append(text)
        elif text.strip():
            raise ValueError("a tool call went on after its end")

    def add_input(self, call: Block, value: Any) -> None:
        """Adds arguments that the provider has given parsed."""
        self.add_arguments(call, dumps_sized(value, self.size).decode())

    def draw(self, url: str) -> None:
        """Adds an image that the model has made."""
        self.blocks.append(Block("image", [], url=url, ended=True))

    def cite(self, source: Json) -> None:
        if source.get("url"):
            self._citations.append({name: source.get(name) or unset for name, unset in _CITATION.items()})

    def list_sources(self, sources: list[Json]) -> None:
        """Cites the pages that a text refers to by their numbers, but for those that it has cited in place."""
        cited = {each["url"] for each in self._citations}
        for source in sources:
            if source.get("url") not in cited:
                self.cite(source)

    def end_block(self) -> None:
        if self.blocks:
            self.blocks[-1].ended = True

    def end(self) -> None:
        """Takes note that the provider has said all that it will."""
        self._over = True
        cut = self.blocks[-1] if self.blocks and self.cut_short else None
        for block in self.blocks[self._current :]:
            if block.kind == "call" and block is not cut and not block.text.strip():
                block.pieces.append("{}")
        if self._citations:
            self._place_citations()

    def _place_citations(self) -> None:
        """Gives them to the first text that a writer has yet to close, or else to an empty one."""
        text = next((block for block in self.blocks[self._current :] if block.kind == "text"), None)
        if text is None:
            text = Block("text", [""])
            self.blocks.append(text)
            self._citations = [each | {"start_index": 0, "end_index": 0} for each in self._citations]
        text.citations = tuple(self._citations)

    # For a writer.

    def is_cut_short(self, block: Block) -> bool:
        """Whether the reply was stopped before this block was whole."""
        if not (self._over and self.cut_short):
            return False
        return block is self.blocks[-1] or (block.kind == "call" and not is_object(block.text))

    def events(self) -> list[Event]:
        """What has happened since the last time that this was asked."""
        events: list[Event] = []
        while self._current < len(self.blocks) and not self.blocks[self._current].withheld:
            block = self.blocks[self._current]
            closes = self._over or (self._current + 1 < len(self.blocks) and self._is_whole(block))
            if self._written is None:
                events.append(Opened(block))
            if pieces := block.pieces[self._written :]:
                events.append(Added(block, pieces))
                self._said += sum(map(len, pieces))
            self._written = len(block.pieces)
            if not closes:
                break
            events.append(Closed(block, self.is_cut_short(block)))
            self._current += 1
            self._written = None
        if self._said > MAX_SAID:
            raise ValueError("the stream is too long")
        return events

    def _is_whole(self, block: Block) -> bool:
        """Whether a block that another has followed can close. If not, all that follows waits for the end."""
        if block.kind != "call":
            return True
        if block.ended:
            if not block.text.strip():
                block.pieces.append("{}")
        elif block is not self._unfinished:
            block.ended = is_object(block.text)
            self._unfinished = block
        return block.ended


class Reader(ABC):
    """Reads one API's reply into a `Reply`. Any method may raise on one of the wrong shape."""

    def __init__(self, reply: Reply, *, structured: bool) -> None:
        self.reply = reply
        self.structured = structured  # the caller asked for JSON

    @abstractmethod
    def read_whole(self, document: Json) -> None:
        """Reads an unstreamed reply."""

    @abstractmethod
    def read_event(self, event: Json) -> None:
        """Reads one event of a stream."""

    def end(self) -> None:
        """Reads the end of a stream."""


class Writer(ABC):
    """Writes a `Reply` in one API. `asked` is what the API's `asked_of_reply` kept of the request."""

    id_prefix: ClassVar[str]

    def __init__(self, reply: Reply, asked: Json, origins: dict[str, Origin]) -> None:
        self.id = self.id_prefix + reply.token
        self.reply = reply
        self.asked = asked
        self.origins = origins

    @abstractmethod
    def whole(self) -> Json:
        """The unstreamed reply."""

    @abstractmethod
    def begin(self) -> bytes:
        """The events that open a stream."""

    @abstractmethod
    def opened(self, block: Block) -> bytes: ...

    @abstractmethod
    def added(self, block: Block, pieces: list[str]) -> bytes: ...

    @abstractmethod
    def closed(self, block: Block, *, cut_short: bool) -> bytes: ...

    @abstractmethod
    def end(self) -> bytes:
        """The events that end a stream."""


def quoted(pieces: list[str]) -> Iterator[bytes]:
    """Each piece as JSON."""
    if max(map(len, pieces)) <= LARGE:
        return map(dumps, pieces)
    return (dumps_sized(piece, len(piece)) for piece in pieces)


def each_between(before: bytes, pieces: list[str], after: bytes) -> bytes:
    """One event for each piece, which is all that differs between them."""
    return b"".join((before, (after + before).join(quoted(pieces)), after))
