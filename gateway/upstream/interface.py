"""What the fallback loop needs from any way of reaching a provider."""

from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct

from gateway.core.jsontext import Pieces
from gateway.core.model import Model, ProviderKey


class UpstreamRequest(Struct, gc=False):
    """One attempt, ready to send. `headers` hold the key, the Idempotency-Key and what the caller may pass on."""

    model: Model
    key: ProviderKey
    api: str  # the one that `body` is written in
    url: str
    headers: dict[str, str]
    body: Pieces
    streamed: bool
    connect_timeout: float
    connecting: bool = False  # the upstream sets it for as long as the provider cannot have seen anything
    adjusted: list[str] = []  # the upstream adds a note for each change that it makes, for `X-Gateway-Adjusted`


class UpstreamError(Exception):
    """The connection failed. The message is our own word or two: "refused", "reset", "connect_timeout"."""

    def __init__(self, detail: str, *, sent: bool = True, timed_out: bool = False) -> None:
        super().__init__(detail)
        self.detail = detail
        self.sent = sent  # False if the provider cannot have seen the request
        self.timed_out = timed_out


class Reply(Protocol):
    """A provider's reply, from the moment that its headers have arrived."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """The reply's headers, by lower-case name."""

    async def read(self) -> bytes:
        """Returns what has arrived of the body, decompressed, or b"" at a clean end.

        It waits for at least one byte. Raises UpstreamError.
        """

    async def stream_to(self, sink: Callable[[bytes], bool]) -> bool:
        """Gives `sink` what `read` would, for as long as it returns True. Returns True at a clean end."""

    def close(self) -> None:
        """Ends the reply. The connection is dropped unless the reply was read to its end."""


class Upstream(Protocol):
    """A way of sending requests to providers."""

    async def send(self, request: UpstreamRequest) -> Reply:
        """Makes exactly one request and returns with its headers. Raises UpstreamError; cancelling it hangs up."""

    async def close(self) -> None: ...
