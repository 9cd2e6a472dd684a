"""The fallback loop: keys, then retries, then the next model. One loop serves every API, streamed or not."""

import asyncio
from math import inf
from time import time

from msgspec import Struct
from msgspec.structs import replace
from tenacity import AsyncRetrying, RetryCallState, retry_if_result, wait_random_exponential

from gateway.apis.compat import DISOWNED
from gateway.core.drains import DRAINED
from gateway.core.errors import BudgetError, StoreUnavailable
from gateway.core.failure import Failure, FailureClass
from gateway.core.model import Model, ProviderKey
from gateway.core.records import Skip
from gateway.failures.table import CONSEQUENCES, MAX_MODELS, MAX_RETRY_WAIT, falls_back
from gateway.proxy import unsupported
from gateway.proxy.attempt import Attempt
from gateway.proxy.beginning import begin
from gateway.proxy.route import RoutedRequest
from gateway.proxy.services import Services
from gateway.proxy.timing import TimeLimits, time_limits
from gateway.routing.eligibility import Verdict
from gateway.routing.route import Route, Target
from gateway.sessions.authorship import is_disowning

_BACKOFF = wait_random_exponential(multiplier=0.2, min=0.05, max=MAX_RETRY_WAIT)
_Racer = asyncio.Task[Attempt | None]


