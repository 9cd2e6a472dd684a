"""A provider's reply on its way to the caller: scanned, translated if need be, and held or passed on."""

from collections.abc import Callable
from time import perf_counter

from gateway.apis.scanner import Scanner, StreamScanner, TooLarge
from gateway.apis.sse import lf_only
from gateway.core.request import RequestFeatures
from gateway.proxy.context import Connection
from gateway.proxy.deadline import Deadline
from gateway.proxy.outbound import Outbound
from gateway.proxy.timing import TimeLimits
from gateway.upstream.interface import Reply

MAX_HELD_BYTES = 64 * 1024 * 1024
MAX_KEPT_BYTES = 16 * 1024 * 1024  # of a live stream, for its contract and its items
LINGER = 0.25  # after a stream's terminator, for the end of its HTTP message, which keeps the connection reusable


class Untranslatable(Exception):
    pass


class Reading:
    """Stops at first content, or with `whole` reads to the end. After `relay_to` it passes the rest on."""

    def __init__(
        self, features: RequestFeatures, sent: Outbound, limits: TimeLimits, clock: Callable[[], float], *, whole: bool
    ) -> None:
        self.scanner = (
            StreamScanner(sent.wire, choices=features.choices, hide_usage=sent.hide_usage)
            if features.streamed
            else Scanner(sent.wire)
        )
        self.held: list[bytes] = []  # for the caller, not yet sent
        self._streamed = features.streamed
        self._translation = sent.translation
        self._limits = limits
        self._clock = clock
        self._whole = whole
        self.first_content_at: float | None = None
        self._caller: Connection | None = None
        self._relayed: list[bytes] | None = []
        self._relayed_bytes = 0
        self._held_bytes = 0
        self._inspect_at = 0.0

    def relay_to(self, caller: Connection, *, keep: bool) -> None:
        """The stream's last bytes stay held, so that its attempt is recorded before the caller has them."""
        self._caller, self._relayed = caller, [] if keep else None

    async def run(self, reply: Reply, deadline: Deadline) -> bool:
        """Says whether the reply is over, well or badly."""
        self._deadline, seen, caller, limits = deadline, self.scanner.seen, self._caller, self._limits
        behind = False
        if caller is not None:
            behind = not self._pass_on(caller, b"".join(self.held))
            self.held.clear()
        while behind or not await reply.stream_to(self._take):
            if seen.error is not None or caller is None:
                return seen.error is not None
            deadline.move(limits.ends)  # a slow caller is not the provider's silence
            await caller.catch_up()
            deadline.move(min(self._clock() + limits.idle, limits.ends))
            behind, self._inspect_at = False, 0.0
        return True

    def _take(self, chunk: bytes) -> bool:
        """Every byte goes through here. Says whether to go on."""
        scanner, seen, now = self.scanner, self.scanner.seen, self._clock()
        events = scanner.feed(chunk, now >= self._inspect_at)
        if scanner.lively:
            # Telling content from keep-alives takes a parse, so it is done now and then, and the limit stretched.
            self._inspect_at = now + min(self._limits.idle / 20, 1.0)
            self._deadline.move(min(self._inspect_at + self._limits.idle, self._limits.ends))
            self.first_content_at = self.first_content_at or perf_counter()
        if events and self._translation is not None:
            events = self._translate(events, last=False)
        if self._caller is not None and not seen.ended:
            return self._pass_on(self._caller, events) and seen.error is None
        if events:
            self.held.append(events)
            self._held_bytes += len(events)
            if self._held_bytes > MAX_HELD_BYTES:
                self.held.clear()
                raise TooLarge
        if seen.ended:
            self._deadline.move(min(self._deadline.when, now + LINGER))
        return seen.error is None and (self._whole or seen.ended or not seen.content)

    def _pass_on(self, caller: Connection, events: bytes) -> bool:
        if self._relayed is not None:
            self._relayed.append(events)
            self._relayed_bytes += len(events)
            if self._relayed_bytes > MAX_KEPT_BYTES:
                self._relayed = None
        return caller.write(events)

    def end(self, last: bytes) -> None:
        """For a reply that is complete."""
        self.held.append(last if self._translation is None else self._translate(last, last=True))

    def _translate(self, events: bytes, *, last: bool) -> bytes:
        assert self._translation is not None
        try:
            if not self._streamed:
                return self._translation.reply(events)
            if last:  # its last event may lack the blank line
                return self._translation.feed(lf_only(events) + b"\n\n") + self._translation.finish()
            return self._translation.feed(lf_only(events))
        except ValueError:
            raise Untranslatable from None

    def transcript(self) -> bytes | None:
        """All that the caller gets, with a stream's lines ending in LF. None if it was not kept."""
        if self._relayed is None:
            return None
        reply = b"".join(self._relayed + self.held)
        return lf_only(reply) if self._streamed else reply
