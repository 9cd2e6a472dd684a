"""What callers and admins send to Quality, and get from it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.money import NANO
from gateway.core.tenancy import tenant_name
from gateway.quality.figures import Comparison, Evidence, Tally, Trial
from gateway.records.outcomes import RowKey
from gateway.routing.auto import wilson


class Outcome(Struct, kw_only=True, forbid_unknown_fields=True):
    """How a piece of work went. Name it by `conversation` or by `request_id`."""

    conversation: str | None = None
    request_id: str | None = None
    passed: bool
    score: float | None = None

    def validate(self) -> None:
        if bool(self.conversation) == bool(self.request_id):
            raise GatewayError(400, "invalid_outcome", "Give either `conversation` or `request_id`, and not both.")
        if self.score is not None and not 0 <= self.score <= 1:
            raise GatewayError(400, "invalid_outcome", "`score` must be a number from 0 to 1.")


class Accepted(Struct):
    """An outcome that has been recorded."""

    models: list[str]  # those that the work ended on
    passed: bool  # after `min_score`
    revised: bool
    settled: bool
    settles_at: datetime


class ModelPerformance(Struct):
    """How one model has done for a tenant, role and category. A rate or an average is null with no sample."""

    tenant: str
    role: str
    category: str
    model: str
    attempts: int  # less those that were the caller's doing
    provider_success: float | None
    contracts_checked: int
    contract_success: float | None
    runs: int  # conversations that `auto` placed here
    explorations: int
    settled: int
    passes: int
    recent_settled: int  # the sample behind the figures below
    recent_passes: int
    quality: float | Literal["insufficient data"]
    tokens: float | None  # for a conversation, as are the next two
    time_ms: float | None
    cost_usd: float | None


class Means(Struct):
    """A figure's mean over the calls that each arm answered, or null for an arm with none."""

    canary: float | None
    control: float | None


class CanaryStatus(Struct):
    """Both arms of a canary. `scope` is empty for the platform's."""

    scope: str
    role: str
    model: str
    calls: Comparison
    outcomes: Comparison
    withdrawn: bool  # for everyone, or for each tenant that has had it
    withdrawn_at: datetime | None
    evidence: Evidence | None
    withdrawn_for: list[str]  # the tenants whose own counts have withdrawn the platform's canary for them
    latency_ms: Means  # to the end of the reply
    cost_usd: Means
    state: Literal["running", "withdrawn", "idle", "removed"] = "running"  # an idle one is written, and has no share
    percent: float = 0


def model_performance(key: RowKey, tally: Tally, results: Mapping[int, int]) -> ModelPerformance:
    tenant, role, category, model = key
    answered, kept, broke, failed = (count + results.get(result, 0) for result, count in enumerate(tally.results))
    attempts = answered + kept + broke + failed
    recent = tally.record
    return ModelPerformance(
        tenant=tenant,
        role=role,
        category=category,
        model=model,
        attempts=attempts,
        provider_success=_share(attempts - failed, attempts),
        contracts_checked=kept + broke,
        contract_success=_share(kept, kept + broke),
        runs=recent.runs,
        explorations=tally.explorations,
        settled=tally.settled,
        passes=tally.passes,
        recent_settled=recent.settled,
        recent_passes=recent.passes,
        quality=wilson(recent.passes, recent.settled) if recent.settled else "insufficient data",
        tokens=_share(recent.tokens, recent.settled),
        time_ms=_share(recent.time_ms, recent.settled),
        cost_usd=None if recent.cost is None else _share(recent.cost / NANO, recent.settled),
    )


def canary_status(key: RowKey, trial: Trial) -> CanaryStatus:
    scope, role, model = key
    tenants = sorted(tenant for tenant, part in trial.tenants.items() if part.evidence is not None)
    deciding = trial
    if trial.evidence is None and tenants and len(tenants) == len(trial.tenants):
        deciding = trial.tenants[tenants[0]]
    withdrawn_at = None
    if deciding.withdrawn_at is not None:
        withdrawn_at = datetime.fromtimestamp(deciding.withdrawn_at, UTC)
    arms = (trial.canary_answers, trial.control_answers)
    return CanaryStatus(
        scope=scope,
        role=role,
        model=model,
        calls=trial.calls,
        outcomes=trial.outcomes,
        withdrawn=deciding.evidence is not None,
        withdrawn_at=withdrawn_at,
        evidence=deciding.evidence,
        withdrawn_for=list(map(tenant_name, tenants)),
        latency_ms=Means(*(_share(arm.time_ms, arm.calls) for arm in arms)),
        cost_usd=Means(*(_share(arm.cost / NANO, arm.priced) for arm in arms)),
    )


def tenants_status(key: RowKey, trial: Trial, tenant: str) -> CanaryStatus:
    """The platform's canary by one tenant's counts alone. Evidence that rests on other tenants' is left out."""
    own = trial.tenants.get(tenant, Trial())
    status = canary_status(key, own)
    if own.evidence is not None:
        return replace(status, withdrawn_for=[tenant_name(tenant)])
    if trial.evidence is not None:
        return replace(status, withdrawn=True, withdrawn_at=canary_status(key, trial).withdrawn_at)
    return status


def _share(amount: float, sample: int) -> float | None:
    return amount / sample if sample else None
