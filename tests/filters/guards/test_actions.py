"""What each action does, through a real gateway, and where guards hold."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gateway.sim import Answer, Error, Raw, ToolCall
from tests.harness import ADMIN_KEY, eventually, free_port

CARD = "4111 1111 1111 1111"
CONVERSATIONS = ("chat", "responses", "messages", "gemini")
FUNCTIONS = "tests.filters.guards.functions"
TOOL = {"type": "function", "function": {"name": "pay", "parameters": {"type": "object"}}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
SETTINGS = """
admins:
  admin: {key: %(admin)s}
  theirs: {key: bank-admin-key-0123456789, tenant: bank}
providers:
  cloud:
    base_url: "%(sim)s"
    apis: &apis [chat, responses, messages, gemini, completions, embeddings, transcription, files]
  site: {base_url: "%(sim)s", apis: *apis, region: eu, trains_on_data: false}
  translated: {base_url: "%(sim)s", apis: [chat]}
  claude: {type: anthropic, base_url: "%(sim)s", keys: [k]}
guards:
  hide: {detect: [card, email], action: mask}
  stop: {detect: card}
  watch: {patterns: {ticket: 'T-\\d{4,6}'}, action: observe}
  steer: {detect: card, action: restrict, to: {regions: [eu], no_training: true}, on: [request, reply]}
  steer-live: {detect: iban, action: restrict, to: {regions: [eu]}}
  hide-reply: {detect: card, action: mask, on: [request, reply]}
  stop-reply:
    detect: card
    on: reply
  house: {webhook: "%(hook)s", headers: {X-Key: hook-key}, timeout: 1s}
  away: {webhook: "http://127.0.0.1:%(closed)d"}
  lenient: {webhook: "http://127.0.0.1:%(closed)d", on_error: allow}
  shouting: {python: "%(functions)s:shouting"}
  codename: {python: "%(functions)s:codename", action: mask}
  broken: {python: "%(functions)s:broken"}
  silent: {python: "%(functions)s:silent"}
  slow: {python: "%(functions)s:slow", timeout: 50ms}
roles:
  plain: {chain: [cloud/big, site/own]}
  chat: {chain: [cloud/big], guards: [hide]}
  tool: {chain: [cloud/tools]}
  heir: {inherits: chat}
  on-trial: {chain: [cloud/big], canary: {model: cloud/new, percent: 100}, guards: hide}
  claude: {chain: [claude/claude-sonnet-4-5], guards: [hide]}
  stop: {chain: [cloud/big], guards: [hide, stop]}
  watch: {chain: [cloud/big], guards: [watch]}
  steer: {chain: [cloud/big, site/own, cloud/last], guards: [steer], retries: 0}
  steer-live: {chain: [cloud/big, site/own], guards: [steer-live], hedge_after: 20ms}
  steer-cached: {inherits: steer, reply_cache: 1h}
  steer-rerun: {chain: [site/own], guards: [steer], contract: enforce, escalate: true}
  hide-rerun: {inherits: rerun, guards: [hide]}
  rerun: {chain: [site/own], contract: enforce, escalate: true}
  escalation: {chain: [cloud/strong, site/strong-own], guards: [codename]}
  hide-reply: {chain: [cloud/big], guards: [hide-reply]}
  hide-translated: {chain: [translated/big], guards: [hide-reply]}
  stop-reply: {chain: [cloud/big], guards: [stop-reply]}
  copies: {chain: [translated/big], guards: [hide]}
  house: {chain: [cloud/big], guards: [house, hide]}
tenants:
  shop: {agents: {app: {key: shop-key-0123456789abcdef, can_pin: true}}}
  cautious: {guards: [away]}
  bank:
    guards: [stop]
    agents: {app: {key: bank-key-0123456789abcdef, can_pin: true, guards: [watch]}}
