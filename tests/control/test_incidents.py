"""Incidents, against what callers saw."""

import json

import pytest

from gateway.sim import CUT, Answer, Error, Usage
from tests.harness import STREAMING_APIS, eventually, run_command

TENANTS = ("acme", "zeta", "thrifty", "own", "quiet")
KEYS = {name: f"{name}-key-0123456789abcdef" for name in (*TENANTS, "root", "acme-admin", "quiet-admin")}
GOOD = Answer(usage=Usage(1000, 0))
CASES = ("down", "dying", "dear", "keyless", "limited", "brief", "cut", "retired", "private", "kept", "second")


def settings(sim):
    def model(price, provider="north"):
        return {"provider": provider, "price": {"input": price, "output": 0}}

    tenants = {name: {"agents": {"bot": {"key": KEYS[name]}}} for name in TENANTS}
    tenants["thrifty"]["budget"] = {"daily_usd": 0.001, "hard": False}
    tenants["own"]["providers"] = {"private": {"keys": ["own-provider-key"]}}
    return {
        "health": {"min_cooldown": "10m"},
        "admins": {
            "root": {"key": KEYS["root"]},
            **{f"{name}-admin": {"key": KEYS[f"{name}-admin"], "tenant": name} for name in ("acme", "quiet")},
        },
        "providers": {
            **{name: {"base_url": sim.url, "keys": [f"{name}-provider-key"]} for name in (*CASES, "south")},
            "second": {"base_url": sim.url, "keys": ["one-provider-key", "two-provider-key"]},
        },
        "models": {
            **{name: model(5 if name == "dear" else 1, name) for name in CASES},
            "backup": model(3, "south"),
            "frail": model(3, "south"),
        },
        "defaults": {"retries": 0, "economy": True},
        "roles": {
            **{name: {"chain": [name, "frail" if name == "dying" else "backup"]} for name in CASES},
            "second": {"fixed": "second", "contract": "enforce", "escalate": False},
            "strict": {"fixed": "down"},
            "elsewhere": {"chain": ["backup", "down"]},
        },
        "tenants": tenants,
    }


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    module_sim.script("backup", GOOD)
    gateway = start_module_gateway(settings(module_sim))
    gateway.key = KEYS["acme"]
    return gateway


def incidents(gateway, model, admin="root"):
    return gateway.admin(f"/incidents?model={model}", key=KEYS[admin]).json["data"]


def listed(gateway, query, admin="root"):
    return {row["id"] for row in gateway.admin(f"/requests?{query}", key=KEYS[admin]).json["data"]}


def ids(replies):
    return {reply.request_id for reply in replies}


def run(gateway, *words):
    return run_command(*words, "--url", gateway.url, "--key", KEYS["root"], env=gateway.env, check=True).stdout


def test_an_outage_is_one_incident_with_exactly_its_calls(gateway, module_sim):
    module_sim.script("down", Error(503))
    rerouted = [gateway.call(api, "down", stream=stream) for api in STREAMING_APIS for stream in (False, True)]
    theirs = [gateway.call(role="down", key=KEYS["zeta"])]
    lost = [gateway.call(role="strict")]
    assert gateway.call(role="elsewhere").model == "backup"  # skips it too, but would not have used it
    assert gateway.call(role="down", messages="no list").status == 400

    [found] = incidents(gateway, "down")
    assert (found["open"], found["ended"], found["cause"], found["provider"]) == (True, None, "overloaded", "down")
    assert (found["rerouted_to"], found["lost"], found["tenants"]) == ({"backup": 7}, 1, {"acme": 7, "zeta": 1})
    assert (found["failures"], found["skipped"], found["extra_cost_usd"]) == ({"overloaded": 5}, 3, 0.014)
    assert found["lately"]["latest"] == "lost" and "the role strict a fallback" in found["advice"]
    assert listed(gateway, f"incident={found['id']}&result=rerouted") == ids(rerouted + theirs)
    assert listed(gateway, f"incident={found['id']}&result=lost") == ids(lost)
    assert listed(gateway, "failed_model=down") == ids(rerouted[:3] + theirs + lost)
    assert ids(rerouted[3:]) < listed(gateway, "skipped_model=down")

    [part] = incidents(gateway, "down", "acme-admin")
    assert (part["rerouted"], part["tenants"], part["extra_cost_usd"]) == (6, {"acme": 7}, 0.012)
    assert "zeta" not in json.dumps(part)
    assert listed(gateway, f"incident={found['id']}", "acme-admin") == ids(rerouted + lost)
    assert incidents(gateway, "down", "quiet-admin") == []
    assert gateway.admin("/incidents?tenant=zeta", key=KEYS["acme-admin"]).status == 403

    printed = run(gateway, "incidents", "--model", "down")
    assert "it lost 1 of its 8 calls" in printed and "backup (7)" in printed and "$0.014" in printed
    assert lost[0].request_id in run(gateway, "trace", "--list", "--incident", found["id"], "--result", "lost")

    module_sim.script("down", GOOD)
    assert gateway.call(role="strict").status == 200
    [ended] = incidents(gateway, "down")
    assert (ended["id"], ended["open"], ended["calls"], ended["advice"]) == (found["id"], False, 8, "")
    assert ended["started"] < ended["ended"]


