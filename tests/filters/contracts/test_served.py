"""Output contracts through a real gateway: on every chat API, streamed and not, direct and translated."""

import itertools
import json
import re
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from gateway.sim import Answer, Error, ToolCall
from tests.harness import STREAMING_APIS

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CLOSED = CITY | {"additionalProperties": False}  # which no translation has to loosen
TOOLS = {
    "chat": {"tools": [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]},
    "responses": {"tools": [{"type": "function", "name": "weather", "parameters": CITY}]},
    "messages": {"tools": [{"name": "weather", "input_schema": CITY}]},
}
FORMAT = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}},
    "responses": {"text": {"format": {"type": "json_schema", "name": "city", "schema": CITY}}},
    "messages": {"output_config": {"format": {"type": "json_schema", "schema": CLOSED}}},
}
MUST_CALL = {api: TOOLS[api] | {"tool_choice": {"type": "any"} if api == "messages" else "required"} for api in TOOLS}
PLAIN = {api: {} for api in STREAMING_APIS}

MARK = "zq"  # too short for a stream to split, and in no id
GOOD_CALL, GOOD_JSON = Answer(tools=[ToolCall("weather", {"city": "Oslo"})]), Answer('{"city": "Oslo"}')
FAULTS = [  # the check, the request, a reply that breaks it and one that keeps it
    ("tool_name", TOOLS, Answer(tools=[ToolCall(MARK, {})]), GOOD_CALL),
    ("tool_arguments", TOOLS, Answer(tools=[ToolCall("weather", {MARK: 1})], events=1), GOOD_CALL),
    ("tool_choice", MUST_CALL, Answer(MARK, events=1), GOOD_CALL),
    ("json_schema", FORMAT, Answer(f'{{"city": "{MARK}', events=1), GOOD_JSON),
    ("json_schema", FORMAT, Answer(f"I cannot provide JSON, but it is {MARK}.", events=1), GOOD_JSON),
    ("claim", PLAIN, Answer(f"I've booked {MARK}.", events=1), Answer("Is Oslo right?")),
]
ROLES = {
    "observe": {},
    "enforce": {"contract": "enforce"},
    "escalate": {"contract": "enforce", "escalate": True},
}
every_way = pytest.mark.parametrize(
    ("api", "target", "stream"), list(itertools.product(STREAMING_APIS, STREAMING_APIS, (False, True)))
)


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    """A tenant for each provider API, whose key is that API's name."""
    providers = {api: {"base_url": module_sim.url, "apis": [api]} for api in STREAMING_APIS}
    providers |= {name: {"base_url": module_sim.url, "region": name} for name in ("eu", "us", "local")}
    price = {"input": 1, "output": 2}
    models = {
        f"{size}-{provider}": {"provider": provider, "id": size, "price": price}
        for provider in providers
        for size in ("weak", "strong")
    }
    models["writer"] = {"provider": "eu", "id": "weak", "equivalent": ["strong-eu"]}
    tenants = {
        api: {
            "roles": {name: {"chain": [f"weak-{api}"], "claim_check": True, **role} for name, role in ROLES.items()}
            | {"escalation": {"chain": [f"strong-{api}"]}}
        }
        for api in STREAMING_APIS
    }
    escalating = ROLES["escalate"]
    tenants["bounded"] = {"roles": {"local": {"chain": ["weak-local"], **escalating}}}
    for name, tenant in tenants.items():
        tenant["agents"] = {"bot": {"key": key(name), "can_pin": True}}
    roles = {
        "chat": {"chain": ["weak-us"]},
        "escalation": {"chain": ["strong-us", "strong-eu"]},
        "free": {"chain": ["weak-eu"], **escalating},
        "european": {"chain": ["weak-eu"], "regions": ["eu"], **escalating},
        "listed": {"chain": ["weak-local"], "allow_models": ["weak-local"], **escalating},
        "writing": {"chain": ["writer"], "writes": True, "escalate": True},
        "lone-writing": {"chain": ["weak-eu"], "writes": True, "escalate": True},
        "fixed": {"fixed": "weak-eu", **escalating},
    }
    return start_module_gateway(
        {"providers": providers, "models": models, "roles": roles, "tenants": tenants, "defaults": {"retries": 0}}
    )


def key(tenant):
    return f"{tenant}-key-0123456789abcdef"


@every_way
def test_observe_passes_the_reply_on_and_records_the_fault(gateway, module_sim, api, target, stream):
    replies = []
    for check, request, bad, good in FAULTS:
        module_sim.script("weak", bad, good)
        broken, kept = (gateway.call(api, "observe", stream=stream, key=key(target), **request[api]) for _ in "12")
        assert (broken.status, broken.error, MARK.encode() in broken.raw) == (200, None, True), broken
        replies += [(broken, check), (kept, "")]
    for reply, check in replies:
        contract = gateway.trace(reply)["contract"]
        assert (contract["passed"], contract["check"]) == (not check, check), reply


@every_way
def test_enforce_lets_no_byte_of_a_broken_reply_through(gateway, module_sim, api, target, stream):
    for check, request, bad, good in FAULTS:
        module_sim.script("weak", bad, good)
        broken, kept = (gateway.call(api, "enforce", stream=stream, key=key(target), **request[api]) for _ in "12")
        assert (broken.status, broken.code) == (502, "contract_failed"), broken
        assert f"({check})" in broken.error["message"]
        assert MARK.encode() not in broken.raw
        assert (kept.status, kept.streamed, "Oslo" in kept.text + kept.arguments) == (200, stream, True), kept


