"""A call's output contract: what its request asked for, held against what a model gave."""

from gateway.core.answer import Expectation
from gateway.core.failure import Refusal
from gateway.core.records import ContractResult
from gateway.policy.plan import Options
from gateway.proxy.aside import aside
from gateway.proxy.errors import NO_RETRY
from gateway.proxy.exchange import Exchange
from gateway.proxy.leg import Leg
from gateway.wire.answers import read_answers
from gateway.wire.body import patched
from gateway.wire.expectations import expectation


class Contract:
    def __init__(self, expected: Expectation, *, enforced: bool) -> None:
        self._expected = expected
        self.enforced = enforced

    async def check(self, leg: Leg) -> ContractResult | None:
        """None for a stream that was too long to keep, which an enforced one never is."""
        services, exchange, options, expected = leg.services, leg.exchange, leg.route.plan.options, self._expected
        call, claims, reply = exchange.call, options.claim_check, leg.reading.transcript()
        if reply is None:
            return None
        if leg.link.read_only:
            offered = patched(exchange.body.data, exchange.wire.only_tools(exchange.body.data, options.read_tools))
            expected = expectation(call.api, offered, always=True) or expected
        answers = await aside(len(reply), read_answers, call.api, reply, call.ask.streamed, expected, claims)
        found = await services.checker.check(expected, answers, claim_check=claims, tenant=call.tenant)
        mode = "enforce" if self.enforced else "observe"
        result = ContractResult(mode, True) if found is None else ContractResult(mode, False, found.check, found.detail)
        exchange.trace.contract = result
        services.telemetry.contract(leg.attempt, result)
        return result


def contract_of(exchange: Exchange, options: Options) -> Contract | None:
    enforced = options.contract == "enforce" and not exchange.evaluation
    data = exchange.body.data if options.claim_check else exchange.body.excerpt
    expected = expectation(exchange.wire.api, data, always=enforced or options.claim_check)
    return None if expected is None else Contract(expected, enforced=enforced)


def broken(leg: Leg, result: ContractResult) -> Refusal:
    message = f"The reply of {leg.link.model.name} broke its contract ({result.check}): {result.detail}"
    return Refusal(502, "contract_failed", message, headers=NO_RETRY, details={"check": result.check})
