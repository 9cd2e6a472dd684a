"""Replies as replay and the reply cache keep them: a copy of what the caller got, marked so that it can be erased.

Each of the two has a table of its own, so that neither's replies push out the other's.
"""

from collections.abc import Awaitable, Iterator, Mapping

import msgspec
from msgspec import Struct

from gateway.context import Connection, RequestContext, Response
from gateway.records.erasures import digest_of, digests_of
from gateway.room import Seat
from gateway.state import Table

MAX_REPLY_BYTES = 8 * 1024 * 1024
LONGEST_PAUSE = 0.1  # seconds between two looks at a table
_FIRST_PAUSE = 0.005
_DIGEST_BYTES = 8


class KeptReply(Struct, frozen=True, array_like=True, gc=False):
    """A whole answer, as it is stored."""

    status: int
    headers: dict[str, str]
    body: bytes
    abort: bool = False  # never, but a Response has it, and those stored by an older node must still be read
    cost: int = 0  # nano-dollars
    made: float = 0.0  # seconds since the epoch
    mark: bytes = b""  # see `mark_of`. It is last, so that `erase` need only read the end of each entry

    def response(self, headers: dict[str, str]) -> Response:
        """The answer to give again, with these headers added."""
        return Response(self.status, self.headers | headers, self.body)


encode_reply = msgspec.msgpack.Encoder().encode
decode_reply = msgspec.msgpack.Decoder(KeptReply).decode


def mark_of(request: RequestContext) -> bytes:
    """What a call's stored reply is found by when it must be erased: digests of its end user and its conversation."""
    return _short(digest_of(request.spender.user)) + _short(digest_of(request.conversation_name))


async def erase(table: Table, tenant: str | None, user: str, conversation: str) -> None:
    """Erases the replies of a tenant, or of every one, that went to this user and this conversation, if named."""
    of_user = tuple(map(_short, digests_of(user))) if user else b""
    of_conversation = tuple(map(_short, digests_of(conversation))) if conversation else b""
    await table.erase(
        tenant, lambda mark: mark.startswith(of_user) and mark.endswith(of_conversation), 2 * _DIGEST_BYTES
    )


def _short(digest: str) -> bytes:
    return bytes.fromhex(digest)[:_DIGEST_BYTES]


def polling_pauses() -> Iterator[float]:
    """The seconds to sleep between looks at another call's claim. They start short, since many calls are quick."""
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(pause * 1.5, LONGEST_PAUSE)


class CopyingConnection:
    """A connection that passes a stream on and keeps a copy."""

    def __init__(self, connection: Connection) -> None:
        self._sent: list[bytes] = []
        self._size = 0
        self._connection = connection

    def whole(self, response: Response) -> bytes:
        """A response's body, with all that went out ahead of it. One of over MAX_REPLY_BYTES may lack a part."""
        if len(response.body) > MAX_REPLY_BYTES:
            return response.body
        return b"".join((*self._sent, response.body))

    @property
    def opened(self) -> bool:
        return self._connection.opened

    def read(self, seat: Seat) -> Awaitable[bytes]:
        return self._connection.read(seat)

    async def open(self, headers: Mapping[str, str]) -> None:
        await self._connection.open(headers)

    def write(self, events: bytes) -> bool:
        if self._size <= MAX_REPLY_BYTES:
            self._sent.append(events)
            self._size += len(events)
        return self._connection.write(events)

    async def catch_up(self) -> None:
        await self._connection.catch_up()
