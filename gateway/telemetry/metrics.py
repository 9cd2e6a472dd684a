"""Every Prometheus metric. Label values come from the settings or from fixed lists, never from callers."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import pairwise
from math import nan
from operator import attrgetter
from typing import Any, Literal, TypeVar

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, multiprocess

from gateway.core.coverage import EXEMPT
from gateway.core.money import NANO
from gateway.core.records import AttemptRecord, Trace

M = TypeVar("M", Counter, Histogram)
_Merge = Literal["livemax", "livemin", "livesum", "livemostrecent"]  # how workers' values become one
Ended = tuple[Trace, list[AttemptRecord], float]  # with the gateway's own overhead, in seconds

MULTIPROCESS_DIR = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.05, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
_OVERHEAD = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5)
_TOKEN_KINDS = ("input", "output", "cached", "cache_write", "reasoning")
_INEXACT = frozenset({"partial", "unpriced", "estimated"})
_basis = attrgetter("basis")
_request_labels = attrgetter("tenant", "role", "api", "source", "outcome")
_attempt_labels = attrgetter("tenant", "role", "model", "provider", "outcome")
_amounts = attrgetter("cost", *(f"{kind}_tokens" for kind in _TOKEN_KINDS))

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


def _children(metric: M) -> Callable[..., M]:
    """A metric's `labels`, cached: it takes a lock and checks its arguments, which costs more than the count."""
    return lru_cache(maxsize=None)(metric.labels)


def _observe(histogram: Histogram, milliseconds: list[float]) -> None:
    """Adds times to a histogram of seconds. A negative one counts as 0, since the sum must never fall."""
    observe = histogram.observe
    for elapsed in milliseconds:
        observe(elapsed / 1000 if elapsed > 0 else 0)


