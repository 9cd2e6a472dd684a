"""What both stores offer. With Redis away, whatever is awaited raises `unavailable()`."""

from collections.abc import Callable
from typing import Protocol

from gateway.core.errors import StoreUnavailable
from gateway.settings.server import TableSizes
from gateway.state.counters import Counters


class Table(Protocol):
    """A key-value table of bounded size, whose entries expire.

    Past the table's size, the tenant that holds the most loses its oldest. An entry larger than the table is not kept.
    `tenant` only says whose share an entry counts in: all tenants have the same keys.
    """

    async def get(self, key: str) -> bytes | None: ...

    async def put(self, key: str, value: bytes, ttl: float | None = None, *, tenant: str = "") -> None: ...

    async def claim(self, key: str, value: bytes, ttl: float, *, tenant: str = "") -> bytes | None:
        """Sets the key if it is absent. Otherwise returns what is there."""

    async def delete(self, key: str) -> None: ...

    async def erase(self, tenant: str | None, matches: Callable[[bytes], bool], tail: int) -> None:
        """Deletes those entries of a tenant, or of every one, whose last `tail` bytes match."""

    async def has_evicted(self, tenant: str) -> bool:
        """Whether an entry of this tenant's that has not expired may have had to make room."""

    def put_soon(self, key: str, value: bytes, *, tenant: str = "") -> None:
        """Puts without waiting: best effort, and never raises. This process reads it back at once."""


class State(Protocol):
    """The tables and counters of one store."""

    @property
    def counters(self) -> Counters: ...

    @property
    def sizes(self) -> TableSizes:
        """What the settings allow each table."""

    def table(self, name: str, *, ttl: float, max_bytes: int) -> Table:
        """The table of this name, which is made on first use."""

    async def ping(self) -> bool: ...

    async def close(self) -> None: ...


def unavailable() -> StoreUnavailable:
    """The error for a call that needs Redis while it is away."""
    message = "The gateway's shared state (Redis) is not available, and this call needs it. Try again shortly."
    return StoreUnavailable(503, "state_unavailable", message, headers={"Retry-After": "1"})