class FallbackLoop(Struct):
    """One pass down a route."""

    services: Services
    routed: RoutedRequest
    route: Route
    attempts: list[Attempt]  # all of the call's, which this adds to
    whole: bool  # a reply is held to its end, so that it can fail over at any point
    reason: str = "first"  # for the next model's first attempt

    # What it has met, to be read once `run` is over.
    failed: list[Attempt] = []  # the last attempt of each model that failed
    skipped: list[Skip] = []  # targets that were eligible when the route was made, and are not now
    outrun: Skip | None = None  # the model that a hedge answered in place of
    budget_error: BudgetError | None = None  # of the first attempt that a budget did not cover
    waited: float = 0.0  # seconds between retries, and in line for a hold that never came

    _earlier: int = 0  # the attempts that were made before this pass
    _ahead: list[Target] = []
    _reconnected: bool = False  # the call has met a stale connection, and takes only new ones from then on
    _disowned_by: tuple[str, ...] = ()  # models that refused a part of the history as not their own
    _refused_hints: dict[str, tuple[str, ...]] = {}  # by model
    _models_tried: int = 0
    _began: float = 0.0

    async def run(self) -> Attempt | None:
        """The attempt that answered, which for a live stream has only just begun; or None."""
        self._ahead = self.route.targets.copy()
        self._began = self.services.loop.time()
        if self.attempts:
            self._earlier = len(self.attempts)
            self._reconnected = any(each.met_stale_connection for each in self.attempts)
            self._disowned_by = tuple(each.target.model.name for each in self.attempts if each.own_from == DISOWNED)
        while (target := self._next_target()) is not None:
            if self.route.plan.options.hedge_after:
                attempt = await self._hedge(target)
            else:
                attempt = await self._try_model(target, self.reason)
            if attempt is None:
                continue
            if self._answers(attempt):
                return attempt
            if self._ends_loop(attempt):
                break
            self.reason = "fallback"
        return None

    async def run_out(self) -> Attempt | None:
        """Ends a pass that a hang-up has broken off, with no new attempt. Returns the one that answered, if any."""
        own = self.attempts[self._earlier :]
        async with asyncio.TaskGroup() as reading:
            for attempt in own:
                if attempt.outlives_caller:
                    reading.create_task(attempt.read_on())
                else:
                    attempt.settle("cancelled")
        return next((attempt for attempt in own if attempt.finished), None)

    def _answers(self, attempt: Attempt) -> bool:
        """Whether the caller gets this attempt's reply.

        Content that arrives with its own error counts as sent, or the outcome would hang on packet boundaries.
        """
        return attempt.failure is None or (not attempt.relay.whole and attempt.state.content)

    def _ends_loop(self, attempt: Attempt) -> bool:
        """Whether it failed in a way that no other model is asked about."""
        return attempt.failure is not None and not falls_back(attempt.failure.kind, self.route.plan.options.fallback_on)

    # Models.

    def _next_target(self) -> Target | None:
        """Takes the next target that can still be tried off the route."""
        while self._ahead and self._models_tried < MAX_MODELS:
            target = self._ahead.pop(0)
            has_moved_on = self._models_tried or self.failed or self.budget_error
            verdict = self._no_longer_eligible(target) if has_moved_on else self._unhealthy(target)
            if verdict is not None:
                self.skipped.append(Skip(target.model.name, *verdict))
            elif not self._models_tried or self._time_left(target.model) > 0:
                return target
        return None

    def _no_longer_eligible(self, target: Target) -> Verdict:
        """Why a target is ruled out by what this call and others have met since it was routed."""
        model = target.model
        if self._is_drained(target):
            return DRAINED
        if self.budget_error is not None and not (model.price and model.price.free):
            return "budget", "only a free model may serve a call that the budget does not cover"
        for attempt in self.failed:
            overflowed = attempt.record.outcome == FailureClass.CONTEXT_OVERFLOW
            if overflowed and (model.context or inf) <= (attempt.target.model.context or 0):
                return "context", f"its window is no larger than that of {attempt.target.model.name}"
        if not self.routed.signals.health.usable_keys(model, target.keys, time()):
            return "cooling", "rate limited"
        return self._unhealthy(target)

    def _unhealthy(self, target: Target) -> Verdict:
        """Rules out a model that is down, unless it is the last. Another call may have just taken its trial."""
        if not self._ahead or self.route.despite_health:
            return None
        is_available = self.routed.signals.health.available(target.model, target.keys[0], time())
        return None if is_available else ("unhealthy", "has been failing")

    def _is_drained(self, target: Target) -> bool:
        return self.services.drains.cover(target.model, time())

    async def _try_model(self, target: Target, reason: str) -> Attempt | None:
        """Tries one model, with its keys and retries. Returns its last attempt, or None if the budget allowed none."""
        self._models_tried += 1
        try:
            attempt = await self._try_keys(target, reason)
        except BudgetError as error:
            self._models_tried -= 1
            if reason == "hedge":  # it may well fit as a fallback, once the first has let go of its hold
                self._ahead.insert(0, target)
            else:
                self.budget_error = self.budget_error or error
                self.skipped.append(Skip(target.model.name, "budget", "its worst case does not fit the budget"))
            return None
        if attempt.failure is not None:
            if self._is_worth_retrying(attempt):
                attempt = await self._retry(attempt)
            if attempt.failure is not None:
                self.failed.append(attempt)
            if attempt.record.outcome == FailureClass.UNSUPPORTED:  # as if it had been ineligible
                self._models_tried -= 1
        return attempt

    # Retries.

    async def _retry(self, attempt: Attempt) -> Attempt:
        """Tries the model of a failed attempt again, for as long as that is worth it. Returns its last attempt."""
        target = attempt.target

        def wait(state: RetryCallState) -> float:
            return self._recovery(attempt) + _BACKOFF(state)

        def stop(state: RetryCallState) -> bool:
            if state.attempt_number > self.route.plan.options.retries:
                return True
            return not self.routed.signals.health.breaker(target.model, attempt.key).take_extra()

        def count_wait(state: RetryCallState) -> None:
            self.waited += state.upcoming_sleep

        retrying = AsyncRetrying(
            retry=retry_if_result(self._is_worth_retrying),
            stop=stop,
            wait=wait,
            before_sleep=count_wait,
            retry_error_callback=lambda state: None,  # the last attempt says what went wrong
        )
        try:
            async for trial in retrying:
                if trial.retry_state.attempt_number > 1:  # the first is the one that has already failed
                    if not await self._outwait_cooldowns(target) or self._is_drained(target):
                        break
                    attempt = await self._try_keys(target, "retry")
                trial.retry_state.set_result(attempt)
        except BudgetError as error:
            self.budget_error = self.budget_error or error
        return attempt

    async def _outwait_cooldowns(self, target: Target) -> bool:
        """Waits out what other calls have been told while this one slept. Returns False if that is too long."""
        allowed = min(MAX_RETRY_WAIT, self._time_left(target.model))
        while (wait := self.routed.signals.health.recovers_in(target.model, target.keys, time())) > 0:
            if wait > allowed:
                return False
            allowed -= wait
            self.waited += wait
            await asyncio.sleep(wait)
        return True

    def _is_worth_retrying(self, attempt: Attempt) -> bool:
        failure = attempt.failure
        if failure is None or self._answers(attempt) or failure.particular or not self.route.plan.options.retries:
            return False
        if not CONSEQUENCES[failure.kind].retry or not self.routed.request.api.billed:
            return False
        if (attempt.health.is_trial and self._ahead) or self._is_drained(attempt.target):
            return False
        return self._recovery(attempt) <= min(MAX_RETRY_WAIT, self._time_left(attempt.target.model))

    def _recovery(self, attempt: Attempt) -> float:
        """Seconds until the provider will take another attempt."""
        failure = attempt.failure
        if failure is None:
            return 0.0
        if failure.kind is FailureClass.RATE_LIMITED:
            return self.routed.signals.health.recovers_in(attempt.target.model, attempt.target.keys, time())
        return failure.retry_after or 0.0

    # Keys.

    async def _try_keys(self, target: Target, reason: str) -> Attempt:
        """Tries a model's keys in turn, for as long as it is the key that fails."""
        model = target.model
        health = self.routed.signals.health
        key = (health.usable_keys(model, target.keys, time()) or target.keys)[0]
        refused: list[Attempt] = []
        hints_refusal: Failure | None = None  # of the attempt before
        while True:
            attempt = await self._begin(target, key, reason)
            if attempt.waited and (cooling := health.cooling_for(model, key, time())) > 0:
                attempt.withdraw(cooling)
            else:
                await attempt.start()
            failure = attempt.failure
            if failure is not None and attempt.met_stale_connection and not self._reconnected:
                self._reconnected = True
                reason = "reconnect"
                continue
            if hints_refusal is not None:
                unsupported.remember(health.refused_hints, self.routed, target, hints_refusal, failure)
            if failure is None or self._answers(attempt):
                return attempt
            hints_refusal = failure if failure.hints else None
            if self._leave_out_refused(attempt, failure):
                reason = "retry"
                continue
            if not CONSEQUENCES[failure.kind].next_key or self._is_drained(target):
                return attempt
            refused.append(attempt)
            target = await self._with_rotated_keys(target, key, failure)
            used = {each.key for each in refused}
            unused = [each for each in health.usable_keys(model, target.keys, time()) if each not in used]
            if not unused:
                return _most_hopeful(refused)
            key = unused[0]
            reason = "next_key"

    async def _with_rotated_keys(self, target: Target, refused: ProviderKey, failure: Failure) -> Target:
        """The target with its keys as their files have them now, if one from a file has just been refused."""
        if not refused.secret_fingerprint or CONSEQUENCES[failure.kind].blame != "key":
            return target
        await self.services.reread_secrets()
        snapshot = self.services.snapshot
        provider = snapshot.providers.get(refused.provider)
        if provider is None or provider.urls != target.model.provider.urls:  # a new key is not for the old address
            return target
        owner = snapshot.tenants.get(refused.owner)
        keys = owner.keys.get(provider.name, ()) if owner else provider.keys
        newest = {key.fingerprint: key for key in keys if key.owner == refused.owner}
        return replace(target, keys=tuple(newest.get(key.fingerprint, key) for key in target.keys))

    async def _begin(self, target: Target, key: ProviderKey, reason: str) -> Attempt:
        """Adds an attempt to the call, ready to send."""
        model = target.model
        asked = self.services.loop.time()
        try:
            attempt = await begin(
                self.services,
                self.routed,
                self.route,
                target,
                key,
                earlier=self.attempts,
                reason=reason,
                limits=self._limits(model),
                whole=self.whole,
                disowned=model.name in self._disowned_by,
                refused_hints=self._refused_hints.get(model.name, ()),
                fresh_connection=self._reconnected,
            )
        except (BudgetError, asyncio.CancelledError):
            self.waited += self.services.loop.time() - asked
            raise
        self.attempts.append(attempt)
        return attempt

    def _leave_out_refused(self, attempt: Attempt, failure: Failure) -> bool:
        """Notes a hint or a part of the history that the model's next attempt can go without. Returns whether any."""
        name = attempt.target.model.name
        if failure.hints:
            self._refused_hints[name] = self._refused_hints.get(name, ()) + failure.hints
            return True
        if attempt.own_from != DISOWNED and is_disowning(failure, self.routed.request.body, self.routed.references):
            self._disowned_by += (name,)
            return True
        return False

    # Hedging.

    async def _hedge(self, target: Target) -> Attempt | None:
        """Tries a model, and the next one too if this one is slow. The first to give content wins."""
        racers = [asyncio.create_task(self._try_model(target, self.reason))]
        failed_before = len(self.failed)
        attempts_before = len(self.attempts)
        try:
            await asyncio.wait(racers, timeout=self.route.plan.options.hedge_after)
            has_content = any(each.state.content for each in self.attempts[attempts_before:][-1:])
            if not racers[0].done() and not has_content and (spare := self._take_spare(target)):
                racers.append(asyncio.create_task(self._try_model(spare, "hedge")))
            winner = await self._race(racers, failed_before)
        finally:
            await _stop(racers)
        for attempt in self.attempts[attempts_before:]:
            if attempt is not winner:
                attempt.settle("cancelled")
        model = target.model
        failed = self.failed[failed_before:]
        self.failed[failed_before:] = sorted(failed, key=lambda each: each.target.model is not model)
        if winner is not None and winner.target.model is not model:
            why = next((each.record.outcome for each in failed if each.target.model is model), "slow")
            self.outrun = Skip(target.model.name, why)
        return winner

    def _take_spare(self, slow: Target) -> Target | None:
        """Takes the target to hedge with, if there is one and the slow model's share of extra calls allows it."""
        if self._ahead and self.routed.signals.health.breaker(slow.model, slow.keys[0]).take_extra():
            return self._next_target()
        return None

    async def _race(self, racers: list[_Racer], failed_before: int) -> Attempt | None:
        """The attempt that decides a race: an answer or a refusal, or if both fail, one that ends the loop."""
        last = None
        unsent = None  # why one could make no further attempt, which is no reason to stop the other
        for racer in asyncio.as_completed(racers):
            try:
                last = await racer or last
            except StoreUnavailable as error:
                unsent = error
            if last is not None and (self._answers(last) or last.record.outcome == FailureClass.CONTENT_REFUSAL):
                return last
        decisive = next(filter(self._ends_loop, self.failed[failed_before:]), None)
        if decisive is None and unsent is not None:
            raise unsent
        return decisive or last

    # Time.

    def _time_left(self, model: Model) -> float:
        return self._limits(model).ends - self.services.loop.time()

    def _limits(self, model: Model) -> TimeLimits:
        last = not self._ahead or self._models_tried >= MAX_MODELS
        return time_limits(self.routed.call.features, self.route.plan.options, model, self._began, last=last)


def _most_hopeful(refused: list[Attempt]) -> Attempt:
    """The attempt that stands for a model whose keys all failed. A key that is only rate limited will serve again."""
    for attempt in refused:
        if attempt.record.outcome == FailureClass.RATE_LIMITED:
            return attempt
    return refused[-1]


async def _stop(racers: list[_Racer]) -> None:
    for task in racers:
        task.cancel()
    await asyncio.gather(*racers, return_exceptions=True)
