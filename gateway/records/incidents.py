"""Incidents: each is one model's outage, on the platform's keys or on one tenant's own.

They are made from traces, in the transaction that stores those, so all nodes add to the same ones and a restart
loses none. Every time here is that at which a call began.

    opens     when a call finds the model out of use. It starts at the first failure since the model last answered.
    ends      when the model answers a call that began after the last one that met the outage.
    reopens   when a call meets an outage that dates from before that end: it is not over on every node.

Each call that met a failing model has a row in `faults`. An incident counts the rows of its time, and marks them,
so a figure and the list of its requests come from the same rows.
"""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import Boolean, Column, ColumnElement, Connection, Double, Table, delete, func, or_, select

from gateway.core.failure import FailureClass
from gateway.core.records import Fault, Trace, new_request_id, request_time
from gateway.records import bulk
from gateway.records.bulk import Row
from gateway.records.codec import END_OF_IDS, first_id, storable
from gateway.records.lists import has
from gateway.records.locks import Lock
from gateway.records.marks import CACHED, OWN_KEYS
from gateway.records.periods import DAY
from gateway.records.schema import counts, keys, metadata, names, requests

Result = Literal["rerouted", "lost", "retried"]  # another model answered, none did, or this one did after all

SKIPPED = "skipped"  # in place of a class of failure, for a call that did not try the model

# In seconds.
LOOK_BACK = 900.0  # for the failures that led up to an outage
REOPEN_WITHIN = 900.0
ANY_ANSWER_ENDS_AFTER = 60.0  # until then, an answer to a tenant that it never failed says nothing of the outage
LAPSES_AFTER = DAY  # with no call to tell, it ends at the last one

_ABOUT_THE_REQUEST = (
    FailureClass.BAD_REQUEST,
    FailureClass.UNSUPPORTED,
    FailureClass.CONTEXT_OVERFLOW,
    FailureClass.CONTENT_REFUSAL,
)
_MOST_COST = 10**15  # so that a provider's nonsense cannot overflow a column
_NO_INCIDENT = ""  # in a row of `faults` that none counts
_MICROSECOND = 1e-6  # the grain of an id

incidents = Table(
    "incidents",
    metadata,
    *keys("id"),
    *names("model", "provider", "owner", "cause"),
    Column("started", Double, nullable=False),
    Column("last_call", Double, nullable=False),
    Column("ended", Double, index=True),
    Column("reopened", Boolean, nullable=False),
)

# `dearer` and `cheaper` are the two signs of an extra cost. `answered_by` is empty unless the call was rerouted.
faults = Table(
    "faults",
    metadata,
    *keys("id", "model"),
    *names("provider", "owner", "incident", "tenant", "tenant_id", "failure", "result", "answered_by"),
    *counts("dearer", "cheaper"),
    sqlite_with_rowid=False,
)

# An incident's rows of `faults`, summed. These outlast the traces.
sums = Table(
    "incident_sums",
    metadata,
    *keys("incident", "tenant", "tenant_id", "failure", "result", "answered_by"),
    *counts("calls", "dearer", "cheaper"),
    sqlite_with_rowid=False,
)


class Incident(Struct):
    """A row of `incidents`."""

    id: str
    model: str
    provider: str
    owner: str  # the tenant whose own keys it is on, if any
    cause: str  # the latest
    started: float
    last_call: float  # that met it
    ended: float | None = None
    reopened: bool = False

    def ids(self) -> tuple[str, str]:
        """The range of ids that its requests have."""
        if self.ended is None:
            return first_id(self.started), END_OF_IDS
        return first_id(self.started), first_id(self.ended + 2 * _MICROSECOND)  # with the call that ended it


class _Subject(NamedTuple):
    """What an incident is about: a model, on the platform's keys or on those of the tenant `owner`."""

    model: str
    owner: str


_Failure = tuple[Trace, Fault]  # a call, and how one model failed it


