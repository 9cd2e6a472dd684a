"""Which attempt pays for a container's session.

OpenAI bills a container that runs code by the session, however many calls use it in that time. No reply says whether
it began one. So the first attempt to use a container claims it for a session, in a table that all processes share.
The claim is also stored beside the providers' ids, so that it outlasts a restart.
"""

from time import time

from msgspec.structs import replace

from gateway.core.errors import StoreUnavailable
from gateway.core.money import CONTAINER_SESSION, Usage
from gateway.core.records import AttemptRecord
from gateway.sessions.binding import Binding
from gateway.sessions.bindings import Bindings
from gateway.state import State

_TABLE_BYTES = 16 * 1024 * 1024  # over 20,000 containers
_OWNER = "(container sessions)"  # no caller, so none can use a claim as an id


class ContainerSessions:
    """The containers whose current session has been paid for."""

    def __init__(self, state: State, bindings: Bindings) -> None:
        self._bindings = bindings
        self._payers = state.table("containers", ttl=CONTAINER_SESSION, max_bytes=_TABLE_BYTES)

    async def without_paid(self, usage: Usage, attempt: AttemptRecord) -> Usage:
        """An attempt's usage, less the containers whose session another attempt has paid for."""
        assert usage.counts is not None
        begun = [container for container in usage.containers if await self._claim(container, attempt)]
        gigabytes = usage.counts["code_interpreter"] * len(begun) // len(usage.containers)
        return replace(usage, counts=usage.counts | {"code_interpreter": gigabytes}, containers=())

    async def _claim(self, container: str, attempt: AttemptRecord) -> bool:
        """Whether this attempt pays for the container's session."""
        id = f"{container}/session"
        sighting = (await self._bindings.find(_OWNER, [id], to_confirm=[id], afresh=True)).get(id)
        stored = sighting.binding if sighting else None
        if stored is not None and stored.issued > time() - CONTAINER_SESSION:
            return stored.key == attempt.id
        if not await self._is_first(container, attempt):
            return False
        self._bindings.add({id: Binding("container_session", _OWNER, time(), "", "", attempt.id, "", held=False)})
        return True

    async def _is_first(self, container: str, attempt: AttemptRecord) -> bool:
        """Whether no attempt of any process has just claimed it. While Redis is away, none is known to have."""
        own = attempt.id.encode()
        try:
            payer = await self._payers.claim(container, own, CONTAINER_SESSION, tenant=attempt.tenant)
        except StoreUnavailable:
            return True
        return payer in (None, own)
