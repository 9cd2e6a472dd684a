"""The running figures for a model and for a canary, and the transactions that change them."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from copy import copy, deepcopy
from typing import TypeVar

from msgspec import Struct, field, json
from msgspec.structs import replace
from sqlalchemy import Connection, Table

from gateway.core.errors import GatewayError
from gateway.core.records import AttemptRecord
from gateway.records import outcomes
from gateway.records.locks import Lock
from gateway.records.outcomes import RowKey, Work
from gateway.records.periods import DAY
from gateway.routing.auto import WINDOW, ModelScore
from gateway.routing.canary import FALSE_ALARM, Arm, clearly_worse

SETTLED_AT_ONCE = 200
STRETCH = 500  # of a canary's calls, which are also judged by themselves
STRETCHES_FALSE_ALARM = FALSE_ALARM / 50  # for all of one canary's together


class Tally(Struct):
    """The running figures of one model, for one tenant, role and category."""

    results: tuple[int, ...] = (0, 0, 0, 0)  # the attempts that earlier releases counted. Now `records/results.py` does
    explorations: int = 0
    settled: int = 0  # in all; `record` has the recent ones
    passes: int = 0
    record: ModelScore = field(default_factory=ModelScore)

    def add(self, other: "Tally") -> None:
        """Adds another's counts. The sums over recent outcomes are left alone, as `settle` makes them afresh."""
        self.explorations += other.explorations
        self.settled += other.settled
        self.passes += other.passes
        self.record.runs += other.record.runs
        self.record.last_used = max(self.record.last_used, other.record.last_used)


class Comparison(Struct):
    """The trials and failures of a canary, and of its control."""

    canary: Arm = field(default_factory=Arm)
    control: Arm = field(default_factory=Arm)

    def count(self, on_canary: bool, failed: bool) -> None:
        """Adds one trial to one arm."""
        arm = self.canary if on_canary else self.control
        arm.trials += 1
        if failed:
            arm.failures += 1

    def add(self, other: "Comparison") -> None:
        self.canary.trials += other.canary.trials
        self.canary.failures += other.canary.failures
        self.control.trials += other.control.trials
        self.control.failures += other.control.failures


class Answers(Struct, gc=False):
    """The calls that one arm has answered, with the time and money that they took."""

    calls: int = 0
    time_ms: float = 0.0
    priced: int = 0
    cost: int = 0

    def count(self, attempt: AttemptRecord) -> None:
        self.calls += 1
        self.time_ms += attempt.duration_ms
        if attempt.basis != "unpriced":
            self.priced += 1
            self.cost += attempt.cost

    def add(self, other: "Answers") -> None:
        self.calls += other.calls
        self.time_ms += other.time_ms
        self.priced += other.priced
        self.cost += other.cost


class Evidence(Struct, omit_defaults=True):
    """Why a canary was withdrawn."""

    signal: str  # calls or outcomes
    canary: Arm
    control: Arm
    tenant: str = ""  # set if it is the platform's canary, and this tenant's counts withdrew it for itself alone


