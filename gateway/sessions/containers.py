"""Which attempt pays for a container's session.

OpenAI bills a container that runs code by the session, however many calls use it in that time. No reply says whether
it began one. So the first attempt to use a container claims it for a session, in a table that all processes share.
"""

from msgspec.structs import replace

from gateway.core.errors import StoreUnavailable
from gateway.core.money import CONTAINER_SESSION, Usage
from gateway.core.records import AttemptRecord
from gateway.state import State

_TABLE_BYTES = 16 * 1024 * 1024  # over 20,000 containers


class ContainerSessions:
    """The containers whose current session has been paid for."""

    def __init__(self, state: State) -> None:
        self._payers = state.table("containers", ttl=CONTAINER_SESSION, max_bytes=_TABLE_BYTES)

    async def without_paid(self, usage: Usage, attempt: AttemptRecord) -> Usage:
        """An attempt's usage, less the containers whose session another attempt has paid for."""
        assert usage.counts is not None
        begun = [container for container in usage.containers if await self._claim(container, attempt)]
        gigabytes = usage.counts["code_interpreter"] * len(begun) // len(usage.containers)
        return replace(usage, counts=usage.counts | {"code_interpreter": gigabytes}, containers=())

    async def _claim(self, container: str, attempt: AttemptRecord) -> bool:
        """Whether this attempt pays for the container's session. While Redis is away, every one does."""
        own = attempt.id.encode()
        try:
            payer = await self._payers.claim(container, own, CONTAINER_SESSION, tenant=attempt.tenant)
        except StoreUnavailable:
            return True
        return payer in (None, own)
