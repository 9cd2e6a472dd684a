"""Everything that a provider bills is in the ledger, streamed or not. The expected dollars are worked out by hand."""

import json

import pytest

from gateway.sim import CUT, Answer, Pass, Raw, Usage
from tests.harness import STREAMING_APIS, eventually

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

# By our name: the provider, its id there, and any written price.
MODELS = {
    "haiku": ("anthropic", "claude-haiku-4-5", None),
    "sonnet": ("anthropic", "claude-sonnet-4-6", None),
    "opus": ("anthropic", "claude-opus-5", None),
    "cheaper": ("anthropic", "claude-sonnet-4-5", {"input": 2.7, "output": 13.5}),
    "own-advisor": ("anthropic", "claude-opus-4-7", {"input": 1, "output": 2}),
    "discounted": ("reseller", "claude-haiku-4-5", None),
    "gpt": ("openai", "gpt-5.5", None),
    "gpt-4.1": ("openai", "gpt-4.1", None),
    "sol": ("openai", "gpt-6.2-sol", None),
    "audio": ("openai", "gpt-audio-mini", None),
    "searcher": ("openai", "gpt-4o-search-preview", None),
    "flash": ("gemini", "gemini-3-flash-preview", None),
    "old-flash": ("gemini", "gemini-2.5-flash", None),
    "grok": ("xai", "grok-4.3", None),
    "sonar": ("perplexity", "sonar", None),
    "oss": ("groq", "openai/gpt-oss-120b", {"input": 1, "output": 1}),
    "routed": ("openrouter", "some/model", None),
    "plain": ("plain", "m", {"input": 1, "output": 1}),
    "free": ("plain", "local", {"input": 0, "output": 0}),
    "unknown": ("plain", "unknown", None),
    "doubted": ("doubted", "m", {"input": 1, "output": 1}),
}


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    at_sim = {"base_url": module_sim.url, "keys": ["simulated-key"]}
    providers = {name: {"type": name} for name in ("anthropic", "openai", "xai", "perplexity", "groq", "openrouter")}
    providers["reseller"] = {"type": "anthropic", "discount": 20, "fees": {"code_execution": 0.005}}
    providers["gemini"] = {"type": "gemini", "apis": ["gemini"]}
    providers["plain"] = {"apis": list(STREAMING_APIS)}
    providers["doubted"] = {"reports_cost": False}
    tenants = {name: {"agents": {"bot": {"key": f"{name}-0123456789abcdef"}}} for name in ("acme", "capped", "other")}
    tenants["capped"]["budget"] = {"daily_usd": 5}
    gateway = start_module_gateway(
        {
            "providers": {name: at_sim | provider for name, provider in providers.items()},
            "models": {name: {"provider": at, "id": id, "price": price} for name, (at, id, price) in MODELS.items()},
            "defaults": {"retries": 0},
            "roles": {name: {"fixed": name} for name in MODELS},
            "tenants": tenants,
        }
    )
    gateway.key = "acme-0123456789abcdef"
    return gateway


@pytest.fixture
def bill(gateway, module_sim):
    """Makes a call that gets this step or usage. Gives its basis, and the dollars of each item by kind and model."""

    def bill(model, step, api="chat", **how):
        module_sim.script(MODELS[model][1], Answer(usage=step) if isinstance(step, Usage) else step)
        reply = gateway.call(api, model, **how)
        (bill.attempt,) = gateway.trace(reply)["attempts"]
        items = bill.attempt["items"]
        assert sum(item["cost_nano_usd"] for item in items) == bill.attempt["cost_nano_usd"]
        bill.unpriced = [item["kind"] for item in items if item["unpriced"]]
        return bill.attempt["basis"], {f"{item['kind']} {item['model']}".strip(): item["cost_usd"] for item in items}

    return bill


def events(*parts):
    names = (f"event: {part['type']}\n" if "type" in part else "" for part in parts)
    return "".join(f"{name}data: {json.dumps(part)}\n\n" for name, part in zip(names, parts, strict=True))


def chat(stream, message=None, **usage):
    """A chat reply of 1,000 tokens in and 100 out, with more in its usage or its message."""
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100} | usage
    if not stream:
        choice = {"index": 0, "message": {"content": "Hi", **(message or {})}, "finish_reason": "stop"}
        return Raw(json.dumps({"choices": [choice], "usage": usage}))
    said = [{"choices": [{"index": 0, "delta": delta}]} for delta in ({"content": "Hi"}, message or {})]
    ending = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}
    return Raw(events(*said, ending) + "data: [DONE]\n\n")


