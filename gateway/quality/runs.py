"""What a finished request says about the models that it tried, and what a conversation's requests add up to."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct

from gateway.core.answer import UNCHECKED
from gateway.core.failure import FailureClass
from gateway.core.records import AttemptRecord, Trace
from gateway.records.outcomes import Work

# What an attempt came to. One that was the caller's doing, or that the caller gave up on, came to none of these.
ANSWERED, KEPT_CONTRACT, BROKE_CONTRACT, FAILED = range(4)
_CALLERS_DOING = {
    FailureClass.BAD_REQUEST,
    FailureClass.CONTEXT_OVERFLOW,
    FailureClass.CONTENT_REFUSAL,
    FailureClass.UNKNOWN,
}
_FAILURES = frozenset(FailureClass) - _CALLERS_DOING


class CanarySide(NamedTuple):
    scope: str  # "" for the platform, else the tenant
    role: str  # the one in which the canary is written, which the call's role may only inherit
    model: str
    on_canary: bool


class Run(Struct, gc=False):
    trace: Trace
    attempts: list[AttemptRecord]
    conversation_key: str
    named: bool  # then `trace.conversation` is the caller's name for it
    settle_after: float
    min_score: float
    canary: CanarySide | None = None


class Terms(Struct, frozen=True, array_like=True, gc=False):
    """The part of a Run that the ledger does not keep."""

    settle_after: float
    min_score: float
    canary: CanarySide | None


class Step(Struct, array_like=True, gc=False):
    """One request of a conversation."""

    role: str
    category: str
    terms: Terms
    tries: list[tuple[str, int, int, float, int | None]]  # model, result, tokens, milliseconds, cost


def digest(parts: Iterable[str]) -> str:
    return blake2b("\0".join(parts).encode(errors="replace"), digest_size=16).hexdigest()


def terms_name(trace: Trace) -> tuple[str, ...]:
    """Requests that agree in these have the same Terms, so one note serves them all."""
    return trace.tenant, trace.agent, trace.stage, trace.role, trace.policy_digest, trace.source, *trace.chain[:1]


def results(trace: Trace, attempts: Sequence[AttemptRecord]) -> list[tuple[AttemptRecord, int]]:
    found: list[tuple[AttemptRecord, int]] = []
    contract = trace.contract
    last = ANSWERED
    if contract is not None and contract.check != UNCHECKED:
        last = KEPT_CONTRACT if contract.passed else BROKE_CONTRACT
    for attempt in attempts:
        if attempt.reason == "escalation":  # the trace's contract is the re-run's
            found = [(each, FAILED if result == FAILED else BROKE_CONTRACT) for each, result in found]
        if attempt.outcome == "ok":
            found.append((attempt, last))
        elif attempt.outcome in _FAILURES:
            found.append((attempt, FAILED))
    return found


def canary_trials(side: CanarySide, found: list[tuple[AttemptRecord, int]]) -> list[tuple[bool, bool]]:
    """(on the canary, failed) for first attempts, so that a retry hides nothing.

    The fallback from a failed canary is a trial of the control, which a canary of 100 percent would otherwise lack.
    """
    trials = []
    for attempt, result in found:
        on_canary = attempt.model == side.model
        if not side.scope and attempt.key.startswith(f"{attempt.tenant}/"):
            continue  # a tenant's own key must not decide for every tenant
        if attempt.reason == "first" and on_canary == side.on_canary:
            trials.append((on_canary, result >= BROKE_CONTRACT))
        elif attempt.reason == "fallback" and trials == [(True, True)] and not on_canary:
            trials.append((False, result >= BROKE_CONTRACT))
    return trials


def step(trace: Trace, found: list[tuple[AttemptRecord, int]], category: str, terms: Terms) -> Step:
    tries = [
        (a.model, result, a.input_tokens + a.output_tokens, a.duration_ms, None if a.basis == "unpriced" else a.cost)
        for a, result in found
    ]
    return Step(trace.role, category, terms, tries)


def works(
    conversation: str, tenant: str, steps: Sequence[Step], passed: bool, score: float | None, now: float
) -> list[Work]:
    """One record for each role, category and model. `steps` are in order."""
    records: dict[tuple[str, str, str], Work] = {}
    endings: dict[tuple[str, str], tuple[Work, Terms]] = {}
    canaries = set()
    for each in steps:
        terms, side = each.terms, each.terms.canary
        for model, result, tokens, time_ms, cost in each.tries:
            key = each.role, each.category, model
            if key not in records:
                records[key] = Work(conversation, tenant, *key, now + terms.settle_after, reported=now)
            work = records[key]
            work.calls += 1
            work.failed_calls += result >= BROKE_CONTRACT
            work.tokens += tokens
            work.time_ms += time_ms
            work.cost += cost or 0
            work.unpriced |= cost is None
            if result != FAILED:
                endings[each.role, each.category] = work, terms
            if side and side[:3] not in canaries and (model == side.model) == side.on_canary:
                canaries.add(side[:3])
                work.canary, work.on_canary = side[:3], side.on_canary
    for work, terms in endings.values():
        work.ended = True
        work.passed = passed and (score is None or score >= terms.min_score)
    return list(records.values())
