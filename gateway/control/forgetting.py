"""Forgets a user, a conversation or a tenant: its content goes, its names go, and every sum stays."""

import asyncio
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Table, or_

from gateway.core.records import new_request_id
from gateway.proxy.services import Services
from gateway.records import content, erasing, erasures, policies, schema, secret_store
from gateway.records.conditions import conditions
from gateway.records.erasures import Erasure, Kind

_COLUMNS = {"user": "end_user", "conversation": "conversation"}
_ERASED_AT_ONCE = 200
_BETWEEN_WRITES = 0.01  # other processes want SQLite's write lock too


class Forgotten(Struct):
    """How many records were changed or removed."""

    captures: int = 0
    traces: int = 0
    attempts: int = 0
    spend_rows: int = 0
    digest_key_missing: bool = False  # so names that were masked with it could not be found


async def forget(services: Services, tenant: str | None, kind: Kind, name: str, author: str, reason: str) -> Forgotten:
    """Erases all that is stored of calls that began before now. After a failure, it can simply be run again.

    `tenant` is None for every tenant. Calls that are not stored yet are erased as they are; see `records/erasures.py`.
    """
    now = time.time()
    erasure = Erasure(new_request_id(now), tenant or "", kind, erasures.digest_of(name))
    entry = policies.Entry(
        id=0,
        time=datetime.fromtimestamp(now, UTC),
        author=author,
        tenant=tenant,
        action="forget",
        subject=kind,
        reason=reason.replace(name, erasures.FORGOTTEN) if name else reason,
    )
    await services.ledger.flush()
    await services.db.write(partial(_order, erasure, entry))

    found = await _erase_stored(services, erasure, name)
    found.digest_key_missing = kind != "tenant" and await services.db.read(secret_store.any_missing)
    await services.ledger.flush(retire=True)
    await services.filter_resources.content.scrub()
    await _erase_answers(services, tenant, kind, name)
    return found


async def _erase_answers(services: Services, tenant: str | None, kind: Kind, name: str) -> None:
    """Erases what memory or Redis has of a name's answers: replayable and cached replies, and copies of items."""
    whose: dict[str, str] = {} if kind == "tenant" else {kind: name}
    await services.filter_resources.forget_replies(tenant, **whose)
    await services.provider_state.forget_copies(tenant, kind, erasures.digests_of(name))


async def _erase_stored(services: Services, erasure: Erasure, name: str) -> Forgotten:
    """Erases the records that have the name, as it came or in the disguise that a guard gave it."""

    def where(table: Table) -> list[ColumnElement[bool]]:
        of_tenant = conditions(table, {"tenant": erasure.tenant or None})
        if erasure.kind == "tenant":
            return of_tenant
        is_disguise = table.c[_COLUMNS[erasure.kind]].in_(erasures.disguises_of(name))
        return [*of_tenant, or_(*conditions(table, {erasure.kind: name}), is_disguise)]

    found = Forgotten()
    captures = [*where(content.captures), content.captures.c.id < erasure.id]
    found.captures += await services.filter_resources.content.remove(partial(content.remove_some, where=captures))
    if erasure.kind != "conversation":  # which attempts and daily sums know nothing of
        named = [*where(schema.attempts), erasing.is_name(schema.attempts.c.end_user)]
        found.attempts += await _sweep(services, schema.attempts, named, erasure, erasing.erase_attempts)
        found.spend_rows += await _erase_sums(services, where(schema.user_spend))
    columns = schema.requests.c
    named = [*where(schema.requests), erasing.is_name(columns.end_user) | erasing.is_name(columns.conversation)]
    found.traces += await _sweep(services, schema.requests, named, erasure, erasing.erase_traces)
    return found


def _order(erasure: Erasure, entry: policies.Entry, connection: Connection) -> None:
    erasures.add(connection, erasure)
    policies.add_entry(entry, connection)


async def _sweep(
    services: Services,
    table: Table,
    where: list[ColumnElement[bool]],
    erasure: Erasure,
    erase: Callable[[Sequence[str], Connection], None],
) -> int:
    """Erases the rows that match, a few at a time so that the ledger goes on. Returns how many."""
    where = [*where, table.c.id < erasure.id]
    erased = 0
    start: str | None = ""
    while start is not None:
        ids, start = await services.db.report(partial(erasing.search, table, where, start))
        for at in range(0, len(ids), _ERASED_AT_ONCE):
            await services.db.write(partial(erase, ids[at : at + _ERASED_AT_ONCE]))
            await asyncio.sleep(_BETWEEN_WRITES)
        erased += len(ids)
    return erased


async def _erase_sums(services: Services, where: list[ColumnElement[bool]]) -> int:
    erased = 0
    for day in await services.db.report(erasing.days_with_spend):
        while moved := await services.db.write(partial(erasing.erase_sums, day, where)):
            erased += moved
    return erased


class Follower:
    """Drops the answers that an order to forget could not reach when it was given."""

    def __init__(self, services: Services) -> None:
        store = services.snapshot.settings.store
        self._services = services
        self._keeps_own_replies = bool(store.postgres and not store.redis)  # beside other nodes, perhaps
        self._seen = new_request_id(time.time())

    async def follow(self) -> None:
        services = self._services
        late = services.ledger.forgotten
        while late:  # calls that were running
            trace, erasure = late[0]
            await _erase_answers(services, trace.tenant, erasure.kind, getattr(trace, erasure.kind))
            late.popleft()
        if self._keeps_own_replies:
            for erasure in await services.db.read(partial(erasures.after, id=self._seen)):
                tenant = erasure.tenant or None
                await services.filter_resources.forget_replies(tenant)  # an erasure does not say whose
                await services.provider_state.forget_copies(tenant, erasure.kind, [erasure.digest])
                self._seen = max(self._seen, erasure.id)