def test_calls_are_lost_once_the_backup_fails_too(gateway, module_sim):
    module_sim.script("dying", Error(503))
    module_sim.script("frail", *[GOOD] * 4, Error(500))
    assert [gateway.call(role="dying").status for _ in range(9)] == [*[200] * 4, *[502] * 4, 503]
    [first], [second] = incidents(gateway, "dying"), incidents(gateway, "frail")
    assert (first["rerouted"], first["lost"], first["lately"]["latest"]) == (4, 5, "lost")
    assert (second["rerouted"], second["lost"], second["cause"]) == (0, 5, "server_error")


def test_calls_that_a_budget_sends_elsewhere_are_not_rerouted_by_the_outage(gateway, module_sim):
    module_sim.script("dear", Error(404))
    first = gateway.call(role="dear", key=KEYS["thrifty"])
    thrifty = gateway.call(role="dear", key=KEYS["thrifty"])
    assert thrifty.headers["X-Gateway-Source"] == "budget"
    [found] = incidents(gateway, "dear")
    assert (listed(gateway, f"incident={found['id']}"), found["extra_cost_usd"]) == (ids([first]), -0.002)


def test_a_model_with_no_working_key_is_unhealthy_and_an_incident(gateway, module_sim):
    def health(query=""):
        found = next(each for each in gateway.admin(f"/health{query}").json["data"] if each["model"] == "keyless")
        return found["state"], found["reason"]

    module_sim.script("keyless", Error(401), GOOD)
    assert gateway.call(role="keyless").status == 502
    assert health() == health("?tenant=acme") == ("unhealthy", "auth")
    [found] = incidents(gateway, "keyless")
    assert (found["cause"], found["lost"], "replace them" in found["advice"]) == ("auth", 1, True)
    assert "platform's admins" in incidents(gateway, "keyless", "acme-admin")[0]["advice"]
    assert gateway.call(role="keyless").status == 200
    assert (health(), incidents(gateway, "keyless")[0]["open"]) == (("healthy", ""), False)


def test_a_long_rate_limit_is_an_incident_and_a_short_one_or_a_stray_failure_is_none(gateway, module_sim):
    module_sim.script("limited", Error(429, headers={"Retry-After": "300"}))
    module_sim.script("brief", Error(500), Error(429, headers={"Retry-After": "1"}))
    assert {gateway.call(role=role).model for role in ("limited", "brief") * 2} == {"backup"}
    assert [(each["cause"], each["rerouted"]) for each in incidents(gateway, "limited")] == [("rate_limited", 2)]
    assert incidents(gateway, "brief") == []
    trouble = next(each for each in gateway.admin("/overview").json["trouble"] if each["model"] == "brief")
    assert trouble["failures"] == {"server_error": 1, "rate_limited": 1}


def test_a_call_that_the_model_answers_with_its_second_key_is_not_lost_to_it(gateway, module_sim):
    module_sim.script("second", Error(401), Answer("No JSON"))
    assert gateway.call(role="second", response_format={"type": "json_object"}).code == "contract_failed"
    trouble = next(each for each in gateway.admin("/overview").json["trouble"] if each["model"] == "second")
    assert (trouble["retried"], trouble["lost"], incidents(gateway, "second")) == (1, 0, [])


def test_a_stream_that_is_cut_is_lost(gateway, module_sim):
    module_sim.script("cut", CUT)
    assert all(gateway.call(role="cut", stream=True).error for _ in range(3))
    assert [(each["lost"], each["rerouted"]) for each in incidents(gateway, "cut")] == [(3, 0)]


def test_an_outage_on_a_tenants_own_keys_is_its_alone(gateway, module_sim):
    module_sim.script("private", lambda seen: Error(401) if seen.key == "own-provider-key" else GOOD)
    assert [gateway.call(role="private", key=KEYS[who]).status for who in ("own", "acme")] == [502, 200]
    assert [(each["tenant"], each["open"]) for each in incidents(gateway, "private")] == [("own", True)]
    assert incidents(gateway, "private", "acme-admin") == []

    module_sim.script("private", GOOD)
    assert gateway.call(role="private", key=KEYS["own"]).status == 200
    assert [each["open"] for each in incidents(gateway, "private")] == [False]


def test_an_incident_outlasts_a_restart_and_ends_when_its_model_is_removed(gateway, module_sim):
    for model in ("kept", "retired"):
        module_sim.script(model, Error(404))
        gateway.call(role=model)
    [before] = incidents(gateway, "kept")
    without = settings(module_sim)
    del without["models"]["retired"], without["roles"]["retired"]
    gateway.restart(without)
    gateway.call(role="kept")
    assert [(each["id"], each["open"], each["rerouted"]) for each in incidents(gateway, "kept")] == [
        (before["id"], True, 2)
    ]
    eventually(lambda: not incidents(gateway, "retired")[0]["open"])


def test_an_incident_ends_when_no_role_names_its_undeclared_model(gateway, module_sim):
    name = f"{next(iter(settings(module_sim)['providers']))}/undeclared"
    module_sim.script("undeclared", Error(404))
    gateway.admin("/versions/role", "POST", {"role": "passing", "settings": {"chain": [name]}})
    gateway.call(role="passing")
    assert eventually(lambda: incidents(gateway, name))[0]["open"]
    gateway.admin("/versions/role", "POST", {"role": "passing", "settings": {}})
    eventually(lambda: not incidents(gateway, name)[0]["open"])


@pytest.mark.parametrize("query", ["/incidents?since=soon", "/requests?result=lost", "/requests?incident=a&result=b"])
def test_a_filter_that_makes_no_sense_is_refused(gateway, query):
    assert gateway.admin(query).code == "invalid_request"
