from collections import deque
from copy import deepcopy
from random import Random

import pytest

from gateway.routing.auto import WINDOW, ModelScore, ModelScores, explores, order, wilson

RATES = {"poor": 0.3, "fair": 0.6, "good": 0.9}


class Simulation:
    def __init__(self, seed, explore=20):
        self.random, self.explore = Random(seed).random, explore
        self.scores = ModelScores({model: ModelScore() for model in RATES})
        self.windows = {model: deque(maxlen=WINDOW) for model in RATES}
        self.reasons = []

    def run(self, rates, conversations, may_explore=True):
        chosen, scores = [], self.scores
        for _ in range(conversations):
            [model, *_], reason = order(list(rates), scores, "quality", self.explore, may_explore)
            scores.decisions += 1
            scores.explorations += explores(reason)
            assert scores.explorations * 100 <= scores.decisions * self.explore
            window, runs = self.windows[model], scores.records[model].runs
            window.append(self.random() < rates[model])
            scores.records[model] = ModelScore(runs + 1, scores.decisions, len(window), sum(window))
            chosen.append(model)
            self.reasons.append(reason)
        return chosen


@pytest.mark.parametrize("seed", range(20))
def test_the_best_model_gets_the_work_until_it_gets_worse(seed):
    simulation = Simulation(seed)
    simulation.run(RATES, 400)
    assert simulation.run(RATES, 600).count("good") >= 450
    worse = RATES | {"good": 0.2}
    simulation.run(worse, 300)
    assert simulation.run(worse, 400).count("fair") >= 300


@pytest.mark.parametrize("explore", [0, 0.5, 5, 15, 20, 33, 50])
def test_exploration_keeps_to_its_cap(explore):
    simulation = Simulation(1, explore)
    simulation.run(RATES, 1_000)
    assert explore * 5 <= simulation.scores.explorations <= explore * 10


def test_every_tenth_decision_remeasures_and_a_pause_causes_no_burst():
    simulation = Simulation(1)
    simulation.run(RATES, 1_000, may_explore=False)
    simulation.run(RATES, 10)
    assert simulation.reasons[-10:] == ["best"] * 4 + ["explore"] + ["best"] * 4 + ["remeasure"]
    assert simulation.scores.explorations == 2


def test_without_settled_outcomes_the_written_order_stands():
    scores = ModelScores({"b": ModelScore(runs=50)}, decisions=50)
    before = deepcopy(scores)
    assert order(["a", "b", "c"], scores, "cost", 20, True) == (["a", "b", "c"], "insufficient_data")
    assert scores == before


def record(passes, tokens, time_ms, cost):
    return ModelScore(100, 0, 100, passes, tokens * 100, time_ms * 100, cost and cost * 100)


@pytest.mark.parametrize(
    ("objective", "winner"),
    [("quality", "finest"), ("speed", "fast"), ("tokens", "terse"), ("cost", "cheap"), ("balanced", "rounded")],
)
def test_each_objective_has_its_winner_and_a_failing_model_wins_none(objective, winner):
    records = {
        "failing": record(40, 1, 1, 0),
        "unpriced": record(90, 900, 900, None),
        "finest": record(99, 900, 900, 900),
        "fast": record(85, 900, 100, 900),
        "terse": record(85, 100, 900, 900),
        "cheap": record(85, 900, 900, 100),
        "rounded": record(92, 500, 150, 150),
    }
    ranked, reason = order(["new", *records], ModelScores(records), objective, 20, False)
    assert (ranked[0], ranked[-2:], reason) == (winner, ["failing", "new"], "best")


def test_wilson_matches_known_values():
    assert [wilson(0, 0), wilson(0, 9), wilson(1, 1), wilson(90, 100)] == pytest.approx(
        [0, 0, 0.2065, 0.8256], abs=1e-4
    )
