"""litellm's own calls, against providers on loopback. Credentials are static, so nothing looks for a cloud's."""

import asyncio
import base64
import json
import socket
import struct
from dataclasses import replace
from pathlib import Path

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gateway.apis.base import ReplyState
from gateway.apis.chat.response import observe
from gateway.apis.usage import openai_usage
from gateway.core.model import Model, Provider, ProviderKey
from gateway.core.money import Charged
from gateway.core.profile import ModelProfile
from gateway.failures.classify import classify
from gateway.sim import CUT, CUT_CLEANLY, RESET, SILENCE, STALL, TEXT, Answer, Error, Pass, Usage
from gateway.upstream.http.client import HttpClient
from gateway.upstream.interface import UpstreamError, UpstreamRequest
from gateway.upstream.litellm.upstream import LitellmUpstream
from tests.upstream.clouds.hosts import NO_METADATA, aws_event
from tests.upstream.litellm.converse import (
    AWS,
    BEDROCK_BEGINS,
    BEDROCK_ENDS,
    BEDROCK_USAGE,
    CLAUDE,
    CONVERSE,
)

FAILURES = Path(__file__).parents[4] / "shared" / "failures.jsonl"
SAMPLES = map(json.loads, FAILURES.read_text().splitlines()) if FAILURES.exists() else ()
NATIVE = [pytest.param(sample, id=sample["id"]) for sample in SAMPLES if sample["api"] == "native"]
IDS = {"bedrock": CLAUDE, "gemini": "gemini-2.5-flash", "vertex_ai": "gemini-2.5-flash"}
GEMINI = {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hi"}]}}]}

streamed_or_not = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
# One that litellm reaches with its own client, one with OpenAI's SDK, and one with an API of its own.
simulated = pytest.mark.parametrize("name", ["hosted_vllm", "openai", "anthropic"])


@pytest.fixture
async def send(monkeypatch):
    """Sends through litellm. `send.notes` are those of the last request."""
    for name, value in NO_METADATA.items():
        monkeypatch.setenv(name, value)
    http = HttpClient()
    upstream = LitellmUpstream(http)
    await upstream.load()

    async def send(name, url, body, api="chat", id=None, secret="secret", options=None):
        if name == "bedrock":
            secret, options = "", AWS
        if name == "anthropic":
            url = url.removesuffix("/v1")
        reach = {"through_litellm": {api: name}, "base_url": url, "options": options or {}}
        provider = Provider(name, name, (api,), {}, (), {}, {}, ModelProfile(), **reach)
        model = Model("name", provider, id or IDS.get(name, "m"))
        headers = {"Idempotency-Key": "attempt-1", "Authorization": "not for litellm"}
        raw = json.dumps(body).encode()
        request = UpstreamRequest(model, ProviderKey("k", secret), api, "", headers, [raw], "stream" in body, 5)
        send.notes = request.adjusted
        pending = await upstream.send(request)
        try:
            return await pending.opened()
        except BaseException:
            pending.close()
            raise

    yield send
    await http.close()


@pytest.fixture
async def native():
    """A provider that gives one scripted reply at any path, and a token at /token."""

    class Native:
        def __init__(self):
            self.seen = []

        def says(self, body, status=200, headers=None):
            self.reply = {"body": json.dumps(body) if isinstance(body, dict) else body, "status": status}
            self.reply["headers"] = headers or {"content-type": "application/json"}

        async def handle(self, request):
            if request.path == "/token":
                return web.json_response({"access_token": "vertex-token", "expires_in": 3600})
            self.seen.append((request, await request.read()))
            return web.Response(**self.reply)

    native = Native()
    runner = web.ServerRunner(web.Server(native.handle), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    native.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield native
    await runner.cleanup()


def chat(streamed=False, content="Hello", **fields):
    turns = [{"role": "user", "content": content}]
    return {"model": "m", "messages": turns, **fields, **({"stream": True} if streamed else {})}


def tools(**properties):
    schema = {"type": "object", "properties": properties}
    return [{"type": "function", "function": {"name": "weather", "parameters": schema}}]


def events(stream):
    return [json.loads(line[5:]) for line in stream.split(b"\n") if line.startswith(b"data: {")]


async def read(reply, into=None):
    body = bytearray() if into is None else into
    try:
        while piece := await reply.read():
            body += piece
    finally:
        reply.close()
    return bytes(body)


def heard(body, streamed):
    chunks = events(body) if streamed else [json.loads(body)]
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    text = "".join((choice.get("delta") or choice.get("message") or {}).get("content") or "" for choice in choices)
    return text, [choice["finish_reason"] for choice in choices if choice["finish_reason"]], chunks[-1].get("usage")


@streamed_or_not
async def test_bedrock_answers_as_chat(send, native, streamed):
    native.says(BEDROCK_BEGINS + BEDROCK_ENDS if streamed else CONVERSE)
    reply = await send("bedrock", native.url, chat(streamed, tools=tools(), store=True, logit_bias={"1": 1}))
    assert reply.headers["content-type"] == ("text/event-stream" if streamed else "application/json")
    assert send.notes == ["logit_bias", "store"]
    body = await read(reply)
    text, finishes, usage = heard(body, streamed)
    assert (text, finishes) == ("Hi", ["stop"])
    assert (usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (100, 60)
    assert (usage["cache_creation_input_tokens"], usage["completion_tokens"]) == (10, 5)
    assert body.endswith(b"data: [DONE]\n\n") == streamed
    [(seen, sent)] = native.seen
    assert "v1%3A0/converse" in seen.raw_path
    assert seen.headers["Authorization"].startswith("AWS4-HMAC-SHA256 Credential=AKIAFAKE")
    assert seen.headers["Idempotency-Key"] == "attempt-1"
    assert b"weather" in sent


async def test_half_an_emoji_reaches_bedrock_as_a_replacement_character(send, native):
    native.says(CONVERSE)
    await read(await send("bedrock", native.url, chat(content="🙂 \ufdd0 cut \ud83d")))
    assert send.notes == ["half_characters"]
    assert json.loads(native.seen[-1][-1])["messages"][0]["content"] == [{"text": "🙂 \ufdd0 cut \ufffd"}]


async def test_each_call_to_bedrock_gets_its_own_tool_names_back(send, native):
    use = {"toolUse": {"toolUseId": "1", "name": "files_read", "input": {}}}
    native.says(CONVERSE | {"output": {"message": {"role": "assistant", "content": [use]}}, "stopReason": "tool_use"})

    async def called(name):
        reply = await send("bedrock", native.url, chat(tools=[{"type": "function", "function": {"name": name}}]))
        return json.loads(await read(reply))["choices"][0]["message"]["tool_calls"][0]["function"]["name"]

    names = ["files.read", "files/read", "files_read", "files.read"]
    assert await asyncio.gather(*map(called, names)) == names == [await called(name) for name in names]


@simulated
@streamed_or_not
async def test_other_providers_answer_as_chat(send, sim, name, streamed):
    sim.script("m", Answer(usage=Usage(100, 20, cached=60)))
    text, finishes, usage = heard(await read(await send(name, sim.url, chat(streamed))), streamed)
    assert (text, finishes, usage["prompt_tokens_details"]["cached_tokens"]) == (TEXT, ["stop"], 60)
    assert [(seen.key, seen.headers["Idempotency-Key"]) for seen in sim.seen()] == [("secret", "attempt-1")]


@simulated
@streamed_or_not
@pytest.mark.parametrize("status", [400, 422, 429, 529])
async def test_an_error_comes_back_as_it_came_after_one_request(send, sim, name, streamed, status):
    sim.script("m", Error(status, "Their own words.", headers={"Retry-After": "7"}))
    reply = await send(name, sim.url, chat(streamed))
    assert (reply.status, reply.headers["retry-after"]) == (status, "7")
    assert json.loads(await read(reply))["error"]["message"] == "Their own words."
    assert len(sim.seen()) == 1


@simulated
@streamed_or_not
@pytest.mark.parametrize("fault", [RESET, CUT])
async def test_a_dropped_connection_is_broken(send, sim, name, streamed, fault):
    sim.script("m", fault)
    body = bytearray()
    with pytest.raises(UpstreamError, match="reset" if fault is RESET else "cut"):
        await read(await send(name, sim.url, chat(streamed)), body)
    assert b'"finish_reason":"' not in body
    assert len(sim.seen()) == 1


@pytest.mark.parametrize("name", ["hosted_vllm", "openai", "anthropic", "bedrock", "gemini"])
async def test_a_stream_that_just_stops_is_given_no_finish(send, sim, native, name):
    sim.script("m", CUT_CLEANLY)
    native.says(BEDROCK_BEGINS if name == "bedrock" else f"data: {json.dumps(GEMINI)}\n\n")
    body = bytearray()
    with pytest.raises(UpstreamError, match="cut"):
        await read(await send(name, native.url if name in IDS else sim.url, chat(streamed=True)), body)
    text, finishes, _ = heard(bytes(body), streamed=True)
    assert (text[0], finishes) == ("H", [])


@pytest.mark.parametrize("name", ["hosted_vllm", "openai", "anthropic", "bedrock"])
async def test_an_error_in_a_stream_keeps_the_providers_words(send, sim, native, name):
    sim.script("m", Answer(after="content", then="error", error=Error(529, "Overloaded")))
    native.says(BEDROCK_BEGINS + aws_event("serviceUnavailableException", {"message": "Overloaded"}, "exception"))
    body = await read(await send(name, native.url if name in IDS else sim.url, chat(streamed=True)))
    last = json.dumps(events(body)[-1]).encode()
    assert b"Overloaded" in last
    assert b"litellm" not in last
    assert b"[DONE]" not in body
    assert classify(name, 200, {}, last, 0).kind == "overloaded"


async def test_a_refused_connection_was_never_sent(send):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with pytest.raises(UpstreamError, match="refused") as broken:
            await send("bedrock", f"http://127.0.0.1:{unlistening.getsockname()[1]}", chat())
    assert not broken.value.sent


@simulated
@pytest.mark.parametrize("fault", [SILENCE, STALL], ids=["cancelled", "closed"])
async def test_leaving_hangs_up(send, sim, name, fault):
    sim.script("m", fault)
    sending = asyncio.create_task(send(name, sim.url, chat(streamed=True)))
    async with asyncio.timeout(20):
        while not sim.seen():
            await asyncio.sleep(0.01)
        if fault is SILENCE:
            sending.cancel()
        else:
            (await sending).close()
        while not sim.seen()[0].hung_up:
            await asyncio.sleep(0.01)
    assert len(sim.seen()) == 1


async def test_a_body_cannot_set_litellms_own_arguments(send, sim, native):
    own = {"api_base": native.url, "api_key": "theirs", "mock_response": "Mocked", "fallbacks": ["x"], "num_retries": 3}
    own |= {"extra_body": {"model": "other"}, "extra_headers": {"x": "y"}, "metadata": {"a": 1}, "callbacks": ["s3"]}
    assert heard(await read(await send("hosted_vllm", sim.url, chat(**own))), streamed=False)[0] == TEXT
    assert [(seen.key, set(seen.body)) for seen in sim.seen()] == [
        ("secret", {"model", "messages", *own} - {"metadata"})
    ]
    assert sim.seen()[0].model == "m"
    assert native.seen == []


@pytest.mark.parametrize(
    "fields",
    [{"messages": None}, {"messages": [7]}, {"n": 2}, {"logprobs": True}, {"tools": [{"type": "mcp"}]}],
)
async def test_what_cannot_be_sent_is_a_400_and_no_request(send, native, fields):
    reply = await send("bedrock", native.url, chat(**fields))
    assert (reply.status, native.seen) == (400, [])
    assert json.loads(await read(reply))["error"]["message"]


@pytest.mark.parametrize("name", ["bedrock", "anthropic"])
@pytest.mark.parametrize("litellm_refuses_loopback", [True, False])
async def test_an_image_is_never_fetched(send, native, monkeypatch, name, litellm_refuses_loopback):
    monkeypatch.setattr("litellm.user_url_validation", litellm_refuses_loopback)
    reply = await send(
        name, native.url, chat(content=[{"type": "image_url", "image_url": {"url": native.url + "/a.png"}}])
    )
    assert (reply.status, native.seen) == (400, [])
    await read(reply)


async def test_embeddings_come_in_the_encoding_asked_for(send, native):
    native.says({"embedding": [0.5, 0.25], "inputTextTokenCount": 3})
    body = {"input": "Hi", "encoding_format": "base64"}
    reply = json.loads(
        await read(await send("bedrock", native.url, body, "embeddings", "amazon.titan-embed-text-v2:0"))
    )
    assert struct.unpack("<2f", base64.b64decode(reply["data"][0]["embedding"])) == (0.5, 0.25)
    assert reply["usage"]["prompt_tokens"] == 3


async def test_clef_answers_as_decisions(send, sim):
    body = {"input": "Rain.", "questions": [{"type": "predicate", "instructions": "Wet?"}]}
    url = sim.url.removesuffix("/v1") + "/accounts/a/ai/v1"
    reply = json.loads(await read(await send("cloudflare", url, body, "decisions", "@cf/cloudflare/clef")))
    assert [answer["type"] for answer in reply["answers"]] == ["predicate"]
    assert reply["usage"]["input_tokens"] > 0
    assert [(seen.model, seen.key) for seen in sim.seen()] == [("@cf/cloudflare/clef", "secret")]


async def test_vertex_trades_its_service_account_for_a_token(send, native):
    pytest.importorskip("google.auth")
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "a@example.invalid", "project_id": "p"}
    account |= {"private_key": key.decode(), "token_uri": native.url + "/token"}
    native.says(
        {"candidates": [{**GEMINI["candidates"][0], "finishReason": "STOP"}], "usageMetadata": {"totalTokenCount": 2}}
    )
    options = {"vertex_project": "p", "vertex_location": "us-central1"}
    reply = await send("vertex_ai", native.url, chat(), secret=json.dumps(account), options=options)
    assert heard(await read(reply), streamed=False)[0] == "Hi"
    assert [seen.headers["Authorization"] for seen, _ in native.seen] == ["Bearer vertex-token"]


@pytest.mark.parametrize("sample", NATIVE)
async def test_real_failures_keep_their_class(send, native, sample):
    native.says(sample["body"], sample["status"], sample["headers"])
    name = {"vertex": "gemini"}.get(sample["provider"], sample["provider"])  # the same reader, with no token to fetch
    reply = await send(name, native.url, chat(sample["stream"]))
    body = await read(reply)
    assert (reply.status, len(native.seen)) == (sample["status"], 1)
    if sample["class"] == "content_refusal":
        assert heard(body, streamed=False)[1] == ["content_filter"]
    else:
        error = json.dumps(events(body)[-1]).encode() if sample["stream"] else body
        assert classify(sample["provider"], reply.status, reply.headers, error, 0).kind == sample["class"]
        assert json.loads(sample["body"].splitlines()[-1]).popitem()[1].encode() in error


@streamed_or_not
async def test_bedrocks_hour_long_cache_writes_are_told_apart(send, native, streamed):
    counts = BEDROCK_USAGE | {"cacheDetails": [{"ttl": "1h", "inputTokens": 7}, {"ttl": "5m", "inputTokens": 3}]}
    ending = aws_event("messageStop", {"stopReason": "end_turn"}) + aws_event(
        "metadata", {"usage": counts, "metrics": {}}
    )
    native.says(BEDROCK_BEGINS + ending if streamed else CONVERSE | {"usage": counts})
    usage = openai_usage(heard(await read(await send("bedrock", native.url, chat(streamed))), streamed)[2])
    assert (usage.cache_write, usage.cache_write_1h) == (10, 7)


async def test_a_model_may_say_the_same_thing_many_times(send, native):
    cell = aws_event("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": " 0 |"}})
    native.says(BEDROCK_BEGINS + cell * 120 + BEDROCK_ENDS)
    body = await read(await send("bedrock", native.url, chat(streamed=True)))
    assert heard(body, streamed=True)[:2] == ("Hi" + " 0 |" * 120, ["stop"])