"""
BANK = "bank-key-0123456789abcdef"


class Hook(BaseHTTPRequestHandler):
    """A webhook that objects to `rival`, and gives any answer that a text spells out."""

    def do_POST(self):
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(question | {"key": self.headers["X-Key"]})
        texts = question["texts"]
        answer = json.dumps({"findings": [{"text": at, "kind": "rival"} for at, t in enumerate(texts) if "rival" in t]})
        answer = next((text.removeprefix("answer ") for text in texts if text.startswith("answer ")), answer)
        if "dawdle" in texts:
            time.sleep(1.5)
            return
        self.send_response(500 if "fail" in texts else 200)
        self.end_headers()
        self.wfile.write(answer.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def settings(module_sim, hook):
    places = {"sim": module_sim.url, "hook": f"http://127.0.0.1:{hook.server_port}", "closed": free_port()}
    return SETTINGS % {"admin": ADMIN_KEY, "functions": FUNCTIONS, **places}


@pytest.fixture(scope="module")
def gateway(settings, start_module_gateway):
    gateway = start_module_gateway(settings)
    gateway.key = "shop-key-0123456789abcdef"
    return gateway


@pytest.fixture(autouse=True)
def sim(module_sim):
    for model in ("big", "own", "strong", "strong-own"):
        module_sim.script(model, Answer())
    return module_sim


def saying(api, *texts):
    """A history in which the user and the model say these in turn."""
    if api == "gemini":
        return {"contents": [{"role": ("user", "model")[at % 2], "parts": [{"text": t}]} for at, t in enumerate(texts)]}
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return {"input" if api == "responses" else "messages": turns}


def say(gateway, role, *texts, api="chat", **options):
    return gateway.call(api, role, **saying(api, *texts), **options)


def did(reply):
    return reply.headers["X-Gateway-Guard"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", CONVERSATIONS)
def test_a_block_names_the_guard_and_the_kind(gateway, sim, api, stream):
    before = len(sim.seen())
    reply = say(gateway, "stop", f"Pay with {CARD}.", api=api, stream=stream)
    assert (reply.status, reply.code, did(reply)) == (400, "guard_blocked", "stop=block")
    assert b"'stop' found card in the request" in reply.raw
    assert len(sim.seen()) == before
    trace = gateway.trace(reply)
    assert trace["role"] == "stop"
    assert trace["guards"] == [{"guard": "stop", "action": "block", "on": "request", "kinds": ["card"]}]


@pytest.mark.parametrize("stream", [False, True])
def test_a_mask_is_the_same_on_every_turn(gateway, sim, stream):
    first = f"Ann is ann@example.com, é {CARD} \ud83d"
    reply = say(gateway, "chat", first, stream=stream)
    assert (did(reply), reply.headers["X-Gateway-Adjusted"]) == ("hide=mask", "masked")
    say(gateway, "chat", first, "Noted.", f"And {CARD}")
    earlier, later = (seen.body["messages"] for seen in sim.seen()[-2:])
    assert earlier[0] == later[0] == {"role": "user", "content": "Ann is [email], é [card] \ud83d"}
    assert later[2]["content"] == "And [card]"


def test_a_clean_call_is_sent_as_it_came(gateway, sim):
    reply = say(gateway, "chat", "Order 4111 1111 1111 1112")
    assert (reply.status, did(reply)) == (200, None)
    assert sim.seen()[-1].body["messages"][0]["content"] == "Order 4111 1111 1111 1112"


def test_observe_only_records(gateway, sim):
    assert did(say(gateway, "watch", "See T-12345")) == "watch=observe"
    assert sim.seen()[-1].body["messages"][0]["content"] == "See T-12345"
    labels = {"tenant": "shop", "role": "watch", "guard": "watch", "action": "observe", "on": "request"}
    eventually(lambda: gateway.metrics().total("gateway_guard_actions_total", **labels) == 1)


def test_changed_reasoning_is_left_out_and_the_rest_keeps_its_signature(gateway, sim):
    def answer(thought):
        return [{"type": "thinking", "thinking": thought, "signature": "c2ln"}, {"type": "text", "text": "Yes."}]

    say(gateway, "claude", "One", answer("Plain"), "Two", answer("Try bob@example.com"), "Three", api="messages")
    sent = next(seen for seen in sim.seen("claude-sonnet-4-5")).body["messages"]
    assert (sent[1]["content"], sent[3]["content"]) == (answer("Plain"), answer("")[1:])


@pytest.mark.parametrize(
    ("role", "options", "model"),
    [
        ("chat", {"tools": [TOOL]}, "tools"),
        ("chat", {"headers": {"X-Gateway-Pin": "site/own"}}, "own"),
        ("heir", {}, "big"),
        ("on-trial", {}, "new"),
        ("plain", {"guardrails": ["hide"]}, "big"),
        ("plain", {"metadata": {"guardrails": {"hide": True}}}, "big"),
    ],
)
def test_a_guard_holds_whichever_model_serves(gateway, sim, role, options, model):
    assert say(gateway, role, CARD, **options).status == 200
    seen = sim.seen()[-1]
    assert (seen.model, seen.body["messages"][0]["content"]) == (model, "[card]")
    assert b"guardrails" not in seen.raw


def test_a_call_that_asks_for_an_unknown_guard_is_refused(gateway):
    reply = say(gateway, "plain", "Hi", guardrails=["hide", "pii"])
    assert (reply.status, reply.code, "'pii'" in reply.error["message"]) == (400, "unknown_guard", True)


def test_the_guards_of_a_tenant_and_an_agent_add_up_even_on_a_bare_pin(gateway):
    assert did(say(gateway, "chat", "T-1234 ann@example.com", key=BANK)) == "watch=observe, hide=mask"
    assert say(gateway, None, CARD, key=BANK, model="site/own").code == "guard_blocked"


@pytest.mark.parametrize(
    "policy",
    [
        {"agents": {"app": {"can_pin": True, "guards": ["watch"]}}},
        {"guards": ["stop"], "agents": {"app": {"can_pin": True}}},
        {"guards": ["stop"], "agents": {"app": {"can_pin": True, "roles": {"*": {"guards": ["watch"]}}}}},
    ],
)
def test_a_tenants_admin_cannot_lift_one(gateway, policy):
    change = {"tenant": "bank", "policy": policy, "reason": "test"}
    reply = gateway.admin("/versions/import", "POST", change, key="bank-admin-key-0123456789")
    assert (reply.status, "guard" in reply.error["message"]) == (403, True)


def test_an_eval_has_the_guards_of_its_role(gateway, sim):
    run = gateway.admin("/evals", "POST", {"model": "cloud/judged", "tenant": "shop", "role": "chat"}).json
    eventually(lambda: gateway.admin(f"/evals/{run['id']}").json["status"] != "running", 60)
    sent = b"".join(seen.raw for seen in sim.seen("judged"))
    assert (b"with the address [email]" in sent, b"buyer@example.com" in sent) == (True, False)


def test_a_probe_has_those_of_its_tenant(gateway, sim):
    gateway.admin("/probes", "POST", {"model": "cloud/probed", "tenant": "cautious"})
    eventually(lambda: gateway.metrics().total("gateway_guard_actions_total", tenant="cautious"))
    assert not sim.seen("probed")


def test_the_content_of_a_file_is_not_seen(gateway):
    part = f'Content-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\n{CARD}'
    purpose = 'Content-Disposition: form-data; name="purpose"\r\n\r\nuser_data'
    body = f"--b\r\n{purpose}\r\n--b\r\n{part}\r\n--b--\r\n".encode()
    reply = gateway.request("POST", "/v1/files", body, {"Content-Type": "multipart/form-data; boundary=b"}, BANK)
    assert (reply.status, did(reply)) == (200, None)
    body = body.replace(b"user_data", CARD.encode())  # but the form's other fields are
    reply = gateway.request("POST", "/v1/files", body, {"Content-Type": "multipart/form-data; boundary=b"}, BANK)
    assert reply.code == "guard_blocked"


# Restricting.


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", CONVERSATIONS)
def test_restrict_steers_only_the_sensitive_call(gateway, api, stream):
    reply = say(gateway, "steer", CARD, api=api, stream=stream)
    assert (reply.model, did(reply)) == ("site/own", "steer=restrict")
    assert say(gateway, "steer", "Hello", api=api, stream=stream).model == "cloud/big"


def test_restrict_holds_on_a_fallback_a_pin_and_a_hedge(gateway, sim):
    before = len(sim.seen())
    sim.script("own", Error(500), Answer(delay=0.1))
    assert say(gateway, "steer", CARD).status >= 500
    assert say(gateway, "steer", CARD, headers={"X-Gateway-Pin": "cloud/big"}).status == 400
    assert say(gateway, "steer-live", "DE89 3704 0044 0532 0130 00", stream=True).model == "site/own"
    assert {seen.model for seen in sim.seen()[before:]} == {"own"}


def test_restrict_holds_on_an_escalation(gateway, sim):
    sim.script("own", Answer("Not JSON"))
    assert say(gateway, "steer-rerun", CARD, response_format=FORMAT).model == "site/strong-own"


def test_the_escalation_roles_own_guards_check_the_rerun(gateway, sim):
    sim.script("own", Answer("Not JSON"))
    reply = say(gateway, "rerun", "About Osprey", response_format=FORMAT)
    sent = [(seen.model, seen.body["messages"][0]["content"]) for seen in sim.seen()[-2:]]
    assert (sent, did(reply)) == ([("own", "About Osprey"), ("strong", "About [codename]")], "codename=mask")


def test_they_do_not_undo_the_disguise_that_an_earlier_guard_gave(gateway, sim):
    sim.script("own", Answer("Not JSON"))
    names = {"X-Gateway-User": "ann@example.com", "X-Gateway-Tags": "Osprey"}
    reply = say(gateway, "hide-rerun", "Hello", response_format=FORMAT, headers=names)
    first, rerun = gateway.trace(reply)["attempts"]
    assert (rerun["user"], rerun["tags"][0].split()[0]) == (first["user"], "(masked)")


@pytest.mark.parametrize("role", ["steer", "plain"])
def test_a_named_conversation_stays_restricted_on_any_role(gateway, role):
    named = {"X-Gateway-Conversation": f"talk-{role}"}
    say(gateway, "steer", CARD, headers=named)
    later = say(gateway, role, "A summary", headers=named)
    assert (later.model, did(later)) == ("site/own", "steer=restrict")
    assert say(gateway, role, "A summary", headers={"X-Gateway-Conversation": "another"}).model == "cloud/big"


def test_an_unnamed_one_is_known_by_its_opening(gateway):
    say(gateway, "steer", "Good day", "Yes?", CARD)
    assert did(say(gateway, "steer", "Good day", "Yes?", "(shortened)")) == "steer=restrict"
    assert did(say(gateway, "steer", "Good day")) is None


@pytest.mark.parametrize("stream", [False, True])
def test_a_stored_response_carries_it(gateway, sim, stream):
    first = gateway.call("responses", "steer-live", input="To DE89370400440532013000", stream=stream)
    response = first.events[-1]["response"] if stream else first.json
    second = gateway.call("responses", "plain", input="Go on", previous_response_id=response["id"])
    assert (second.model, did(second)) == ("site/own", "steer-live=restrict")
    items = [{"type": "item_reference", "id": second.json["output"][0]["id"]}, {"role": "user", "content": "More"}]
    assert did(gateway.call("responses", "plain", input=items)) == "steer-live=restrict"


def test_a_reply_can_restrict_what_follows(gateway, sim):
    named = {"X-Gateway-Conversation": "told"}
    sim.script("big", Answer(f"It is {CARD}."))
    assert did(say(gateway, "steer", "Which card?", headers=named)) == "steer=restrict;reply"
    assert say(gateway, "steer", "Thanks", headers=named).model == "site/own"


def test_and_is_then_not_cached(gateway, sim):
    sim.script("big", Answer(f"It is {CARD}."))
    for name in ("cached-1", "cached-2"):
        named = {"X-Gateway-Conversation": name}
        say(gateway, "steer-cached", "Which card?", headers=named)
        assert say(gateway, "steer-cached", name, headers=named).model == "site/own"


def test_it_outlasts_a_crash_and_full_tables(settings, start_gateway):
    gateway = start_gateway(f"{settings}store: {{sizes: {{provider_ids: 2, conversations: 1KiB}}}}")
    gateway.key = "shop-key-0123456789abcdef"
    named = {"X-Gateway-Conversation": "first"}

    def models():
        later = [say(gateway, "plain", "Go on", headers=named), say(gateway, "plain", "Good day", "Yes?", "Go on")]
        return {reply.model for reply in later}

    assert models() == {"cloud/big"}
    say(gateway, "steer", CARD, headers=named)
    say(gateway, "steer", "Good day", "Yes?", CARD)
    gateway.kill()
    gateway.start()
    assert models() == {"site/own"}
    for other in range(30):
        say(gateway, "steer", CARD, headers={"X-Gateway-Conversation": f"other-{other}"})
    assert models() == {"site/own"}


def test_nodes_share_it_and_fail_closed_without_the_database(settings, start_gateway, postgres_url, postgres_outage):
    nodes = [start_gateway(f"{settings}store: {{postgres: '{postgres_url}'}}") for _ in range(2)]
    options = {"key": "shop-key-0123456789abcdef", "headers": {"X-Gateway-Conversation": "shared"}}
    assert say(nodes[1], "plain", "Hello", **options).model == "cloud/big"
    say(nodes[0], "steer", CARD, **options)
    assert say(nodes[1], "plain", "Go on", **options).model == "site/own"
    postgres_outage.begin()
    assert say(nodes[1], "plain", "Go on", **options).model == "site/own"
    options["headers"] = {"X-Gateway-Conversation": "unknown"}
    assert say(nodes[1], "steer", "Go on", **options).model == "site/own"
    assert say(nodes[1], "plain", "Go on", **options).model == "site/own"
    assert say(nodes[1], "steer", CARD, **options).code == "guard_unavailable"
    postgres_outage.end()


@pytest.mark.parametrize("tokens", [[19, 7], [[19, 7], [42]]])
@pytest.mark.parametrize(("path", "field"), [("/v1/embeddings", "input"), ("/v1/completions", "prompt")])
def test_token_numbers_do_not_get_past_a_guard(gateway, sim, path, field, tokens):
    def send(role):
        return gateway.request("POST", path, {"model": role, field: tokens}, key=gateway.key)

    seen = len(sim.seen())
    assert (send("chat").code, send("stop").code, len(sim.seen())) == ("guard_blocked", "guard_blocked", seen)
    assert send("steer").code == "no_eligible_model"  # the tokens are the first model's, which may not see them
    assert did(send("watch")) == "watch=unavailable"


def test_the_copy_of_a_stored_item_is_guarded(gateway, sim):
    sim.script("big", Answer(f"It is {CARD}."))
    item = gateway.call("responses", "copies").json["output"][0]
    turns = [{"role": "user", "content": "Hello"}, {"type": "item_reference", "id": item["id"]}]
    turns.append({"role": "user", "content": "Again"})
    assert did(gateway.call("responses", "copies", input=turns)) == "hide=mask"
    assert (b"It is [card]." in sim.seen()[-1].raw, b"4111" in sim.seen()[-1].raw) == (True, False)
    assert gateway.call("responses", "copies", input=turns, guardrails=["stop"]).code == "guard_blocked"


# Replies.


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("role", ["hide-reply", "hide-translated"])
@pytest.mark.parametrize("api", CONVERSATIONS)
def test_a_reply_is_masked_across_its_events(gateway, sim, api, role, stream):
    call = ToolCall("pay", {"card": CARD, "number": 4111111111111111})
    sim.script("big", Answer(f"Use {CARD} now", tools=[call], reasoning=f"Think of {CARD}", events=7))
    reply = gateway.call(api, role, stream=stream)
    assert (reply.status, reply.aborted, did(reply)) == (200, False, "hide-reply=mask;reply")
    assert not re.search(rb"\b4111", reply.raw)  # a random id may have these digits inside it
    assert "Use [card] now" in reply.text
    assert json.loads(reply.arguments) == {"card": "[card]", "number": "[card]"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", CONVERSATIONS)
def test_a_blocked_reply_is_withheld_whole(gateway, sim, api, stream):
    sim.script("big", Answer(f"Before a call: {CARD}", tools=[ToolCall("pay", {})], pace=0.001), Answer("Fine"))
    reply = say(gateway, "stop-reply", CARD, api=api, stream=stream)
    assert (reply.status, reply.code, did(reply)) == (400, "guard_blocked", "stop-reply=block;reply")
    assert b"Before" not in reply.raw
    assert say(gateway, "stop-reply", CARD, api=api, stream=stream).text == "Fine"


@pytest.mark.parametrize("tokens", [1, 50_000])
def test_a_masked_reply_loses_its_log_probabilities(gateway, sim, tokens):
    logprobs = {"content": [{"token": "4111", "logprob": -0.1}] * tokens}
    choice = {"message": {"content": f"Use {CARD} \ud83d"}, "logprobs": logprobs, "finish_reason": "stop"}
    sim.script("big", Raw(json.dumps({"choices": [choice]})))
    reply = gateway.call("chat", "hide-reply")
    assert (reply.text, reply.json["choices"][0]["logprobs"]) == ("Use [card] \ud83d", None)


def test_a_streamed_completion_is_masked(gateway, sim):
    sim.script("big", Answer(f"Use {CARD} now"))
    reply = gateway.request("POST", "/v1/completions", {"model": "hide-reply", "prompt": "a", "stream": True}, key=BANK)
    assert (b"Use [card] now" in reply.raw, reply.raw.endswith(b"data: [DONE]\n\n")) == (True, True)


# Webhooks and functions.


def test_a_webhook_is_asked_once_a_tenant_about_each_turn_and_after_masks(gateway, hook):
    say(gateway, "house", "One ann@example.com")
    say(gateway, "house", "One ann@example.com", "Two", "Three")
    say(gateway, "house", "One ann@example.com", "Two", "Three")
    say(gateway, "house", "Three", key=BANK)
    assert hook.asked[-3:] == [
        {"guard": "house", "on": "request", "tenant": tenant, "texts": texts, "key": "hook-key"}
        for tenant, texts in (("shop", ["One [email]"]), ("shop", ["Two", "Three"]), ("bank", ["Three"]))
    ]
    assert "'house' found rival" in say(gateway, "house", "Ask our rival").error["message"]


@pytest.mark.parametrize(
    "text",
    ["fail", "dawdle", "answer {}", "answer ok", 'answer {"findings": [{"text": 9}]}'],
)
def test_a_webhook_without_a_verdict_fails_closed(gateway, text):
    reply = say(gateway, "house", text)
    assert (reply.status, reply.code, did(reply)) == (503, "guard_unavailable", "house=unavailable")


@pytest.mark.parametrize("guard", ["away", "broken", "silent", "slow"])
def test_so_does_any_other_guard_and_quotes_nothing(gateway, guard):
    reply = say(gateway, "plain", "Something private", guardrails=[guard])
    assert (reply.status, reply.code) == (503, "guard_unavailable")
    eventually(lambda: any(line["guard"] == guard for line in gateway.logs("guard_unavailable")))
    assert "Something private" not in gateway.output() + reply.raw.decode()


def test_unless_it_allows_errors(gateway):
    reply = say(gateway, "plain", "Hi", guardrails=["lenient"])
    assert (reply.status, did(reply)) == (200, "lenient=unavailable")


def test_a_function_is_called(gateway):
    assert say(gateway, "plain", "Now!!", guardrails=["shouting"]).error["kinds"] == ["shouting"]
    assert say(gateway, "plain", "Now", guardrails=["shouting"]).status == 200


def test_a_guard_that_has_left_the_file_fails_the_calls_of_a_policy_that_names_it(sim, start_gateway):
    settings = {"providers": {"p": {"base_url": sim.url}}, "roles": {"chat": {"chain": ["p/m"]}}}
    gateway = start_gateway(settings | {"guards": {"old": {"detect": "card"}}})
    change = {"role": "extra", "settings": {"chain": ["p/m"], "guards": ["old"]}, "reason": "test"}
    assert gateway.admin("/versions/role", "POST", change).status < 300
    gateway.restart(settings)
    assert (gateway.call("chat", "extra").code, gateway.call().status) == ("guard_unavailable", 200)
