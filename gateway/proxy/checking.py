"""A call's output contract: what its request asked for, held against what a model gave."""

from gateway.apis.answers import read_answers
from gateway.apis.body import patched
from gateway.apis.expectations import expectation
from gateway.core.answer import Expectation
from gateway.core.errors import GatewayError
from gateway.core.records import ContractResult
from gateway.policy.plan import Options
from gateway.proxy.attempt import Attempt
from gateway.proxy.context import RequestContext
from gateway.proxy.errors import NO_RETRY
from gateway.proxy.offload import offload


class Contract:
    def __init__(self, expected: Expectation, *, enforced: bool) -> None:
        self._expected = expected
        self.enforced = enforced

    async def check(self, leg: Attempt) -> ContractResult | None:
        """None for a stream that was too long to keep, which an enforced one never is."""
        services, exchange, options, expected = leg.services, leg.exchange, leg.route.plan.options, self._expected
        call, claims, reply = exchange.call, options.claim_check, leg.reading.transcript()
        if reply is None:
            return None
        if leg.target.read_only:
            offered = patched(exchange.body.data, exchange.wire.only_tools(exchange.body.data, options.read_tools))
            expected = expectation(call.api, offered, always=True) or expected
        answers = await offload(len(reply), read_answers, call.api, reply, call.features.streamed, expected, claims)
        found = await services.checker.check(expected, answers, claim_check=claims, tenant=call.tenant)
        mode = "enforce" if self.enforced else "observe"
        result = ContractResult(mode, True) if found is None else ContractResult(mode, False, found.check, found.detail)
        exchange.trace.contract = result
        services.telemetry.contract(leg.attempt, result)
        return result


def contract_of(exchange: RequestContext, options: Options) -> Contract | None:
    enforced = options.contract == "enforce" and not exchange.evaluation
    data = exchange.body.data if options.claim_check else exchange.body.excerpt
    expected = expectation(exchange.wire.api, data, always=enforced or options.claim_check)
    return None if expected is None else Contract(expected, enforced=enforced)


def broken(leg: Attempt, result: ContractResult) -> GatewayError:
    message = f"The reply of {leg.target.model.name} broke its contract ({result.check}): {result.detail}"
    return GatewayError(502, "contract_failed", message, headers=NO_RETRY, details={"check": result.check})