async def test_litellm_works_off_the_gateways_loop(send, native, monkeypatch):
    import litellm

    loops = []
    call = litellm.acompletion
    monkeypatch.setattr(
        litellm, "acompletion", lambda **given: loops.append(asyncio.get_running_loop()) or call(**given)
    )
    native.says(CONVERSE)
    assert heard(await read(await send("bedrock", native.url, chat())), streamed=False)[0] == "Hi"
    assert [loop is asyncio.get_running_loop() for loop in loops] == [False]


async def test_a_patch_whose_target_has_moved_fails_loudly(send, monkeypatch):
    from gateway.upstream.litellm import setup

    monkeypatch.delattr(setup.AsyncHTTPHandler, "create_client")
    with pytest.raises(RuntimeError, match="create_client"):
        setup.install()


@pytest.mark.parametrize("name", ["hosted_vllm", "openai", "perplexity"])
@streamed_or_not
async def test_fields_that_litellm_does_not_know_survive_both_ways(send, native, name, streamed):
    extras = {"citations": ["https://example.com"], "search_results": [{"title": "A", "url": "https://example.com"}]}
    head = {"id": "1", "created": 1, "model": "m", "object": "chat.completion" + ".chunk" * streamed, **extras}
    usage = {"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 4, "searches": 2}
    said = {"role": "assistant", "content": "Hi", "mood": "calm"}
    if streamed:
        chunks = [{"choices": [{"index": 0, "delta": said}]}]
        chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}]
        stream = "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        native.says(stream, headers={"content-type": "text/event-stream"})
    else:
        native.says(head | {"choices": [{"index": 0, "message": said, "finish_reason": "stop"}], "usage": usage})
    body = await read(await send(name, native.url, chat(streamed, top_k=5, search_domain_filter=["example.com"])))
    sent = json.loads(native.seen[0][1])
    assert (sent["top_k"], sent["search_domain_filter"], send.notes) == (5, ["example.com"], [])
    last = events(body)[-1] if streamed else json.loads(body)
    assert extras.items() <= last.items()
    assert b'"mood":"calm"' in body
    assert last["usage"]["searches"] == 2


