"""Runs one guard over the parts of a document.

An agent resends its history with each turn. So a verdict is remembered by the digest of a part's bytes, and a part that
has been seen is neither parsed nor searched. A verdict says where things were found, and holds no text.
"""

import json
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from itertools import count
from threading import Lock
from time import monotonic, perf_counter
from typing import Any, Self, TypeVar

from msgspec import DecodeError, Struct

from gateway.apis import limits
from gateway.apis.body import Part
from gateway.core.jsontext import Json, dumps_sized, loads
from gateway.core.offload import LARGE, SMALL, offload
from gateway.core.shares import FairDict
from gateway.core.slices import count_byte
from gateway.core.surrogates import beneath_masks
from gateway.filters.guards import local
from gateway.filters.guards.masking import Span, masked, reading
from gateway.filters.guards.remote import NoVerdict, Remote
from gateway.filters.guards.strings import Edit, edit_field
from gateway.policy.guards import Guard

T = TypeVar("T")

MOST_VERDICTS = 100_000  # in one process, each finding counted as one more. That is some 35 MB
_MOST_KINDS = 10


class Document(Struct, frozen=True):
    """What guards look at: a body, a reply, or the copies of stored items."""

    parts: list[Part]
    size: int  # in bytes
    text_fields: tuple[str, ...]
    masked: bool  # it has half an emoji; see `core/surrogates.py`
    on: str = "request"

    @classmethod
    def of(cls, parts: list[Part], text_fields: tuple[str, ...], *, masked: bool) -> Self:
        """A document of these parts of a request."""
        return cls(parts, sum(len(part.written) for part in parts), text_fields, masked)


class Inspection(Struct):
    """What one guard made of a document."""

    kinds: tuple[str, ...] = ()  # of what it found
    edited: dict[int, Any] = {}  # by index: the parts that must go on as these values, and not as they came
    waited: float = 0.0  # seconds
    found_in: tuple[int, ...] = ()  # the indexes of the parts


class _Verdict(Struct, frozen=True, gc=False):
    """What one guard found in one part."""

    found: dict[int, list[Span]]  # by the number of a string in the part
    repeats_key: bool  # so a provider might read a value that the guard has not
    until: float  # the monotonic time at which it lapses


class _Unseen(Struct):
    """A part that has no verdict yet."""

    index: int
    key: bytes
    texts: dict[int, int]  # by the number of a string in the part: which of the texts it is
    repeats_key: bool


class Inspector:
    """What guards share across calls. There is one for the process."""

    def __init__(self) -> None:
        self.remote = Remote()
        self.verdicts: FairDict[bytes, _Verdict] = FairDict(MOST_VERDICTS)
        self.adding = Lock()  # large documents are inspected in threads

    async def close(self) -> None:
        await self.remote.close()

    async def inspect(self, guard: Guard, document: Document, tenant: str, tenant_id: str) -> Inspection:
        """What a guard finds in a document. Raises NoVerdict if the guard is away or slow."""
        run = _Run(self, guard, document, tenant)
        await offload(document.size, run.look_up, tenant_id)
        waited = 0.0
        if run.missing:
            size = sum(len(document.parts[index].written) for index in run.missing)
            texts = await _offload_slow(size, run.read_texts)
            if guard.is_local:
                try:
                    spans = await _offload_slow(size, lambda: local.find(guard, texts))
                except TimeoutError:
                    raise NoVerdict("TimeoutError") from None
            else:
                began = perf_counter()
                about = {"guard": guard.name, "on": document.on, "tenant": tenant}
                spans = await self.remote.find(guard, texts, about) if texts else []
                waited = perf_counter() - began
            await offload(size, run.make_verdicts, spans)
        if not run.flagged:
            return Inspection(waited=waited)
        kinds, edited = await offload(document.size, run.conclude)
        found_in = tuple(index for index, verdict in run.flagged.items() if verdict.found)
        return Inspection(kinds, edited, waited, found_in)


async def _offload_slow(size: int, work: Callable[[], T]) -> T:
    """Like `offload`, for work that is too slow for the event loop at any size that is not small."""
    return await offload(size if size <= SMALL else LARGE + size, work)


