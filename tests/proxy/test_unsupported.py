"""What follows when a provider says that a model does not support a part of the request."""

import itertools

import pytest

from gateway.sim import TEXT, Answer, Error
from tests.harness import STREAMING_APIS

WAYS = list(itertools.product(STREAMING_APIS, STREAMING_APIS, (False, True)))
NAMES = "abcdef"
OURS = "key-of-acme-0123456789abcdef"
THEIRS = "key-of-other-0123456789abcdef"
PROFILE = {"efforts": ["low", "medium", "high"], "thinking_types": ["adaptive"], "effort_on_messages": True}
NO_IMAGES = Error(400, "This model does not support image input.")
EFFORT = {
    "chat": lambda level: {"reasoning_effort": level},
    "responses": lambda level: {"reasoning": {"effort": level}},
    "messages": lambda level: {"output_config": {"effort": level}},
}


@pytest.fixture(scope="module")
def running(module_sim, start_module_gateway):
    providers, models, roles = {}, {}, {}
    for api in (*STREAMING_APIS, "embeddings"):
        providers[api] = {"base_url": module_sim.url, "apis": [api], "keys": ["a-provider-key"]}
        models |= {f"{name}-{api}": {"provider": api, "id": name, "profile": PROFILE} for name in NAMES}
        roles[f"two-{api}"] = {"chain": [f"a-{api}", f"b-{api}"]}
        roles[f"six-{api}"] = {"chain": [f"{name}-{api}" for name in NAMES]}
    tenants = {name: {"agents": {"bot": {"key": key}}} for name, key in (("acme", OURS), ("other", THEIRS))}
    settings = {"providers": providers, "models": models, "roles": roles, "tenants": tenants}
    gateway = start_module_gateway(settings | {"defaults": {"retries": 0}})
    gateway.key = OURS
    return gateway


@pytest.fixture
def gateway(running, module_sim):
    module_sim.reset()
    running.admin("/health/reset", "POST", {})
    return running


def refusing(*names):
    """A model that refuses the first of these fields that it is sent."""

    def step(seen):
        name = next((name for name in names if name in seen.body), None)
        return Error(400, f"Unsupported parameter: '{name}' is not supported with this model.") if name else Answer()

    return step


def effort_of(seen):
    nested = seen.body.get("reasoning") or seen.body.get("output_config") or {}
    return seen.body.get("reasoning_effort") or nested.get("effort")


def outcomes(gateway, reply):
    return [attempt["outcome"] for attempt in gateway.trace(reply)["attempts"]]


def adjusted(reply):
    return (reply.headers["X-Gateway-Adjusted"] or "").split(", ")


@pytest.mark.parametrize(("api", "target", "stream"), WAYS)
def test_a_hint_is_dropped_reported_and_remembered_for_its_tenant(gateway, module_sim, api, target, stream):
    module_sim.script("a", refusing("temperature"))
    for key, expected in (OURS, ["unsupported", "ok"]), (OURS, ["ok"]), (THEIRS, ["unsupported", "ok"]):
        reply = gateway.call(api, f"two-{target}", stream=stream, key=key, temperature=0.2)
        assert (reply.text, reply.model, outcomes(gateway, reply)) == (TEXT, f"a-{target}", expected)
        assert "temperature_dropped" in adjusted(reply)
        assert reply.headers["X-Gateway-Fallback"] is None
    assert "temperature_dropped" not in adjusted(gateway.call(api, f"two-{target}", stream=stream))


def test_hints_are_dropped_one_after_another_and_only_for_that_model(gateway, module_sim):
    module_sim.script("a", refusing("seed", "top_p"), refusing("seed", "top_p"), Error(503))
    reply = gateway.call("chat", "two-chat", seed=1, top_p=0.5)
    assert outcomes(gateway, reply) == ["unsupported", "unsupported", "overloaded", "ok"]
    assert [sorted({"seed", "top_p"} & set(seen.body)) for seen in module_sim.seen()[2:]] == [[], ["seed", "top_p"]]
    assert reply.headers["X-Gateway-Adjusted"] is None


@pytest.mark.parametrize("api", STREAMING_APIS)
@pytest.mark.parametrize(
    ("target", "name"),
    [("chat", "reasoning_effort"), ("responses", "reasoning.effort"), ("messages", "output_config.effort")],
)
def test_a_refused_level_costs_only_calls_with_that_level_their_effort(gateway, module_sim, api, target, name):
    refusal = Error(400, "This model does not support effort level 'high'. Supported levels: low, medium.")
    module_sim.script("a", lambda seen: refusal if effort_of(seen) == "high" else Answer())
    for expected in ["unsupported", "ok"], ["ok"]:
        reply = gateway.call(api, f"two-{target}", **EFFORT[api]("high"))
        assert (outcomes(gateway, reply), f"{name}_dropped" in adjusted(reply)) == (expected, True)
    gateway.call(api, f"two-{target}", **EFFORT[api]("low"))
    assert effort_of(module_sim.seen()[-1]) == "low"


