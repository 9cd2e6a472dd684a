"""What each call leaves behind, so that an outcome can find it from any node.

A call of a named conversation leaves a Step. Any other is found in the ledger, and only its Terms are noted.
"""

import asyncio
from contextlib import suppress
from functools import partial
from time import time
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace
from sqlalchemy import Connection

from gateway.core.errors import GatewayError, StoreUnavailable
from gateway.core.records import Trace
from gateway.core.shares import TenantSemaphore, thin
from gateway.core.tenancy import persons_own, tenant_name, tenant_since
from gateway.quality import runs
from gateway.quality.models import Models
from gateway.quality.runs import CanarySide, Results, Run, Step, Terms
from gateway.quality.views import Outcome
from gateway.records import keyring, outcomes
from gateway.records.codec import storable
from gateway.records.database import QUEUED_BY_TENANT, Database
from gateway.records.erasures import digest_of, digests_of, disguises_of
from gateway.records.ledger import Ledger
from gateway.records.outcomes import RowKey
from gateway.records.periods import DAY
from gateway.records.queries import find_request
from gateway.state import State

REPORT_WAITS = (0.05, 0.1, 0.1, 0.15, 0.2, 0.3, 0.6)  # for another process to write what it knows
MOST_NOTED = 50_000


class Found(NamedTuple):
    """The requests that an outcome is about."""

    work: str  # the conversation's digest, or the request's id
    steps: list[Step]
    whole: bool  # the last step is among them


class RunIndex:
    """Remembers runs, and finds those that an outcome names."""

    def __init__(self, db: Database, state: State, ledger: Ledger, models: Models) -> None:
        self.noted: dict[RowKey, tuple[float, float, CanarySide | None]] = {}  # the terms that the ledger has
        self._db = db
        self._ledger = ledger
        self._models = models
        self._turns = TenantSemaphore(QUEUED_BY_TENANT)
        self._last_request = state.table("last_request", ttl=10, max_bytes=state.sizes.last_requests)

    def add(self, run: Run, results: Results, category: str) -> None:
        """Leaves a step for a run of a named conversation, and for any other a note of its terms if they are new."""
        trace = run.trace
        terms = (run.settle_after, run.min_score, run.canary)
        if run.named:
            work = runs.digest((trace.tenant, _caller(trace), _filed_as(trace.conversation)))
            step = json.encode(runs.step(trace, results, category, Terms(*terms)))
            self._ledger.rows.put(outcomes.steps, int(time() // DAY), work, trace.id, step.decode())
            self._last_request.put_soon(work, trace.id.encode(), tenant=trace.tenant)
        elif self.noted.get(note := runs.terms_name(trace)) != terms:
            self.noted[note] = terms
            self._ledger.rows.put(outcomes.notes, runs.digest(note), int(time() // DAY), json.encode(terms).decode())
            if len(self.noted) > MOST_NOTED:
                thin(self.noted, MOST_NOTED // 2, lambda name, _: name[0])

    async def find(self, tenant: str, agent: str, outcome: Outcome, now: float) -> Found:
        """The steps that an outcome names, or a 404. Waits a little for those that another process has."""
        found = None
        for pause in (0, *REPORT_WAITS):
            await asyncio.sleep(pause)
            async with self._turns.take(tenant):
                found = await self._look(tenant, agent, outcome, now)
            if found and found.whole:
                break
        if found is None:
            named = "conversation" if outcome.conversation else "request"
            message = f"This key has no such {named} that has ended, in a role that is measured. Check the name."
            raise GatewayError(404, f"unknown_{named}", message)
        return found

    async def _look(self, tenant: str, agent: str, outcome: Outcome, now: float) -> Found | None:
        request_id = storable(outcome.request_id or "")
        if not request_id:
            conversation = (outcome.conversation or "").strip()
            return await self._conversation(tenant, agent, conversation, now)
        run = await self._db.read(partial(_stored_run, request_id, tenant))
        if run is None:
            await self._ledger.flush()
            run = await self._db.read(partial(_stored_run, request_id, tenant))
        if run is None or (run.trace.tenant, _caller(run.trace)) != (tenant, agent):
            return None
        trace = run.trace
        if trace.replay_of:  # a caller that lost the first reply knows no other id
            return await self._look(tenant, agent, replace(outcome, request_id=trace.replay_of), now)
        if run.named:
            return await self._conversation(tenant, agent, trace.conversation, now)
        category = self._models.category(tenant, trace.role, trace.category)
        terms = Terms(run.settle_after, run.min_score, run.canary)
        step = runs.step(trace, runs.results(trace, run.attempts), category, terms)
        return Found(request_id, [step], whole=True)

    async def _conversation(self, tenant: str, agent: str, name: str, now: float) -> Found | None:
        """A conversation's steps, whichever form of its name they are filed under."""
        forms = dict.fromkeys((_filed_as(name), *digests_of(name), name, *disguises_of(name)))
        digests = [runs.digest((tenant, agent, each)) for each in forms]
        last_request = None
        with suppress(StoreUnavailable):  # without Redis, go by what the database has
            last_request = await self._last_request.get(digests[0])
        await self._ledger.rows.flush()

        def read(connection: Connection) -> Found | None:
            stored = outcomes.steps_of(connection, digests, today=int(now // DAY))
            if not stored:
                return None
            steps = [json.decode(stored[request_id], type=Step) for request_id in sorted(stored)]
            whole = last_request is None or last_request.decode() in stored
            return Found(outcomes.reported_as(connection, digests) or digests[0], steps, whole)

        return await self._db.read(read)


def _filed_as(conversation: str) -> str:
    """What stands for a conversation's name in the digest that its steps are under."""
    return digest_of(conversation) if keyring.is_in_use() else conversation


def _caller(trace: Trace) -> str:
    """Who may report a request's outcome: its agent, or the person who had signed in as that."""
    return persons_own(trace.agent, trace.person)


def _stored_run(request_id: str, tenant: str, connection: Connection) -> Run | None:
    """A run, rebuilt from the ledger and the note of its terms."""
    stored = find_request(connection, request_id, tenant_name(tenant))
    if stored is None or stored[0].started < tenant_since(tenant):
        return None
    trace, attempts = stored
    trace.tenant = tenant  # quality goes by a tenant's id, and the ledger by its name
    if trace.conversation or trace.replay_of:  # its steps, or the first request, have the terms
        return Run(trace, attempts, conversation_key="", named=True, settle_after=0, min_score=0)
    note = outcomes.note(connection, runs.digest(runs.terms_name(trace)))
    if note is None:
        return None
    terms = json.decode(note, type=Terms)
    return Run(
        trace,
        attempts,
        conversation_key="",
        named=False,
        settle_after=terms.settle_after,
        min_score=terms.min_score,
        canary=terms.canary,
    )
