"""Models and requests that the translation tests share."""

import json
from itertools import permutations

from gateway.core.model import Model, Provider
from gateway.core.profile import ModelProfile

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


def model(id="m", max_output=4096, **fields):
    return Model(
        "name", Provider("provider", "", APIS, {}, (), {}, {}, ModelProfile()), id, max_output=max_output, **fields
    )


def request(api, content="Hello", **fields):
    turns = {"input" if api == "responses" else "messages": [{"role": "user", "content": content}]}
    return {"model": "role", **turns, **({"max_tokens": 8000} if api == "messages" else {}), **fields}


def events(stream):
    return [json.loads(line[5:]) for line in stream.split(b"\n") if line.startswith(b"data: {")]


def chat_stream(*deltas, finish="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    return "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices).encode()
