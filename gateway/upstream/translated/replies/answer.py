"""What a model says, in no API's terms, and what the readers and writers of every API share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from secrets import token_hex
from typing import Any, Generic, Literal, TypeVar

from msgspec import DecodeError, Raw, Struct

from gateway.core.jsontext import dumps, mask_surrogates
from gateway.core.money import Usage
from gateway.upstream.translated.notes import Json, Notes

T = TypeVar("T")
Kind = Literal["text", "refusal", "reasoning", "redacted", "call"]

MAX_KEPT = 64 * 1024 * 1024  # characters of a stream that a writer needs again at its end
MAX_PARTS = 100_000
# Stand in an event for what changes from one delta to the next. JSON has neither byte.
TEXT, NUMBER = Raw(b"\0"), Raw(b"\1")

_EVENT_DATA = re.compile(rb"\ndata:(.*(?:\n.+)*)")
_LATER_LINE = re.compile(rb"\n(?:data:|.*)")
_CUT_SHORT = {
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "sensitive"), "content_filter"),
}


class Part(Struct, eq=False):
    kind: Kind
    id: str = ""  # of a call
    name: str = ""  # of the tool that is called
    seal: str = ""  # the signature of reasoning, or all there is of it if it is redacted
    is_empty: bool = True
    fresh: list[str] = []  # the deltas of its text or arguments that are yet to be written
    kept: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.kept + self.fresh)


class Answer:
    def __init__(self, model: str) -> None:
        self.model = model
        self.usage = Usage()
        self.reason = ""  # why it ended, in the provider's word
        self.cut_short: str | None = None  # once it has ended: `length` or `content_filter`
        self.parts: list[Part] = []
        self.calls: list[Part] = []
        self.news: list[Part] = []  # the parts that have begun or changed since they were last written

    def say(self, kind: Kind, text: str) -> None:
        self.add(self.open(kind) or self._begin(Part(kind)), text)

    def add(self, part: Part, text: str) -> None:
        if not part.fresh:
            part.is_empty = False
            self.news.append(part)
        part.fresh.append(text)

    def sign(self, signature: str) -> None:
        part = self.open("reasoning") or self._begin(Part("reasoning"))
        part.seal = signature
        self.news.append(part)

    def redact(self, data: str) -> None:
        self._begin(Part("redacted", seal=data))

    def call(self, call_id: str | None, name: str) -> Part:
        self.calls.append(self._begin(Part("call", call_id or f"call_{token_hex(12)}", name)))
        return self.calls[-1]

    def end(self) -> None:
        self.cut_short = _CUT_SHORT.get(self.reason)
        for call in self.calls:
            if call.is_empty and not self.cut_short:
                self.add(call, "{}")

    def open(self, kind: Kind) -> Part | None:
        """The last part, if it is of this kind and may go on."""
        return last if self.parts and (last := self.parts[-1]).kind == kind and not last.seal else None

    def _begin(self, part: Part) -> Part:
        self.parts.append(part)
        self.news.append(part)
        return part


class Reader(ABC, Generic[T]):
    """Reads a provider's reply into an answer. T is what its API's events are decoded as."""

    decode: Callable[[bytes], T]

    def __init__(self, answer: Answer, notes: Notes) -> None:
        self.answer = answer
        self.notes = notes

    def feed(self, events: bytes) -> None:
        decode, read = self.decode, self.read
        for data in _EVENT_DATA.findall(b"\n" + events.removeprefix(b"\xef\xbb\xbf")):
            try:
                event = decode(data)
            except DecodeError:  # a terminator, an event of more lines, or half an emoji
                data = _LATER_LINE.sub(b"", data).strip()
                if data in (b"", b"[DONE]"):
                    continue
                event = decode(mask_surrogates(data))
            read(event)

    @abstractmethod
    def read(self, event: T) -> None: ...

    @abstractmethod
    def read_whole(self, reply: bytes) -> None: ...

    def end(self) -> None:
        self.answer.end()


class Writer(ABC):
    """Writes an answer in the caller's API: `whole`, or as a stream by `catch_up` and then `finish`."""

    def __init__(self, answer: Answer, notes: Notes) -> None:
        self.answer = answer
        self.notes = notes
        self._kept = 0

    def catch_up(self) -> bytes:
        written = []
        for part in self.answer.news:
            fresh, part.fresh = part.fresh, []
            if self.keeps_text(part):
                part.kept.append(text := "".join(fresh))
                self._kept += len(text)
            written.append(self.write(part, fresh))
        if self._kept > MAX_KEPT or len(self.answer.parts) > MAX_PARTS:
            raise ValueError("the reply is too long")
        self.answer.news.clear()
        return b"".join(written)

    def keeps_text(self, part: Part) -> bool:
        return True

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def write(self, part: Part, deltas: list[str]) -> bytes:
        """Called when a part begins, grows or is sealed. Each delta stays an event of its own."""

    @abstractmethod
    def finish(self) -> bytes: ...


def decoded(decode: Callable[[bytes], T], reply: bytes) -> T:
    try:
        return decode(reply)
    except DecodeError:
        return decode(mask_surrogates(reply))


def template(event: bytes) -> bytes:
    """For `%`, so that a delta costs little more than its text."""
    return event.replace(b"%", b"%%").replace(b"\0", b"%b").replace(b"\1", b"%d")


def named_event(kind: str, **fields: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps({"type": kind, **fields}))


def data_event(event: Json) -> bytes:
    return b"data: %b\n\n" % dumps(event)
