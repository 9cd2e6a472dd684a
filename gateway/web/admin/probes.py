"""Probes of what models are declared to do. A finding changes every tenant's routes, so these are the platform's."""

from msgspec import Struct

from gateway.control import probes
from gateway.control.probes import Finding, ProbeRequest
from gateway.web.api import Context, endpoint


class ProbeReport(Struct):
    """What probes have found."""

    data: list[Finding]


@endpoint("POST", "/admin/probes")
async def run_probe(context: Context, body: ProbeRequest) -> ProbeReport:
    """Probes one model, and answers when that is done. What fails is withdrawn, and what passes is restored."""
    context.require_platform_admin()
    return ProbeReport(await probes.probe(context.services, body))


@endpoint("GET", "/admin/probes")
async def list_probes(context: Context) -> ProbeReport:
    """The latest finding for each model and capability."""
    context.require_platform_admin()
    return ProbeReport(await probes.findings(context.services))