def only_the_default(seen):
    value = seen.body.get("temperature", 1)
    words = f"Unsupported value: 'temperature' does not support {value} with this model."
    return Answer() if value == 1 else Error(400, f"{words} Only the default (1) value is supported.")


def test_the_one_value_that_a_model_takes_is_still_sent(gateway, module_sim):
    module_sim.script("a", only_the_default)
    for temperature in 0.2, 0.7, 1:
        assert gateway.call("chat", "two-chat", temperature=temperature).model == "a-chat"
    assert [seen.body.get("temperature") for seen in module_sim.seen()] == [0.2, None, None, 1]


@pytest.mark.parametrize(
    ("fields", "step"),
    [
        ({"temperature": 7}, only_the_default),
        ({"reasoning_effort": "huge"}, Error(400, "This model does not support effort level 'huge'.")),
        ({"promptCacheKey": "k"}, Error(400, "Unknown parameter: 'promptCacheKey'.")),
    ],
)
def test_what_is_simply_wrong_stays_a_bad_request(gateway, module_sim, fields, step):
    module_sim.script("a", step, Answer())
    reply = gateway.call("chat", "two-chat", **fields)
    assert (reply.status, outcomes(gateway, reply)) == (400, ["bad_request"])
    later = gateway.call("chat", "two-chat", temperature=0.5, reasoning_effort="low", prompt_cache_key="k")
    assert later.headers["X-Gateway-Adjusted"] is None


def test_words_that_outlast_their_hint_teach_nothing(gateway, module_sim):
    echo = Error(400, "Bad tool name: temperature is not supported with this model.")
    module_sim.script("a", echo, echo, Answer())
    assert outcomes(gateway, gateway.call("chat", "two-chat", temperature=0.5)) == ["unsupported", "unsupported", "ok"]
    assert gateway.call("chat", "two-chat", temperature=0.5).headers["X-Gateway-Adjusted"] is None


def test_a_count_of_tokens_teaches_nothing(gateway, module_sim):
    module_sim.script("a", Error(400, "metadata: Extra inputs are not permitted"), Answer())
    assert gateway.call("count_tokens", "two-messages", metadata={"user_id": "u"}).status == 200
    assert gateway.call("messages", "two-messages", metadata={"user_id": "u"}).headers["X-Gateway-Adjusted"] is None


def test_embeddings_drop_a_hint_too(gateway, module_sim):
    module_sim.script("a", refusing("user"))
    reply = gateway.call("embeddings", "two-embeddings", user="u")
    assert (reply.status, adjusted(reply)) == (200, ["user_dropped"])


@pytest.mark.parametrize("fields", [{"stop": ["x"]}, {"max_tokens": 9}, {"store": False}])
def test_what_is_no_hint_is_never_dropped(gateway, module_sim, fields):
    module_sim.script("a", refusing(*fields))
    reply = gateway.call("chat", "two-chat", **fields)
    assert (reply.model, outcomes(gateway, reply)) == ("b-chat", ["unsupported", "ok"])
    assert fields.items() <= module_sim.seen()[-1].body.items()


@pytest.mark.parametrize(("api", "target", "stream"), WAYS)
def test_models_that_lack_a_feature_do_not_use_up_the_call(gateway, module_sim, api, target, stream):
    for name in "abcd":
        module_sim.script(name, NO_IMAGES)
    module_sim.script("e", Error(503))
    reply = gateway.call(api, f"six-{target}", stream=stream)
    assert (reply.text, reply.model) == (TEXT, f"f-{target}")
    assert reply.headers["X-Gateway-Fallback"].startswith(f"a-{target}=unsupported, b-{target}=unsupported")


def test_it_counts_against_neither_health_nor_the_conversation(gateway, module_sim):
    named = {"X-Gateway-Conversation": "one"}
    module_sim.script("a", NO_IMAGES)
    module_sim.script("b", Error(400))
    for _ in range(6):
        assert outcomes(gateway, gateway.call("chat", "six-chat", headers=named)) == ["unsupported", "bad_request"]
    assert not any(status["failures"] for status in gateway.admin("/health").json["data"])


@pytest.mark.parametrize(("api", "target", "stream"), WAYS)
def test_with_no_model_left_the_caller_gets_the_providers_words(gateway, module_sim, api, target, stream):
    module_sim.script("a", NO_IMAGES)
    module_sim.script("b", NO_IMAGES)
    reply = gateway.call(api, f"two-{target}", stream=stream)
    assert (reply.status, reply.error["message"]) == (400, NO_IMAGES.message)


@pytest.mark.parametrize(("first", "second"), [(NO_IMAGES, Error(503)), (Error(503), NO_IMAGES)])
def test_it_does_not_hide_an_outage_of_a_model_that_could_answer(gateway, module_sim, first, second):
    module_sim.script("a", first)
    module_sim.script("b", second)
    reply = gateway.call("chat", "two-chat")
    assert (reply.status, reply.code) == (503, "overloaded")


def test_a_server_that_refuses_to_report_usage_is_not_asked_to(gateway, module_sim):
    module_sim.script("a", refusing("stream_options"))
    reply = gateway.call("chat", "two-chat", stream=True)
    assert (reply.text, reply.model) == (TEXT, "a-chat")
