"""Measured quality, and canaries."""

from msgspec import Struct

from gateway.quality import CanaryStatus, ModelPerformance
from gateway.web.api import Context, endpoint


class PerformanceQuery(Struct):
    """Which measurements to give."""

    tenant: str | None = None
    role: str | None = None
    category: str | None = None


class PerformanceReport(Struct):
    """What has been measured of each model."""

    data: list[ModelPerformance]


class CanaryQuery(Struct):
    """Whose canaries to list."""

    tenant: str | None = None


class CanaryReport(Struct):
    """The canaries that have had traffic."""

    data: list[CanaryStatus]


class Reinstatement(Struct, forbid_unknown_fields=True):
    """The canary to reinstate. `scope` is the tenant whose policy has it, or empty for the platform's."""

    role: str
    model: str
    scope: str = ""


@endpoint("GET", "/admin/performance")
async def get_performance(context: Context, query: PerformanceQuery) -> PerformanceReport:
    """Provider success, contract success and quality for each model and category, with their sample sizes."""
    quality = context.services.quality
    return PerformanceReport(await quality.performance(context.tenant(query.tenant), query.role, query.category))


@endpoint("GET", "/admin/canaries")
async def list_canaries(context: Context, query: CanaryQuery) -> CanaryReport:
    """Each canary that has had traffic, beside its control, and the evidence if it was withdrawn."""
    return CanaryReport(await context.services.quality.canaries(context.tenant(query.tenant)))


@endpoint("POST", "/admin/canaries/reinstate")
async def reinstate_canary(context: Context, body: Reinstatement) -> CanaryReport:
    """Gives a withdrawn canary its share again, with fresh counts."""
    tenant = context.tenant(body.scope or None)
    await context.services.quality.reinstate(tenant or "", body.role, body.model)
    return await list_canaries(context, CanaryQuery())
