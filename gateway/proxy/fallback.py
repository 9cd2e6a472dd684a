"""The walk down the chain: keys, then retries, then the next model. One walk serves every API, streamed or not."""

import asyncio
from math import inf
from time import time

from msgspec import Struct
from tenacity import AsyncRetrying, RetryCallState, wait_random_exponential

from gateway.core.errors import GatewayError
from gateway.core.failure import FailureClass
from gateway.core.model import Model, ProviderKey
from gateway.core.records import Skip
from gateway.failures.table import CONSEQUENCES, MAX_MODELS, MAX_RETRY_WAIT, falls_back
from gateway.proxy.attempt import Attempt
from gateway.proxy.context import RequestContext
from gateway.proxy.outbound import disowns
from gateway.proxy.services import Services
from gateway.proxy.timing import TimeLimits, time_limits
from gateway.routing.route import Route, Target
from gateway.upstream import translated

_RETRYING = AsyncRetrying(wait=wait_random_exponential(multiplier=0.2, min=0.05, max=MAX_RETRY_WAIT))
_Racer = asyncio.Task[Attempt | None]


class FallbackLoop(Struct):
    services: Services
    exchange: RequestContext
    route: Route
    whole: bool  # a reply is held to its end, so that it can fail over at any point
    reason: str = "first"  # for the next model's first attempt
    failed: list[Attempt] = []  # the last leg of each model that was tried
    refusal: GatewayError | None = None  # our own, of an attempt that was not sent
    outrun: tuple[Skip, ...] = ()  # the model that a hedge answered in place of
    _ahead: list[Target] = []
    _latest: Attempt | None = None
    _tried: int = 0
    _began: float = 0.0

    async def run(self) -> Attempt | None:
        """The leg that answered, which for a live stream has only just begun; or None."""
        self._ahead, self._began = self.route.targets.copy(), self.services.loop.time()
        hedging = self.route.plan.options.hedge_after
        while (target := self._next_link()) is not None:
            leg = await (self._hedged(target) if hedging else self._try_model(target, self.reason))
            if leg is None:
                continue
            if self._answers(leg):
                return leg
            if self._ends_walk(leg):
                break
            self.reason = "fallback"
        return None

    def _ends_walk(self, leg: Attempt) -> bool:
        return leg.failure is not None and not falls_back(leg.failure.kind, self.route.plan.options.fallback_on)

    def _answers(self, leg: Attempt) -> bool:
        """Content that arrives with its own error counts as sent, or the outcome would hang on packet boundaries."""
        return leg.failure is None or (not self.whole and leg.seen.content)

    def _next_link(self) -> Target | None:
        while self._ahead and self._tried < MAX_MODELS:
            target = self._ahead.pop(0)
            if (self._tried or self.refusal) and (skip := self._since_resolved(target)):
                self.route.skipped.append(Skip(target.model.name, *skip))
            elif not self._tried or self._time_left(target.model) > 0:
                return target
        return None

    def _since_resolved(self, target: Target) -> tuple[str, str] | None:
        """Why a link that was eligible no longer is, given what this walk and other calls have met."""
        model, health, now = target.model, self.services.health, time()
        if self.refusal is not None and not (model.price and model.price.free):
            return "budget", "only a free model may serve a call that the budget does not cover"
        for leg in self.failed:
            overflowed = leg.failure is not None and leg.failure.kind is FailureClass.CONTEXT_OVERFLOW
            if overflowed and (model.context or inf) <= (leg.target.model.context or 0):
                return "context", f"its window is no larger than that of {leg.target.model.name}"
        if not health.usable_keys(model, target.keys, now):
            return "cooling", "rate limited"
        if self._ahead and not self.route.despite_health and not health.available(model, target.keys[0], now):
            return "unhealthy", "has been failing"
        return None

    async def _try_model(self, target: Target, reason: str) -> Attempt | None:
        """None if the budget or the like let nothing be sent."""
        self._tried += 1
        if target.api != self.exchange.call.api or target.api in target.model.provider.through_litellm:
            before = self.services.loop.time()
            await translated.load()
            self._began += self.services.loop.time() - before  # the first time takes seconds, and is no model's fault
        leg = None
        try:
            leg = await self._try_keys(target, reason)
            retries = 0
            while leg.failure is not None and self._may_retry(leg, retries):
                await self._back_off(leg, retries := retries + 1)
                leg = await self._try_keys(target, "retry")
        except GatewayError as refusal:
            if refusal.status not in (402, 429):
                raise
            self._tried -= leg is None
            if leg is None and reason == "hedge":  # it may well fit as a fallback, once the first has let go its hold
                self._ahead.insert(0, target)
                return None
            self.refusal = self.refusal or refusal.with_traceback(None)
            if leg is None:
                self.route.skipped.append(Skip(target.model.name, "budget", "its worst case does not fit the budget"))
        if leg is not None and leg.failure is not None:
            self.failed.append(leg)
        return leg

    async def _try_keys(self, target: Target, reason: str) -> Attempt:
        health = self.services.health
        refused: list[Attempt] = []
        key: ProviderKey | None = (health.usable_keys(target.model, target.keys, time()) or target.keys)[0]
        while key is not None:
            self._latest = leg = Attempt(self.services, self.exchange, self.route, target, key)
            await leg.start(reason, self._limits(target.model), whole=self.whole)
            if (failure := leg.failure) is None or self._answers(leg):
                break
            if disowns(self.exchange, target.model, failure):
                reason = "retry"
                continue
            if not CONSEQUENCES[failure.kind].next_key:
                break
            refused.append(leg)
            reason, used = "next_key", [each.key for each in refused]
            key = next((key for key in health.usable_keys(target.model, target.keys, time()) if key not in used), None)
        else:  # a key that is only rate limited will serve again, so the call may wait for it or move on
            return next((each for each in refused if each.attempt.outcome == FailureClass.RATE_LIMITED), leg)
        return leg

    async def _back_off(self, leg: Attempt, retry: int) -> None:
        """Only tenacity's pacing is used: its loop is a reference cycle, which would keep the request in memory."""
        state = RetryCallState(_RETRYING, None, (), {})
        state.attempt_number = retry
        self.exchange.waited += (wait := self._recovery(leg) + _RETRYING.wait(state))
        await asyncio.sleep(wait)

    def _may_retry(self, leg: Attempt, retries: int) -> bool:
        failure, model = leg.failure, leg.target.model
        if failure is None or self._answers(leg) or failure.particular or retries >= self.route.plan.options.retries:
            return False
        wait = self._recovery(leg)
        return (
            CONSEQUENCES[failure.kind].retry
            and self.exchange.wire.billed
            and not (leg.is_trial and self._ahead)
            and wait <= min(MAX_RETRY_WAIT, self._time_left(model))
            and self.services.health.of(model, leg.key).take_extra()
        )

    def _recovery(self, leg: Attempt) -> float:
        failure = leg.failure
        if failure is not None and failure.kind is FailureClass.RATE_LIMITED:
            return self.services.health.recovers_in(leg.target.model, leg.target.keys, time())
        return (failure.retry_after or 0.0) if failure else 0.0

    async def _hedged(self, target: Target) -> Attempt | None:
        """Starts the next model too if this one is slow. The first to give content wins."""
        racers = [asyncio.create_task(self._try_model(target, self.reason))]
        winner, earlier = None, len(self.failed)
        try:
            await asyncio.wait(racers, timeout=self.route.plan.options.hedge_after)
            if not racers[0].done() and self._may_hedge(target) and (spare := self._next_link()):
                racers.append(asyncio.create_task(self._try_model(spare, "hedge")))
            winner = await self._race(racers, earlier)
        finally:
            await _call_off(racers, winner)
        self.failed[earlier:] = sorted(self.failed[earlier:], key=lambda leg: leg.target is not target)
        if winner is not None and winner.target is not target:
            why = next((leg.attempt.outcome for leg in self.failed if leg.target is target), "slow")
            self.outrun = (Skip(target.model.name, why),)
        return winner

    def _may_hedge(self, target: Target) -> bool:
        silent = self._latest is None or not self._latest.has_content
        return silent and bool(self._ahead) and self.services.health.of(target.model, target.keys[0]).take_extra()

    async def _race(self, racers: list[_Racer], earlier: int) -> Attempt | None:
        """An answer or a refusal decides it. If both fail, one that ends the walk does so whichever came first."""
        last = None
        for racer in asyncio.as_completed(racers):
            last = await racer or last
            if last is not None and (self._answers(last) or last.attempt.outcome == FailureClass.CONTENT_REFUSAL):
                return last
        return next((leg for leg in self.failed[earlier:] if self._ends_walk(leg)), last)

    def _time_left(self, model: Model) -> float:
        return self._limits(model).ends - self.services.loop.time()

    def _limits(self, model: Model) -> TimeLimits:
        last = not self._ahead or self._tried >= MAX_MODELS
        return time_limits(self.exchange.call.features, self.route.plan.options, model, self._began, last=last)


async def _call_off(racers: list[_Racer], winner: Attempt | None) -> None:
    for task in racers:
        task.cancel()
    for loser in await asyncio.gather(*racers, return_exceptions=True):
        if isinstance(loser, Attempt) and loser is not winner:  # both reached content in one turn of the loop
            loser.settle("cancelled")
