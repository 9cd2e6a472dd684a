"""Keeps a process's keyring in step with other nodes."""

import secrets
from contextlib import suppress
from pathlib import Path
from time import monotonic

from gateway.control.nodes import all_know_keyed_digests
from gateway.core.errors import StoreUnavailable
from gateway.records import keyring
from gateway.records.database import Database
from gateway.records.periods import DAY
from gateway.records.secret_store import SecretStore
from gateway.settings.schema import Settings
from gateway.state import State

_LOOK_EVERY = 10.0  # seconds
_KEPT_IN_REDIS = 3650 * DAY


class DigestKey:
    """Fills the keyring. Its sealing keys are the platform admins' keys, and one in Redis that outlasts their rotation.

    A node of an earlier release can neither find a keyed digest nor obey an order to forget one. So while one is
    running, digests are stored plain.
    """

    def __init__(self, db: Database, state: State, data_dir: Path) -> None:
        self._db = db
        self._store = SecretStore(db, data_dir)
        self._redis = state.table("sealing_key", ttl=_KEPT_IN_REDIS, max_bytes=4096) if state.counters.shared else None
        self._admins_keys: set[str] = set()
        self._keys_in_redis: set[str] = set()  # as last seen
        self._next_look = 0.0

    async def follow(self, settings: Settings) -> None:
        admins_keys = {admin.key for admin in settings.admins.values() if admin.tenant is None}
        if admins_keys == self._admins_keys and keyring.is_in_use() and monotonic() < self._next_look:
            return
        await self._look_in_redis()
        known = await self._store.share(admins_keys | self._keys_in_redis)
        keyring.hold(known, use=keyring.is_in_use() or await all_know_keyed_digests(self._db))
        self._admins_keys = admins_keys
        self._next_look = monotonic() + _LOOK_EVERY

    async def _look_in_redis(self) -> None:
        if self._redis is not None:
            offered = secrets.token_bytes(32)
            with suppress(StoreUnavailable):
                key = await self._redis.claim("key", offered, _KEPT_IN_REDIS) or offered
                self._keys_in_redis = {key.hex()}
