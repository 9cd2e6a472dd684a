"""Spend reports, budgets and top-ups, through the admin API and the command line."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import get_args

import pytest
from click.testing import CliRunner

from gateway.cli import main
from gateway.core.jsontext import dumps
from gateway.records.spend import Dimension, SpendReport, SpendRow
from gateway.sim import CUT, Answer, Usage
from gateway.web.admin.spend import _as_text, _csv, _json
from tests.harness import ADMIN_KEY, eventually

BOT, OTHER, CONFINED = (f"{name}-key-0123456789abcdef" for name in ("bot", "other", "confined"))
FORMULA = "=1+1"


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    module_sim.script("good", Answer(usage=Usage(10, 100)))
    module_sim.script("cut", CUT)
    priced = {"provider": "sim", "price": {"input": 1, "output": 10}}
    gateway = start_module_gateway(
        {
            "admins": {"root": {"key": ADMIN_KEY}, "local": {"key": CONFINED, "tenant": "acme"}},
            "providers": {"sim": {"base_url": module_sim.url}},
            "models": {name: {**priced, "id": name} for name in ("good", "cut")},
            "defaults": {"retries": 0},
            "roles": {"chat": {"chain": ["good"]}, "shaky": {"chain": ["cut", "good"]}},
            "tenants": {
                "acme": {"budget": {"credit_usd": 1}, "agents": {"bot": {"key": BOT, "budget": {"daily_usd": 2}}}},
                "globex": {"budget": {"monthly_usd": 3}, "agents": {FORMULA: {"key": OTHER}}},
            },
        }
    )
    for key, role in ((BOT, "chat"), (BOT, "shaky"), (OTHER, "chat")):
        assert gateway.call(role=role, key=key).status == 200
    gateway.attempts(at_least=4)
    return gateway


def run(gateway, *words):
    return CliRunner().invoke(main, [*words, "--url", gateway.url, "--key", ADMIN_KEY])


def credit(gateway):
    return gateway.admin("/budgets?tenant=acme").json["data"][0]["credit"]["cap_nano_usd"]


@pytest.mark.parametrize("by", ["tenant", "agent", "role", "model", "day", "tenant,agent,role,model,day"])
def test_every_grouping_adds_up_to_the_ledger(gateway, by):
    rows, report = gateway.attempts(), gateway.admin(f"/spend?by={by}").json
    assert all(row.keys() >= set(by.split(",")) for row in report["data"])
    ledger = sum(row["cost_nano_usd"] for row in rows)
    assert sum(row["cost_nano_usd"] for row in report["data"]) == report["total"]["cost_nano_usd"] == ledger
    (failed,) = (row for row in rows if row["outcome"] != "ok")
    assert report["total"]["failed_cost_nano_usd"] == failed["cost_nano_usd"] > 0


def test_filters_narrow_a_report(gateway):
    tomorrow = datetime.now(UTC).date() + timedelta(days=1)
    counts = {"tenant=globex": 1, "role=Shaky": 2, "model=good&agent=bot": 2, f"since={tomorrow}": 0, "tenant=%00": 0}
    assert {query: gateway.admin(f"/spend?{query}").json["total"]["attempts"] for query in counts} == counts


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("by=tennant", "tenant"),
        ("since=May", "since"),
        ("format=xml", "format"),
        ("since=2030-01-02&until=2030-01-01", "after"),
    ],
)
def test_a_wrong_query_names_its_fault(gateway, query, named):
    reply = gateway.admin(f"/spend?{query}")
    assert reply.status == 400 and named in reply.error["message"]


def test_requests_and_attempts_are_found_by_a_bare_date(gateway):
    for path in ("/requests", "/attempts"):
        rows = gateway.admin(path).json["data"]
        first, last = rows[-1]["started"][:10], rows[0]["started"][:10]
        assert gateway.admin(f"{path}?since={first}&until={last}").json["data"] == rows
        assert gateway.admin(f"{path}?until=2001-01-01").json["data"] == []
        assert "`since` must look like" in gateway.admin(f"{path}?since=May").error["message"]


@pytest.mark.parametrize("count", [0, 1, 250])
def test_a_report_written_in_pieces_is_whole(count):
    figures = {name: 1 for name in SpendRow.__struct_fields__ if name not in get_args(Dimension)}
    rows = [SpendRow(tenant=f'"data":[{number}', **figures) for number in range(count)]
    report = SpendReport(("tenant",), None, None, rows, SpendRow(**figures), False)
    assert b"".join(_json(report)) == dumps(report)
    read = csv.DictReader(io.StringIO(b"".join(_csv(report)).decode()))
    assert [row["tenant"] for row in read] == [row.tenant for row in rows]


def test_a_confined_admin_sees_one_tenant_and_cannot_top_up(gateway):
    for path in ("/spend", "/budgets"):
        assert {row["tenant"] for row in gateway.admin(path, key=CONFINED).json["data"]} == {"acme"}
        assert gateway.admin(f"{path}?tenant=globex", key=CONFINED).status == 403
    assert b"globex" not in gateway.admin("/spend?format=csv", key=CONFINED).raw
    assert gateway.admin("/budgets/top-ups", "POST", {"tenant": "acme", "amount_usd": 1}, key=CONFINED).status == 403


def test_csv_has_exact_costs_and_names_stay_text(gateway):
    served = gateway.admin("/spend?by=agent&tenant=globex&format=csv").raw.decode()
    for text in (served, run(gateway, "spend", "--by", "agent", "--tenant", "globex", "--csv").output):
        (row,) = csv.DictReader(io.StringIO(text))
        assert (row["agent"], row["cost_usd"], row["cost_nano_usd"]) == (f"'{FORMULA}", "0.00101", "1010000")


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t", "\r", " ="])
def test_every_start_of_a_formula_is_disarmed(start):
    assert _as_text(f"{start}A1") == f"'{start}A1"


def test_the_command_line_prints_tables_and_json(gateway):
    table = run(gateway, "spend", "--by", "role,model").output
    assert "on failures" in table and "$0.00202" in table and table.splitlines()[-1].split()[:3] == ["total", "4", "1"]
    assert json.loads(run(gateway, "spend", "--json").output) == gateway.admin("/spend").json
    assert "No attempt was found" in run(gateway, "spend", "--until", "2001-01-01").output
    listed = run(gateway, "budgets", "list", "--tenant", "globex").output.splitlines()[-1]
    assert listed.split() == ["globex", "monthly", "$3", "$0.00101", "$0", "$2.99899"]
    before = credit(gateway)
    assert run(gateway, "budgets", "top-up", "0.5", "--tenant", "acme").exit_code == 0
    assert credit(gateway) == before + 500_000_000


def test_a_repeated_top_up_counts_once_and_is_audited_once(gateway):
    before, body = credit(gateway), {"tenant": "acme", "amount_usd": 2.5, "id": "invoice-7", "reason": "paid by card"}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: gateway.admin("/budgets/top-ups", "POST", body), range(8)))
    assert {reply.json["credit"]["cap_nano_usd"] for reply in replies} == {before + 2_500_000_000} == {credit(gateway)}
    (entry,) = eventually(lambda: [e for e in gateway.admin("/audit").json["data"] if e["reason"] == "paid by card"])
    assert (entry["author"], entry["tenant"], entry["action"]) == ("root", "acme", "credit.topped_up")
    assert "$2.5" in entry["subject"]
    assert gateway.admin("/budgets/top-ups", "POST", body | {"amount_usd": 3}).code == "top_up_id_reused"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"tenant": "nobody"}, "unknown_tenant"),
        ({"agent": "nobody"}, "unknown_agent"),
        ({"agent": "bot"}, "no_credit"),
        ({"amount_usd": -1}, "invalid_request"),
        ({"amount_usd": 1e-12}, "invalid_amount"),
    ],
)
def test_a_wrong_top_up_changes_nothing(gateway, body, code):
    before = credit(gateway), gateway.admin("/audit").json
    assert gateway.admin("/budgets/top-ups", "POST", {"tenant": "acme", "amount_usd": 1} | body).code == code
    assert (credit(gateway), gateway.admin("/audit").json) == before
