"""Real coding agents finish a task with their own tools, against providers as strict as the real ones."""

import secrets
from dataclasses import dataclass
from itertools import permutations

import pytest

from gateway.sim import Answer, Error, prompts
from tests.agents.programs import AGENTS, KEY

TASK = "Copy the word in word.txt to copy.txt."
ANSWER = "The word has been copied."


@dataclass(frozen=True)
class Model:
    """A hosted model. Its provider's `type` is also the simulator's name for that provider's strictness."""

    type: str
    id: str
    api: str

    def __str__(self):
        return self.id


ONE_OF_EACH_API = [
    Model("mistral", "mistral-large-latest", "chat"),
    Model("openai", "gpt-5.5", "responses"),
    Model("anthropic", "claude-sonnet-4-6", "messages"),
]
GEMINI = Model("gemini", "gemini-3.1-pro-preview", "chat")
DEEPSEEK = Model("deepseek", "deepseek-v4-pro", "chat")
HAIKU = Model("anthropic", "claude-haiku-4-5", "messages")
MODELS = [*ONE_OF_EACH_API, GEMINI, DEEPSEEK, HAIKU, Model("openai", "gpt-4.1", "chat")]

_, GPT, SONNET = ONE_OF_EACH_API
# The last three want their own reasoning in a tool turn that another model began.
OUTAGES = [*permutations(ONE_OF_EACH_API, 2), (SONNET, GEMINI), (GPT, DEEPSEEK), (GPT, HAIKU)]


class Task:
    """A task in three steps: read a file with the shell, write another, and answer."""

    def __init__(self, agent, directory):
        self.agent = agent
        self.word = secrets.token_hex(8)  # Only the first tool's result can tell it to the model.
        self.home = directory / "home"
        self.project = directory / "project"
        self.copy = self.project / "copy.txt"
        self.home.mkdir()
        self.project.mkdir()
        (self.project / "word.txt").write_text(self.word)

    def next_step(self, seen):
        """What a model that can do the task says to this request."""
        prompt = prompts.read(seen)
        if not prompt.tools:
            return Answer("A title")
        if not prompt.result_ids:
            return Answer("I will read it first.", tools=[self.agent.shell("cat word.txt")])
        if self.word.encode() not in seen.raw:
            return Answer("The word never reached me.")
        if len(prompt.result_ids) == 1:
            return Answer(tools=[self.agent.write(self.copy, self.word)])
        return Answer(ANSWER)

    def first_step_only(self, seen):
        """What a model says that goes down after its first tool call."""
        return Error(503) if prompts.read(seen).result_ids else self.next_step(seen)

    def finish(self, gateway):
        printed = self.agent.run(TASK, gateway, self.home, self.project)
        assert printed.strip().endswith(ANSWER)
        assert self.copy.read_text() == self.word


@pytest.fixture(params=AGENTS)
def task(request, tmp_path):
    return Task(AGENTS[request.param], tmp_path)


@pytest.fixture
def serve(sim, start_gateway):
    """`serve(*models)` starts a gateway whose role `coding` is this chain."""

    def start(*models):
        for model in models:
            sim.strict(model.id, model.type)
        providers = {
            model.type: {"type": model.type, "base_url": sim.url, "apis": [model.api], "keys": ["provider-key"]}
            for model in models
        }
        return start_gateway(
            {
                "providers": providers,
                "roles": {"coding": {"chain": [f"{model.type}/{model.id}" for model in models]}},
                "tenants": {"acme": {"agents": {"agent": {"key": KEY}}}},
                "defaults": {"retries": 0},
            }
        )

    return start


def steps(sim):
    """The requests of the task itself. An agent's side calls, such as for a title, offer no tools."""
    return [seen for seen in sim.seen() if seen.body.get("tools")]


def outcomes(requests):
    return [(seen.model, seen.api, seen.status) for seen in requests]


def rejected(sim):
    return [seen for seen in sim.seen() if seen.status in range(400, 500)]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_an_agent_finishes_a_task(sim, serve, task, model):
    sim.script(model.id, task.next_step)

    task.finish(serve(model))

    assert outcomes(rejected(sim)) == []
    assert outcomes(steps(sim)) == [(model.id, model.api, 200)] * 3


@pytest.mark.parametrize(("first", "second"), OUTAGES, ids=str)
def test_another_api_takes_over_in_mid_task(sim, serve, task, first, second):
    sim.script(first.id, task.first_step_only)
    sim.script(second.id, task.next_step)

    task.finish(serve(first, second))

    assert outcomes(rejected(sim)) == []
    assert outcomes(steps(sim)) == [
        (first.id, first.api, 200),
        (first.id, first.api, 503),
        (second.id, second.api, 200),
        (second.id, second.api, 200),
    ]
