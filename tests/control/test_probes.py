"""Probes withdraw the capabilities that a model turns out not to have."""

import pytest
from click.testing import CliRunner

from gateway.cli import main
from gateway.sim import Answer, Error, Raw, Usage
from tests.candidates import capable
from tests.harness import ADMIN_KEY, eventually

ACME_ADMIN = "acme-admin-key-0123456789abcdef"
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
NO_USAGE = Raw('{"choices": [{"message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}]}')


def settings(sim, first_id="first"):
    declared = {"provider": "sim", "capabilities": ["tools", "json_schema", "vision"], "context": 4000}
    return {
        "admins": {"admin": {"key": ADMIN_KEY}, "acme-admin": {"key": ACME_ADMIN, "tenant": "acme"}},
        "providers": {"sim": {"base_url": sim.url}},
        "models": {
            "first": declared | {"id": first_id},
            "second": declared,
            "vast": {"provider": "sim", "capabilities": [], "context": 1_000_000},
        },
        "defaults": {"retries": 0},
        "roles": {"chat": {"chain": ["first", "second"]}, "long": {"chain": ["first", "second"], "min_context": 3000}},
        "tenants": {"acme": {}},
    }


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    return start_module_gateway(settings(module_sim))


def probe(gateway, model="first", **request):
    reply = gateway.admin("/probes", "POST", {"model": model, **request})
    assert reply.status == 200, reply
    return {finding["capability"]: finding for finding in reply.json["data"]}


def withdrawn(findings):
    return {name for name, finding in findings.items() if finding["withdrawn"]}


def when(mark, step):
    return lambda seen: step if mark in seen.raw else capable


@pytest.mark.parametrize(
    ("capability", "model", "call"),
    [
        ("tools", when(b'"tools"', Answer("It is sunny.")), {"tools": TOOLS}),
        ("tools", when(b'"tools"', Error(400, "This model does not support tools.")), {"tools": TOOLS}),
        ("json_schema", when(b"json_schema", Answer("Lisbon")), {"headers": {"X-Gateway-Requires": "json_schema"}}),
        ("vision", when(b"image_url", Answer("I see no image.")), {"role": "vision"}),
        ("streaming", when(b'"stream"', Error(400, "Streaming is not supported.")), {"stream": True}),
        ("streaming", when(b'"stream"', NO_USAGE), {"stream": True}),  # it ignores `stream`
        ("window", when(b"Ignore", Answer("OK", usage=Usage(2048, 1))), {"role": "long"}),
        ("window", when(b"Ignore", Error(400, "Too long.", "context_length_exceeded")), {"role": "long"}),
    ],
)
def test_what_fails_is_withdrawn_until_it_passes(gateway, module_sim, capability, model, call):
    module_sim.script("first", model)
    assert withdrawn(probe(gateway)) == {capability}
    assert gateway.call(**call).headers["X-Gateway-Fallback"] == "first=capability"
    assert gateway.call().model == "first"

    module_sim.script("first", capable)
    assert {finding["status"] for finding in probe(gateway).values()} == {"passed"}
    assert gateway.call(**call).model == "first"


def test_a_model_that_reports_no_usage_fails_that_probe(gateway, module_sim):
    module_sim.script("second", NO_USAGE)
    assert probe(gateway, "second", capabilities=["usage"])["usage"]["status"] == "failed"


@pytest.mark.parametrize("fault", [Error(503), Error(401), Error(400), when(b'"tools"', Error(500))])
def test_an_outage_withdraws_nothing(gateway, module_sim, fault):
    module_sim.script("first", capable)
    probe(gateway)
    module_sim.script("first", fault)
    findings = probe(gateway)
    assert gateway.admin("/health/reset", "POST").status == 200
    assert findings["tools"]["status"] == "inconclusive"
    assert withdrawn(findings) == set()


def test_one_stray_reply_withdraws_nothing(gateway, module_sim):
    module_sim.script("first", capable, Answer("It is sunny."), capable)
    assert probe(gateway, capabilities=["tools"])["tools"]["status"] == "passed"


def test_a_vast_window_is_tried_only_up_to_the_limit_and_is_not_called_proven(gateway, module_sim):
    findings = probe(gateway, "vast")
    assert list(findings) == ["streaming", "usage", "window"]
    assert findings["window"]["status"] == "inconclusive"
    assert 32_768 < max(seen.usage.input for seen in module_sim.seen("vast")) < 33_000


def test_a_confined_admin_cannot_probe(gateway):
    assert gateway.admin("/probes", "POST", {"model": "first"}, key=ACME_ADMIN).status == 403


def test_a_withdrawal_reaches_another_node(sim, start_gateway, postgres_url, redis_url):
    one, other = (
        start_gateway(settings(sim) | {"store": {"postgres": postgres_url, "redis": redis_url}}) for _ in "12"
    )
    sim.script("first", when(b'"tools"', Answer("It is sunny.")))
    probe(one)
    eventually(lambda: other.call(tools=TOOLS).model == "second")
    sim.script("first", capable)
    probe(other)
    eventually(lambda: one.call(tools=TOOLS).model == "first")


def test_a_withdrawal_outlives_a_restart_but_not_a_change_of_model(sim, start_gateway):
    one = start_gateway(settings(sim))
    sim.script("first", when(b'"tools"', Answer("It is sunny.")))

    result = CliRunner().invoke(main, ["probe", "first", "--only", "tools", "--url", one.url, "--key", ADMIN_KEY])
    assert result.exit_code == 1
    assert result.stdout.splitlines()[-1].split()[:4] == ["first", "tools", "failed", "yes"]
    assert eventually(lambda: one.logs("capability_withdrawn"))[0]["capability"] == "tools"
    assert one.restart().call(tools=TOOLS).model == "second"
    assert one.restart(settings(sim, first_id="newer")).call(tools=TOOLS).model == "first"