def response(stream, *output, usage=None, **fields):
    """A response of 1,000 tokens in and 100 out."""
    usage = {"input_tokens": 1000, "output_tokens": 100} | (usage or {})
    whole = {"id": "resp_1", "status": "completed", "output": output, "usage": usage, **fields}
    if not stream:
        return Raw(json.dumps(whole))
    done = [{"type": f"response.{item['type']}.completed"} for item in output]
    begins = {"type": "response.output_text.delta", "delta": "Hi"}
    return Raw(events(begins, *done, {"type": "response.completed", "response": whole}))


def message(stream, usage=None, **ending):
    """A Messages reply of 1,000 tokens in and 100 out."""
    usage = {"input_tokens": 1000, "output_tokens": 100} | (usage or {})
    ending = {"stop_reason": "end_turn"} | ending
    whole = {"type": "message", "id": "msg_1", "content": [], "usage": usage}
    if not stream:
        return Raw(json.dumps(whole | ending))
    last = {"type": "message_delta", "delta": ending, "usage": usage}
    return Raw(events({"type": "message_start", "message": whole}, last, {"type": "message_stop"}))


def search(action="search", **fields):
    return {"type": "web_search_call", "status": "completed", "action": {"type": action}, **fields}


HAIKU = {"input": 0.001, "output": 0.0005}
GPT = {"input": 0.005, "output": 0.003}


@streamed_or_not
def test_the_usual_call_is_one_item(bill, stream):
    usage = Usage(1000, 100, cached=500, service_tier="standard", speed="standard", region="global")
    assert bill("haiku", usage, "messages", stream=stream) == ("reported", {"tokens": 0.00105})


@streamed_or_not
@pytest.mark.parametrize("api", STREAMING_APIS)
def test_five_searches_on_haiku_whatever_the_callers_api(bill, api, stream):
    usage = Usage(1000, 500, web_searches=5)
    expected = {"input": 0.001, "output": 0.0025, "web_search": 0.05}
    assert bill("haiku", usage, api, stream=stream) == ("reported", expected)


@streamed_or_not
def test_compaction_is_added_to_the_counts(bill, stream):
    usage = Usage(162, 11, passes=[Pass(99_195, 81)])
    assert bill("sonnet", usage, "messages", stream=stream) == ("reported", {"input": 0.298071, "output": 0.00138})
    assert (bill.attempt["input_tokens"], bill.attempt["output_tokens"]) == (99_357, 92)


@streamed_or_not
@pytest.mark.parametrize(
    ("advisor", "basis", "rates"),
    [("claude-opus-4-8", "reported", (5, 25)), ("claude-opus-4-7", "reported", (1, 2)), ("new", "partial", (1, 5))],
    ids=["in the catalogue", "in the settings", "unknown"],
)
def test_an_advisor_has_its_own_models_price(bill, advisor, basis, rates, stream):
    usage = Usage(1000, 100, passes=[Pass(2000, 10, advisor)])
    advice = {f"input {advisor}": 2000 * rates[0] / 1e6, f"output {advisor}": 10 * rates[1] / 1e6}
    assert bill("haiku", usage, "messages", stream=stream) == (basis, HAIKU | advice)


@streamed_or_not
def test_speed_and_region_multiply_tokens_but_not_fees(bill, stream):
    usage = Usage(1000, 100, cache_write=1000, long_cache_write=1000, web_searches=1)
    tokens = {"cache_write_1h": 0.01, "output": 0.0025}
    assert bill("opus", usage, "messages", stream=stream, speed="fast", inference_geo="us") == (
        "reported",
        tokens | {"speed:fast": 0.0125, "region:us": 0.0025, "web_search": 0.01},
    )


def test_the_reply_outranks_the_request_which_counts_where_the_reply_is_silent(bill):
    assert list(bill("opus", Usage(1000, 100, speed="standard"), "messages", speed="fast")[1]) == ["tokens"]
    assert bill("opus", message(False), "messages", speed="fast")[1]["speed:fast"] == 0.0075
    assert bill("gpt", Usage(1000, 100, service_tier="default"), service_tier="flex")[1] == {"tokens": 0.008}
    assert bill("gpt", Usage(1000, 100), service_tier="flex")[1] == GPT | {"service_tier:flex": -0.004}


