"""Runs a suite on a model as tool loops with a dry-run executor, and keeps the result."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Literal

from msgspec import Struct, json

from gateway.control.subject import Reply, Subject, candidate, fingerprint
from gateway.control.suites import Suite, Task, built_in, read_suite
from gateway.core.errors import GatewayError
from gateway.core.jsontext import dumps, loads
from gateway.core.money import NANO
from gateway.core.records import new_request_id
from gateway.filters.contracts import UNCHECKED
from gateway.proxy.services import Services
from gateway.records import evals as stored
from gateway.settings.problems import SettingsError

SAVE_EVERY = 2.0
SILENT_FOR = timedelta(seconds=15)  # a run that has not been saved for this long has lost its process
MOST_RUNNING = 16  # for each scope, in one process
RUNS_SEARCHED = 1000  # for a model's latest verdict

_running: dict[asyncio.Task[None], str] = {}  # with the scope of each


class EvalRequest(Struct, forbid_unknown_fields=True):
    """`suite` is the text of a YAML suite; without it the built-in one runs.

    The calls obey the constraints and budget of `tenant` (else `default`), and of `agent` and `role` if given.
    """

    model: str
    suite: str | None = None
    tenant: str | None = None
    agent: str = ""
    role: str = ""


class TaskResult(Struct):
    """`error` means that a call got no answer, which says nothing of the model."""

    task: str
    status: Literal["passed", "failed", "error"]
    reasons: list[str]
    tools_called: list[str]
    request_ids: list[str]
    cost_usd: float | None  # null for an unpriced model
    duration_ms: float


class EvalRun(Struct, kw_only=True):
    """`tasks` grows to `total` as it runs. `scope` is the tenant that it was run for, or empty for the platform."""

    id: str
    model: str
    fingerprint: str
    scope: str
    author: str
    suite: str
    built_in: bool
    status: Literal["running", "passed", "failed", "error", "interrupted"] = "running"
    started: datetime
    updated: datetime
    total: int
    passed: int = 0
    cost_usd: float | None = 0.0
    duration_ms: float = 0.0
    tasks: list[TaskResult] = []

    def add(self, result: TaskResult) -> None:
        self.tasks.append(result)
        self.passed += result.status == "passed"
        self.duration_ms += result.duration_ms
        self.cost_usd = (
            None if self.cost_usd is None or result.cost_usd is None else round(self.cost_usd + result.cost_usd, 9)
        )
        if len(self.tasks) == self.total:
            found = {task.status for task in self.tasks}
            self.status = "failed" if "failed" in found else "error" if "error" in found else "passed"


async def start(services: Services, request: EvalRequest, author: str) -> EvalRun:
    """Returns at once. A GatewayError means that nothing was stored or called."""
    subject = Subject(services, request.model, "eval", request.tenant, request.agent, request.role)
    try:
        suite = built_in() if request.suite is None else await asyncio.to_thread(read_suite, request.suite)
    except SettingsError as error:
        raise GatewayError(400, "invalid_suite", f"The suite is wrong: {error}") from None
    scope, now = request.tenant or "", datetime.now(UTC)
    if list(_running.values()).count(scope) >= MOST_RUNNING:
        raise GatewayError(429, "too_many_evals", f"{MOST_RUNNING} evals are running. Wait for one to end.")
    run = EvalRun(
        id=new_request_id(now.timestamp()).replace("req_", "eval_"),
        model=request.model,
        fingerprint=fingerprint(subject.model),
        scope=scope,
        author=author,
        suite=suite.name,
        built_in=request.suite is None,
        started=now,
        updated=now,
        total=len(suite.tasks),
    )
    await _save(services, run)
    job = asyncio.create_task(_conduct(subject, suite, run))
    _running[job] = scope
    job.add_done_callback(_running.pop)
    return run


async def find(services: Services, scopes: Collection[str] | None, limit: int, **filters: str | None) -> list[EvalRun]:
    """Newest first. The filters are `model`, `id` and `before`."""
    bodies = await services.db.read(lambda connection: stored.runs(connection, scopes=scopes, limit=limit, **filters))
    runs = [json.decode(body, type=EvalRun) for body in bodies]
    for run in runs:
        if run.status == "running" and datetime.now(UTC) - run.updated > SILENT_FOR:
            run.status = "interrupted"
    return runs


async def has_passed(services: Services, model_name: str, tenant: str | None) -> bool:
    """Whether the latest verdict of the built-in suite on this model, as it is set now, is a pass.

    The platform's runs count for everyone, and a tenant's for that tenant alone.
    """
    model = candidate(services.snapshot, model_name)
    if model is None:
        return False
    for run in await find(services, {"", tenant or ""}, RUNS_SEARCHED, model=model_name):
        if run.built_in and run.fingerprint == fingerprint(model) and run.status in ("passed", "failed"):
            return run.status == "passed"
    return False


async def _save(services: Services, run: EvalRun) -> None:
    run.updated = datetime.now(UTC)
    row = {"id": run.id, "scope": run.scope, "model": run.model, "body": dumps(run)}
    await services.db.write(partial(stored.save, stored.evals, row))


async def _conduct(subject: Subject, suite: Suite, run: EvalRun) -> None:
    """Saves as it goes, which shows both its progress and that it is alive."""
    services = subject.services
    for name, task in suite.tasks.items():
        attempt = asyncio.create_task(_attempt(subject, suite, name, task))
        ended = None
        while not ended:
            ended, _ = await asyncio.wait([attempt], timeout=SAVE_EVERY)
            if ended:
                if error := attempt.exception():
                    services.telemetry.crashed(error, run.id)
                    return
                run.add(attempt.result())
            with suppress(GatewayError):  # the database is away, and the next save holds everything
                await _save(services, run)


async def _attempt(subject: Subject, suite: Suite, name: str, task: Task) -> TaskResult:
    messages: list[Any] = [{"role": "system", "content": suite.system}] * bool(suite.system)
    messages.append({"role": "user", "content": task.prompt})
    tools = {"tools": suite.offered()} if suite.tools else {}
    replies: list[Reply] = []
    calls: list[tuple[str, dict[str, Any]]] = []

    def result(status: Literal["passed", "failed", "error"], *reasons: str) -> TaskResult:
        costs = [reply.cost for reply in replies if reply.cost is not None]
        return TaskResult(
            name,
            status,
            list(reasons),
            tools_called=[tool for tool, _ in calls],
            request_ids=[reply.request_id for reply in replies if reply.request_id],
            cost_usd=sum(costs) / NANO if len(costs) == len(replies) else None,
            duration_ms=sum(reply.seconds for reply in replies) * 1000,
        )

    while len(replies) < suite.max_steps:
        replies.append(reply := await subject.ask(messages, suite.max_tokens, **tools))
        answer = reply.answer
        if answer.refused or reply.failure == "content_refusal":
            return result("failed", "refused the task")
        if reply.failure:
            return result("error", reply.problem)
        if reply.violation:
            return result("error" if reply.violation.check == UNCHECKED else "failed", reply.violation.detail)
        if not (made := [call for call in answer.calls if not call.hosted]):
            faults = list(suite.faults(task, calls, answer.text))
            if not (calls or answer.text.strip()):
                faults.append("said nothing")
            if faults and answer.truncated:
                faults.append("stopped at its output limit")
            return result("failed" if faults else "passed", *faults)
        # The message goes back whole, since some providers demand their reasoning and signatures.
        message = loads(reply.body)["choices"][0]["message"]
        messages.append({field: value for field, value in message.items() if value is not None})
        for call, sent in zip(made, message.get("tool_calls") or [{}], strict=False):
            written = call.arguments or "{}"
            calls.append((call.name, loads(written.strip().encode() or b"{}") if isinstance(written, str) else written))
            canned = suite.tools[call.name].result
            content = dumps({"ok": True} if canned is None else canned).decode()
            messages.append({"role": "tool", "tool_call_id": sent.get("id", ""), "content": content})
    return result("failed", f"was still calling tools after {suite.max_steps} steps")
