"""Whom the gateway has been told to forget, so that what reaches the database later is forgotten too.

A call may still be running, or be in the journal of a node that is down. So whatever stores a call first asks which
erasures cover it. An erasure holds a keyed digest and no name, and is itself removed after KEPT_SECONDS.
"""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import Literal, Protocol, TypeVar

from msgspec import Struct
from sqlalchemy import Connection, Table, bindparam, select

from gateway.records import bulk, keyring
from gateway.records.locks import Lock
from gateway.records.periods import DAY
from gateway.records.schema import keys, metadata, names

Kind = Literal["user", "conversation", "tenant"]

FORGOTTEN = "(forgotten)"  # in place of a name
_MASKED = "(masked)"
_DISGUISED = re.compile(re.escape(_MASKED) + " ([0-9a-f]{32}|[0-9a-f]{40})")
KEPT_SECONDS = 35 * DAY  # longer than any budget's period

erasures = Table("erasures", metadata, *keys("id"), *names("tenant", "kind", "digest"))
_AFTER = select(erasures).where(erasures.c.id > bindparam("id"))  # built once, since every batch asks


class Call(Protocol):
    """A trace, an attempt or a capture."""

    id: str
    tenant: str
    user: str


C = TypeVar("C", bound=Call)


class Erasure(Struct, frozen=True):
    """One order to forget."""

    id: str  # like a request's. It covers the calls that sort before it
    tenant: str  # empty for every tenant
    kind: Kind
    digest: str  # of the user's or the conversation's name

    def covers(self, call: Call) -> bool:
        if call.id >= self.id or self.tenant not in ("", call.tenant):
            return False
        if self.kind == "tenant":
            return True
        name = getattr(call, self.kind, "")
        return bool(name) and keyring.match(self.digest, bare_digest(name))


def bare_digest(name: str) -> str:
    """A name's plain digest, or the one that a disguise has."""
    if disguise := _DISGUISED.fullmatch(name):
        return disguise[1]
    return blake2b(name.encode(errors="replace"), digest_size=keyring.PLAIN_DIGITS // 2).hexdigest()


def digest_of(name: str) -> str:
    """The digest that a name is stored as, and that its disguise has too."""
    return keyring.keyed(bare_digest(name))


def digests_of(name: str) -> list[str]:
    """Every digest that a name may have been stored as."""
    return keyring.every_form(bare_digest(name))


def disguised(name: str) -> str:
    """What is recorded in place of a name that a guard masks or blocks."""
    return f"{_MASKED} {digest_of(name)}"


def disguises_of(name: str) -> list[str]:
    """Every disguise that a name may have been recorded under."""
    return [f"{_MASKED} {digest}" for digest in digests_of(name)]


def alias_of(user: str) -> str:
    """What a forgotten user's daily sums are kept under for a while, so that to be forgotten lifts no budget."""
    return f"{FORGOTTEN} {digest_of(user)}"


def aliases_of(user: str) -> list[str]:
    """Every alias that a user may have been given."""
    return [f"{FORGOTTEN} {digest}" for digest in digests_of(user)]


def add(connection: Connection, erasure: Erasure) -> None:
    """Notes an erasure. Once this has committed, all that it covers is either stored or will be stored forgotten."""
    Lock.ERASURE.take(connection)
    bulk.insert(connection, erasures, [(erasure.id, erasure.tenant, erasure.kind, erasure.digest)])


def after(connection: Connection, id: str) -> list[Erasure]:
    """The erasures that were ordered after this id was made."""
    return [Erasure(*row) for row in connection.execute(_AFTER, {"id": id})]


def any_before(connection: Connection, id: str) -> bool:
    """Whether any erasure was ordered before this id was made."""
    return connection.scalar(select(erasures.c.id).where(erasures.c.id < id).limit(1)) is not None


def remove_before(connection: Connection, id: str) -> None:
    connection.execute(erasures.delete().where(erasures.c.id < id))


def covered(connection: Connection, calls: Sequence[C]) -> list[tuple[C, Erasure]]:
    """Those of the calls that are to be forgotten, each with why. Ask before this transaction stores them."""
    if not calls:
        return []
    Lock.ERASURE.share(connection)
    ordered = after(connection, min(call.id for call in calls))
    return [(call, erasure) for erasure in ordered for call in calls if erasure.covers(call)]