@streamed_or_not
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_twelve_hour_cache_writes(bill, api, stream):
    usage = Usage(10_000, 0, cache_write=10_000, long_cache_write=8000)
    assert bill("sol", usage, api, stream=stream) == ("reported", {"cache_write": 0.005, "cache_write_12h": 0.04})


@streamed_or_not
def test_audio_tokens(bill, stream):
    usage = Usage(1000, 100, audio_input=900, audio_output=80)
    expected = {"input": 0.00006, "output": 0.000048, "audio_input": 0.009, "audio_output": 0.0016}
    assert bill("audio", usage, stream=stream) == ("reported", expected)


@streamed_or_not
def test_openais_searches(bill, stream):
    output = [search(), search(), search("open_page"), search(status="failed"), {"type": "file_search_call"}]
    expected = GPT | {"web_search": 0.02, "file_search": 0.0025}
    assert bill("gpt", response(stream, *output), "responses", stream=stream) == ("reported", expected)
    tallied = response(stream, search(), tool_usage={"web_search": {"num_requests": 3}})
    assert bill("gpt", tallied, "responses", stream=stream)[1]["web_search"] == 0.03
    for tool, fee in (("web_search", 0.01), ("web_search_preview", 0.025)):
        assert (
            bill("gpt-4.1", response(stream, search(), tools=[{"type": tool}]), "responses", stream=stream)[1][tool]
            == fee
        )


@streamed_or_not
def test_a_container_is_paid_for_once_by_its_size(bill, stream):
    run = {"type": "code_interpreter_call", "container_id": f"cntr_{stream}"}
    tools = [{"type": "code_interpreter", "container": {"type": "auto", "memory_limit": "4g"}}]
    step = response(stream, run, run, tools=tools)
    assert bill("gpt", step, "responses", stream=stream) == ("reported", GPT | {"code_interpreter": 0.12})
    assert bill("gpt", step, "responses", stream=stream) == ("reported", GPT)


@pytest.mark.parametrize(("age", "fee"), [(-5, 0.03), (60, None), (1500, 0.03)])
def test_a_container_from_a_call_to_another_node_is_paid_for_until_its_session_ends(bill, age, fee):
    run = {"type": "shell_call", "environment": {"container_id": f"cntr_{1_800_000_000 - age:x}0a1b"}}
    assert bill("gpt", response(False, run, created_at=1_800_000_000), "responses")[1].get("code_interpreter") == fee


def test_a_later_session_is_paid_for_once_by_all_processes(sim, start_gateway, redis_url):
    written = {
        "providers": {"openai": {"type": "openai", "base_url": sim.url, "keys": ["simulated-key"]}},
        "roles": {"chat": {"chain": ["openai/gpt-5.5"]}},
        "store": {"redis": redis_url},
    }
    sim.script("gpt-5.5", response(False, {"type": "code_interpreter_call", "container_id": "cntr_old"}))
    costs = []
    for _ in range(2):
        node = start_gateway(written)
        costs.append(node.call("responses", "chat").headers["X-Gateway-Cost-Usd"])
        node.kill()
    assert costs == ["0.038", "0.008"]


def test_a_later_session_is_not_paid_for_again_after_a_restart(sim, start_gateway):
    providers = {"openai": {"type": "openai", "base_url": sim.url, "keys": ["simulated-key"]}}
    gateway = start_gateway({"providers": providers, "roles": {"chat": {"chain": ["openai/gpt-5.5"]}}})
    sim.script("gpt-5.5", response(False, {"type": "code_interpreter_call", "container_id": "cntr_old"}))
    before = gateway.call("responses", "chat")
    gateway.kill()
    after = gateway.start().call("responses", "chat")
    assert [reply.headers["X-Gateway-Cost-Usd"] for reply in (before, after)] == ["0.038", "0.008"]


@streamed_or_not
def test_a_drawn_image_is_its_own_models_tokens(bill, stream):
    image = {"type": "image_generation_call", "quality": "high", "size": "1024x1024"}
    tally = {"input_tokens": 300, "input_tokens_details": {"image_tokens": 200}, "output_tokens": 1000}
    tools = [{"type": "image_generation", "model": "gpt-image-2"}]
    drawn = {"input gpt-image-2": 0.0005, "image_input gpt-image-2": 0.0016, "image_output gpt-image-2": 0.03}
    step = response(stream, image, tools=tools, tool_usage={"image_gen": tally})
    assert bill("gpt", step, "responses", stream=stream) == ("reported", GPT | drawn)
    by_its_size = {"image_output gpt-image-1": 0.1664, "image_prompt": 0}
    assert bill("gpt", response(stream, image), "responses", stream=stream) == ("partial", GPT | by_its_size)


