"""The turns that an agent sends again with every call, remembered so that they are read once.

A history is remembered in *stretches*: runs of whole turns, as the caller's bytes and as what was made of them. A body
whose list of turns opens with known stretches is parsed without them:

    {"model":"chat","messages":[ stretch, stretch, new turns ], ...}      as it came
    {"model":"chat","messages":[ stand-in,         new turns ], ...}      as it is parsed

Nothing here can change what a body means. A stretch counts only if every byte of it is the same, and the guess at
where the list opens counts only if the stand-in, which no caller can know, comes out as its first element.

Each tenant's stretches are its own, so that not even a call's timing shows what another has sent. A history is kept
only once its opening has come twice, and only for KEPT_FOR.
"""

import gc
import re
from collections.abc import Iterator, Sequence
from functools import cache
from operator import is_
from secrets import token_hex
from sys import getsizeof
from threading import Lock
from time import monotonic
from typing import Any

import msgspec
from msgspec import Struct

from gateway.apis.splitting import split_list
from gateway.apis.turns import Turns
from gateway.core.errors import GatewayError
from gateway.core.jsontext import Json, Pieces, dumps
from gateway.core.shares import FairDict, current_tenant

SHORTEST = 16 * 1024  # bytes of a stretch. Longer ones leave more turns to read, and shorter ones more to look up
KEPT_FOR = 300.0  # seconds
STAND_IN = token_hex(16)

_WRITTEN_STAND_IN = dumps(STAND_IN) + b","
_SAMPLES = 128  # bytes, spread over the start of a stretch, by which it is looked up
_UNSETTLED = 3  # the last turns, on which clients put cache marks that the next call moves
_ENTRY_BYTES = 600  # of memory
_PARSED_PER_BYTE = 12  # of memory, for a byte of JSON that is not a long text

_Key = tuple[str, int, bytes]  # the tenant, how many bytes were sampled, and the samples


class Stretch(Struct, frozen=True, gc=False):
    """Whole turns of a history. Calls share one, and never change it."""

    written: memoryview  # by the caller, with the separator that follows
    compact: memoryview  # the same as we would write it, so that what is sent does not depend on what is remembered
    split: list[Any]
    turns: Turns
    unparsed_bytes: int  # of its turns, that a later call may parse

    def is_in(self, turns: list[Any], start: int) -> bool:
        """Whether some turns have these very ones from an index on, unedited and with more to follow."""
        end = start + len(self.split)
        if end >= len(turns):
            return False
        run = turns[start:end]
        return all(map(is_, run, self.split)) or (all(map(is_, run, self.turns.so_far)) and self._is_exact())

    def _is_exact(self) -> bool:
        """Whether its parsed turns, written anew, would be the same bytes, so that no repeated key hides in it."""
        memo = self.turns.memo
        if Stretch not in memo:
            memo[Stretch] = _inside(dumps([*self.turns.as_list(), 0])) == self.compact
        return bool(memo[Stretch])


class _Entry(Struct, frozen=True, gc=False):
    added_at: float
    stretch: Stretch | None  # None until its turns have come twice


stretches: FairDict[_Key, _Entry] = FairDict(64 * 1024 * 1024)  # A serving process sets its bound
_changing = Lock()  # bodies may be read in threads


