"""The secrets that stored digests of names are keyed with, so that a reader of the database cannot check a guess.

A *plain* digest has 32 hex digits. A *keyed* one is made from it, and has 8 more, which name its secret. There is
usually one secret, and `secret_store.py` says where it is kept and how there may come to be more. The oldest is used.
Lookups try them all, and the plain digest too, which earlier releases stored.
"""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

PLAIN_DIGITS = 32
KEYED_DIGITS = 40


class _Keyring:
    """What the whole process has. Each attribute is replaced and never changed, since other threads read it."""

    def __init__(self) -> None:
        self.secrets: dict[str, bytes] = {}  # by id, oldest first
        self.in_use = ""  # an id, or nothing while digests are stored plain


_ring = _Keyring()


def hold(secrets: Iterable[bytes], *, use: bool) -> None:
    """Gives this process its secrets. Unless it is to `use` one, it only looks digests up with them."""
    _ring.secrets = {id_of(secret): secret for secret in sorted(secrets)}
    _ring.in_use = next(iter(_ring.secrets), "") if use else ""


def id_of(secret: bytes) -> str:
    return blake2b(b"id", key=secret, digest_size=(KEYED_DIGITS - PLAIN_DIGITS) // 2).hexdigest()


def known_ids() -> list[str]:
    return list(_ring.secrets)


def is_in_use() -> bool:
    return bool(_ring.in_use)


def keyed(digest: str) -> str:
    """A digest as it is to be stored."""
    return _keyed(digest, _ring.in_use) if _ring.in_use and not _secret_id(digest) else digest


def every_form(digest: str) -> list[str]:
    """All that a digest may be stored as, with `keyed` first."""
    if _secret_id(digest):
        return [digest]
    forms = [_keyed(digest, id) for id in _ring.secrets]
    return [*forms, digest] if _ring.in_use else [digest, *forms]


def match(digest: str, other: str) -> bool:
    """Whether two digests are of one name. One whose secret this process lacks matches only itself."""
    return not set(every_form(digest)).isdisjoint(every_form(other))


def encrypted(text: str) -> str:
    """Text that must be read back, as it is to be stored. A secret must be in use."""
    return encrypt(text.encode(), _text_key(_ring.secrets[_ring.in_use])).hex()


def decrypted(stored: str) -> str | None:
    """What `encrypted` was given, unless its secret is lost."""
    for secret in _ring.secrets.values():
        if text := decrypt(bytes.fromhex(stored), _text_key(secret)):
            return text.decode()
    return None


def encrypt(data: bytes, key: bytes) -> bytes:
    """Encrypts with AES-SIV, which needs no nonce. The key has 64 bytes."""
    return _cipher(key).encrypt(data, None)


def decrypt(data: bytes, key: bytes) -> bytes | None:
    """What `encrypt` was given, if that was with this key."""
    from cryptography.exceptions import InvalidTag

    try:
        return _cipher(key).decrypt(data, None)
    except InvalidTag:
        return None


@lru_cache(maxsize=64)
def _cipher(key: bytes) -> "AESSIV":
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # it takes 30 ms, and many gateways never need it

    return AESSIV(key)


def _text_key(secret: bytes) -> bytes:
    return blake2b(b"text", key=secret).digest()


def _keyed(digest: str, id: str) -> str:
    return blake2b(digest.encode(), key=_ring.secrets[id], digest_size=PLAIN_DIGITS // 2).hexdigest() + id


def _secret_id(digest: str) -> str:
    return digest[PLAIN_DIGITS:]
