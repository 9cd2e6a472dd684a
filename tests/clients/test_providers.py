"""Providers' real failures, their usage and their decisions, as a caller of each API meets them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gateway.sim import Answer, Error, Usage
from tests.harness import ROOT, STREAMING_APIS

FAILURES = ROOT.parent / "shared" / "failures.jsonl"
SAMPLES = [json.loads(line) for line in FAILURES.read_text().splitlines()] if FAILURES.exists() else []
AWS = {"aws_access_key_id": "AKIAFAKE", "aws_secret_access_key": "fake", "aws_region_name": "us-east-1"}
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
# The `gemini` and `ollama` presets use chat, so those providers' own APIs are reached under another `type`.
NATIVE = {
    "bedrock": ("bedrock", CLAUDE),
    "vertex": ("vertex", "gemini-2.5-flash"),
    "gemini": ("vertex", "gemini-2.5-flash"),
    "ollama": ("ollama_chat", "gemma4"),
}
PRICE = {"input": 3, "cached_input": 0.3, "cache_write": 4, "output": 15, "reasoning": 20}


class Canned(BaseHTTPRequestHandler):
    """Gives the server's `reply` at any path, and a token for Vertex at /token."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        reply = {"status": 200, "headers": {}, "body": '{"access_token": "token", "expires_in": 3600}'}
        if self.path != "/token":
            reply = self.server.reply
            self.server.requests += 1
        self.send_response(reply["status"])
        for name, value in {**reply["headers"], "content-length": len(reply["body"].encode())}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply["body"].encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def canned():
    with ThreadingHTTPServer(("127.0.0.1", 0), Canned) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def service_account(url):
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "a@example.invalid", "project_id": "p"}
    return json.dumps(account | {"private_key": pem.decode(), "token_uri": f"{url}/token"})


@pytest.fixture(scope="module")
def gateway(canned, module_sim, start_module_gateway):
    vertex = {"vertex_project": "p", "vertex_location": "us-central1"}
    cloudflare = module_sim.url.removesuffix("/v1") + "/accounts/a/ai/v1"
    providers = {
        "bedrock": {"type": "bedrock", "base_url": canned.url, "options": AWS},
        "vertex": {"type": "vertex", "base_url": canned.url, "keys": [service_account(canned.url)], "options": vertex},
        "ollama_chat": {"type": "ollama_chat", "base_url": canned.url},
        "cloudflare": {"type": "cloudflare", "base_url": cloudflare, "keys": ["secret"]},
        **{api: {"base_url": module_sim.url, "apis": [api]} for api in (*STREAMING_APIS, "decisions")},
    }
    models = {api: {"provider": api, "price": PRICE} for api in (*STREAMING_APIS, "decisions")}
    models["clef"] = {"provider": "cloudflare", "id": "@cf/cloudflare/clef", "price": PRICE}
    models["claude"] = {"provider": "bedrock", "id": CLAUDE}
    for sample in SAMPLES:
        name, api = sample["id"], sample["api"]
        provider, model_id = NATIVE[sample["provider"]] if api == "native" else (name, "m")
        kind = {None: "", "vertex": "gemini"}.get(sample["provider"], sample["provider"])
        providers.setdefault(provider, {"type": kind, "base_url": canned.url, "apis": [api], "keys": ["secret"]})
        models[name] = {"provider": provider, "id": model_id}
    roles = {name: {"fixed": name} for name in models}
    roles |= {"chat": {"chain": ["chat"]}, "decision": {"chain": ["decisions", "clef"]}}
    roles["pictures"] = {"chain": ["claude", "chat"]}
    return start_module_gateway({"providers": providers, "models": models, "roles": roles, "defaults": {"retries": 0}})


@pytest.fixture(scope="module")
def played(gateway, canned):
    """Each failure, met by a caller of each API. All are played first, so that their traces are waited for once."""
    played = {}
    for sample in SAMPLES:
        canned.reply, canned.requests, replies = sample, 0, []
        for api in STREAMING_APIS:
            gateway.admin("/health/reset", "POST", {})
            replies.append(gateway.call(api, sample["id"], stream=sample["stream"]))
        played[sample["id"]] = replies, canned.requests
    return played


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["id"])
def test_a_real_failure_gets_its_class_from_one_request(gateway, played, sample):
    replies, requests = played[sample["id"]]
    outcomes = [[attempt["outcome"] for attempt in gateway.trace(reply)["attempts"]] for reply in replies]
    expected = "unsupported" if sample["id"] == "openai-400-max-tokens-unsupported" else sample["class"]
    assert (outcomes, requests) == ([[expected]] * 3, 3)


@pytest.mark.parametrize("target", STREAMING_APIS)
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_tokens_cost_the_same_whichever_api_the_caller_used(gateway, module_sim, target, streamed):
    module_sim.script(
        target, Answer(reasoning="Hm.", usage=Usage(1000, 200, cached=600, cache_write=100, reasoning=50))
    )
    for reply in [gateway.call(api, target, stream=streamed) for api in STREAMING_APIS]:
        [attempt] = gateway.trace(reply)["attempts"]
        assert (attempt["input_tokens"], attempt["cached_tokens"], attempt["basis"]) == (1000, 600, "reported")
        assert float(attempt["cost_usd"]) == pytest.approx((300 * 3 + 600 * 0.3 + 100 * 4 + 150 * 15 + 50 * 20) / 1e6)


def test_decisions_go_direct_and_fall_back_to_clef(gateway, module_sim):
    module_sim.script("decisions", Answer(), Error(503))
    direct, through_clef = gateway.call("decisions", "decision"), gateway.call("decisions", "decision")

    assert (direct.model, through_clef.model) == ("decisions", "clef")
    assert len(module_sim.seen("@cf/cloudflare/clef")) == 1
    for reply in (direct, through_clef):
        assert [(answer["type"], answer["name"]) for answer in reply.json["answers"]] == [("predicate", "greeting")]
        assert float(reply.headers["X-Gateway-Cost-Usd"]) > 0


@pytest.mark.parametrize("api", STREAMING_APIS)
def test_bedrock_is_skipped_for_an_image_url(gateway, canned, api):
    canned.requests, url = 0, f"{canned.url}/cat.png"
    part = {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "responses": {"type": "input_image", "image_url": url},
        "messages": {"type": "image", "source": {"type": "url", "url": url}},
    }[api]
    turns = {"input" if api == "responses" else "messages": [{"role": "user", "content": [part]}]}
    reply = gateway.call(api, "pictures", **turns)
    assert (reply.model, reply.headers["X-Gateway-Fallback"], canned.requests) == ("chat", "claude=capability", 0)