class Trial(Struct):
    """One canary against its control, by calls and by outcomes. The counts stop when it is withdrawn.

    Each stretch of calls is judged by itself too, or a long good run would hide that a canary has turned bad.

    The platform's canary also has a trial for each tenant, which withdraws it for that tenant alone. It is withdrawn
    for everyone only by a verdict that stands without any one tenant's counts.
    """

    calls: Comparison = field(default_factory=Comparison)
    outcomes: Comparison = field(default_factory=Comparison)
    evidence: Evidence | None = None
    withdrawn_at: float | None = None
    reinstated_at: float = 0.0
    tenants: "dict[str, Trial]" = {}
    canary_answers: Answers = field(default_factory=Answers)
    control_answers: Answers = field(default_factory=Answers)
    stretches: int = 0  # that have ended
    earlier_calls: Comparison = field(default_factory=Comparison)  # those of these stretches

    @property
    def recent_calls(self) -> Comparison:
        """The calls of the present stretch."""
        earlier = self.earlier_calls
        return Comparison(self.calls.canary - earlier.canary, self.calls.control - earlier.control)

    def end_full_stretch(self) -> None:
        """Starts a new stretch of recent calls once this one is full, for every tenant at once."""
        if self.evidence is None and self.recent_calls.canary.trials >= STRETCH:
            for trial in (self, *self.tenants.values()):
                trial.earlier_calls = deepcopy(trial.calls)
                trial.stretches += 1

    def withdrawn_for(self, tenant: str) -> bool:
        return self.evidence is not None or (tenant in self.tenants and self.tenants[tenant].evidence is not None)

    def counting(self, scope: str, tenant: str) -> "list[Trial]":
        """The trials that a tenant's call counts towards: this one, and its own part if this is the platform's."""
        if scope:
            return [self]
        if tenant not in self.tenants:
            self.tenants[tenant] = Trial()
        return [self, self.tenants[tenant]]

    def verdicts(self) -> "list[Trial]":
        """Those of this trial and of its tenants' that have withdrawn the canary."""
        return [trial for trial in (self, *self.tenants.values()) if trial.evidence is not None]

    def add(self, other: "Trial") -> None:
        """Adds another's counts and takes its verdict, unless this one has a verdict already."""
        if self.evidence is None:
            self.evidence = other.evidence
            self.calls.add(other.calls)
            self.outcomes.add(other.outcomes)
            self.canary_answers.add(other.canary_answers)
            self.control_answers.add(other.control_answers)
            for tenant, part in other.tenants.items():
                self.tenants.setdefault(tenant, Trial()).add(part)

    def judge(self, tenant: str = "") -> None:
        """Sets `evidence` if the canary is clearly worse by either signal. `tenant` is the one whose part this is."""
        # Each test is a signal, the attribute that holds its counts, and its chance of a false alarm.
        tests = [("calls", "calls", FALSE_ALARM), ("outcomes", "outcomes", FALSE_ALARM)]
        if self.stretches:  # The nth gets 1 / (n * (n + 1)) of the stretches' chance, and those shares add up to 1.
            tests.append(("calls", "recent_calls", STRETCHES_FALSE_ALARM / (self.stretches * (self.stretches + 1))))
        for signal, counts, false_alarm in tests:
            arms = getattr(self, counts)
            is_worse = self.evidence is None and clearly_worse(arms.canary, arms.control, false_alarm)
            if is_worse and self._agreed(counts, false_alarm):
                self.evidence = Evidence(signal, copy(arms.canary), copy(arms.control), tenant)

    def _agreed(self, counts: str, false_alarm: float) -> bool:
        """Whether the canary is clearly worse by these counts whichever tenant is left out."""
        parts: list[Comparison] = [getattr(part, counts) for part in self.tenants.values()]
        total = Comparison()
        for part in parts:
            total.add(part)
        return all(
            clearly_worse(total.canary - part.canary, total.control - part.control, false_alarm) for part in parts
        )


class Batch(Struct):
    """What one process has counted since it last wrote."""

    number: int
    tallies: defaultdict[RowKey, Tally] = field(default_factory=lambda: defaultdict(Tally))
    trials: defaultdict[RowKey, Trial] = field(default_factory=lambda: defaultdict(Trial))

    def __bool__(self) -> bool:
        return bool(self.tallies or self.trials)


Figures = TypeVar("Figures", Tally, Trial)


