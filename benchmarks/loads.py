"""The loads of chat, Responses, Messages and embeddings, and the requests that they send."""

import base64
import json
import pydoc
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from benchmarks.histories import ROUNDS, STAMP, growing, never_seen
from gateway.sim import Answer, ToolCall

WORDS = ["the", "agent", "reads", "a", "file,", "runs", '"tests"', "and", "reports", "{what}", "it", "found\n", "café"]


def prose(length, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=length // 3))[:length]


def source_code(length, seed=0):
    return Path(pydoc.__file__).read_text(encoding="utf-8")[seed * 2003 % 90_000 :][:length]


def small(api):
    question = "What is the capital of France?"
    if api == "embeddings":
        return {"input": question, "dimensions": 1536}
    if api == "responses":
        return {"input": question, "max_output_tokens": 4096}
    return {"messages": [{"role": "user", "content": question}], "max_tokens": 4096}


def agent(api, text=prose, turns=ROUNDS):
    """About 230 KB: 120 messages, two thirds of them tool calls and their results, and 20 tools."""
    history = []
    for turn in range(turns):
        call_id = f"call_{STAMP}{turn:014}"
        name = f"tool_{turn % 20}"
        arguments = {"field_0": f"src/module_{turn}.py"}
        function = {"name": name, "arguments": json.dumps(arguments)}
        result = STAMP + text(4300, turn)
        history.append({"role": "user", "content": STAMP + prose(390, turn)})
        history += {
            "chat": [
                {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
                {"role": "tool", "tool_call_id": call_id, "content": result},
            ],
            "responses": [
                {"type": "function_call", "call_id": call_id, **function},
                {"type": "function_call_output", "call_id": call_id, "output": result},
            ],
            "messages": [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}],
                },
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
            ],
        }[api]
    return {**with_tools(api, 20), "input" if api == "responses" else "messages": history}


def agent_unchecked(api, turns):
    """The same bytes, with the tools under a name that gives the gateway nothing to check a reply against."""
    return {name.replace("tools", "slots"): value for name, value in agent(api, turns=turns).items()}


def with_tools(api, count=1):
    fields = {f"field_{i}": {"type": "string", "description": prose(60, i)} for i in range(5)}
    schema = {"type": "object", "properties": fields, "required": ["field_0"]}
    tools = []
    for index in range(count):
        named = {"name": f"tool_{index}", "description": prose(300, index)}
        shapes = {
            "chat": {"type": "function", "function": {**named, "parameters": schema}},
            "responses": {"type": "function", **named, "parameters": schema},
            "messages": {**named, "input_schema": schema},
        }
        tools.append(shapes[api])
    return {**small(api), "tools": tools}


def document(api):
    return {**small(api), "messages": [{"role": "user", "content": prose(200_000)}]}


def image(api, size=5_000_000):
    url = "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(size * 3 // 4)).decode()
    content = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}]
    return {**small(api), "messages": [{"role": "user", "content": content}]}


SHORT = Answer("The capital of France is Paris.")
BURST = Answer(prose(2500), events=500)
PACED = Answer(prose(500), events=100, pace=0.005)
TOOL_CALL = Answer(tools=[ToolCall("tool_0", {"field_0": "src/module_0.py"})])
TOOL_BURST = Answer(tools=[ToolCall("tool_0", {"field_0": prose(2500)})], events=500)


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What every kind of load says: how it is sent, and how the gateway is set up for it."""

    callers: int = 32  # at once, while CPU and throughput are measured
    quiet_callers: int = 1  # at once, while latency is measured
    history: Callable | None = None  # from `histories`, for a request that takes a number of `turns`
    unique: bool = False  # each request has a number of its own in place of STAMP
    keyed: bool = False  # each request has an Idempotency-Key of its own
    gzipped: bool = False  # the request
    preset: str = ""  # the provider's `type`
    price: dict[str, float] = field(default_factory=lambda: {"input": 0.1, "output": 0.3})
    settings: dict = field(default_factory=dict)  # sections of the gateway's, in place of the usual ones
    cached: bool = False  # no call is to reach the provider
    tls: bool = False  # to the provider
    fails_one_in: int = 0  # of the first model's calls
    tenants: int = 1  # of ten agents each
    people: int = 0  # who call with sign-in tokens, in place of the agents' keys
    cluster: bool = False
    workers: int = 1

    @property
    def is_ours_alone(self):
        """Whether it measures settings that the other targets have no close match for."""
        has_features = self.settings or self.keyed or self.people or self.fails_one_in or self.preset == "bedrock"
        return bool(has_features or self.tenants > 1 or self.cluster)


@dataclass(frozen=True)
class Load(Conditions):
    """A request, and the answer from which the simulator makes its provider's reply."""

    about: str
    api: str = "chat"
    body: Callable[[str], dict] = small
    answer: Answer = SHORT
    translated_to: str | None = None

    @property
    def stream(self):
        return self.answer.events is not None

    @property
    def upstream(self):
        return self.translated_to or self.api

    @property
    def is_ours_alone(self):
        return self.body is agent_unchecked or super().is_ours_alone


