"""What this process has seen of each model and key. Its tables are bounded by the settings."""

from collections import deque
from collections.abc import Mapping
from statistics import median

from msgspec import Struct

from gateway.core.failure import Failure
from gateway.core.model import Model, ProviderKey
from gateway.failures.table import CONSEQUENCES, MAX_COOLDOWN
from gateway.settings.schema import HealthSettings

WINDOW = 20
MIN_FAILURES = 3
MAX_IN_A_ROW = 5
EXTRA_SHARE = 0.2  # of recent calls that may be retries or hedges
EXTRAS_ALWAYS_ALLOWED = 5
TRAFFIC_HALF_LIFE = 10.0


class ModelHealth:
    """One model, on the platform's keys or on one tenant's."""

    def __init__(self) -> None:
        self.failed: deque[bool] = deque(maxlen=WINDOW)
        self.latencies: deque[float] = deque(maxlen=WINDOW)
        self.in_a_row = 0
        self.down_since: float | None = None
        self.reason = ""
        self.trial_at = 0.0
        self.on_trial = False
        self._calls = self._extras = self._halved_at = 0.0

    def available(self, now: float) -> bool:
        return self.down_since is None or (now >= self.trial_at and not self.on_trial)

    def count_call(self, now: float) -> None:
        if now - self._halved_at > TRAFFIC_HALF_LIFE:
            fade = 0.5 ** ((now - self._halved_at) / TRAFFIC_HALF_LIFE)
            self._calls, self._extras, self._halved_at = self._calls * fade, self._extras * fade, now
        self._calls += 1

    def take_extra(self) -> bool:
        """Whether a retry or a hedge may go out, so that they cannot multiply the load on a struggling model."""
        allowed = self._extras + 1 <= max(EXTRAS_ALWAYS_ALLOWED, EXTRA_SHARE * self._calls)
        self._extras += allowed
        return allowed


class Cooldown(Struct):
    until: float
    unhinted: int  # rate limits in a row that came with no hint


class Health:
    def __init__(self) -> None:
        self.settings = HealthSettings()
        self.models: dict[tuple[str, str], ModelHealth] = {}  # by model and key owner
        self.cooldowns: dict[tuple[ProviderKey, str], Cooldown] = {}  # by key and model
        self.failing_keys: dict[ProviderKey, tuple[float, str]] = {}  # until when, and for which class

    def of(self, model: Model, key: ProviderKey) -> ModelHealth:
        found = self.models.get((model.name, key.owner))
        if found is None:
            found = self.models[model.name, key.owner] = ModelHealth()
        return found

    def available(self, model: Model, key: ProviderKey, now: float) -> bool:
        found = self.models.get((model.name, key.owner))
        return found is None or found.down_since is None or found.available(now)

    def usable_keys(self, model: Model, keys: tuple[ProviderKey, ...], now: float) -> tuple[ProviderKey, ...]:
        """Empty only while they cool: the last key to fail on auth or billing stays in use, so the fault is loud."""
        if self.failing_keys:
            keys = self._working_keys(keys, now)
        if self.cooldowns:
            keys = tuple(key for key in keys if self.cooling_for(model, key, now) <= 0)
        return keys

    def cooling_for(self, model: Model, key: ProviderKey, now: float) -> float:
        cooldown = self.cooldowns.get((key, model.name))
        return max(cooldown.until - now, 0.0) if cooldown else 0.0

    def recovers_in(self, model: Model, keys: tuple[ProviderKey, ...], now: float) -> float:
        return min((self.cooling_for(model, key, now) for key in self._working_keys(keys, now)), default=0.0)

    def _working_keys(self, keys: tuple[ProviderKey, ...], now: float) -> tuple[ProviderKey, ...]:
        usable = tuple(key for key in keys if key not in self.failing_keys or self.failing_keys[key][0] <= now)
        return usable or tuple(sorted(keys, key=self.failing_keys.__getitem__)[-1:])

    def succeeded(self, model: Model, key: ProviderKey, latency: float | None, now: float) -> None:
        """`latency` is None for a call whose time says nothing of the model."""
        state, slow = self.of(model, key), model.slow or self.settings.slow
        if self.cooldowns and self.cooling_for(model, key, now) <= 0:
            self.cooldowns.pop((key, model.name), None)
        if self.failing_keys:
            self.failing_keys.pop(key, None)
        if state.down_since is not None:
            if state.reason == "slow" and latency is not None and latency > slow:
                self._eject(state, "slow", now)
                return
            if not state.on_trial and now < state.trial_at and state.reason == "slow":
                return
            state.down_since, state.reason = None, ""
            state.failed.clear()
            state.latencies.clear()
        state.failed.append(False)
        state.in_a_row = 0
        if latency is not None:
            state.latencies.append(latency)
            if latency > slow and len(state.latencies) == WINDOW and median(state.latencies) > slow:
                self._eject(state, "slow", now)

    def failed(self, model: Model, key: ProviderKey, failure: Failure, now: float) -> None:
        if failure.particular:
            return
        blame = CONSEQUENCES[failure.kind].blame
        if blame == "key":
            self.failing_keys[key] = (now + self.settings.max_cooldown, failure.kind.value)
        elif blame == "key_and_model":
            self._cool(model, key, failure.retry_after, now)
        elif blame in ("model", "model_at_once"):
            state = self.of(model, key)
            state.failed.append(True)
            state.in_a_row += 1
            failures = sum(state.failed)
            often = failures >= MIN_FAILURES and 2 * failures >= len(state.failed)
            if often or state.in_a_row >= MAX_IN_A_ROW or blame == "model_at_once" or state.down_since is not None:
                self._eject(state, failure.kind.value, now)

    def _cool(self, model: Model, key: ProviderKey, hint: float | None, now: float) -> None:
        cooldown = self.cooldowns.setdefault((key, model.name), Cooldown(now, 0))
        if hint is None:
            if cooldown.until > now:
                return  # calls that were in flight together tell of one limit, not of several
            if now - cooldown.until > MAX_COOLDOWN:
                cooldown.unhinted = 0
            hint = 2.0 ** min(cooldown.unhinted, 10)
            cooldown.unhinted += 1
        cooldown.until = max(cooldown.until, now + min(hint, MAX_COOLDOWN))

    def _eject(self, state: ModelHealth, reason: str, now: float) -> None:
        if state.down_since is None:
            state.down_since = now
        wait = (now - state.down_since) / 4
        state.reason = reason
        state.trial_at = now + min(max(wait, self.settings.min_cooldown), self.settings.max_cooldown)

    def forget_moved(self, before: Mapping[str, Model], after: Mapping[str, Model]) -> None:
        """A name that now stands for another id or address does not answer for the old one's failures."""
        for name in {name for name, _ in self.models} & before.keys() & after.keys():
            old, new = before[name], after[name]
            if (old.id, old.provider.urls) != (new.id, new.provider.urls):
                self.reset(name, old.provider.name, None)

    def reset(self, model: str | None, provider: str | None, owner: str | None) -> None:
        """Forgets one model (and its provider's failing keys) or all, for one owner of keys or all."""

        def kept(name: str, chosen: str | None, key_owner: str) -> bool:
            return chosen not in (None, name) or owner not in (None, key_owner)

        self.models = {at: state for at, state in self.models.items() if kept(at[0], model, at[1])}
        self.cooldowns = {at: each for at, each in self.cooldowns.items() if kept(at[1], model, at[0].owner)}
        self.failing_keys = {
            key: each for key, each in self.failing_keys.items() if kept(key.provider, provider, key.owner)
        }
