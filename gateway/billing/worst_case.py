"""How much an attempt must hold, and what output limit it needs so that the hold is enough."""

from msgspec import Struct

from gateway.core.model import Model
from gateway.core.money import MILLION, Price

ORDINARY_OUTPUT = 4096  # no limit is set lower
_UNKNOWN_OUTPUT = 128_000  # taken as the most that a model writes, when nothing describes it
UNSEEN_PREAMBLE = 1024  # a hidden system prompt, or the instructions that come with tools
_BEYOND_ANY_MODEL = 100_000_000


class WorstCase(Struct, gc=False):
    """`most` covers an input as large as its bytes allow, and an answer as long as the call or the model allows."""

    most: int
    model: Model
    price: Price
    likely_input: int
    input_ceiling: int
    max_output: int | None
    choices: int
    service_tier: str

    def within(self, left: int, unheld: int) -> tuple[int, int | None]:
        """The amount to hold and the output limit to set, when `most` is more than `unheld`.

        An amount over `left` is the least that the call needs.
        """
        input_rate, output_rate = _dearest(self.price, self.input_ceiling, self.service_tier)
        input_cost, output_rate = self.input_ceiling * input_rate, output_rate * self.choices
        output, limit = _longest(self.model, self.max_output), None
        if self.max_output is None and output_rate and output > ORDINARY_OUTPUT:
            # Half of what is free, so that one call does not shut out the rest.
            affordable = (unheld * MILLION - input_cost) // 2 // output_rate
            window = (self.model.context or 0) - self.input_ceiling
            accepted = min(output, window) if self.model.context else self.model.max_output or 0
            output = limit = max(min(affordable, accepted), ORDINARY_OUTPUT)
        if (amount := _rounded_up(input_cost + output * output_rate)) <= left:
            return amount, limit

        # The ceiling is some four times the truth, and would strand the last of the money. A call whose likely
        # input fits holds all that is left, so it runs alone.
        likely = self.likely_input
        rates = self.price.rates(likely, self.service_tier)
        output_rate = max(rates.output, rates.reasoning) * self.choices
        return max(_rounded_up(likely * max(rates.input, rates.cache_write) + output * output_rate), left), limit


def worst_case(
    model: Model,
    price: Price,
    tokens: int,
    ceiling: int,
    preamble: int | None,
    max_output: int | None,
    choices: int,
    service_tier: str,
) -> WorstCase:
    """`preamble` is the input that the provider adds of its own, if it has been seen."""
    # An image that is given by its address has more tokens than bytes.
    ceiling, choices = max(ceiling, tokens, 0), min(max(choices, 1), _BEYOND_ANY_MODEL)
    likely = min(tokens * 5 // 4, ceiling)
    if max_output != 0:
        ceiling += UNSEEN_PREAMBLE if preamble is None else preamble
        likely = max(likely, tokens + (preamble or 0))
    input_rate, output_rate = _dearest(price, ceiling, service_tier)
    most = _rounded_up(ceiling * input_rate + _longest(model, max_output) * choices * output_rate)
    return WorstCase(most, model, price, likely, ceiling, max_output, choices, service_tier)


def _longest(model: Model, max_output: int | None) -> int:
    """Some servers read a negative limit as none."""
    if max_output is None or max_output < 0:
        return model.max_output or model.context or _UNKNOWN_OUTPUT
    return min(max_output, model.max_output or model.context or _BEYOND_ANY_MODEL)


def _dearest(price: Price, input_tokens: int, service_tier: str) -> tuple[int, int]:
    rates = price.rates(input_tokens, service_tier)
    return max(rates.input, rates.cache_write, rates.cache_write_1h), max(rates.output, rates.reasoning)


def _rounded_up(millionths: int) -> int:
    return -(-millionths // MILLION)
