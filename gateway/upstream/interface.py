"""What the walk needs from any way of reaching a provider."""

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


class UpstreamError(Exception):
    """The connection failed. The message is our own word or two: "refused", "reset", "connect_timeout"."""

    def __init__(self, detail: str, *, sent: bool = True, timed_out: bool = False) -> None:
        super().__init__(detail)
        self.detail = detail
        self.sent = sent  # False if the provider cannot have seen the request
        self.timed_out = timed_out


class Reply(Protocol):
    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """Looked up by lower-case name."""

    async def read(self) -> bytes:
        """What has arrived, decompressed, waiting for at least a byte; b"" at a clean end. Raises UpstreamError."""

    async def stream_to(self, sink: Callable[[bytes], bool]) -> bool:
        """Gives `sink` what `read` would, for as long as it says to go on. True at a clean end."""

    def close(self) -> None:
        """Drops the connection unless the reply was read to its end."""


class Upstream(Protocol):
    async def send(self, dispatch: UpstreamRequest) -> Reply:
        """Makes exactly one request and returns with its headers. Raises UpstreamError; cancelling it hangs up."""

    async def close(self) -> None: ...
