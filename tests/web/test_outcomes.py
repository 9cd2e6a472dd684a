"""Outcomes, `auto` and canaries through a real gateway."""

from collections import Counter
from random import Random

import pytest
from click.testing import CliRunner

from gateway.cli import main
from gateway.sim import Answer, Error, flaky
from tests.cluster import fleet as fleets
from tests.harness import ADMIN_KEY, eventually

ACME, GLOBEX, ACME_ADMIN = (f"{name}-key-0123456789abcdef" for name in ("acme", "globex", "acme-admin"))


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    auto = {"auto": {"models": ["poor", "fair", "best"]}}
    gateway = start_module_gateway(
        {
            "admins": {"admin": {"key": ADMIN_KEY}, "acme-admin": {"key": ACME_ADMIN, "tenant": "acme"}},
            "providers": {"sim": {"base_url": module_sim.url}},
            "models": {name: {"provider": "sim"} for name in ("poor", "fair", "best", "canary", "control")},
            "defaults": {"retries": 0},
            "roles": {
                "chat": {"chain": ["fair"], "settle_after": 0},
                "measured": auto | {"settle_after": 0},
                "unsettled": auto,
                "trial": {"chain": ["control"], "canary": {"model": "canary", "percent": 20}},
            },
            "tenants": {"acme": {"agents": {"bot": {"key": ACME}}}, "globex": {"agents": {"bot": {"key": GLOBEX}}}},
        }
    )
    gateway.key = ACME
    return gateway


def converse(gateway, role, name):
    return gateway.call(role=role, headers={"X-Gateway-Conversation": name})


def report(gateway, key=ACME, **outcome):
    return gateway.request("POST", "/v1/outcomes", outcome, key=key)


def table(gateway, role):
    return {row["model"]: row for row in gateway.admin(f"/performance?tenant=acme&role={role}").json["data"]}


def test_outcomes_lead_auto_to_the_best_model_and_away_when_it_gets_worse(gateway):
    dice, rates = Random(1), {"poor": 0.3, "fair": 0.6, "best": 0.9}

    def work(count):
        served = Counter()
        for number in range(count):
            reply = gateway.call(role="measured")
            served[reply.model] += 1
            assert report(gateway, request_id=reply.request_id, passed=dice.random() < rates[reply.model]).status == 200
            if number % 20 == 0:  # reading the table settles what is due, so the machine's speed plays no part
                rows = table(gateway, "measured").values()
                assert sum(row["explorations"] for row in rows) <= 0.2 * sum(row["runs"] for row in rows)
        return served

    work(400)
    assert work(100)["best"] >= 75
    rates["best"] = 0.1
    work(250)
    assert work(100)["fair"] >= 75


def test_an_unsettled_outcome_can_be_revised_and_changes_nothing(gateway):
    for number in range(20):
        model = converse(gateway, "unsettled", f"job-{number}").model
        assert report(gateway, conversation=f"job-{number}", passed=model != "poor").json["settled"] is False
    assert report(gateway, conversation="job-0", passed=True).json["revised"] is True
    assert {row["quality"] for row in table(gateway, "unsettled").values()} == {"insufficient data"}
    trace = gateway.trace(converse(gateway, "unsettled", "next"))
    assert (trace["model"], trace["reason"]) == ("poor", "insufficient_data")


def test_a_wrong_report_names_its_cause_and_changes_nothing(gateway):
    converse(gateway, "chat", "mine")
    assert report(gateway, "no-such-key", conversation="mine", passed=True).status == 401
    assert report(gateway, GLOBEX, conversation="mine", passed=True).code == "unknown_conversation"
    assert "passed" in report(gateway, conversation="mine").error["message"]
    assert report(gateway, conversation="mine", passed=True, score=7).code == "invalid_outcome"
    assert table(gateway, "chat")["fair"]["settled"] == 0
    assert report(gateway, conversation="mine", passed=True, score=0.2).json["passed"] is False
    assert report(gateway, conversation="mine", passed=True).code == "outcome_settled"


