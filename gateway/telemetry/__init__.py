"""Metrics, logs and spans, all derived from the Trace and its Attempts."""

import asyncio
import os
import traceback
from collections.abc import Mapping
from typing import TYPE_CHECKING

from structlog.typing import EventDict

from gateway.core.money import NANO
from gateway.core.records import AttemptRecord, ContractResult, Trace
from gateway.settings.problems import SettingsError
from gateway.telemetry.logs import Throttle, log, log_batch
from gateway.telemetry.metrics import Ended, Metrics
from gateway.telemetry.output import stdout

if TYPE_CHECKING:
    from gateway.telemetry.spans import Spans

__all__ = ["GATHER", "Telemetry", "log"]

GATHER = 0.1  # seconds for which ended requests gather, to be counted and logged together


class Telemetry:
    """Where the gateway reports what has happened, for its metrics, its log and its spans."""

    def __init__(self) -> None:
        self.metrics = Metrics()
        self._spans = _open_spans()
        self._ended: list[Ended] = []
        self._strangers = Throttle()
        stdout.on_drop = self.metrics.dropped_logs.inc

    def request(self, trace: Trace, attempts: list[AttemptRecord], overhead: float, headers: Mapping[str, str]) -> None:
        """Reports a request that has ended. It is counted and logged a moment later, when the caller has its reply."""
        if self._spans is not None and trace.tenant:  # strangers do not get to write into anyone's traces
            self._spans.request(trace, attempts, headers)
        if not self._ended:
            asyncio.get_running_loop().call_later(GATHER, self.flush)
        self._ended.append((trace, attempts, overhead))

    def flush(self) -> None:
        """Counts and logs the requests that have gathered."""
        ended = self._ended
        self._ended = []
        self.metrics.count(ended)
        events: list[EventDict] = [
            {
                "id": trace.id,
                "tenant": trace.tenant,
                "agent": trace.agent,
                "api": trace.api,
                "role": trace.role,
                "model": trace.model,
                "status": trace.status,
                "outcome": trace.outcome,
                "attempts": [f"{attempt.model}={attempt.outcome}" for attempt in attempts],
                "cost_usd": trace.cost / NANO,
                "ms": round(trace.duration_ms, 1),
                "event": "request",
            }
            for trace, attempts, _ in ended
        ]
        log_batch([event for event in events if event["tenant"] or self._strangers.passes(event)])

    def contract(self, attempt: AttemptRecord, result: ContractResult) -> None:
        """Counts the result of checking a reply against its contract."""
        model = self.metrics.model_label(attempt.model)
        self.metrics.contracts(attempt.role, model, result.mode, result.check or "passed").inc()

    def canary_withdrawn(self, scope: str, role: str, model: str, evidence: object) -> None:
        self.metrics.withdrawals.labels(role, model).inc()
        log.warning("canary_withdrawn", tenant=scope, role=role, model=model, evidence=evidence)

    def crashed(self, error: BaseException, request_id: str) -> None:
        """Logs an unexpected exception: only its type and place, as its message can quote a prompt or a key."""
        frames = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
        log.error("internal_error", id=request_id, error=type(error).__name__, at=frames[-6:])


def _open_spans() -> "Spans | None":
    """The exporter of spans, if OpenTelemetry's standard variables name a collector. Only then is it imported."""

    def otlp(name: str) -> str | None:
        return os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}")

    off = os.getenv("OTEL_SDK_DISABLED", "").lower() == "true" or os.getenv("OTEL_TRACES_EXPORTER") == "none"
    if off or not otlp("ENDPOINT"):
        return None
    if otlp("PROTOCOL") not in (None, "", "http/protobuf"):
        problem = "spans are sent as http/protobuf only. Set it to that, and the endpoint to the collector's HTTP port."
        raise SettingsError(("OTEL_EXPORTER_OTLP_PROTOCOL",), problem)
    try:
        from gateway.telemetry.spans import Spans
    except ImportError:
        problem = "needs role-gateway's `otel` extra. Install it, or set OTEL_SDK_DISABLED=true."
        raise SettingsError(("OTEL_EXPORTER_OTLP_ENDPOINT",), problem) from None
    return Spans()