@streamed_or_not
def test_groqs_tools(bill, stream):
    tools = [{"type": "search", "arguments": "{}"}, {"type": "search", "output": "Found", "search_results": {}}]
    assert bill("oss", chat(stream, {"executed_tools": tools}), stream=stream)[1]["web_search"] == 0.005


@streamed_or_not
def test_perplexitys_and_xais_fees_where_they_give_no_figure(bill, stream):
    expected = {"input": 0.001, "output": 0.0001, "request": 0.005, "search_context_high": 0.007}
    assert bill("sonar", chat(stream, search_context_size="high"), stream=stream) == ("reported", expected)
    tally = {"server_side_tool_usage_details": {"web_search_calls": 2, "x_search_calls": 1, "mcp_calls": 4}}
    expected = {"input": 0.00125, "output": 0.00025, "web_search": 0.01, "x_search": 0.005}
    assert bill("grok", response(stream, search(), usage=tally), "responses", stream=stream) == ("reported", expected)


def test_searches_count_in_a_stream_that_is_cut(bill):
    found = {
        "type": "content_block_start",
        "index": 1,
        "content_block": {"type": "web_search_tool_result", "content": [{"page_age": None}]},
    }
    begins = {"type": "message_start", "message": {"usage": {"input_tokens": 1000, "output_tokens": 1}}}
    text = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}}
    basis, items = bill("haiku", Raw(events(begins, text, found, found), then="abort"), "messages", stream=True)
    assert (basis, items["web_search"]) == ("estimated", 0.02)
    cut = Answer(usage=Usage(1000, 100, web_searches=3), after="content", then="abort")
    basis, items = bill("gpt", cut, "responses", stream=True)
    assert (basis, items["web_search"]) == ("estimated", 0.03)


@streamed_or_not
@pytest.mark.parametrize(("category", "cost"), [("cyber", 0), (None, 0), ("bio", 0.001)])
def test_only_some_refusals_before_any_output_are_billed(bill, category, cost, stream):
    step = message(stream, {"output_tokens": 0}, stop_reason="refusal", stop_details={"category": category})
    assert bill("haiku", step, "messages", stream=stream) == ("reported", {"tokens": cost})


@streamed_or_not
@pytest.mark.parametrize(
    ("model", "usage", "cost"),
    [
        ("routed", {"cost": 0.25, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.2}}, 0.25),
        ("routed", {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21),
        ("routed", {"cost": 0}, 0),
        ("sonar", {"cost": {"request_cost": 0.005, "total_cost": 0.0061}}, 0.0061),
        ("grok", {"cost_in_usd_ticks": 160_708_500}, 0.01607085),
        ("plain", {"estimated_cost": 0.002}, 0.002),
        ("unknown", {"cost": 0.5}, 0.5),
    ],
)
def test_a_providers_own_figure_wins(bill, model, usage, cost, stream):
    assert bill(model, chat(stream, **usage), stream=stream) == ("reported", {"provider_cost": cost})


@streamed_or_not
@pytest.mark.parametrize("api", STREAMING_APIS)
def test_openrouters_figure_on_every_api_and_under_a_hard_budget(bill, api, stream):
    usage = Usage(1000, 100, cost=0.003)
    found = bill("routed", usage, api, stream=stream, key="capped-0123456789abcdef")
    assert found == ("reported", {"provider_cost": 0.003})


@pytest.mark.parametrize(
    ("model", "cost"),
    [
        ("doubted", 0.5),
        *(("plain", odd) for odd in (0, -1, 1e300, "0.5", True, [1], {"total_cost": 1, "currency": "CNY"})),
    ],
)
def test_a_figure_that_is_not_believed(bill, model, cost):
    assert bill(model, chat(False, cost=cost))[0] == "reported"
    assert bill.attempt["cost_usd"] == 0.0011


