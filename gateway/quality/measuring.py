"""Measures models and canaries from calls and reported outcomes.

A call leaves what its attempts came to in its trace, and what `auto` and canaries go by in memory and in the outbox.
Twice a second the outbox is written, outcomes that are due are counted, and rows that have changed are read back.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec import json
from sqlalchemy import Connection

from gateway.core.errors import StoreUnavailable
from gateway.core.records import CallResults
from gateway.core.shares import TenantSemaphore
from gateway.core.tenancy import tenant_name
from gateway.quality import figures, runs
from gateway.quality.canaries import Canaries
from gateway.quality.figures import Evidence, Tally, Trial
from gateway.quality.models import Models
from gateway.quality.outbox import Outbox, adopt
from gateway.quality.run_index import RunIndex
from gateway.quality.runs import Run
from gateway.quality.views import (
    Accepted,
    CanaryStatus,
    ModelPerformance,
    Outcome,
    canary_status,
    model_performance,
    tenants_status,
)
from gateway.records import outcomes
from gateway.records import results as stored_results
from gateway.records.background import repeat, stop
from gateway.records.codec import storable
from gateway.records.database import QUEUED_BY_TENANT, Database
from gateway.records.ledger import Ledger
from gateway.records.outcomes import RowKey
from gateway.records.periods import DAY
from gateway.state import State

SYNC_EVERY = 0.5
CLOSE_WITHIN = 5.0

_Changes = list[tuple[RowKey, int, bytes]]  # key, version, body


class Quality:
    """Takes in calls and outcomes, and gives routing and reports their figures."""

    def __init__(self, db: Database, state: State, ledger: Ledger, data_dir: Path) -> None:
        self._db = db
        self._turns = TenantSemaphore(QUEUED_BY_TENANT)
        self._ledger = ledger
        self._directory = data_dir / "quality"
        self._outbox = Outbox(db, ledger.disk, self._directory)
        self._models = Models(self._outbox)
        self._canaries = Canaries(self._outbox)
        self._run_index = RunIndex(db, state, ledger, self._models)
        self.scores = self._models.scores
        self.decided = self._models.decided
        self.withdrawn = self._canaries.withdrawn
        self.on_withdrawal: Callable[[str, str, str, Evidence], None] = lambda *_: None
        self._tallies_read = 0  # the latest version of each table that has been read
        self._trials_read = 0
        self._expired_on = 0
        self._syncing = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._directory.mkdir(mode=0o700, exist_ok=True)
        self._ledger.disk.spools.changed(self._directory.parent)
        await self.sync()
        self._task = asyncio.create_task(repeat(self._round, SYNC_EVERY))

    async def close(self) -> None:
        if self._task is not None:
            await stop([self._task])
            self._task = None
            with suppress(StoreUnavailable, TimeoutError):
                await asyncio.wait_for(self.sync(), CLOSE_WITHIN)
        self._outbox.close()

    def observe(self, run: Run) -> CallResults:
        """Counts a request that has ended. Returns the `results` that its trace must be stored with."""
        trace = run.trace
        category = self._models.category(trace.tenant, trace.role, trace.category)
        results = runs.results(trace, run.attempts)
        counted: CallResults = ()
        for attempt, result in results:
            self._models.open(trace.tenant, trace.role, category, attempt.model)
            counted += ((trace.tenant, category, attempt.model, result),)
        if run.canary is not None:
            self._canaries.count(run, run.canary, results)
        self._run_index.add(run, results, category)
        return counted

    async def report(self, tenant: str, agent: str, outcome: Outcome, now: float) -> Accepted:
        """Records how a piece of work went, against the models that did it."""
        outcome.validate()
        found = await self._run_index.find(tenant, agent, outcome, now)
        works = runs.works(found.work, tenant, found.steps, outcome.passed, outcome.score, now)
        async with self._turns.take(tenant):
            settles, revised = await self._db.write(partial(figures.report, works, found.work, now))
        ended = [work for work in works if work.ended]
        return Accepted(
            models=sorted({work.model for work in ended}),
            passed=any(work.passed for work in ended),
            revised=revised,
            settled=settles <= now,
            settles_at=datetime.fromtimestamp(settles, UTC),
        )

    async def performance(
        self, tenant: str | None = None, role: str | None = None, category: str | None = None
    ) -> list[ModelPerformance]:
        """Each model's figures, up to date. None matches any tenant, role or category."""
        await self._ledger.try_flush()
        await self.sync()
        if role is not None:
            role = role.lower()
        tallies = self._models.stored(tenant, role, category)

        def report(connection: Connection) -> list[ModelPerformance]:
            results = stored_results.read({"tenant": tenant, "role": role, "category": category}, connection)
            return [model_performance(key, tallies[key], results.get(key, {})) for key in sorted(tallies)]

        return await self._db.report(report)

    async def canaries(self, tenant: str | None = None) -> list[CanaryStatus]:
        """Each canary's figures. A tenant gets its own, and its own part of the platform's."""
        await self.sync()
        trials = self._canaries.trials
        return [
            tenants_status(key, trials[key], tenant) if tenant and not key[0] else canary_status(key, trials[key])
            for key in sorted(trials)
            if tenant is None or key[0] in ("", tenant)
        ]

    async def reinstate(self, scope: str, role: str, model: str) -> None:
        """Starts a canary's trial afresh. Raises a 404 unless it is withdrawn."""
        await self.sync()
        key = tuple(map(storable, (scope, role.lower(), model)))
        await self._db.write(partial(figures.reinstate, key, time.time()))
        await self.sync()

    async def sync(self, now: float | None = None) -> None:
        """Writes what has been counted, settles the outcomes that are due, and reads back what has changed.

        If the database is away this raises StoreUnavailable, and what has been counted waits.
        """
        async with self._syncing:
            now = now or time.time()
            await adopt(self._db, self._ledger.disk, self._directory, now)
            while True:
                await self._outbox.write(now)
                tallies, trials, due = await self._db.read(partial(self._read_changes, now))
                self._take_in(tallies, trials)
                if not due:
                    break
                await self._db.write(partial(figures.settle, now))
            await self._announce_withdrawals(now)

    async def _announce_withdrawals(self, now: float) -> None:
        for key, trial in list(self._canaries.trials.items()):
            if all(each.withdrawn_at is not None for each in trial.verdicts()):
                continue
            for evidence in await self._db.write(partial(figures.withdraw, key, now)):
                trial.tenants.get(evidence.tenant, trial).withdrawn_at = now
                scope, role, model = key
                self.on_withdrawal(tenant_name(scope), role, model, evidence)

    async def _round(self) -> None:
        """The periodic job: syncs, and once a day expires old steps and notes."""
        await self.sync()
        today = int(time.time() // DAY)
        if today == self._expired_on:
            return
        more_to_expire = await self._db.write(partial(outcomes.expire, today=today))
        if not more_to_expire:
            self._expired_on = today
            self._run_index.noted.clear()  # so that notes still in use get today's date

    def _read_changes(self, now: float, connection: Connection) -> tuple[_Changes, _Changes, bool]:
        """The tallies and trials that have changed, and whether any outcome is due to settle."""
        # Asked first, so that what another node settles meanwhile is either still due or among the changes.
        is_due = bool(outcomes.due(connection, now, 1))
        tallies = outcomes.changed_since(connection, outcomes.performance, self._tallies_read)
        trials = outcomes.changed_since(connection, outcomes.canaries, self._trials_read)
        return tallies, trials, is_due

    def _take_in(self, tallies: _Changes, trials: _Changes) -> None:
        for key, version, body in tallies:
            self._models.take_in(key, json.decode(body, type=Tally))
            self._tallies_read = max(self._tallies_read, version)
        for key, version, body in trials:
            self._canaries.take_in(key, json.decode(body, type=Trial))
            self._trials_read = max(self._trials_read, version)
