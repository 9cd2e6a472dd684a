"""Models and requests that the translation tests share."""

import json
from itertools import permutations
from types import SimpleNamespace

from msgspec.structs import replace

import gateway.apis.translate
from gateway.apis.base import ReplyState
from gateway.apis.draft import Destination, Draft
from gateway.apis.rewriting import rewriter_for
from gateway.apis.scanner import Scanner, StreamScanner
from gateway.core.model import Model, Provider
from gateway.providers.profiles import profile_of
from tests.apis.bodies import body_of, sent

APIS = ("chat", "responses", "messages")
PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
DIRECTIONS = list(permutations(APIS, 2))
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = {
    "chat": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
    "responses": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
    "messages": [{"name": "weather", "input_schema": SCHEMA}],
}


def model(id="m", max_output=4096, type="", **fields):
    profile = replace(profile_of(type, id), **fields)
    provider = Provider("provider", type, APIS, {}, (), {}, {}, profile)
    return Model("name", provider, id, max_output=max_output, profile=profile)


def translate(source, target, data, model, *, fit=True):
    """What the gateway would send, as `request`; its notes, as `dropped`; and the way back for a reply."""
    body = body_of(source, data)
    api = gateway.apis.APIS[target]
    draft, way_back = gateway.apis.translate.translate(Draft(body), api, model)
    if fit:
        api.fit(draft, Destination(model=model, features=body.features, translated=True))
    state = ReplyState()
    rewriter = rewriter_for(body, api, model, state, way_back, draft.reply_rules)

    def scanned(scanner, rewrite):
        def scan_and_rewrite(said):
            scanner.feed(said, inspect=True)
            scanner.finish()
            return rewrite(said)

        return scan_and_rewrite

    return SimpleNamespace(
        request=sent(draft.body()),
        dropped=list(dict.fromkeys(draft.notes)),
        reply=scanned(Scanner(api, state), rewriter.reply),
        feed=scanned(StreamScanner(api, state), rewriter.feed),
        finish=rewriter.finish,
    )


def request(api, content="Hello", **fields):
    turns = {"input" if api == "responses" else "messages": [{"role": "user", "content": content}]}
    return {"model": "role", **turns, **({"max_tokens": 4000} if api == "messages" else {}), **fields}


def events(stream):
    return [json.loads(line[5:]) for line in stream.split(b"\n") if line.startswith(b"data: {")]


def chat_stream(*deltas, finish="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    return "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices).encode()
