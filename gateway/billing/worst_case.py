"""How much an attempt must hold, and what output limit it needs so that the hold is enough."""

from math import ceil

from msgspec import Struct

from gateway.core.model import Model
from gateway.core.money import MILLION, Price, Rates
from gateway.core.request import CacheWrite, CostFactors, RequestFeatures

ORDINARY_OUTPUT = 4096  # no limit is set lower
UNSEEN_PREAMBLE = 1024  # a hidden system prompt, or the instructions that come with tools
# What hosted tools are taken to add to a call, besides another pass over its own input.
TOOL_INPUT = 150_000
TOOL_CALLS = 10
LONG_OUTPUT = 16_000  # that a call with no limit is taken to write when its tools cost their whole allowance
REASONING_BEYOND_LIMIT = 32_000  # where an output limit bounds only the answer
SIDE_OUTPUT = 16_000  # that an advisor writes, which the call's own limit does not bound
# For a model that nothing describes.
_UNKNOWN_OUTPUT = 128_000
_UNKNOWN_WINDOW = 1_000_000
_BEYOND_ANY_MODEL = 100_000_000


class Demand(Struct, gc=False):
    """What an attempt asks of a model."""

    model: Model
    price: Price
    features: RequestFeatures
    factors: CostFactors
    input_tokens: int  # as estimated
    input_ceiling: int  # the most that it can be, with media at their usual size
    max_output: int | None  # the caller's own limit: 0 for a call that writes nothing, such as an embedding
    side_prices: tuple[Price, ...] = ()  # of the other models that its tools run


