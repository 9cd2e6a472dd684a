"""A provider's reply on its way to the caller: scanned, translated if need be, and held or passed on."""

import asyncio
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Protocol

from gateway.apis.draft import BrokenRule
from gateway.apis.scanner import Scanner, StreamScanner, TooLarge
from gateway.apis.sse import lf_only
from gateway.context import Connection
from gateway.core.deadline import Deadline
from gateway.core.offload import LARGE, offload
from gateway.core.request import RequestFeatures
from gateway.proxy.outbound import Outbound
from gateway.proxy.timing import TimeLimits
from gateway.upstream.interface import Reply

MAX_HELD_BYTES = 64 * 1024 * 1024
MAX_COPIED_BYTES = 16 * 1024 * 1024  # of a live stream, for its filters and its last event
LINGER = 0.25  # after a stream's terminator, for the end of its HTTP message, which keeps the connection reusable


class Untranslatable(Exception):
    """The reply cannot be put into the caller's API."""


class Watcher(Protocol):
    """Something that reads a live stream."""

    def see(self, events: bytes) -> bool:
        """Takes whole events, and returns whether they may go to the caller. If not, they may once it has `kept`."""

    def kept(self) -> Awaitable[object]:
        """Waits until the disk has what it has noted."""

    def read_ahead(self, events: bytes) -> None:
        """Does in a thread the slow part of seeing these events, which it will be shown next."""


