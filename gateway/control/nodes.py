"""Health on every node. Each process keeps its own, and tells the others what is wrong through the database."""

import asyncio
import os
import socket
from contextlib import suppress
from functools import partial
from time import time

import msgspec
from msgspec import Struct

from gateway.control.health import ModelStatus, model_statuses
from gateway.core.errors import StoreUnavailable
from gateway.proxy.services import Services
from gateway.records import node_health
from gateway.records.database import Database

DATABASE_WAIT = 1.0  # seconds, so that health can still be read while the database hangs
_HEARTBEAT = node_health.GONE_AFTER / 3
_FOUND_BY_CALLS = ("healthy", "unhealthy", "cooling")  # the other states are the same on every node


class _Findings(Struct):
    """One process's states of models, where they are not healthy."""

    everyone: dict[str, str] = {}  # by model
    own_keys: dict[str, dict[str, str]] = {}  # by model and tenant, where that differs
    affected: dict[str, dict[str, str]] = {}  # by model and tenant: why that tenant alone has taken it out
    knows_keyed_digests: bool = False  # which an earlier release does not say

    def state(self, model: str, tenant: str | None) -> str:
        if tenant in self.affected.get(model, ()):
            return "unhealthy"
        return self.own_keys.get(model, {}).get(tenant or "") or self.everyone.get(model, "healthy")


class Announcer:
    """Stores this process's findings when they change, and often enough to show that it runs."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._told = b""
        self._told_at = 0.0

    async def announce(self) -> None:
        if not self._services.snapshot.settings.store.is_shared:
            return
        now = time()
        findings = msgspec.json.encode(_findings(self._services))
        if findings != self._told or now > self._told_at + _HEARTBEAT:
            await self._services.db.write(partial(node_health.write, node=_own_name(), findings=findings, now=now))
            self._told = findings
            self._told_at = now


async def statuses_on_all_nodes(services: Services, tenant: str | None, *, named: bool) -> list[ModelStatus]:
    """This process's statuses, each with every node's state if those differ. Unless `named`, nodes are numbered."""
    peers = await _peers(services)
    statuses = model_statuses(services, tenant)
    for status in statuses:
        states = {node: findings.state(status.model, status.tenant or tenant) for node, findings in peers.items()}
        if status.state in _FOUND_BY_CALLS and set(states.values()) - {status.state}:
            in_order = sorted((states | {_own_name(): status.state}).items())
            status.nodes = {node if named else f"node {at}": state for at, (node, state) in enumerate(in_order, 1)}
        if tenant is None and status.tenant is None and status.state == "healthy":
            for findings in peers.values():
                status.affected = findings.affected.get(status.model, {}) | status.affected
    return statuses


async def all_know_keyed_digests(db: Database) -> bool:
    """Whether every running process is of a release that has `records/keyring.py`."""
    stored = await db.read(partial(node_health.read, now=time()))
    return all(msgspec.json.decode(findings, type=_Findings).knows_keyed_digests for findings in stored.values())


def _findings(services: Services) -> _Findings:
    found = _Findings(knows_keyed_digests=True)
    if services.health.is_clear():
        return found
    for status in model_statuses(services, None):  # those on the platform's keys come before a tenant's own
        state = status.state if status.state in _FOUND_BY_CALLS else "healthy"
        if status.tenant is None and state != "healthy":
            found.everyone[status.model] = state
        elif status.tenant is not None and state != found.state(status.model, None):
            found.own_keys.setdefault(status.model, {})[status.tenant] = state
        if status.affected:
            found.affected[status.model] = status.affected
    return found


async def _peers(services: Services) -> dict[str, _Findings]:
    """The other processes' findings, by their names. While the database is away there are none."""
    stored = {}
    if services.snapshot.settings.store.is_shared:
        with suppress(StoreUnavailable, TimeoutError):
            stored = await asyncio.wait_for(services.db.read(partial(node_health.read, now=time())), DATABASE_WAIT)
    stored.pop(_own_name(), None)
    return {node: msgspec.json.decode(findings, type=_Findings) for node, findings in stored.items()}


def _own_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"