class Resent:
    """The known stretches that one body's list of turns opens with."""

    def __init__(self, text: bytes, opening: re.Match[bytes]) -> None:
        self.known: list[Stretch] = []
        self._text = text
        self._start = opening.end()
        self._spaced = bool(opening[1])  # as Python's `json` writes by default
        self._tenant = current_tenant.get()
        self._end = self._start  # of what is known
        self._reach = SHORTEST
        while (entry := stretches.get(self._key())) is not None and entry.stretch is not None:
            if text.startswith(entry.stretch.written, self._end):
                self.known.append(entry.stretch)
                self._pass(entry.stretch)
            else:  # another history begins alike, so this one is looked up by more of it
                self._reach *= 2

    def shortened(self) -> bytes:
        """The body with the stand-in where the known stretches were."""
        return b"".join((self._text[: self._start], _WRITTEN_STAND_IN, self._text[self._end :]))

    def learn(self, later: list[Any]) -> None:
        """Takes note of the turns after the known ones, as they were split, and keeps those that have come before."""
        for number, run in enumerate(self._runs(later[:-_UNSETTLED])):
            key = self._key()
            if number == 0 and key not in stretches:
                self._keep(key, None, _ENTRY_BYTES)
                return
            stretch = self._as_stretch(run)
            if stretch is None:
                return
            self._keep(key, stretch, _ENTRY_BYTES + _memory_of(stretch))
            self._pass(stretch)

    def _key(self) -> _Key:
        samples = self._text[self._end : self._end + self._reach : self._reach // _SAMPLES]
        return self._tenant, self._reach, samples

    def _pass(self, stretch: Stretch) -> None:
        self._end += len(stretch.written)
        self._reach = SHORTEST

    def _runs(self, turns: list[Any]) -> Iterator[list[Any]]:
        """The turns in runs, each of which covers all the bytes that it will be looked up by."""
        start = 0
        size = 0
        for index, turn in enumerate(turns):
            if type(turn) is dict:
                size += sum(map(len, turn.values()))
            if size >= self._reach:
                yield turns[start : index + 1]
                start = index + 1
                size = 0

    def _as_stretch(self, run: list[Any]) -> Stretch | None:
        """The next stretch, if the caller spaces its JSON in one of the two usual ways.

        It is made from a copy, so that it does not keep this whole body in memory.
        """
        compact = dumps([*run, 0])  # so that the last turn has its separator
        listed = msgspec.json.format(compact, indent=0) if self._spaced else compact
        written = _inside(listed)
        if not self._text.startswith(written, self._end):
            return None
        split = split_list(listed)[:-1]
        turns = Turns(split, split=True)
        try:
            unparsed_bytes = turns.parse_all_but_light()
        except GatewayError:  # which is for whoever reads those turns to raise
            return None
        return Stretch(written, _inside(compact), split, turns, unparsed_bytes)

    def _keep(self, key: _Key, stretch: Stretch | None, size: int) -> None:
        with _changing:
            stretches.put(self._tenant, key, _Entry(monotonic(), stretch), size)


def find_resent(text: bytes, field: str) -> Resent | None:
    """What is known of the list in this field, if the body seems to have one."""
    opening = _opening(field).search(text)
    return Resent(text, opening) if opening and opening[2] == b"[" else None


def written_around(known: Sequence[Stretch], fields: Json, field: str) -> Pieces:
    """A body's JSON, in which the stretches that its turns still open with are neither written anew nor copied."""
    turns = fields.get(field)
    kept: Pieces = []
    count = 0
    for stretch in known:
        if type(turns) is not list or not stretch.is_in(turns, count):
            break
        kept.append(stretch.compact)
        count += len(stretch.split)
    if not kept:
        return [dumps(fields)]
    before, _, after = dumps(fields | {field: [STAND_IN, *fields[field][count:]]}).partition(_WRITTEN_STAND_IN)
    return [before, *kept, after]


async def forget_old() -> None:
    """Drops what has been kept for its time. A conversation that goes on is learned again."""
    oldest = monotonic() - KEPT_FOR
    with _changing:
        stretches.drop_oldest_while(lambda entry: entry.added_at < oldest)


@cache
def _opening(field: str) -> re.Pattern[bytes]:
    return re.compile(rb'"%b":( ?)(["\[])' % field.encode())  # a text ends the search too, since it may be long


def _inside(listed: bytes) -> memoryview:
    """What is between the `[` and the `0]` of a list."""
    return memoryview(listed)[1:-2]


def _memory_of(stretch: Stretch) -> int:
    """About what a stretch takes: its bytes, its objects, and twice as much as those for what is made of them."""
    size = len(stretch.written)
    if len(stretch.compact) != size:
        size += len(stretch.compact)
    size += 3 * _PARSED_PER_BYTE * stretch.unparsed_bytes
    level = [stretch.split, stretch.turns.so_far]
    while level:
        size += 3 * sum(map(getsizeof, level))
        level = gc.get_referents(*level)  # every member of every list and dict
    return size
