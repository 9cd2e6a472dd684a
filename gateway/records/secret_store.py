"""Where the secrets of `keyring.py` are kept: in each node's data directory, and *sealed* in the database.

A seal is a secret encrypted under one *sealing key*, which the database does not have. By it a node with an empty data
directory gets the secret. A node that can open no seal makes a secret of its own, so there may come to be several.
"""

import os
import secrets
import time
from collections.abc import Set
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import scrypt
from pathlib import Path

import structlog
from sqlalchemy import Connection, Table, select

from gateway.core.errors import StoreUnavailable
from gateway.core.files import sync_name, sync_path
from gateway.records import bulk, keyring
from gateway.records.database import Database
from gateway.records.locks import Lock
from gateway.records.schema import keys, metadata

log = structlog.get_logger()

FILE = "digest.key"
_TIME_BYTES = 8  # a secret starts with the time when it was made, so that the oldest sorts first
_RANDOM_BYTES = 32
_NO_SEAL = ""  # every secret has this row too, so that a node knows when it lacks one

seals = Table("seals", metadata, *keys("secret_id", "sealed"))


class SecretStore:
    """Finds every secret that this node can have, and passes them on."""

    def __init__(self, db: Database, data_dir: Path) -> None:
        self._db = db
        self._file = data_dir / FILE
        self._known: set[bytes] = set()
        self._sealed: tuple[Set[bytes], Set[str]] | None = None  # what this process last sealed, and under which keys

    async def share(self, sealing_keys: Set[str]) -> set[bytes]:
        """Returns the secrets, of which there is then at least one. If they or the keys are new, seals them anew."""
        await self._db.read(partial(self._learn, sealing_keys))
        if (self._known, sealing_keys) != self._sealed:
            await self._db.write(partial(self._reseal, sealing_keys))
            self._sealed = (self._known, sealing_keys)
        return self._known

    def _learn(self, sealing_keys: Set[str], connection: Connection) -> set[str]:
        """Takes up what the data directory has and the keys open. Returns the ids of the secrets that stay closed."""
        rows = connection.execute(select(seals)).all()
        known = self._known | read_file(self._file)
        closed = {row.secret_id for row in rows} - set(map(keyring.id_of, known))
        for id, sealed in rows:
            if id in closed and (secret := _opened(sealed, id, sealing_keys)):
                known.add(secret)
                closed.remove(id)
        self._keep(known)
        return closed

    def _reseal(self, sealing_keys: Set[str], connection: Connection) -> None:
        Lock.KEYRING.take(connection)  # so that processes which start together make one secret
        if self._learn(sealing_keys, connection) and self._sealed is None:
            log.warning("digest_key_missing", action=f"add the lines of another node's or a backup's {FILE} to its own")
        if not self._known:
            self._keep({time.time_ns().to_bytes(_TIME_BYTES) + secrets.token_bytes(_RANDOM_BYTES)})
        for secret in self._known:
            id = keyring.id_of(secret)
            sealed = [keyring.encrypt(secret, _stretched(key, id)).hex() for key in sealing_keys]
            connection.execute(seals.delete().where(seals.c.secret_id == id))
            bulk.insert(connection, seals, [(id, each) for each in (_NO_SEAL, *sealed)])

    def _keep(self, known: set[bytes]) -> None:
        """Takes up secrets, once the data directory has them."""
        try:
            if new := known - read_file(self._file):
                with open(self._file, "a", opener=partial(os.open, mode=0o600)) as file:
                    file.writelines(f"\n{secret.hex()}\n" for secret in new)
                sync_path(self._file)
                sync_name(self._file)
        except OSError as error:
            message = f"Cannot write to {self._file}: {error.strerror}."
            raise StoreUnavailable(503, "ledger_unavailable", message) from error
        self._known = known


def any_missing(connection: Connection) -> bool:
    """Whether digests may have been keyed with a secret that this process lacks."""
    return not set(connection.scalars(select(seals.c.secret_id))).issubset(keyring.known_ids())


def read_file(path: Path) -> set[bytes]:
    """The secrets in a node's file. Damaged lines are passed over."""
    found = set()
    with suppress(FileNotFoundError):
        for line in path.read_text(errors="replace").split():
            with suppress(ValueError):
                found.add(bytes.fromhex(line))
    return {secret for secret in found if len(secret) == _TIME_BYTES + _RANDOM_BYTES}


def _opened(sealed: str, secret_id: str, sealing_keys: Set[str]) -> bytes | None:
    if sealed != _NO_SEAL:
        for key in sealing_keys:
            if secret := keyring.decrypt(bytes.fromhex(sealed), _stretched(key, secret_id)):
                return secret
    return None


@lru_cache(maxsize=1024)
def _stretched(sealing_key: str, secret_id: str) -> bytes:
    """The key that a seal is encrypted with. It is slow to work out, since a person may have chosen an admin's key."""
    return scrypt(sealing_key.encode(errors="replace"), salt=secret_id.encode(), n=2**12, r=8, p=1, dklen=64)
