"""Keeps a live stream's tool calls from the caller until they are checked, where a strict tool was loosened.

An agent runs a tool as soon as its call is whole, so an error at the end of the stream would come too late.
"""

import re
from time import monotonic

from gateway.apis.conversation import ConversationApi
from gateway.apis.loosening import loosens_output, loosens_tools
from gateway.apis.rewriting import Rewriter
from gateway.apis.scanner import TooLarge
from gateway.apis.sse import event_at
from gateway.context import RequestContext
from gateway.core.offload import LARGE
from gateway.proxy.keepalive import MAX_INTERVAL
from gateway.proxy.relay import MAX_COPIED_BYTES, MAX_HELD_BYTES, Relay

# A stream that is too long to keep a copy of is not checked, so what comes near that length is held as well.
_MOST_PASSED = MAX_COPIED_BYTES - LARGE


def hold_calls(relay: Relay, request: RequestContext, adjusted: list[str]) -> None:
    """Has a stream's relay hold what must be checked first, given all that was changed in its request."""
    api = request.api
    may_be_loosened = loosens_tools(adjusted) or loosens_output(adjusted, strict=True)
    if relay.whole or not may_be_loosened or not isinstance(api, ConversationApi):
        return
    expected = api.expectation(request.body)
    call_start = api.call_start if loosens_tools(adjusted) and expected.has_strict_tool() else None
    if call_start is not None or expected.output is not None:
        interval = min(request.options.keepalive, MAX_INTERVAL)
        relay.translation = HeldCalls(relay.translation, call_start, api.keepalive, interval)


class HeldCalls:
    """A `Rewriter` that lets a stream go on up to its first tool call, and makes all the rest its last bytes.

    Meanwhile it gives a `keepalive` in place of events, every `interval` seconds.
    """

    def __init__(
        self, first: Rewriter | None, call_start: re.Pattern[bytes] | None, keepalive: bytes, interval: float
    ) -> None:
        self.response_id = first.response_id if first else None
        self._first = first
        self._call_start = call_start
        self._keepalive = keepalive
        self._interval = interval
        self._keepalive_at = 0.0
        self._held: list[bytes] = []
        self._size = 0

    def reply(self, body: bytes) -> bytes:
        return self._first.reply(body) if self._first else body

    def feed(self, events: bytes) -> bytes:
        if self._first is not None:
            events = self._first.feed(events)
        self._size += len(events)
        if self._size > MAX_HELD_BYTES:
            raise TooLarge
        if not self._held:
            return self._up_to_call(events)
        self._held.append(events)
        now = monotonic()
        if now < self._keepalive_at:
            return b""
        self._keepalive_at = now + self._interval
        return self._keepalive

    def finish(self) -> bytes:
        return b"".join((*self._held, self._first.finish() if self._first else b""))

    def _up_to_call(self, events: bytes) -> bytes:
        if self._size > _MOST_PASSED:
            start = 0
        elif self._call_start is not None and (found := self._call_start.search(events)):
            start, _ = event_at(events, 0, found.start())
        else:
            return events
        self._held.append(events[start:])
        self._keepalive_at = monotonic() + self._interval
        return events[:start]
