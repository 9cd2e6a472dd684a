"""Each model's figures for a tenant, role and category: what is stored, and what this process has added since."""

import time
from collections import defaultdict

from msgspec.structs import replace

from gateway.quality.figures import Tally, pooled
from gateway.quality.outbox import Outbox
from gateway.records.codec import storable
from gateway.records.outcomes import RowKey
from gateway.routing.auto import ModelScore, ModelScores, explores

MOST_CATEGORIES = 100  # for each tenant and role; later ones share OTHER
OTHER = "(other)"


class Models:
    """Every model's figures, and the scores that `auto` routes by. Bounded by the settings and MOST_CATEGORIES."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        # By tenant and role, then category. The first is as stored, and the second also holds what is in the outbox.
        self._tallies: defaultdict[RowKey, dict[str, dict[str, Tally]]] = defaultdict(dict)
        self._scores: defaultdict[RowKey, dict[str, ModelScores]] = defaultdict(dict)

    def category(self, tenant: str, role: str, text: str) -> str:
        """The category that a caller's text is counted in, which is opened if it is new."""
        known = self._tallies[tenant, role]
        if text in known:
            return text
        category = _category_for(text, known)
        known.setdefault(category, {})
        return category

    def scores(self, tenant: str, role: str, category: str) -> ModelScores:
        """The scores of a role's models in one category."""
        cached = self._scores[tenant, role]
        if category in cached:
            return cached[category]
        known = self._tallies[tenant, role]
        category = _category_for(category, known)
        if category in cached:
            return cached[category]
        scores = self._build_scores(tenant, role, category)
        if category in known:  # only asking must not use up a category
            cached[category] = scores
        return scores

    def decided(self, tenant: str, role: str, category: str, model: str, reason: str) -> None:
        """Counts that `auto` has placed a conversation on this model."""
        category = self.category(tenant, role, category)
        scores = self.scores(tenant, role, category)
        tally = Tally()
        scores.decisions += 1
        if explores(reason):
            scores.explorations += 1
            tally.explorations += 1
        for record in tally.record, scores.records.setdefault(model, ModelScore()):
            record.runs += 1
            record.last_used = time.time()
        self._outbox.add_tally((tenant, role, category, model), tally)

    def open(self, tenant: str, role: str, category: str, model: str) -> None:
        """Gives a model a tally in a category if it has none, so that reports list it and every node counts both."""
        tallies = self._tallies[tenant, role][category]
        if model not in tallies:
            tallies[model] = Tally()
            self._outbox.add_tally((tenant, role, category, model), Tally())

    def take_in(self, key: RowKey, stored: Tally) -> None:
        """Replaces a model's tally with the stored one."""
        tenant, role, category, model = key
        self._tallies[tenant, role].setdefault(category, {})[model] = stored
        self._scores.pop((tenant, role), None)

    def stored(self, tenant: str | None, role: str | None, category: str | None) -> dict[RowKey, Tally]:
        """The stored tallies of a tenant, role and category. None matches any."""
        found: dict[RowKey, Tally] = {}
        for (its_tenant, its_role), categories in self._tallies.items():
            if tenant not in (None, its_tenant) or role not in (None, its_role):
                continue
            for its_category, tallies in categories.items():
                if category in (None, its_category):
                    for model, tally in tallies.items():
                        found[its_tenant, its_role, its_category, model] = tally
        return found

    def _build_scores(self, tenant: str, role: str, category: str) -> ModelScores:
        categories = self._tallies[tenant, role]
        own = categories.get(category, {})
        sources = [own]
        if not any(tally.record.settled for tally in own.values()):
            sources = list(categories.values())  # with no settled outcome yet, it leans on the whole role's
        scores = ModelScores(_pooled_by_model(sources))
        for model, tally in (*own.items(), *self._unwritten(tenant, role, category)):
            record = scores.records.get(model, ModelScore())
            last_used = max(record.last_used, tally.record.last_used)
            scores.records[model] = replace(record, runs=record.runs + tally.record.runs, last_used=last_used)
            scores.decisions += tally.record.runs
            scores.explorations += tally.explorations
        return scores

    def _unwritten(self, tenant: str, role: str, category: str) -> list[tuple[str, Tally]]:
        """A category's tallies that are still in the outbox, each with its model."""
        return [
            (key[3], tally)
            for batch in self._outbox.waiting()
            for key, tally in batch.tallies.items()
            if key[:3] == (tenant, role, category)
        ]


def _pooled_by_model(categories: list[dict[str, Tally]]) -> dict[str, ModelScore]:
    records = defaultdict(list)
    for tallies in categories:
        for model, tally in tallies.items():
            records[model].append(tally.record)
    return {model: pooled(its_records) for model, its_records in records.items()}


def _category_for(text: str, known: dict[str, dict[str, Tally]]) -> str:
    """The text as it can be stored, or OTHER if the role has no room for another category."""
    category = storable(text)
    if not category or category in known or len(known) < MOST_CATEGORIES:
        return category
    return OTHER