class Relay:
    """Takes in one reply.

    At first it holds all that comes, and stops at the first content, or with `whole` at the end. After `pass_on_to`,
    it writes the rest to the caller as it comes. A stream's last bytes always stay in `held`, so that its attempt is
    recorded before the caller has them.
    """

    def __init__(
        self, features: RequestFeatures, sent: Outbound, limits: TimeLimits, clock: Callable[[], float], *, whole: bool
    ) -> None:
        self.whole = whole or sent.hold
        if features.streamed:
            self.scanner: Scanner = StreamScanner(
                sent.api, sent.state, choices=features.choices, hide_usage=sent.hide_usage, strict=self.whole
            )
        else:
            self.scanner = Scanner(sent.api, sent.state)
        self.translation = sent.translation
        self.held: list[bytes] = []  # for the caller, not yet sent
        self.received_bytes = 0
        self.watcher: Watcher | None = None
        self.first_content_at: float | None = None
        self.on_first_content: Callable[[], None] | None = None
        self.idle = limits.idle  # the longest silence between events with content
        self._streamed = features.streamed
        self._limits = limits
        self._clock = clock
        self._deadline: Deadline | None = None
        self._connection: Connection | None = None
        self._copy: list[bytes] | None = []  # of what has been passed on
        self._copy_is_whole = True
        self._copied_bytes = 0
        self._held_bytes = 0
        self._finishing: asyncio.Task[None] | None = None
        self._large_read: bytes | None = None  # a read in the middle of a large event, which waits for a thread
        self._converting: asyncio.Task[bytes] | None = None
        self._inspect_at = 0.0
        self._thinking = False

    def pass_on_to(self, connection: Connection, *, keep_copy: bool) -> None:
        self._connection = connection
        self._copy = [] if keep_copy else None

    def hold_rest(self, limits: TimeLimits) -> None:
        """Holds all that is still to come, within these limits, since the caller has gone."""
        self._connection = None
        self._limits = limits
        self.whole = True

    async def flush_all(self, connection: Connection) -> None:
        """Writes all that is held to the caller, once the disk has what the watcher has noted of it."""
        while self.held:
            if self.watcher is not None:
                await self.watcher.kept()
            self._flush(connection)

    def read_ahead(self) -> None:
        """Does in a thread the slow part of writing what is held."""
        events = b"".join(self.held)
        self.held[:] = [events]
        if self.watcher is not None:
            self.watcher.read_ahead(events)

    def sent(self) -> list[bytes]:
        """What has gone out, if a copy was kept. Of a very long stream, only the two ends are."""
        return self._copy or []

    async def read(self, reply: Reply, deadline: Deadline) -> bool:
        """Reads on, pushing the deadline back as content comes. Returns whether the reply is over, well or badly."""
        self._deadline = deadline
        connection = self._connection
        if connection is not None and not self._flush(connection):
            await self._wait_for_caller(connection)
        while self._large_read is not None or not await reply.stream_to(self._take):
            if self._large_read is not None and await self._take_large(self._large_read):
                continue
            if self.scanner.state.error is not None:
                return True
            if connection is None:  # it has stopped at the first content
                return False
            await self._wait_for_caller(connection)
        return True

    @property
    def has_whole_answer(self) -> bool:
        """Whether the answer is complete, and all of it is held or has gone out."""
        return self.scanner.complete and self._large_read is None

    async def finish(self) -> None:
        """Takes the last of a reply that is over. A large one is read in a thread, and can be waited for again."""
        if self.received_bytes <= LARGE or (self._streamed and self.translation is None):
            self._finish()
            return
        self._finishing = self._finishing or asyncio.create_task(offload(self.received_bytes, self._finish))
        await asyncio.shield(self._finishing)

    def end(self, last: bytes) -> None:
        """Takes the last of a reply that is complete."""
        self.held.append(last if self.translation is None else self._translate(last, last=True))

    def transcript(self) -> bytes | None:
        """All that the caller gets, with a stream's lines ending in LF. None if no copy was kept."""
        if self._copy is None or not self._copy_is_whole:
            return None
        reply = b"".join(self._copy + self.held)
        return lf_only(reply) if isinstance(self.scanner, StreamScanner) else reply

    async def _wait_for_caller(self, connection: Connection) -> None:
        self._allow_until(self._limits.ends)  # a slow caller is not the provider's silence
        await self.flush_all(connection)
        await connection.catch_up()
        self._allow_until(self._clock() + self.idle)
        self._inspect_at = 0.0

    def _flush(self, connection: Connection) -> bool:
        """Writes what is held to the caller, and returns whether to go on without waiting."""
        events = b"".join(self.held)
        self.held.clear()
        return self._write(connection, events)

    def _finish(self) -> None:
        scanner = self.scanner
        last = scanner.finish() if scanner.state.error is None else b""
        if scanner.complete:
            self.end(last)

    def _take(self, chunk: bytes) -> bool:
        """Takes one read from the provider, and returns whether to go on. Every byte comes through here."""
        self.received_bytes += len(chunk)
        if self.scanner.pending_size > LARGE and self._streamed:
            self._large_read = chunk
            return False
        now = self._clock()
        return self._deliver(self._convert(chunk, now), now)

    async def _take_large(self, chunk: bytes) -> bool:
        """Like `_take`, but in a thread. It can be waited for again."""
        self._converting = self._converting or asyncio.create_task(
            offload(self.scanner.pending_size, self._convert_large, chunk, self._clock())
        )
        try:
            events = await asyncio.shield(self._converting)
        except asyncio.CancelledError:
            await asyncio.wait([self._converting])  # whoever ends the attempt must not meet the thread in the scanner
            raise
        self._large_read = None
        self._converting = None
        return self._deliver(events, self._clock())

    def _convert_large(self, chunk: bytes, now: float) -> bytes:
        events = self._convert(chunk, now)
        if events and self.watcher is not None and not self.scanner.state.ended:
            self.watcher.read_ahead(events)
        return events

    def _convert(self, chunk: bytes, now: float) -> bytes:
        """The events that a read completes, in the caller's API."""
        events = self.scanner.feed(chunk, now >= self._inspect_at)
        if events and self.translation is not None:
            return self._translate(events, last=False)
        return events

    def _deliver(self, events: bytes, now: float) -> bool:
        """Passes events on or holds them, and returns whether to go on."""
        scanner = self.scanner
        state = scanner.state
        if state.thinking and not self._thinking:
            self._note_thinking(now)
        if scanner.saw_content:
            self._note_content(now)
        if self._connection is not None and not state.ended:
            return self._write(self._connection, events) and state.error is None
        if events:
            self._hold(events)
        if state.ended:
            self._allow_no_later_than(now + LINGER)
        return state.error is None and (self.whole or state.ended or not state.content)

    def _note_thinking(self, now: float) -> None:
        self._thinking = True
        self.idle = self._limits.idle_thinking
        self._allow_until(now + (self.idle if self.scanner.state.content else self._limits.first_thinking))

    def _note_content(self, now: float) -> None:
        # Telling content from keep-alives takes a parse, so it is done now and then, and the limit stretched.
        self._inspect_at = now + min(self._limits.idle / 20, 1.0)
        self._allow_until(self._inspect_at + self.idle)
        if self.first_content_at is None:
            self.first_content_at = perf_counter()
            if self.on_first_content is not None:
                self.on_first_content()

    def _allow_until(self, when: float) -> None:
        assert self._deadline is not None
        self._deadline.move(min(when, self._limits.ends))

    def _allow_no_later_than(self, when: float) -> None:
        assert self._deadline is not None
        if when < self._deadline.when:
            self._deadline.move(when)

    def _hold(self, events: bytes) -> None:
        self.held.append(events)
        self._held_bytes += len(events)
        if self._held_bytes > MAX_HELD_BYTES:
            self.held.clear()
            raise TooLarge

    def _write(self, connection: Connection, events: bytes) -> bool:
        if self.watcher is not None and events and not self.watcher.see(events):
            self.held.append(events)
            return False
        if self._copy is not None and events:
            self._copy.append(events)
            self._copied_bytes += len(events)
            if self._copied_bytes > MAX_COPIED_BYTES:
                self._copy = [self._copy[0], events]
                self._copy_is_whole = False
                self._copied_bytes = 0
        return connection.write(events)

    def _translate(self, events: bytes, *, last: bool) -> bytes:
        assert self.translation is not None
        try:
            if not self._streamed:
                return self.translation.reply(events)
            if last:
                return b"".join(filter(None, (self.translation.feed(events), self.translation.finish())))
            return self.translation.feed(events)
        except BrokenRule:
            raise
        except ValueError:
            raise Untranslatable from None
