"""What a tenant's calls to one model have been billed beyond what their bodies show, and so what to hold for that."""

from msgspec import Struct

from gateway.billing.worst_case import TOOL_INPUT, WorstCase
from gateway.core.money import MILLION
from gateway.core.records import AttemptRecord
from gateway.core.request import UNKNOWN_SIZE

# In whole allowances for hosted tools.
_FAR = 100
_LAST = 10

_FEW = 3  # calls at once
_SHORT_PROMPT = 1024  # tokens; in a longer one, a preamble is lost in the error of the estimate
_LONGEST_PREAMBLE = 4096
_USUAL_TOOL_RESULT = 30_000  # tokens
_FADE = 0.99  # what is left of a peak after each call
_SPARE = 1.25  # times a peak
_WEIGHT = 0.1  # of the latest call in a mean
_LEAST_SHARE = 0.1  # of the allowance


class Allowances(Struct, gc=False):
    """What this process has learned of one tenant and model. Amounts are in nano-dollars."""

    billed: bool = False  # some call has had its cost reported
    preamble: int | None = None  # tokens that a short prompt was billed beyond its estimate
    overrun: float = 0  # the most by which a recent call without hosted tools passed its worst case
    tools_peak: float = 0  # the most that hosted tools have added to a recent call
    tools_mean: float = 0  # what they add to a call that offers them, where calls not yet seen count as nothing
    unknown: float = 1  # the weight in that mean of calls not yet seen
    document_peak: float = 0  # the most tokens that input of unknown size has added to a recent call
    documents_unknown: float = 1  # falls as `unknown` does, with each call that has such input

    def beyond_body(self, worst: WorstCase, free: int, left: int, spare: int = 0) -> int:
        """What to hold on top of the cost that a body bounds, of which `spare` can pay for tools.

        While much of a cap is `free`, tools that are seldom used hold little. Nearer to it, every call that offers
        them may be one that uses them, and holds their whole allowance. And since they may cost more still, only a
        few such calls share the last that is `left`.
        """
        amount = worst.unseen + self.overrun * _SPARE
        if worst.demand.price.provisional and not self.billed:  # a ceiling price is only a guess until then
            amount = max(amount, left / (_FEW + 1))
        if worst.demand.factors.hosted:
            tools = max(self._whole_allowance(worst) - spare, 0)
            if free > _FAR * tools:
                tools = min(max(2 * (self.tools_mean + self.unknown * tools), tools * _LEAST_SHARE), tools)
            elif left < _LAST * tools:
                tools = max(tools, left / (_FEW + 1))
            amount += tools
        return int(amount)

    def learn(self, worst: WorstCase, attempt: AttemptRecord) -> None:
        """Takes in an attempt whose usage the provider reported."""
        demand = worst.demand
        self.billed = True
        if demand.factors.hosted:
            plain = (
                demand.input_tokens * worst.input_rate + min(attempt.output_tokens, worst.output) * worst.output_rate
            )
            used = max(attempt.cost - plain / MILLION - worst.fee - worst.unseen, 0)
            self.tools_peak = max(self.tools_peak * _FADE, used)
            self.tools_mean += (used - self.tools_mean) * _WEIGHT
            self.unknown *= 1 - _WEIGHT
            return
        if demand.features.media_margin >= UNKNOWN_SIZE:
            self.document_peak = max(self.document_peak * _FADE, attempt.input_tokens - demand.input_tokens)
            self.documents_unknown *= 1 - _WEIGHT
        self.overrun = max(self.overrun * _FADE, attempt.cost - worst.unlimited - worst.unseen)
        if demand.input_tokens < _SHORT_PROMPT and not demand.features.media_margin:
            self.preamble = min(max(attempt.input_tokens - demand.input_tokens, 0), _LONGEST_PREAMBLE)

    def unseen_input(self, worst: WorstCase, tool_calls: float, *, counted: bool) -> int:
        """A guess at the tokens that an attempt read beyond its body, for when its final usage never comes.

        It was seen to make `tool_calls` of hosted tools. `counted` says that the provider had counted its prompt.
        """
        demand = worst.demand
        tokens = 0.0
        if demand.features.media_margin >= UNKNOWN_SIZE and not counted:
            tokens += max(self.document_peak, TOOL_INPUT * self.documents_unknown)
        if demand.factors.hosted and worst.input_rate:
            tokens += self._tools_guess(worst, tool_calls) * MILLION / worst.input_rate
        return int(min(tokens, worst.room()))

    def _tools_guess(self, worst: WorstCase, tool_calls: float) -> float:
        """What hosted tools added to a call that was cut. Until the tenant's own use is known, it errs high."""
        if tool_calls:
            usual = min(tool_calls * _USUAL_TOOL_RESULT, TOOL_INPUT) * worst.input_rate / MILLION
            return max(self.tools_peak, usual * self.unknown)
        factors = worst.demand.factors
        if factors.side_models or "compaction" in factors.hosted:  # of which only the final usage tells
            return self.tools_mean + self.unknown * worst.tools
        return self.tools_mean

    def _whole_allowance(self, worst: WorstCase) -> float:
        return max(worst.tools, self.tools_peak * _SPARE)