AGENT = {"body": agent, "history": growing, "callers": 8}

CORE = {
    "small": Load("a small call"),
    "agent": Load("growing histories, of 230 KB and 120 messages on average, and 20 tools", **AGENT),
    "burst": Load("500 events at once", answer=BURST, callers=8),
    "paced": Load("100 events, 5 ms apart", answer=PACED, quiet_callers=4),
}

_CONVERSATIONAL = ("chat", "responses", "messages")
_SHAPES = {"small": {}, "agent": AGENT, "burst": {"answer": BURST, "callers": 8}}

WIDE = {
    **{
        f"{api}-{name}": Load(CORE[name].about, api, **shape)
        for api in _CONVERSATIONAL[1:]
        for name, shape in _SHAPES.items()
    },
    "one-caller": Load("a small call, one at a time", callers=1),
    "openai-agent": Load("the agent call, to `type: openai`", preset="openai", **AGENT),
    "anthropic-agent": Load("the agent call, to `type: anthropic`", "messages", preset="anthropic", **AGENT),
    "code-agent": Load("the agent call, reading source code", **AGENT | {"body": partial(agent, text=source_code)}),
    "document": Load("one message of 200 KB", body=document, callers=8),
    "checked": Load("the agent call, with its reply's tool call checked", answer=TOOL_CALL, **AGENT),
    "unchecked": Load("the same with nothing to check against", answer=TOOL_CALL, **AGENT | {"body": agent_unchecked}),
    "embeddings": Load("one vector of 1,536", "embeddings"),
    "image": Load("a 5 MB image", body=image, callers=2),
    "tool-burst": Load("a tool call in 500 events", body=with_tools, answer=TOOL_BURST, callers=8),
    "tls": Load("a small call, with TLS to the provider", tls=True),
    "fallback": Load("small calls; the first model fails one in four", fails_one_in=4, callers=8),
    "tenants": Load("small calls from 10,000 agents of 1,000 tenants", tenants=1000),
    "cluster": Load("small calls on Redis and PostgreSQL, whose own CPU is not counted", cluster=True),
    "workers": Load("the same with two workers", cluster=True, workers=2),
}

TRANSLATED = {
    f"{api}-to-{upstream}-{name}": Load(CORE[name].about, api, translated_to=upstream, **shape)
    for api in _CONVERSATIONAL
    for upstream in _CONVERSATIONAL
    for name, shape in _SHAPES.items()
    if api != upstream
} | {
    f"{api}-to-bedrock-{name}": Load(CORE[name].about, api, translated_to="messages", preset="bedrock", **shape)
    for api in ("chat", "messages")
    for name, shape in _SHAPES.items()
}

NEVER_SEEN = {
    f"{name}-never-seen": replace(load, about=f"as {name}, but each history of 230 KB is new", history=never_seen)
    for name, load in (CORE | WIDE | TRANSLATED).items()
    if name in ("agent", "openai-agent", "anthropic-agent", "chat-to-messages-agent")
}
