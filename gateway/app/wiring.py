"""Builds the Services of a process, and closes them."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from gateway.app.digest_key import DigestKey
from gateway.billing.budget import Budgets
from gateway.billing.limits import Limiter
from gateway.filters.base import Resources
from gateway.filters.contracts.checker import Checker
from gateway.filters.guards.inspector import Inspector
from gateway.filters.replay_store import ReplayStore
from gateway.filters.reply_cache_store import CacheStore
from gateway.health.resets import Resets
from gateway.health.tracker import Health
from gateway.policy.snapshot import Snapshot
from gateway.proxy.services import Services
from gateway.quality import Quality
from gateway.records.content_writer import ContentWriter
from gateway.records.database import Database
from gateway.records.ledger import Ledger
from gateway.routing.sizing import Sizing
from gateway.sessions.conversations import Conversations
from gateway.sessions.provider_state import ProviderState
from gateway.state import open_state
from gateway.telemetry import Telemetry
from gateway.upstream.dispatch import Upstreams


async def open_services(
    snapshot: Snapshot, data_dir: Path, upstreams: Upstreams, reread_secrets: Callable[[], Awaitable[None]]
) -> Services:
    """Opens the stores, and starts all that works on them in the background."""
    store = snapshot.settings.store
    health = Health()
    db = Database(data_dir, store.postgres)
    await db.open()
    state = await open_state(store.redis, store.sizes)
    digest_key = DigestKey(db, state, data_dir)
    await digest_key.follow(snapshot.settings)
    ledger = Ledger(db, data_dir, store.trace_retention, store.sizes.traces, store.sizes.runs)
    await ledger.start(is_alone=not store.is_shared)
    content = ContentWriter(db, store.sizes.captures, store.sizes.waiting_captures)
    content.start()
    provider_state = ProviderState(state, db, ledger.disk, data_dir, snapshot)
    services: Services = Services(
        snapshot=snapshot,
        is_open=False,
        loop=asyncio.get_running_loop(),
        db=db,
        state=state,
        ledger=ledger,
        budgets=Budgets(state, db, ledger),
        limiter=Limiter(state),
        conversations=Conversations(state),
        provider_state=provider_state,
        quality=Quality(db, state, ledger, data_dir),
        filter_resources=Resources(
            state=state,
            bindings=provider_state.bindings,
            checker=Checker(store.sizes),
            guards=Inspector(),
            replays=ReplayStore(state, db, ledger.rows),
            cache=CacheStore(state),
            content=content,
        ),
        upstream=upstreams,
        telemetry=Telemetry(),
        health=health,
        resets=Resets(state, health),
        sizing=Sizing(),
        reread_secrets=reread_secrets,
        follow_digest_key=lambda: digest_key.follow(services.snapshot.settings),
    )
    services.quality.on_withdrawal = services.telemetry.canary_withdrawn
    services.telemetry.metrics.model_label = lambda name: services.snapshot.label(name)
    await services.budgets.start()
    await services.quality.start()
    await services.filter_resources.replays.start(data_dir)
    await services.provider_state.start()
    return services


async def close_services(services: Services, upstreams: Upstreams) -> None:
    """Closes each part before the stores that it writes to."""
    resources = services.filter_resources
    await resources.content.close()
    await resources.guards.close()
    await resources.replays.close()
    await upstreams.close()
    await resources.checker.close()
    await services.quality.close()
    await services.provider_state.close()
    await services.ledger.close()
    await services.budgets.close()
    await services.state.close()
    await services.db.close()