def store(batch: Batch, writer: str, now: float, connection: Connection) -> None:
    """Adds a batch to what is stored.

    Does nothing the second time, as a write that seemed to fail may have been committed.
    """
    Lock.QUALITY.take(connection)
    if int(outcomes.note(connection, writer) or 0) >= batch.number:
        return
    outcomes.save_note(connection, writer, b"%d" % batch.number, int(now // DAY))
    tallies = _load(connection, outcomes.performance, Tally, batch.tallies)
    for key, tally in tallies.items():
        tally.add(batch.tallies[key])
    _save(connection, outcomes.performance, tallies)
    trials = _load(connection, outcomes.canaries, Trial, batch.trials)
    for key, trial in trials.items():
        trial.end_full_stretch()  # first, so that what is added is judged before it is set aside
        trial.add(batch.trials[key])
    _save(connection, outcomes.canaries, trials)


def report(new: list[Work], conversation: str, now: float, connection: Connection) -> tuple[float, bool]:
    """Stores a conversation's outcome, or revises one that has not settled.

    Returns when the last of it settles, and whether this was a revision. A revision does not move that time.
    """
    Lock.QUALITY.take(connection)
    earlier = outcomes.works_of(connection, conversation)
    # A report that got the lock first may bear a later time than this one, or come from a faster clock.
    now = max([now, *(work.reported for work, _ in earlier)])
    closed = {work.role for work, counted in earlier if counted or work.settles <= now}
    settles = {work.role: work.settles for work, _ in earlier}
    if earlier and closed == settles.keys():
        message = "The outcome of that conversation has settled and cannot be changed. Give new work a new name."
        raise GatewayError(409, "outcome_settled", message)
    still_open = [
        replace(work, settles=settles.get(work.role, work.settles)) for work in new if work.role not in closed
    ]
    outcomes.save_works(connection, still_open, counted=False)
    return max((work.settles for work in still_open), default=now), bool(earlier)


def settle(now: float, connection: Connection) -> None:
    """Counts some of the outcomes whose time has come."""
    Lock.QUALITY.take(connection)
    due = outcomes.due(connection, now, SETTLED_AT_ONCE)
    outcomes.save_works(connection, due, counted=True)
    judged = [work for work in due if work.judged]
    _settle_models(connection, judged)
    _settle_canaries(connection, judged)


def _settle_models(connection: Connection, judged: list[Work]) -> None:
    tallies = _load(connection, outcomes.performance, Tally, {work.performance_key for work in judged})
    for work in judged:
        tally = tallies[work.performance_key]
        tally.settled += 1
        if work.passed:
            tally.passes += 1
    for key, tally in tallies.items():
        window = [_score_of(work) for work in outcomes.recent(connection, key, WINDOW) if work.judged]
        tally.record = replace(pooled(window), runs=tally.record.runs, last_used=tally.record.last_used)
    _save(connection, outcomes.performance, tallies)


def _settle_canaries(connection: Connection, judged: list[Work]) -> None:
    trials = _load(connection, outcomes.canaries, Trial, {work.canary for work in judged if work.canary})
    for work in judged:
        if work.canary is None:
            continue
        trial = trials[work.canary]
        if not trial.withdrawn_for(work.tenant) and work.reported >= trial.reinstated_at:
            for each in trial.counting(work.canary[0], work.tenant):
                each.outcomes.count(work.on_canary, failed=not work.passed)
    _save(connection, outcomes.canaries, trials)


def _score_of(work: Work) -> ModelScore:
    """One settled outcome, as a score that can be pooled."""
    return ModelScore(
        settled=1,
        passes=1 if work.passed else 0,
        tokens=work.tokens,
        time_ms=work.time_ms,
        cost=None if work.unpriced else work.cost,
    )


def pooled(records: list[ModelScore]) -> ModelScore:
    """One score with the sums of several scores' settled outcomes."""
    costs = [record.cost for record in records if record.cost is not None]
    return ModelScore(
        settled=sum(record.settled for record in records),
        passes=sum(record.passes for record in records),
        tokens=sum(record.tokens for record in records),
        time_ms=sum(record.time_ms for record in records),
        cost=sum(costs) if len(costs) == len(records) else None,
    )


def withdraw(key: RowKey, now: float, connection: Connection) -> list[Evidence]:
    """Records that a canary is withdrawn, for some tenants or for all. Only the first caller gets the evidence."""
    Lock.QUALITY.take(connection)
    trial = _load(connection, outcomes.canaries, Trial, [key])[key]
    for tenant, part in trial.tenants.items():
        part.judge(tenant)
    trial.judge()
    new = [each for each in trial.verdicts() if each.withdrawn_at is None]
    for each in new:
        each.withdrawn_at = now
    if new:
        _save(connection, outcomes.canaries, {key: trial})
    return [each.evidence for each in new if each.evidence]


def reinstate(key: RowKey, now: float, connection: Connection) -> None:
    """Starts a withdrawn canary's trial afresh."""
    Lock.QUALITY.take(connection)
    if not _load(connection, outcomes.canaries, Trial, [key])[key].verdicts():
        raise GatewayError(404, "canary_not_withdrawn", "No canary of that scope, role and model has been withdrawn.")
    _save(connection, outcomes.canaries, {key: Trial(reinstated_at=now)})


def _load(connection: Connection, table: Table, kind: type[Figures], keys: Collection[RowKey]) -> dict[RowKey, Figures]:
    """The stored figures for each key, or empty ones where there are none."""
    bodies = outcomes.load(connection, table, keys)
    return {key: json.decode(bodies[key], type=kind) if key in bodies else kind() for key in keys}


def _save(connection: Connection, table: Table, figures: Mapping[RowKey, Struct]) -> None:
    outcomes.save(connection, table, {key: json.encode(value) for key, value in figures.items()})