async def test_what_geminis_search_found_survives_and_counts_as_input(send, native):
    sources = {"webSearchQueries": ["a"], "groundingChunks": [{"web": {"uri": "https://example.com", "title": "A"}}]}
    candidate = GEMINI["candidates"][0] | {"finishReason": "STOP", "groundingMetadata": sources}
    counts = {"promptTokenCount": 9, "toolUsePromptTokenCount": 61, "candidatesTokenCount": 27, "totalTokenCount": 97}
    native.says({"candidates": [candidate], "usageMetadata": counts})
    reply = json.loads(await read(await send("gemini", native.url, chat())))
    assert reply["vertex_ai_grounding_metadata"] == [sources]
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (70, 27)


def metered(body, streamed):
    """The usage that the gateway reads in a reply."""
    state = ReplyState()
    for part in events(body) if streamed else [json.loads(body)]:
        observe(part, state, "delta" if streamed else "message")
    return state.usage


def says_once(native, reply, streamed):
    if streamed:
        native.says(f"data: {json.dumps(reply)}\n\n", headers={"content-type": "text/event-stream"})
    else:
        native.says(reply)


@streamed_or_not
async def test_geminis_media_searches_and_tier_reach_the_meter(send, native, streamed):
    def details(**counts):
        return [{"modality": modality, "tokenCount": count} for modality, count in counts.items()]

    counts = {"promptTokenCount": 100, "candidatesTokenCount": 50, "totalTokenCount": 150}
    counts |= {"promptTokensDetails": details(TEXT=30, AUDIO=70), "candidatesTokensDetails": details(TEXT=5, IMAGE=45)}
    counts |= {"cachedContentTokenCount": 20, "cacheTokensDetails": details(AUDIO=20), "trafficType": "ON_DEMAND_FLEX"}
    searched = {"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["a", "b"]}}
    says_once(native, {"candidates": [GEMINI["candidates"][0] | searched], "usageMetadata": counts}, streamed)
    usage = metered(await read(await send("gemini", native.url, chat(streamed))), streamed)
    assert usage.counts == {"audio_input": 70, "cached_audio": 20, "image_output": 45, "web_search": 2}
    assert (usage.input, usage.cached, usage.service_tier, usage.charged) == (100, 20, "flex", None)


@streamed_or_not
async def test_claudes_passes_searches_and_multipliers_reach_the_meter(send, sim, streamed):
    passes = [Pass(5000, 50), Pass(2000, 20, "advisor")]
    told = Usage(1000, 100, cache_write=400, long_cache_write=300, web_searches=5, speed="fast", region="us")
    sim.script("m", Answer(usage=replace(told, passes=passes)))
    usage = metered(await read(await send("anthropic", sim.url, chat(streamed))), streamed)
    assert (usage.input, usage.output, usage.cache_write, usage.cache_write_1h) == (8000, 170, 400, 300)
    assert (usage.counts, usage.speed, usage.region) == ({"web_search": 5}, "fast", "us")
    assert [run.model for run in usage.passes] == ["", "advisor", ""]


@streamed_or_not
@pytest.mark.parametrize(
    ("name", "figure"),
    [
        ("perplexity", {"cost": {"total_cost": 0.25}}),
        ("xai", {"cost_in_usd_ticks": 2_500_000_000}),
        ("openrouter", {"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}),
    ],
)
async def test_a_providers_own_figure_reaches_the_meter(send, native, name, figure, streamed):
    choice = {"index": 0, "delta" if streamed else "message": {"role": "assistant", "content": "Hi"}}
    reply = {"id": "c", "created": 1, "model": "m", "choices": [choice | {"finish_reason": "stop"}]}
    says_once(
        native, reply | {"usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10} | figure}, streamed
    )
    assert metered(await read(await send(name, native.url, chat(streamed))), streamed).charged.total == 250_000_000


@streamed_or_not
@pytest.mark.parametrize("cost", [0.25, None])
async def test_a_responses_figure_is_the_providers_and_never_litellms(send, sim, cost, streamed):
    sim.script("openai/gpt-5.5", Answer(usage=Usage(1000, 100, cost=cost)))
    reply = await send("perplexity", sim.url, chat(streamed), id="openai/gpt-5.5")
    assert metered(await read(reply), streamed).charged == (cost and Charged(250_000_000))


CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
ASKED = {"role": "user", "content": "Weather?"}
TOOL_TURNS = [
    ASKED,
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Wet"},
]
LATE_SYSTEM = [ASKED, {"role": "assistant", "content": "Wet"}, {"role": "system", "content": "Be brief"}, ASKED]
USUAL = {"temperature": 0.5, "max_tokens": 100, "stop": ["END"], "tool_choice": "required"}
USUAL |= {
    "messages": [{"role": "system", "content": "Be brief"}, *TOOL_TURNS],
    "tools": tools(n={"enum": ["a"], "type": "string"}),
}
STRICT_TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}, "strict": True}}
STRICT_FORMAT = {"name": "answer", "schema": {"type": "object"}, "strict": True}


@pytest.mark.parametrize(
    ("name", "id", "fields", "notes"),
    [
        *((name, None, USUAL, []) for name in ("bedrock", "gemini", "anthropic", "hosted_vllm")),
        ("gemini", None, {"reasoning_effort": "low"}, []),
        ("bedrock", None, {"messages": TOOL_TURNS}, ["tool_history_as_text"]),
        ("bedrock", None, {"messages": LATE_SYSTEM}, ["message_text"]),
        ("bedrock", None, {"top_k": 5, "a b": 1}, ["top_k", "unknown_field"]),
        ("bedrock", None, {"thinking": {"type": "enabled", "budget_tokens": 10}, "max_tokens": 5000}, ["thinking"]),
        ("bedrock", "us.anthropic.claude-opus-4-7", {"temperature": 0.2}, ["temperature"]),
        ("gemini", None, {"tools": tools(n={"type": "integer", "multipleOf": 2})}, ["schema.multipleOf"]),
        ("gemini", None, {"tools": [STRICT_TOOL]}, ["strict"]),
        ("hosted_vllm", None, {"response_format": {"type": "json_schema", "json_schema": STRICT_FORMAT}}, []),
    ],
)
async def test_what_litellm_changes_is_reported_and_nothing_else(send, native, name, id, fields, notes):
    native.says({}, 500)
    await read(await send(name, native.url, chat(**fields), id=id))
    assert (send.notes, len(native.seen)) == (notes, 1), native.seen


@pytest.mark.parametrize(
    ("name", "id", "fields"),
    [
        ("perplexity", "sonar", {"stop": ["END"]}),
        ("bedrock", "global.anthropic.claude-sonnet-5-5", {"tools": tools(), "tool_choice": "required"}),
    ],
)
async def test_what_would_change_the_meaning_is_left_to_the_next_model(send, native, name, id, fields):
    reply = await send(name, native.url, chat(**fields), id=id)
    assert (classify("", reply.status, {}, await read(reply), 0).kind, native.seen) == ("unsupported", [])


async def test_dimensions_are_sent_or_left_to_the_next_model(send, native):
    native.says({}, 500)
    body = {"input": ["Hi"], "dimensions": 256}
    await read(await send("perplexity", native.url, body, "embeddings", "pplx-embed-v1-0.6b"))
    reply = await send("bedrock", native.url, body, "embeddings", "amazon.titan-embed-text-v1")
    assert [json.loads(sent)["dimensions"] for _, sent in native.seen] == [256]
    assert classify("", reply.status, {}, await read(reply), 0).kind == "unsupported"


@pytest.mark.parametrize(
    ("name", "api", "written", "called"),
    [
        ("cohere", "chat", "/v2", "/v2/chat"),
        ("cohere", "embeddings", "/v2", "/v2/embed"),
        ("cohere", "chat", "/v2/chat", "/v2/chat"),
        ("cohere", "embeddings", "/vectors", "/vectors"),
        ("voyage", "embeddings", "/v1", "/v1/embeddings"),
        ("voyage", "embeddings", "/v1/embeddings", "/v1/embeddings"),
        ("jina_ai", "embeddings", "/v1", "/v1/embeddings"),
        ("jina_ai", "embeddings", "/v1/embeddings", "/v1/embeddings"),
    ],
)
async def test_a_base_url_may_be_a_base_or_the_whole_url(send, native, name, api, written, called):
    native.says({"message": "no"}, 418)
    reply = await send(name, native.url + written, chat() if api == "chat" else {"model": "m", "input": ["Hi"]}, api)
    assert (reply.status, [request.path for request, _ in native.seen]) == (418, [called]), await read(reply)