def record(connection: Connection, traces: Sequence[Trace]) -> None:
    """Stores the faults of new traces, and opens, adds to and ends incidents by them."""
    failures = _failures(traces)
    if not traces or not (failures or _any_open(connection)):
        return
    Lock.INCIDENTS.take(connection)
    bulk.insert(connection, faults, [_fault_row(subject, *each) for subject in failures for each in failures[subject]])
    known = _lasting_past(connection, min(trace.started for trace in traces) - REOPEN_WITHIN)
    still_open = {subject for subject, latest in known.items() if latest[-1].ended is None}
    answers = _answers(traces)
    for subject in {*failures, *still_open}:
        _History(connection, subject, known[subject]).add(failures[subject], answers[subject])


def find(connection: Connection, id: str) -> Incident | None:
    row = connection.execute(select(incidents).where(incidents.c.id == storable(id))).first()
    return None if row is None else Incident(*row)


def open_models(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(incidents.c.model).where(incidents.c.ended.is_(None))).all()


def end(connection: Connection, models: Sequence[str], now: float) -> None:
    """Ends the open incidents of models that no call can reach any more."""
    Lock.INCIDENTS.take(connection)
    connection.execute(
        incidents.update().where(incidents.c.ended.is_(None), incidents.c.model.in_(models)).values(ended=now)
    )


def expire(connection: Connection, now: float, first_kept: str) -> None:
    """Ends the incidents that no call has told of for long, and removes the faults whose traces are gone."""
    lapsed = incidents.update().where(incidents.c.ended.is_(None), incidents.c.last_call < now - LAPSES_AFTER)
    connection.execute(lapsed.values(ended=incidents.c.last_call))
    connection.execute(delete(faults).where(faults.c.id < first_kept))


def _any_open(connection: Connection) -> bool:
    return connection.exec_driver_sql("SELECT 1 FROM incidents WHERE ended IS NULL LIMIT 1").first() is not None


def _lasting_past(connection: Connection, moment: float) -> defaultdict[_Subject, list[Incident]]:
    """The incidents that had not ended by then, oldest first."""
    found = defaultdict(list)
    query = select(incidents).where(or_(incidents.c.ended.is_(None), incidents.c.ended > moment))
    for row in connection.execute(query.order_by(incidents.c.started)):
        found[_Subject(row.model, row.owner)].append(Incident(*row))
    return found


def _subject(model: str, trace: Trace, own_keys: bool) -> _Subject:
    return _Subject(storable(model), storable(trace.tenant) if own_keys else "")


def _failures(traces: Sequence[Trace]) -> defaultdict[_Subject, list[_Failure]]:
    """The faults that say something of a model, and not of the request or its caller."""
    found = defaultdict(list)
    for trace in filter(attrgetter("faults"), traces):
        for fault in trace.faults:
            if fault.cause not in _ABOUT_THE_REQUEST and trace.outcome != "cancelled":
                found[_subject(fault.model, trace, fault.own_keys)].append((trace, fault))
    return found


def _answers(traces: Sequence[Trace]) -> defaultdict[_Subject, list[Trace]]:
    """The calls that a model itself answered."""
    found = defaultdict(list)
    for trace in traces:
        if trace.outcome == "ok" and trace.coverage:  # which only a routed and billed call has
            found[_subject(trace.model, trace, trace.own_keys)].append(trace)
    return found


def _fault_row(subject: _Subject, trace: Trace, fault: Fault) -> Row:
    result: Result = "rerouted"
    if fault.recovered:
        result = "retried"
    elif trace.outcome != "ok":
        result = "lost"
    return (
        trace.id,
        subject.model,
        storable(fault.provider),
        subject.owner,
        _NO_INCIDENT,
        storable(trace.tenant),
        storable(trace.tenant_id),
        fault.cause if fault.tried else SKIPPED,
        result,
        storable(trace.model) if result == "rerouted" else "",
        min(max(fault.extra_cost, 0), _MOST_COST),
        min(max(-fault.extra_cost, 0), _MOST_COST),
    )