def test_a_confined_admin_sees_only_their_tenant(gateway):
    gateway.call(key=GLOBEX)
    gateway.call()
    assert {row["tenant"] for row in gateway.admin("/performance", key=ACME_ADMIN).json["data"]} == {"acme"}
    for path in "/performance", "/canaries":
        assert gateway.admin(f"{path}?tenant=globex", key=ACME_ADMIN).status == 403
    shown = CliRunner().invoke(main, ["performance", "--tenant", "globex", "--url", gateway.url, "--key", ADMIN_KEY])
    assert " ".join(shown.stdout.splitlines()[-1].split()) == "globex chat fair 100% of 1 0/0 insufficient data"


def test_a_bad_canary_withdraws_itself_until_it_is_reinstated(gateway, module_sim):
    module_sim.script("canary", flaky(0.3, Error(500)))
    module_sim.script("control", flaky(0.02, Error(500)))
    for number in range(600):
        converse(gateway, "trial", f"trial-{number}")

    assert len(module_sim.seen("canary")) <= 100
    (event,) = eventually(lambda: gateway.logs("canary_withdrawn"))
    assert (event["role"], event["model"]) == ("trial", "canary")
    assert gateway.metrics().total("gateway_canary_withdrawals_total", model="canary") == 1
    assert gateway.admin("/canaries").json["data"][0]["evidence"]["signal"] == "calls"

    canary = {"role": "trial", "model": "canary"}
    [own] = gateway.admin("/canaries", key=ACME_ADMIN).json["data"]
    assert (own["scope"], own["state"], own["evidence"]["tenant"]) == ("", "withdrawn", "acme")
    [others] = gateway.admin("/canaries?tenant=globex").json["data"]
    assert (others["state"], others["calls"]["canary"]["trials"]) == ("running", 0)
    wider = {"chain": ["control"], "canary": {"model": "canary", "percent": 50}}
    preview = gateway.admin("/versions/role", "POST", {"role": "trial", "settings": wider, "dry_run": True})
    assert preview.json["warnings"] == [
        "The canary canary of role trial has been withdrawn, and takes no calls until it is reinstated."
    ]
    assert gateway.admin("/canaries/reinstate", "POST", canary, key=ACME_ADMIN).status == 404
    assert gateway.admin("/canaries/reinstate", "POST", canary).json["data"][0]["withdrawn"] is False
    module_sim.script("canary", Answer())
    gateway.admin("/health/reset", "POST")
    assert "canary" in {
        converse(gateway, "trial", f"again-{number}").headers["X-Gateway-Source"] for number in range(40)
    }


def test_a_replays_id_stands_for_the_request_that_it_repeats(gateway):
    first, replay = (gateway.call(headers={"Idempotency-Key": "lost-reply"}) for _ in range(2))
    assert replay.request_id != first.request_id
    assert report(gateway, request_id=replay.request_id, passed=True).json["models"] == ["fair"]
    assert report(gateway, request_id=first.request_id, passed=False).code == "outcome_settled"


@pytest.mark.parametrize("shape", ["one process", "nodes"])
def test_a_crash_loses_no_figure_and_every_call_can_be_reported_on(sim, start_gateway, shape):
    roles = {
        "chat": {"fixed": "m"},
        "measured": {"auto": {"models": ["m"]}},
        "trial": {"chain": ["m"], "canary": {"model": "n", "percent": 100}},
    }
    with fleets.stores(shape) as store:
        gateway = start_gateway(fleets.settings(sim, {"m": {}, "n": {}}, roles, {"acme": {}}, store=store))
        gateway.key = fleets.key("acme")
        unnamed = [gateway.call(role=role) for role in roles]
        named = [converse(gateway, role, role) for role in roles]
        gateway.kill()
        gateway.start()

        works = [{"request_id": each.request_id} for each in unnamed] + [{"conversation": role} for role in roles]
        reports = [report(gateway, gateway.key, passed=True, **work).json for work in works]
        assert [each.get("models") for each in reports] == [[each.model] for each in unnamed + named]
        figures = [row for role in roles for row in table(gateway, role).values()]
        assert [(row["attempts"], row["runs"]) for row in figures] == [(2, 0), (2, 2), (2, 0)]
        assert gateway.admin("/canaries").json["data"][0]["calls"]["canary"]["trials"] == 2
        gateway.kill()