def test_unknown_rates_are_the_ceiling_until_a_tenants_replies_show_them(bill):
    def estimate(key):
        basis, items = bill("routed", chat(False), key=key)
        assert basis == "estimated"
        return items

    key = "other-0123456789abcdef"
    assert estimate(key) == {"input": 0.015, "output": 0.0075}
    for rate in (1, 200):  # a cheap host, and then one that is dearer than the ceiling
        shares = {"upstream_inference_prompt_cost": rate / 1000, "upstream_inference_completions_cost": rate / 5000}
        bill("routed", chat(False, cost=sum(shares.values()), cost_details=shares), key=key)
        bill("routed", chat(False, cost=0.00001))  # another tenant's
        assert estimate(key) == {"input": rate / 1000, "output": rate / 5000}
    assert bill("routed", CUT, stream=True, key=key)[0] == "estimated"
    assert bill.attempt["cost_usd"] > 0


@streamed_or_not
@pytest.mark.parametrize(
    ("model", "usage", "ending", "kind"),
    [
        ("haiku", {"speed": "fast"}, {}, "speed:fast"),
        ("haiku", {"service_tier": "a tier\nof words"}, {}, "service_tier:unknown"),
        ("haiku", {"server_tool_use": {"teleport_requests": 2}}, {}, "tool_teleport"),
        ("haiku", {"iterations": [{"type": "fallback_message"}]}, {}, "unknown_iteration"),
        ("haiku", {}, {"container": {"id": "container_1"}}, "code_execution"),
        ("plain", {"server_tool_use": {"web_search_requests": 1}}, {}, "web_search"),
    ],
)
def test_what_has_no_price_is_marked_and_counted(bill, gateway, model, usage, ending, kind, stream):
    def counted():
        return gateway.metrics().total("gateway_inexact_attempts_total", model=model, basis="partial")

    before = counted()
    basis, items = bill(model, message(stream, usage, **ending), "messages", stream=stream)
    assert (basis, bill.unpriced, items["input"]) == ("partial", [kind], 0.001)
    eventually(lambda: counted() > before)


@streamed_or_not
@pytest.mark.parametrize(
    ("model", "kind", "fee"),
    [
        ("flash", "web_search", 0.042),
        ("old-flash", "web_search", 0.035),
        ("searcher", "web_search", 0.025),
        ("haiku", "code_execution", 0.004166667),
    ],
)
def test_a_hard_cap_counts_a_use_that_may_be_free_at_its_list_price(bill, model, kind, fee, stream):
    step = message(stream, container={"id": "container_1"}) if model == "haiku" else Usage(1000, 100, web_searches=3)
    basis, items = bill(model, step, stream=stream)
    assert (basis, items[kind]) == ("partial", 0)
    assert bill(model, step, stream=stream, key="capped-0123456789abcdef") == ("estimated", items | {kind: fee})


def test_audio_with_no_rate_is_charged_as_text_and_marked_unless_the_model_is_free(bill):
    usage = Usage(1000, 0, audio_input=400)
    assert bill("plain", usage) == ("partial", {"input": 0.0006, "audio_input": 0.0004})
    assert bill("free", usage) == ("reported", {"tokens": 0})
    assert bill("unknown", usage) == ("unpriced", {"tokens": 0})


def test_a_written_price_keeps_the_catalogues_proportions(bill):
    assert bill("cheaper", Usage(100_000, 0, cached=100_000), "messages") == ("reported", {"tokens": 0.027})


def test_a_discount_is_off_rates_and_fees(bill):
    expected = {"input": 0.0008, "output": 0.0004, "code_execution": 0.004}
    assert bill("discounted", message(False, container={"id": "container_1"}), "messages") == ("reported", expected)


@pytest.mark.parametrize("odd", ["text", [1, {"type": []}], {"a": {"count": "b"}}, -5, 1e300, True])
def test_odd_shapes_cost_a_reply_nothing(bill, odd):
    names = ("iterations", "server_tool_use", "speed", "cost_details", "search_context_size", "cost_in_usd_ticks")
    usage = dict.fromkeys(names, odd)
    item = {"type": "web_search_call", "action": odd, "container_id": odd}
    for api, step in (
        ("chat", chat(False, {"executed_tools": odd}, **usage, prompt_tokens_details={"cached_tokens_details": odd})),
        ("messages", message(False, usage, stop_details=odd)),
        ("responses", response(False, item, odd, usage=usage, tools=odd, tool_usage=odd)),
    ):
        bill("plain", step, api)
        assert (bill.attempt["outcome"], bill.attempt["cost_usd"]) == ("ok", 0.0011)