class _History:
    """One subject's latest incidents, oldest first, while a batch of traces is added to them.

    A batch may hold calls from long before the last one stored: a trace is written when its call ends.
    """

    def __init__(self, connection: Connection, subject: _Subject, known: list[Incident]) -> None:
        self._connection = connection
        self._model = subject.model
        self._owner = subject.owner
        self._incidents = known
        self._uncounted: dict[str, float] = {}  # by incident: from when there may be faults that it has yet to count
        self._tenants: dict[str, set[str]] = {}  # by incident: those whose calls met it

    def add(self, failures: list[_Failure], answers: list[Trace]) -> None:
        """Takes in the calls that the model failed and those that it answered, in the order in which they began."""
        before = {each.id: astuple(each) for each in self._incidents}
        calls: dict[str, tuple[Trace, Fault | None]] = {trace.id: (trace, None) for trace in answers}
        calls.update({trace.id: (trace, fault) for trace, fault in failures})
        for id in sorted(calls):
            trace, fault = calls[id]
            if fault is None:
                self._answered(trace)
            elif fault.recovered:
                self._retried(trace)
            else:
                self._failed(trace, fault)
        for incident in self._incidents:
            if incident.id in self._uncounted:
                self._count(incident, self._uncounted[incident.id])
        changed = [astuple(each) for each in self._incidents if astuple(each) != before.get(each.id)]
        bulk.replace(self._connection, incidents, changed)

    def _answered(self, trace: Trace) -> None:
        """Ends the open incident, if this answer shows that it is over."""
        latest = self._incidents[-1] if self._incidents else None
        if latest is None or latest.ended is not None or trace.started <= latest.last_call:
            return
        if trace.started > latest.last_call + ANY_ANSWER_ENDS_AFTER or trace.tenant in self._tenants_of(latest):
            latest.ended = trace.started

    def _retried(self, trace: Trace) -> None:
        """Takes in a call that the model failed and then answered. It counts in an incident, but opens none."""
        incident = self._first_lasting_to(trace.started)
        if incident is not None and trace.started >= incident.started:
            self._include(incident, trace)
            self._answered(trace)

    def _failed(self, trace: Trace, fault: Fault) -> None:
        """Takes in a call that the model failed. Only if it was out of use can an incident open."""
        at = trace.started
        is_down = bool(fault.down_since)
        incident = self._first_lasting_to(at)
        if incident is None and is_down:
            incident = self._reopen(trace, fault) or self._open(trace, fault)
        if incident is None:
            return
        if at < incident.started and not (is_down or self._leads_up_to(incident, trace)):
            return
        incident.started = min(incident.started, at)
        if at >= incident.last_call:
            incident.last_call = at
            if is_down:
                incident.cause = fault.cause
        self._include(incident, trace)

    def _leads_up_to(self, incident: Incident, trace: Trace) -> bool:
        """Whether a failure that is stored late, as by another node, had no answer between it and the incident."""
        if trace.started < incident.started - LOOK_BACK:
            return False
        return not self._last_answer(trace.id, first_id(incident.started), self._owner)

    def _first_lasting_to(self, moment: float) -> Incident | None:
        """The incident of that moment, or else the next one."""
        return next((each for each in self._incidents if each.ended is None or moment <= each.ended), None)

    def _reopen(self, trace: Trace, fault: Fault) -> Incident | None:
        """Opens the latest incident again, if the call met an outage that dates from before its end."""
        latest = self._incidents[-1] if self._incidents else None
        if latest is None or latest.ended is None:
            return None
        if fault.down_since > latest.ended or trace.started > latest.ended + REOPEN_WITHIN:
            return None
        self._count_from(latest, latest.ended)
        latest.ended = None
        latest.reopened = True
        return latest

    def _open(self, trace: Trace, fault: Fault) -> Incident:
        earliest = trace.started - LOOK_BACK
        if self._incidents:
            earliest = max(earliest, self._incidents[-1].ended or 0)
        # Other tenants may be answered all along, so the failures of this one are also looked for by themselves.
        started = min(self._first_failure(trace, earliest, tenant) for tenant in {self._owner, trace.tenant})
        incident = Incident(
            id=new_request_id(started).replace("req_", "inc_"),
            model=self._model,
            provider=storable(fault.provider),
            owner=self._owner,
            cause=fault.cause,
            started=started,
            last_call=started,
        )
        self._incidents.append(incident)
        self._count_from(incident, started)
        return incident

    def _first_failure(self, trace: Trace, earliest: float, tenant: str) -> float:
        """When the failures that lead up to a call began, with no answer among them: of one tenant, or of all."""
        start = first_id(earliest)
        last_answer = self._last_answer(start, trace.id, tenant)
        failures = select(func.min(faults.c.id)).where(*self._between(faults, start, trace.id, tenant))
        failures = failures.where(faults.c.owner == self._owner, faults.c.incident == _NO_INCIDENT)
        first = self._connection.scalar(failures.where(faults.c.id > last_answer))
        return request_time(first) - _MICROSECOND if first else trace.started

    def _last_answer(self, start: str, end: str, tenant: str) -> str:
        """The id of the last call between two ids that the model itself answered on these keys, or ""."""
        answers = select(requests.c.id).where(*self._between(requests, start, end, tenant))
        answers = answers.where(requests.c.outcome == "ok", ~has(requests.c.marks, CACHED))
        on_own_keys = has(requests.c.marks, OWN_KEYS)
        answers = answers.where(on_own_keys if self._owner else ~on_own_keys)
        return self._connection.scalar(answers.order_by(requests.c.id.desc()).limit(1)) or ""

    def _between(self, table: Table, start: str, end: str, tenant: str) -> list[ColumnElement[bool]]:
        """The conditions for the model's rows from one id up to another: of one tenant, or for "" of all."""
        whose = [table.c.tenant == storable(tenant)] if tenant else []
        return [table.c.id >= start, table.c.id < end, table.c.model == self._model, *whose]

    def _tenants_of(self, incident: Incident) -> set[str]:
        if incident.id not in self._tenants:
            counted = select(sums.c.tenant).where(sums.c.incident == incident.id).distinct()
            self._tenants[incident.id] = set(self._connection.scalars(counted))
        return self._tenants[incident.id]

    def _include(self, incident: Incident, trace: Trace) -> None:
        self._tenants_of(incident).add(trace.tenant)
        self._count_from(incident, trace.started)

    def _count_from(self, incident: Incident, moment: float) -> None:
        self._uncounted[incident.id] = min(moment, self._uncounted.get(incident.id, moment))

    def _count(self, incident: Incident, since: float) -> None:
        """Marks as the incident's, and adds to its sums, the faults of its time that are no incident's yet."""
        stored = faults.c
        _, end_id = incident.ids()
        uncounted = (
            stored.id >= first_id(since),
            stored.id < end_id,
            stored.model == self._model,
            stored.owner == self._owner,
            stored.incident == _NO_INCIDENT,
        )
        if incident.ended is None:  # it may count a later call that was stored earlier, and must not end before that
            newest = self._connection.scalar(select(func.max(stored.id)).where(*uncounted))
            incident.last_call = max(incident.last_call, request_time(newest or ""))
        groups = (stored.tenant, stored.tenant_id, stored.failure, stored.result, stored.answered_by)
        totals = select(*groups, func.count(), func.sum(stored.dearer), func.sum(stored.cheaper))
        rows = [
            (incident.id, *group, calls, int(dearer), int(cheaper))
            for *group, calls, dearer, cheaper in self._connection.execute(totals.where(*uncounted).group_by(*groups))
        ]
        bulk.add(self._connection, sums, rows)
        self._connection.execute(faults.update().where(*uncounted).values(incident=incident.id))
