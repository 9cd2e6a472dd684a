"""An attempt's hold on its caller's budgets, and what it is taken for."""

from msgspec.structs import replace

from gateway.apis.base import ReplyState
from gateway.apis.cost_factors import read_cost_factors
from gateway.billing.budget import NO_HOLD, Hold
from gateway.billing.estimates import may_reason
from gateway.billing.worst_case import Demand
from gateway.core.errors import BudgetError
from gateway.core.money import Price, Rates
from gateway.core.offload import offload
from gateway.core.records import AttemptRecord
from gateway.core.request import UNKNOWN_SIZE, CacheWrite
from gateway.proxy.charging import other_price, price_for
from gateway.proxy.route import RoutedRequest
from gateway.proxy.services import Services
from gateway.proxy.timing import TimeLimits
from gateway.routing.route import Target

_MOST_OF_TOTAL = 0.9  # of the time that a call has left, that it may spend in line


async def reserve(
    services: Services, routed: RoutedRequest, target: Target, record: AttemptRecord, limits: TimeLimits
) -> Hold:
    """Holds the most that an attempt can cost, or raises BudgetError. Its `record` has the estimate of its input."""
    request = routed.request
    if not request.agent.hard_budget:
        return NO_HOLD
    price = price_for(services, routed, target.model)
    if price is None:
        message = (
            f"Model {target.model.name} has no price, so a hard budget cannot pay for it. An admin can give it one."
        )
        raise BudgetError(402, "budget_exceeded", message, details={"reason": "unpriced"})
    if price.free:
        return NO_HOLD
    demand = await offload(request.body.size, demand_of, routed, target, price, record.input_tokens)
    longest_wait = 0.0  # a hedge is of use only at once
    if record.reason != "hedge":
        longest_wait = min(limits.first, (limits.ends - services.loop.time()) * _MOST_OF_TOTAL)
    return await services.budgets.reserve(
        request.agent.accounts,
        request.spender.user,
        demand,
        now=record.started,
        since=routed.signals.now,
        wait=longest_wait,
    )


def unseen_input(hold: Hold, state: ReplyState) -> int:
    """A guess at the input beyond the body, such as a document by its URL, of an attempt that gave no final usage."""
    if hold.worst is None or hold.allowances is None:
        return 0
    tool_calls = sum(state.hosted.values()) if state.hosted else 0
    return hold.allowances.unseen_input(hold.worst, tool_calls, counted=state.usage is not None)


def demand_of(routed: RoutedRequest, target: Target, price: Price, input_tokens: int) -> Demand:
    """What an attempt on this target would ask of its model."""
    request = routed.request
    features = routed.call.features
    model = target.model
    factors = read_cost_factors(request.body, model.base_id, caching=_charges_for_caching(price.base))
    if not factors.cache_write and _caches_unasked(routed, target):
        factors.cache_write = CacheWrite.SHORT
    if features.max_output is None and model.params is not None and request.api.generates:
        features = replace(features, max_output=model.params.max_output)
    if features.max_output and model.provider.type == "xai":  # whose limit is on the answer alone
        factors.reasons_past_limit = may_reason(model, features.effort)
    if features.previous is not None and not features.held_tokens:  # a response that was made outside the gateway
        features = replace(features, media_margin=UNKNOWN_SIZE)
    demand = Demand(
        model=model,
        price=price,
        features=features,
        factors=factors,
        input_tokens=input_tokens,
        input_ceiling=request.api.most_input(request.body, features, model),
        max_output=features.max_output if request.api.generates else features.max_output or 0,
    )
    if factors.side_models:
        demand.side_prices = tuple(other_price(routed, model, each) or price for each in factors.side_models)
    return demand


def _charges_for_caching(rates: Rates) -> bool:
    return max(rates.cache_write, rates.cache_write_1h, rates.of("cache_write_12h")) > rates.input


def _caches_unasked(routed: RoutedRequest, target: Target) -> bool:
    """Whether a prompt with no marks may be written to the cache: by the provider's choice, or by marks of ours."""
    profile = target.model.profile
    if not (profile.cache_marks or profile.cache_marks_in_chat):
        return True
    return target.api != routed.call.api and routed.route.plan.options.prompt_cache != "off"
