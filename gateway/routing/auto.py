"""Orders a role's models from measured results."""

from collections.abc import Callable, Sequence
from math import ceil, inf, sqrt

from msgspec import Struct

WINDOW = 200  # settled outcomes that count for a model, so that a good past cannot hide a bad present
REMEASURE_EVERY = 10
_Z = 1.959964  # 95%


class ModelScore(Struct, gc=False):
    """One model's results. All but the first two fields are sums over its last WINDOW settled outcomes."""

    runs: int = 0  # conversations that `auto` placed on it
    last_used: float = 0.0
    settled: int = 0
    passes: int = 0
    tokens: int = 0
    time_ms: float = 0.0
    cost: int | None = 0  # nano-dollars; None if a call was unpriced, which is not free


class ModelScores(Struct):
    """What `auto` goes by for one tenant, role and category."""

    records: dict[str, ModelScore] = {}
    decisions: int = 0
    explorations: int = 0


_UNTRIED = ModelScore()
_SPENT: dict[str, Callable[[ModelScore], float]] = {
    "speed": lambda record: record.time_ms,
    "tokens": lambda record: record.tokens,
    "cost": lambda record: inf if record.cost is None else record.cost,
}
_BALANCE = {"speed": 0.15, "cost": 0.15}  # the rest is quality


def wilson(passes: int, settled: int) -> float:
    """The lower end of the 95% interval for the pass rate."""
    if not passes:
        return 0.0
    spread = _Z * sqrt(passes * (settled - passes) / settled + _Z**2 / 4)
    return (passes + _Z**2 / 2 - spread) / (settled + _Z**2)


def explores(reason: str) -> bool:
    """Whether a reason that `order` gave is for trying a model that is not the best."""
    return reason in ("explore", "remeasure")


def order(
    models: Sequence[str], scores: ModelScores, objective: str, explore: float, may_explore: bool
) -> tuple[list[str], str]:
    """Every model, the first to try first, and why. `explore` is a percentage. Changes nothing."""
    records = {model: scores.records.get(model, _UNTRIED) for model in models}
    measured = {model: record for model, record in records.items() if record.settled}
    ranked = _rank(measured, objective) + [model for model in records if model not in measured]
    reason = _exploration_due(scores, explore) if may_explore and len(ranked) > 1 else ""
    if reason:
        if reason == "explore":
            chosen = min(records, key=lambda model: records[model].runs)
        else:
            chosen = min(records, key=lambda model: records[model].last_used)
        if chosen != ranked[0]:
            ranked.remove(chosen)
            return [chosen, *ranked], reason
    return ranked, "best" if measured else "insufficient_data"


def _exploration_due(scores: ModelScores, percent: float) -> str:
    """The reason to explore on this decision, or "".

    Turns are evenly spaced, and one that goes unused is not saved up for a burst.
    """
    decision = scores.decisions + 1
    turns = int(decision * percent // 100)
    if turns == scores.decisions * percent // 100 or scores.explorations >= turns:
        return ""
    previous_turn = ceil((turns - 1) * 100 / percent)
    return "remeasure" if decision // REMEASURE_EVERY > previous_turn // REMEASURE_EVERY else "explore"


def _rank(records: dict[str, ModelScore], objective: str) -> list[str]:
    """The measured models, best first."""
    quality = {model: wilson(record.passes, record.settled) for model, record in records.items()}
    ranked = sorted(records, key=quality.__getitem__, reverse=True)
    if objective == "quality" or not ranked:
        return ranked
    # Thrift counts only among models that mostly pass and are within reach of the best.
    best = quality[ranked[0]]
    mostly_pass = [model for model in ranked if 2 * records[model].passes > records[model].settled]
    sound = [model for model in mostly_pass if 2 * quality[model] >= best]
    if objective == "balanced":
        score = {model: (1 - sum(_BALANCE.values())) * quality[model] / best for model in sound}
        for resource, weight in _BALANCE.items():
            for model, thrift in _thrift(records, sound, resource).items():
                score[model] += weight * thrift
    else:
        score = {model: quality[model] * thrift for model, thrift in _thrift(records, sound, objective).items()}
    return sorted(sound, key=score.__getitem__, reverse=True) + [model for model in ranked if model not in score]


def _thrift(records: dict[str, ModelScore], models: list[str], resource: str) -> dict[str, float]:
    """How little each model spends on a conversation: 1 for the least, and 0.5 for twice that."""
    spent = {model: _SPENT[resource](records[model]) / records[model].settled + 1 for model in models}
    least = min(spent.values(), default=inf)
    return {model: 0.0 if amount == inf else least / amount for model, amount in spent.items()}