class WorstCase:
    """The most that an attempt can cost, at the rates that it can trigger. Amounts are in nano-dollars.

    The cost has a part that the body bounds: its own input, and its output. `unseen` is for what the provider
    fetches, makes of media or reasons past the limit. Hosted tools have no bound, so `tools` is an allowance, which
    `allowances.py` adjusts.
    """

    def __init__(self, demand: Demand, preamble: int | None, tool_allowance: int | None) -> None:
        """`preamble` is the input that the provider adds, if it has been seen. `tool_allowance` is the settings'."""
        tokens = demand.input_tokens
        ceiling = max(demand.input_ceiling, tokens)
        likely = min(tokens * 5 // 4, ceiling)
        if demand.max_output != 0:
            ceiling += UNSEEN_PREAMBLE if preamble is None else preamble
            likely = max(likely, tokens + (preamble or 0))
        self.demand = demand
        self.ceiling = ceiling
        self.likely = likely
        self.choices = demand.features.choices
        self.output = _longest_output(demand.model, demand.max_output)
        self.fee = demand.price.fees.get("request", 0)
        self.in_units = 0  # what it costs if it is billed in other units than tokens
        if demand.features.units is not None:
            self.fee, self.in_units = _unit_costs(demand, demand.features.most_units or demand.features.units)
        self.input_rate, self.output_rate = _dearest_rates(demand, demand.price, ceiling)
        self.unlimited = self.cost(self.output)  # with no limit of ours on the output
        self.unseen = 0
        if margin := demand.features.media_margin:
            self.unseen = self._cost_of_more(margin * demand.factors.media_scale, self.output)
        if demand.factors.reasons_past_limit:
            self.unseen += _nano(REASONING_BEYOND_LIMIT * self.choices * self.output_rate)
        self.tools = 0
        if demand.factors.hosted:
            self.tools = self._usual_tools() if tool_allowance is None else tool_allowance

    def cost(self, output: int) -> int:
        """The part that the body bounds, if each choice writes this much."""
        in_tokens = _nano(self.ceiling * self.input_rate + output * self.choices * self.output_rate)
        return self.fee + max(in_tokens, self.in_units)

    def likely_cost(self, output: int) -> int:
        """The same for the estimated input with a quarter to spare. A call is refused only if this does not fit."""
        input_rate, output_rate = _dearest_rates(self.demand, self.demand.price, self.likely)
        features = self.demand.features
        fee, in_units = _unit_costs(self.demand, features.likely_units or features.units or {})
        return fee + max(_nano(self.likely * input_rate + output * self.choices * output_rate), in_units)

    def output_limit(self, free: int) -> int | None:
        """The limit to set on a call that has none, if its model's longest answer would cost more than is `free`."""
        if self.demand.max_output is not None or not self.output_rate or self.output <= ORDINARY_OUTPUT:
            return None
        if self.unlimited <= free:
            return None
        # Half of what is free, so that one call does not shut out the rest.
        affordable = int((free - self.cost(0)) * MILLION / 2 / (self.output_rate * self.choices))
        return max(min(affordable, self._highest_accepted_limit()), ORDINARY_OUTPUT)

    def spare(self, output: int) -> int:
        """The part of `cost` that a call with no limit of its own will not use beside the whole of its tools."""
        if self.demand.max_output is not None:
            return 0
        return self.cost(output) - self.cost(min(output, LONG_OUTPUT))

    def room(self) -> int:
        """The tokens that the window has for more input."""
        return max((self.demand.model.context or _UNKNOWN_WINDOW) - self.ceiling, 0)

    def _usual_tools(self) -> int:
        """What the call's hosted tools are taken to cost, if the settings do not say."""
        demand = self.demand
        tokens = TOOL_INPUT + self.ceiling
        output = min(self.output, LONG_OUTPUT) if demand.max_output is None else self.output
        cost = self._cost_of_more(TOOL_INPUT, output) + _nano(self.ceiling * self.input_rate)
        for price in demand.side_prices:
            input_rate, output_rate = _dearest_rates(demand, price, tokens)
            cost += _nano(tokens * input_rate + SIDE_OUTPUT * output_rate)
        return cost + max(_fees(demand.price, tool) for tool in demand.factors.hosted)

    def _cost_of_more(self, tokens: int, output: int) -> int:
        """What more input adds, as far as the window has room. It may bring the whole call to dearer rates."""
        demand = self.demand
        total = self.ceiling + min(tokens, self.room())
        input_rate, output_rate = _dearest_rates(demand, demand.price, total)
        whole = self.fee + _nano(total * input_rate + output * self.choices * output_rate)
        return max(whole - self.cost(output), 0)

    def _highest_accepted_limit(self) -> int:
        """The highest output limit that the model is known to accept beside this input, or 0 if none is known."""
        model = self.demand.model
        if model.context:
            return min(self.output, model.context - self.ceiling)
        return model.max_output or 0


def _unit_costs(demand: Demand, units: dict[str, float]) -> tuple[int, int]:
    """The fee for a call that uses these units, and their own cost."""
    fee = ceil(demand.price.fees.get("request", 0) * units.get("request", 1))
    if "second" in units:
        units = units | {"second": max(units["second"], demand.price.least_seconds)}
    return fee, demand.price.units_cost(units, demand.features.variant)


def _longest_output(model: Model, max_output: int | None) -> int:
    """The most tokens that the model may write for this call. Some servers read a negative limit as none."""
    if max_output is None or max_output < 0:
        return model.max_output or model.context or _UNKNOWN_OUTPUT
    return min(max_output, model.max_output or model.context or _BEYOND_ANY_MODEL)


def _dearest_rates(demand: Demand, price: Price, input_tokens: int) -> tuple[float, float]:
    """The highest rates that an input token and an output token of this call can be billed at."""
    factors = demand.factors
    input_rate, output_rate = _highest(demand, price.rates(input_tokens))
    if demand.features.service_tier:  # which the provider may not grant, and then bills the usual
        in_tier = _highest(demand, price.rates(input_tokens, demand.features.service_tier))
        input_rate = max(input_rate, in_tier[0])
        output_rate = max(output_rate, in_tier[1])
    if not (factors.speed or factors.region or price.region):
        return input_rate, output_rate
    multiplier = max(price.multiplier(factors.speed, factors.region), price.multiplier())
    return input_rate * multiplier, output_rate * multiplier


def _highest(demand: Demand, rates: Rates) -> tuple[int, int]:
    factors = demand.factors
    input_rate = rates.input
    output_rate = max(rates.output, rates.reasoning)
    if factors.cache_write:
        input_rate = max(input_rate, rates.cache_write)
        if factors.cache_write is CacheWrite.LONG:
            input_rate = max(input_rate, rates.cache_write_1h, rates.of("cache_write_12h"))
    if rates.parts:
        needs = demand.features.needs
        is_media = demand.features.units is not None
        if "audio" in needs or is_media:
            input_rate = max(input_rate, rates.of("audio_input"))
        if "vision" in needs or "pdf" in needs or is_media:
            input_rate = max(input_rate, rates.of("image_input"), rates.of("video_input"))
        if factors.speaks or is_media:
            output_rate = max(output_rate, rates.of("audio_output"))
        output_rate = max(output_rate, rates.of("image_output"), rates.of("video_output"))  # drawn when the model likes
    return input_rate, output_rate


def _fees(price: Price, tool: str) -> int:
    """The fees for TOOL_CALLS uses of a tool. Its type may be the name of its fee with a date or a variant."""
    fees = price.unsure_fees | price.fees
    matching = (kind for kind in fees if tool.startswith(kind) or kind.startswith(tool))
    return max((fees[kind] * (1 if kind in price.once else TOOL_CALLS) for kind in matching), default=0)


def _nano(millionths: float) -> int:
    return ceil(millionths / MILLION)
