"""Whether one model may be given one call."""

from collections.abc import Iterable

from gateway.apis.portability import INLINE
from gateway.core.constraints import UNCONSTRAINED
from gateway.core.model import Model
from gateway.core.request import GENERATIVE_APIS, RoutingRequest
from gateway.policy.plan import Plan
from gateway.routing.route import Signals
from gateway.routing.sizing import Sizing

Verdict = tuple[str, str] | None  # a reason and a few words on it, or None for eligible


def unmet(plan: Plan, model: Model) -> Verdict:
    if model not in plan.verdicts:
        plan.verdicts[model] = plan.constraints.unmet(model) if model.enabled else ("disabled", "switched off")
    return plan.verdicts[model]


def unfit(call: RoutingRequest, plan: Plan, model: Model, signals: Signals) -> Verdict:
    """For what this call contains and asks, as against what its role does."""
    if call.requires is not UNCONSTRAINED and (verdict := call.requires.unmet(model)):
        return verdict
    needs = call.features.needs
    if needs and model.capabilities is not None and not needs <= model.capabilities:
        return "capability", f"lacks {', '.join(sorted(needs - model.capabilities))}"
    if call.features.media_tokens and (lost := _unfetchable(call, model)):
        return "capability", f"cannot fetch an {lost}; send it as data"
    if disproved := signals.disproved.get(model.name):
        asked = needs | plan.constraints.requires | plan.constraints.implied | call.requires.requires
        if plan.constraints.min_context or call.requires.min_context:
            asked |= {"window"}
        if failed := disproved & (asked | {"streaming"} if call.features.streamed else asked):
            return "capability", f"failed its probe for {', '.join(sorted(failed))}"
    if tokens := signals.sizing.overflow(call, model):
        return "context", f"about {tokens} tokens > {model.context} maximum"
    return None


def _unfetchable(call: RoutingRequest, model: Model) -> str | None:
    inline = model.provider.profile.inline_media
    return call.content.lost_in(INLINE) if call.content and inline and inline.search(model.id) else None


def read_ahead(call: RoutingRequest, models: Iterable[Model], sizing: Sizing) -> None:
    """Asks a large call's content all that the resolver might, so that a thread can do the reading."""
    for model in models:
        api_for(call, model)
        sizing.overflow(call, model)
        if call.features.media_tokens:
            _unfetchable(call, model)


def api_for(call: RoutingRequest, model: Model) -> tuple[str, Verdict]:
    """The caller's own API if the model speaks it, else the first that it translates to without loss."""
    if call.api in model.apis or not call.api:
        return call.api, None
    problem = f"does not serve {call.api}"
    for api in model.apis if call.api in GENERATIVE_APIS else ():
        if api in GENERATIVE_APIS:
            lost = call.content.lost_in(api) if call.content else None
            if lost is None:
                return api, None
            problem = f"translation to {api} would lose {lost}"
    return "", ("capability", problem)
