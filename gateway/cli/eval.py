"""`gateway eval`: runs a suite of tasks on models and compares them."""

import time
from typing import Any, BinaryIO

import click

from gateway.cli._admin import AdminClient, admin_options, print_table, printable
from gateway.cli._options import BadSettings, yaml_text

Run = dict[str, Any]


@click.command("eval")
@click.argument("models", nargs=-1)
@click.option("--suite", type=click.File("rb"), help="A YAML suite of your own.")
@click.option("--tenant", help="The tenant that pays, and whose constraints apply.")
@click.option("--agent", default="", help="Also obey this agent's constraints and budget.")
@click.option("--role", default="", help="Also obey this role's constraints and timeouts.")
@admin_options
def command(
    admin: AdminClient, models: tuple[str, ...], suite: BinaryIO | None, tenant: str | None, **caller: str
) -> None:
    """Run a suite of tasks on MODELS and compare them. With no model, list earlier runs.

    Exits with 1 unless every model passes every task.
    """
    if not models:
        admin.show(admin.call("GET", "/evals", tenant=tenant, limit=20), lambda page: _print_runs(page["data"]))
        return
    request = {"suite": _read(suite) if suite else None, "tenant": tenant, **caller}
    known = {model["name"] for model in admin.call("GET", "/models")["data"]}
    doubtful_first = sorted(set(models), key=known.__contains__)  # so that a typo is refused before the others spend
    started = {model: admin.call("POST", "/evals", {"model": model, **request}) for model in doubtful_first}
    runs = [_follow(admin, started[model]) for model in dict.fromkeys(models)]
    admin.show({"data": runs}, lambda _: _print_comparison(runs))
    if any(run["status"] != "passed" for run in runs):
        raise SystemExit(1)


def _read(suite: BinaryIO) -> str:
    """Reads a suite's text. It is checked here as well as in the gateway, so that the message can name the file."""
    from gateway.control.suites import read_suite
    from gateway.settings.problems import SettingsError

    text = yaml_text(suite)
    try:
        read_suite(text)
    except SettingsError as error:
        error.file = suite.name
        raise BadSettings(str(error)) from None
    return text


def _follow(admin: AdminClient, run: Run) -> Run:
    """Polls a run, printing each task as it ends, and returns the finished run."""
    shown = 0
    while True:
        for number, task in enumerate(run["tasks"][shown:], shown + 1):
            progress = f"{run['model']} [{number}/{run['total']}] {task['task']}: {task['status']}"
            click.echo(printable(progress), err=True)
        if run["status"] != "running":
            return run
        shown = len(run["tasks"])
        time.sleep(0.25)
        run = admin.call("GET", f"/evals/{run['id']}")


def _print_comparison(runs: list[Run]) -> None:
    _print_results(runs)
    _print_failures(runs)


def _print_results(runs: list[Run]) -> None:
    """Prints a column for each model, with a row for each task and then the totals."""
    by_model = [{task["task"]: task["status"] for task in run["tasks"]} for run in runs]
    rows = []
    for name in dict.fromkeys(name for statuses in by_model for name in statuses):
        rows.append([name, *(statuses.get(name, "not run") for statuses in by_model)])
    rows.append([])
    totals = [_totals(run) for run in runs]
    for index, label in enumerate(("result", "passes", "cost", "time")):
        rows.append([label, *(total[index] for total in totals)])
    print_table(("task", *(run["model"] for run in runs)), rows, title=f"Suite {runs[0]['suite']}")


def _print_failures(runs: list[Run]) -> None:
    rows = [
        (run["model"], task["task"], task["status"], "; ".join(task["reasons"]))
        for run in runs
        for task in run["tasks"]
        if task["status"] != "passed"
    ]
    if rows:
        click.echo()
        print_table(("model", "task", "result", "why"), rows)


def _print_runs(runs: list[Run]) -> None:
    print_table(
        ("started (UTC)", "model", "suite", "tenant", "result", ">passes", ">cost", ">time"),
        (
            (run["started"][:16].replace("T", " "), run["model"], run["suite"], run["scope"], *_totals(run))
            for run in runs
        ),
        empty="No eval has been run. Start one with: gateway eval MODEL",
    )


def _totals(run: Run) -> tuple[str, str, str, str]:
    """A run's result, passes, cost and time, as cells."""
    cost = "unpriced" if run["cost_usd"] is None else f"${run['cost_usd']:.6f}"
    return run["status"], f"{run['passed']}/{run['total']}", cost, f"{run['duration_ms'] / 1000:.1f}s"
