"""Which tenant, model and key each id of a provider's was issued to."""

from pathlib import Path
from time import time

import msgspec
from msgspec import Struct

from gateway.records.rolling import RollingLog
from gateway.state import State
from gateway.state.memory import MemoryTable

SECONDS = 30 * 86400  # as long as OpenAI keeps a response
ABSENT_SECONDS = 600
MAX_BYTES = 32 * 1024 * 1024
ANYONE = ""  # in place of a tenant: files the ids that would open one tenant's history to another


class Binding(Struct, frozen=True, array_like=True, gc=False):
    """Who issued an id."""

    model: str
    key: str
    conversation: str
    held: bool  # the provider can resolve it
    tokens: int = 0  # in and out, which a call that continues from it is billed for

    def is_of(self, model: str, key: str) -> bool:
        return self.model == model and self.key == key


class _Line(Struct, array_like=True, gc=False):
    issued: float
    binding: Binding
    filed: list[str]


_encode = msgspec.json.Encoder().encode
_binding = msgspec.json.Decoder(Binding).decode


class Bindings:
    """Bindings by name. One never changes, so memory is asked first. Behind it is Redis, or a file in `data_dir`."""

    def __init__(self, state: State, data_dir: Path | None) -> None:
        self._known = MemoryTable(SECONDS, MAX_BYTES)
        self._shared = None if data_dir else state.table("bindings", ttl=SECONDS, max_bytes=MAX_BYTES)
        self._log = RollingLog(data_dir / "bindings.log", _Line) if data_dir else None
        for line in self._log or ():
            encoded = _encode(line.binding)
            left = line.issued + SECONDS - time()
            for name in line.filed:
                self._known.put_soon(name, encoded, left)

    async def get(self, name: str, *, expected: bool) -> Binding | None:
        """A name's binding.

        Redis is asked only once about a name that is not `expected`, as a history repeats its ids on every call.
        """
        stored = await self._known.get(name)
        if self._shared and (stored is None or (expected and not stored)):
            stored = await self._shared.get(name)
            self._known.put_soon(name, stored or b"", None if stored else ABSENT_SECONDS)
        return _binding(stored) if stored else None

    def add(self, binding: Binding, names: list[str]) -> None:
        encoded = _encode(binding)
        for name in names:
            self._known.put_soon(name, encoded)
            if self._shared:
                self._shared.put_soon(name, encoded)
        if self._log:
            self._log.append(_Line(int(time()), binding, names))


def filed(tenant: str, provider_id: str) -> str:
    """The name that an id is kept under. It has the tenant in it, so another tenant's id is simply unknown."""
    return f"{tenant}\0{provider_id[:256]}"
