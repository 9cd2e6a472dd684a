"""Health belongs to each process, but an admin's reset must reach them all."""

import asyncio
from secrets import token_hex

import msgspec

from gateway.core.model import Model
from gateway.health.tracker import Health
from gateway.state import State

_RECENT = 64
_LOCK_SECONDS = 2.0
_Reset = tuple[str, str | None, str | None, str | None]  # id, model, provider, key owner


class Resets:
    def __init__(self, state: State, health: Health) -> None:
        self._table = state.table("resets", ttl=60, max_bytes=64 * 1024)
        self._health = health
        self._applied: set[str] = set()

    async def announce(self, model: Model | None, owner: str | None) -> None:
        reset = (token_hex(8), model and model.name, model and model.provider.name, owner)
        while await self._table.claim("lock", b"held", _LOCK_SECONDS):  # or one of two at once would be lost
            await asyncio.sleep(0.01)
        await self._table.put("recent", msgspec.json.encode([*await self._recent(), reset][-_RECENT:]))
        await self._table.delete("lock")
        await self.follow()

    async def follow(self) -> None:
        recent = await self._recent()
        for reset_id, model, provider, owner in recent:
            if reset_id not in self._applied:
                self._health.reset(model, provider, owner)
        self._applied = {reset[0] for reset in recent}

    async def _recent(self) -> list[_Reset]:
        return msgspec.json.decode(await self._table.get("recent") or b"[]", type=list[_Reset])