@every_way
def test_one_rerun_rescues_it_and_both_attempts_are_metered(gateway, module_sim, api, target, stream):
    for check, request, bad, good in FAULTS:
        module_sim.script("weak", bad)
        module_sim.script("strong", good)
        reply = gateway.call(api, "escalate", stream=stream, key=key(target), **request[api])
        assert (reply.status, reply.model) == (200, f"strong-{target}"), reply
        assert "Oslo" in reply.text + reply.arguments
        assert MARK.encode() not in reply.raw
        trace = gateway.trace(reply)
        first, second = trace["attempts"]
        assert (first["reason"], second["reason"]) == ("first", "escalation")
        assert min(first["cost_nano_usd"], second["cost_nano_usd"]) > 0
        assert trace["cost_nano_usd"] == first["cost_nano_usd"] + second["cost_nano_usd"]
        assert trace["switches"][-1]["reason"] == f"contract:{check}"


@every_way
def test_a_refusal_reaches_the_caller_and_is_not_rerun(gateway, module_sim, api, target, stream):
    for refusal in Answer("Not that.", finish="refused"), Answer("I'm sorry, but I can't help with that."):
        module_sim.script("weak", refusal)
        reply = gateway.call(api, "escalate", stream=stream, key=key(target), **FORMAT[api])
        assert reply.code != "contract_failed", reply
        assert reply.headers["X-Gateway-Attempts"] == "1"


@every_way
@pytest.mark.parametrize("word", [None, "sensitive", "safety", "SAFETY", "content_filter: RECITATION"])
def test_a_filtered_reply_is_a_refusal_in_any_providers_word(gateway, module_sim, api, target, stream, word):
    said = {"chat": "content_filter", "responses": "content_filter", "messages": "refusal"}[api]
    if api == target:
        said = word or said
    for request, broken in (FORMAT, Answer("{")), (TOOLS, Answer(tools=[ToolCall(MARK, {})])):
        module_sim.script("weak", replace(broken, finish="filtered", filter_word=word))
        reply = gateway.call(api, "escalate", stream=stream, key=key(target), **request[api])
        assert (reply.status, reply.model) == (200, f"weak-{target}"), reply
        assert re.search(rf'reason": ?"{said}"', reply.raw.decode()), reply.raw
        assert [attempt["outcome"] for attempt in gateway.trace(reply)["attempts"]] == ["content_refusal"]


@pytest.mark.parametrize(("rerun", "code"), [(Answer(MARK), "contract_failed"), (Error(500), "server_error")])
def test_there_is_no_second_rerun(gateway, module_sim, rerun, code):
    module_sim.script("weak", Answer(MARK))
    module_sim.script("strong", rerun, GOOD_JSON)
    reply = gateway.call("chat", "escalate", key=key("chat"), **FORMAT["chat"])
    assert (reply.code, reply.headers["X-Gateway-Attempts"]) == (code, "2")
    assert MARK.encode() not in reply.raw


@pytest.mark.parametrize(
    ("role", "headers", "rescuer"),
    [
        ("free", {}, "strong-us"),
        ("european", {}, "strong-eu"),
        ("free", {"X-Gateway-Requires": "region=eu"}, "strong-eu"),
        ("writing", {}, "strong-eu"),
        ("lone-writing", {}, None),
        ("listed", {}, None),
        ("local", {}, None),
        ("fixed", {}, None),
        ("free", {"X-Gateway-Pin": "weak-eu"}, None),
    ],
)
def test_a_rerun_stays_within_the_calling_roles_bounds(gateway, module_sim, role, headers, rescuer):
    module_sim.script("weak", Answer(MARK))
    module_sim.script("strong", GOOD_JSON)
    reply = gateway.call("chat", role, key=key("bounded"), headers=headers, **FORMAT["chat"])
    reruns = [attempt["model"] for attempt in gateway.trace(reply)["attempts"][1:]]
    assert (reruns, reply.code) == (([rescuer], None) if rescuer else ([], "contract_failed"))


def test_a_report_of_this_turns_tool_result_is_no_claim(gateway, module_sim):
    module_sim.script("weak", Answer("I've booked it."))
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Book it."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "ok"},
    ]
    assert gateway.call("chat", "enforce", key=key("chat"), messages=messages, **TOOLS["chat"]).status == 200


def test_a_remote_reference_is_not_fetched_and_does_not_pass(gateway, module_sim):
    module_sim.script("weak", GOOD_JSON)
    request = json.loads(json.dumps(FORMAT["chat"]))
    request["response_format"]["json_schema"]["schema"] = {"$ref": f"{module_sim.url}/schema.json"}
    before = len(module_sim.seen())
    reply = gateway.call("chat", "escalate", key=key("chat"), **request)
    assert (reply.code, reply.error["check"]) == ("contract_failed", "unchecked_schema")
    assert len(module_sim.seen()) == before + 1


def test_a_slow_pattern_holds_up_no_other_caller(gateway, module_sim):
    slow = {"type": "string", "pattern": "^(?=a)(a|aa)+\\1(?<!b)$"}
    module_sim.script("weak", lambda seen: Answer(json.dumps("a" * 200 + "b")) if b"pattern" in seen.raw else GOOD_JSON)
    response_format = {"type": "json_schema", "json_schema": {"name": "slow", "schema": slow}}
    waiting = gateway.begin("chat", "enforce", key=key("chat"), response_format=response_format)
    others = [gateway.call("chat", "enforce", key=key("chat"), **FORMAT["chat"]) for _ in range(5)]
    response = waiting.getresponse()
    assert json.load(response)["error"]["check"] == "unchecked_schema"
    waiting.close()

    def ended(request):
        trace = gateway.trace(request)
        return datetime.fromisoformat(trace["started"]) + timedelta(milliseconds=trace["duration_ms"])

    assert [reply.status for reply in others] == [200] * 5
    assert ended(others[1]) < ended(response.headers["X-Gateway-Request-Id"])