class Metrics:
    """The metrics of one process, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.model_label: Callable[[str], str] = str  # the snapshot's `label`, since callers name some models
        self._shown: dict[Gauge, Mapping[Any, float]] = {}

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"gateway_{name}", meaning, labels, registry=self.registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"gateway_{name}_seconds", meaning, labels, registry=self.registry, buckets=buckets)

        def gauge(name: str, meaning: str, *labels: str, over: _Merge = "livemax") -> Gauge:
            return Gauge(f"gateway_{name}", meaning, labels, registry=self.registry, multiprocess_mode=over)

        self._requests = _children(
            counter("requests_total", "Calls, by how they ended.", "tenant", "role", "api", "source", "outcome")
        )
        self._attempts = _children(
            counter("attempts_total", "Requests to providers, by outcome.", "role", "model", "provider", "outcome")
        )
        self._inexact = _children(
            counter("inexact_attempts_total", "Attempts whose cost is not wholly known.", "model", "basis")
        )
        self._fallbacks = _children(
            counter("fallbacks_total", "Moves to the next model.", "role", "from_model", "to_model", "reason")
        )
        self._skips = _children(counter("skips_total", "Models passed over without a call.", "role", "model", "reason"))
        self._coverage = _children(
            counter("coverage_total", "Calls, by whether a second provider could take them.", "role", "result")
        )
        self._tokens = _children(counter("tokens_total", "Tokens metered, by kind.", "tenant", "model", "kind"))
        self._cost = _children(counter("cost_usd_total", "What attempts cost.", "tenant", "role", "model", "outcome"))
        self._hits = _children(counter("reply_cache_hits_total", "Calls that the cache answered.", "tenant", "role"))
        self._saved = _children(
            counter("reply_cache_saved_usd_total", "What the replies to those had cost.", "tenant", "role")
        )
        self._duration = _children(histogram("request_duration", "A call, from start to end.", _SECONDS, "role"))
        self._attempt_duration = _children(
            histogram("attempt_duration", "An attempt that answered.", _SECONDS, "model")
        )
        self._first_token = _children(
            histogram("time_to_first_token", "Until a stream's first content.", _SECONDS, "model")
        )
        self._overhead = histogram("overhead", "A call's time less that spent on providers.", _OVERHEAD)
        self._guards = _children(
            counter("guard_actions_total", "What guards did to calls.", "tenant", "role", "guard", "action", "on")
        )
        self.contracts = _children(
            counter("contracts_total", "Replies checked, by result.", "role", "model", "mode", "result")
        )
        self.withdrawals = counter("canary_withdrawals_total", "Canaries that withdrew themselves.", "role", "model")
        self.reloads = counter("settings_reloads_total", "Reloads of the settings file.", "result")
        self.dropped_traces = counter("traces_dropped_total", "Traces that neither disk nor database took.")
        self.dropped_captures = counter("captures_dropped_total", "Captured calls lost before their time.", "reason")
        self.dropped_logs = counter("logs_dropped_total", "Log lines not written, since nothing read them in time.")
        self.in_flight = gauge("in_flight", "Calls being served.", over="livesum")
        self.healthy = gauge(
            "model_healthy",
            "0 while a model is skipped for failing by every tenant, or has no working key.",
            "model",
            "provider",
            over="livemin",
        )
        self.skipping_tenants = gauge(
            "model_skipping_tenants", "Tenants that skip a model for their own calls' failures.", "model", "provider"
        )
        self.cooldown = gauge("cooldown_seconds", "Until a rate-limited model has a usable key.", "model", "provider")
        self.failing_keys = gauge("keys_failing", "Keys whose last call failed on auth or billing.", "provider")
        self.expiring_keys = gauge(
            "agent_keys_expiring", "Keys in use that expire within a week.", "tenant", "agent", over="livemostrecent"
        )
        account = ("tenant", "agent", "period")
        self.budget_used = gauge("budget_used_usd", "Spent against a cap.", *account, over="livemostrecent")
        self.budget_cap = gauge("budget_limit_usd", "A cap, or all credit bought.", *account, over="livemostrecent")
        self.policy_age = gauge("policy_age_seconds", "Since policies and keys were last read from the database.")
        self.catalogue_age = gauge("catalogue_age_seconds", "Since the catalogue's prices were brought up to date.")
        self.ledger_lag = gauge("ledger_lag_seconds", "Age of the oldest spend not yet in the database.")

    def count(self, ended: list[Ended]) -> None:
        """Counts requests that have ended: those with the same labels together, as an `inc` costs many additions."""
        requests: defaultdict[tuple[str, ...], int] = defaultdict(int)
        attempts_by_labels: defaultdict[tuple[str, ...], list[AttemptRecord]] = defaultdict(list)
        durations: defaultdict[str, list[float]] = defaultdict(list)
        coverage: defaultdict[tuple[str, str], int] = defaultdict(int)
        overheads = []
        for trace, attempts, overhead in ended:
            requests[_request_labels(trace)] += 1
            coverage[trace.role, trace.coverage] += 1
            for attempt in attempts:
                attempts_by_labels[_attempt_labels(attempt)].append(attempt)
            if attempts:
                durations[trace.role].append(trace.duration_ms)
                overheads.append(overhead * 1000)
            elif trace.cached_from:
                self._hits(trace.tenant, trace.role).inc()
                self._saved(trace.tenant, trace.role).inc(trace.saved / NANO)
            if trace.skipped or trace.fallbacks:
                self._count_skips_and_fallbacks(trace, attempts)
            for done in trace.guards:
                self._guards(trace.tenant, trace.role, done.guard, done.action, done.on).inc()
        for labels, count in requests.items():
            self._requests(*labels).inc(count)
        self._count_coverage(coverage)
        for attempts in attempts_by_labels.values():
            self._count_attempts(attempts)
        for role, times in durations.items():
            _observe(self._duration(role), times)
        _observe(self._overhead, overheads)

    def _count_coverage(self, results: Mapping[tuple[str, str], int]) -> None:
        for (role, result), count in results.items():
            if result and result != EXEMPT:
                self._coverage(role, result).inc(count)

    def _count_skips_and_fallbacks(self, trace: Trace, attempts: list[AttemptRecord]) -> None:
        label = self.model_label
        for skip in trace.skipped:
            self._skips(trace.role, label(skip.model), skip.reason).inc()
        for previous, attempt in pairwise(attempts):
            if attempt.reason == "fallback":
                self._fallbacks(trace.role, label(previous.model), label(attempt.model), previous.outcome).inc()

    def _count_attempts(self, attempts: list[AttemptRecord]) -> None:
        """Counts attempts that all have the same labels."""
        tenant, role, model, provider, outcome = _attempt_labels(attempts[0])
        model = self.model_label(model)
        columns = zip(*map(_amounts, attempts), strict=True)
        cost, *tokens = map(sum, columns)
        self._attempts(role, model, provider, outcome).inc(len(attempts))
        self._cost(tenant, role, model, "ok" if outcome == "ok" else "failed").inc(cost / NANO)
        for kind, count in zip(_TOKEN_KINDS, tokens, strict=True):
            if count:
                self._tokens(tenant, model, kind).inc(count)
        for basis in _INEXACT.intersection(map(_basis, attempts)):
            self._inexact(model, basis).inc(sum(attempt.basis == basis for attempt in attempts))
        first_tokens = [attempt.first_token_ms for attempt in attempts if attempt.first_token_ms]
        if first_tokens:
            _observe(self._first_token(model), first_tokens)
        if outcome == "ok":
            _observe(self._attempt_duration(model), [attempt.duration_ms for attempt in attempts])

    def show(self, gauge: Gauge, values: Mapping[Any, float]) -> None:
        """Sets a gauge's series by their labels. Those that the settings no longer have are blanked."""
        shown = self._shown.get(gauge, {})
        for labels in shown.keys() - values.keys():
            gauge.labels(*labels).set(nan)  # workers cannot remove a series
        for labels, value in values.items():
            if shown.get(labels) != value or MULTIPROCESS_DIR in os.environ:
                gauge.labels(*labels).set(value)
        self._shown[gauge] = values

    def render(self) -> bytes:
        """The metrics in Prometheus's text format: every worker's, if there are several."""
        if MULTIPROCESS_DIR not in os.environ:
            return prometheus_client.generate_latest(self.registry)
        merged = CollectorRegistry()
        multiprocess.MultiProcessCollector(merged)  # type: ignore[no-untyped-call]
        return prometheus_client.generate_latest(merged)
