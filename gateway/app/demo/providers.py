"""How the demo's simulated models behave, and when they fail."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from random import Random
from time import monotonic
from typing import NamedTuple

from gateway.control.suites import Task, built_in
from gateway.sim import CUT, OPENER_THEN_ERROR, Answer, Error, Seen, Simulator, Step, ToolCall, Usage
from gateway.sim.answers import example, tokens

OWN_PROMPT = "Some of the day's work. "  # what the demo's callers say, over and over
FAILING = "alpha-large"
WEAKEST = "onprem-8b"
OUTAGE_EVERY = 90  # seconds
OUTAGE_FROM = 3  # seconds into each round
OUTAGE_UNTIL = 13

_RATE_LIMIT = Error(429, headers={"Retry-After": "1"})
_PROSE = Answer("Sure! Here is the data that you asked for.", delay=0.15)  # where JSON was wanted


class Behaviour(NamedTuple):
    """How fast a simulated model is, and how it fails from time to time."""

    seconds: float  # until the first content, typically
    faults: tuple[Step, ...] = ()  # met in turn
    fault_every: int = 1  # calls


MODELS = {
    "alpha-large": Behaviour(0.45),
    "alpha-small": Behaviour(0.18, faults=(_RATE_LIMIT, Error(500), Error(503)), fault_every=25),
    "alpha-embed": Behaviour(0.04),
    "beta-large": Behaviour(0.6, faults=(OPENER_THEN_ERROR, CUT, Error(500)), fault_every=30),
    "beta-next": Behaviour(0.35),
    "beta-preview": Behaviour(0.15, faults=(_PROSE,)),  # the canary that gets itself withdrawn
    "onprem-8b": Behaviour(0.25),
}


class Providers:
    """Scripts the simulator with the demo's models."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._random = Random(0)
        self._began = 0.0

    def begin(self) -> None:
        """Gives each model its script, and starts the clock of the outages."""
        self._began = monotonic()
        for model, behaviour in MODELS.items():
            steps: list[Step] = []
            if model == FAILING:
                # The very first call falls back, so there is a trace worth reading from the start.
                steps += [Error(503, delay=0.05)] * 2
            steps.append(partial(self._step, behaviour, count(1)))
            self._simulator.script(model, *steps)

    def _step(self, behaviour: Behaviour, calls: Iterator[int], seen: Seen) -> Step:
        if seen.key.endswith("revoked"):
            return Error(401, delay=0.03)
        if seen.model == FAILING and self._in_outage():
            return Error(503, delay=self._random.uniform(0.1, 0.3))
        delay = behaviour.seconds * self._random.lognormvariate(0, 0.3)
        task = _eval_task(seen)
        if task is not None:
            return _work_on(task, seen, delay)
        if OWN_PROMPT.encode() not in seen.raw:  # a visitor meets the outage, and no other fault
            return Answer(delay=delay, pace=0.03)
        faults_due, calls_since = divmod(next(calls), behaviour.fault_every)
        if behaviour.faults and calls_since == 0:
            return behaviour.faults[(faults_due - 1) % len(behaviour.faults)]
        return Answer(delay=delay, pace=0.03, usage=self._usage(seen))

    def _in_outage(self) -> bool:
        return OUTAGE_FROM <= (monotonic() - self._began) % OUTAGE_EVERY < OUTAGE_UNTIL

    def _usage(self, seen: Seen) -> Usage:
        size = tokens(seen.raw)
        if seen.api == "embeddings":
            return Usage(input=size, output=0)
        output = self._random.randint(40, 400)
        cached = size // 2 if self._random.random() < 0.3 else 0
        return Usage(input=size, output=output, cached=cached, reasoning=output // 4)


def _eval_task(seen: Seen) -> Task | None:
    """The task of the built-in suite that a request is working on, if any."""
    said = [message.get("content") for message in seen.body.get("messages") or () if isinstance(message, dict)]
    return next((task for task in built_in().tasks.values() if task.prompt in said), None)


def _work_on(task: Task, seen: Seen, delay: float) -> Answer:
    """Calls the expected tools one at a time. The small model stops after the first."""
    steps = task.expected()
    if seen.model == WEAKEST:
        steps = steps[:1]
    results = [message for message in seen.body["messages"] if message["role"] == "tool"]
    left = steps[len(results) :]
    if not left:
        return Answer("That is all.", delay=delay)
    schema = built_in().tools[left[0].tool].parameters
    return Answer(tools=[ToolCall(left[0].tool, example(schema, schema) | left[0].arguments)], delay=delay)