class _Run:
    """The steps of one inspection, in order. Each may run in a thread."""

    def __init__(self, inspector: Inspector, guard: Guard, document: Document, tenant: str) -> None:
        self._inspector = inspector
        self._guard = guard
        self._document = document
        self._tenant = tenant
        self._unseen: deque[_Unseen] = deque()
        self.missing: dict[int, bytes] = {}  # by index: the key of each part with no verdict
        self.flagged: dict[int, _Verdict] = {}  # by index: the verdicts that call for something

    def look_up(self, tenant_id: str) -> None:
        """Looks for the verdict on each part."""
        document = self._document
        scope = sha256(self._guard.digest + ascii((tenant_id, document.text_fields, document.masked)).encode())
        now = monotonic()
        remembered = self._inspector.verdicts.get
        for index, part in enumerate(document.parts):
            digest = scope.copy()
            digest.update(b"%d:%b" % (len(part.field), part.field.encode()))
            digest.update(part.written)
            key = digest.digest()
            verdict = remembered(key)
            if verdict is None or verdict.until < now:
                self.missing[index] = key
            elif verdict.found or verdict.repeats_key:
                self.flagged[index] = verdict

    def read_texts(self) -> list[str]:
        """The different texts in the parts that have no verdict."""
        texts: dict[str, int] = {}
        for index, key in self.missing.items():
            self._unseen.append(self._read_part(index, key, texts))
        return list(texts)

    def make_verdicts(self, spans: list[list[Span]]) -> None:
        """Makes those parts' verdicts from what was found in each text, and remembers them."""
        seconds = self._guard.settings.remember if self._document.on == "request" else 0  # a reply comes only once
        until = monotonic() + seconds
        clean = _Verdict({}, False, until)
        while self._unseen:
            part = self._unseen.popleft()  # to free very many at the end would hold up the event loop
            found = {number: spans[text] for number, text in part.texts.items() if spans[text]}
            verdict = clean
            if found or part.repeats_key:
                verdict = _Verdict(found, part.repeats_key, until)
                self.flagged[part.index] = verdict
            if seconds:
                weight = 1 + sum(map(len, found.values()))
                with self._inspector.adding:
                    self._inspector.verdicts.put(self._tenant, part.key, verdict, weight)

    def conclude(self) -> tuple[tuple[str, ...], dict[int, Any]]:
        """The kinds that were found, and the parts that have to change."""
        action = self._guard.settings.action
        kinds: set[str] = set()
        edited = {}
        for index, verdict in self.flagged.items():
            kinds.update(span.kind for spans in verdict.found.values() for span in spans)
            if action == "mask":
                edited[index] = self._masked_part(index, verdict.found)
            elif verdict.repeats_key:
                edited[index], _ = self._parse(index)
        return tuple(sorted(kinds)[:_MOST_KINDS]), edited

    def _read_part(self, index: int, key: bytes, texts: dict[str, int]) -> _Unseen:
        value, repeats_key = self._parse(index)
        unseen = _Unseen(index, key, {}, repeats_key)
        numbers = count()
        takes_labels = not self._guard.settings.presidio  # to which a tool's name looks like a person's

        def collect(text: str, is_label: bool) -> str:
            number = next(numbers)
            if text and not text.isspace() and (takes_labels or not is_label):
                unseen.texts[number] = texts.setdefault(reading(text), len(texts))
            return text

        self._edit(index, value, collect)
        return unseen

    def _masked_part(self, index: int, found: dict[int, list[Span]]) -> Any:
        value, _ = self._parse(index)
        numbers = count()

        def mask(text: str, is_label: bool) -> str:
            spans = found.get(next(numbers))
            # Providers allow no brackets in a name.
            return masked(text, spans, "_{}_" if is_label else "[{}]") if spans else text

        return self._edit(index, value, mask)

    def _parse(self, index: int) -> tuple[Any, bool]:
        """A part's value, and whether one of its objects has a key twice."""
        written = self._document.parts[index].written
        try:
            # A reply's parts are of our own writing, with no key twice.
            value, repeats_key = (loads(written), False) if self._document.on == "reply" else _parse_strictly(written)
            limits.check_value([value])
        except (ValueError, RecursionError) as error:
            raise limits.malformed(error) from None
        return value, repeats_key

    def _edit(self, index: int, value: Any, edit: Edit) -> Any:
        document = self._document
        field = document.parts[index].field

        def edit_beneath_masks(text: str, is_label: bool) -> str:
            return beneath_masks(lambda plain: edit(plain, is_label))(text)

        has_texts = field in document.text_fields
        return edit_field(field, value, edit_beneath_masks if document.masked else edit, has_texts=has_texts)


def _parse_strictly(written: bytes) -> tuple[Any, bool]:
    """A part's value, and whether one of its objects has a key twice."""
    if len(written) > LARGE:
        with suppress(DecodeError):  # a number out of range, which only the standard parser takes
            value = loads(written)
            return value, _count_members(dumps_sized(value, len(written))) < _count_members(written)
    repeats_key = False

    def as_object(pairs: list[tuple[str, Any]]) -> Json:
        nonlocal repeats_key
        members = dict(pairs)
        repeats_key = repeats_key or len(members) < len(pairs)
        return members

    value = json.loads(written, object_pairs_hook=as_object)
    return value, repeats_key


def _count_members(written: bytes) -> int:
    return sum(count_byte(part, b":") for part in limits.outside_strings(written))
