"""Each model's figures for a tenant, role and category: what is stored, and what this process has added since."""

import time
from collections import defaultdict
from itertools import islice

from msgspec.structs import replace

from gateway.quality.figures import Tally, pooled
from gateway.quality.outbox import Outbox
from gateway.records.codec import storable
from gateway.records.outcomes import RowKey
from gateway.routing.auto import ModelScore, ModelScores, explores

MOST_CATEGORIES = 100  # for each tenant and role; later ones share OTHER
OTHER = "(other)"


class Models:
    """Bounded by the settings and MOST_CATEGORIES."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self.results: defaultdict[RowKey, list[int]] = defaultdict(lambda: [0, 0, 0, 0])  # not yet in the outbox
        # By tenant and role, then category. The first is as stored, and the second also holds what is in the outbox.
        self._tallies: defaultdict[RowKey, dict[str, dict[str, Tally]]] = defaultdict(dict)
        self._scores: defaultdict[RowKey, dict[str, ModelScores]] = defaultdict(dict)

    def category(self, tenant: str, role: str, text: str) -> str:
        """The one that a caller's text is counted in from now on."""
        known = self._tallies[tenant, role]
        if text not in known:
            known.setdefault(text := _fitted(text, known), {})
        return text

    def scores(self, tenant: str, role: str, category: str) -> ModelScores:
        known, cached = self._tallies[tenant, role], self._scores[tenant, role]
        if category not in cached and (category := _fitted(category, known)) not in cached:
            built = self._build_scores(tenant, role, category)
            if category not in known:
                return built  # only asking must not use up a category
            cached[category] = built
        return cached[category]

    def decided(self, tenant: str, role: str, category: str, model: str, reason: str) -> None:
        category = self.category(tenant, role, category)
        scores = self.scores(tenant, role, category)
        tally = self._outbox.batch.tallies[tenant, role, category, model]
        scores.decisions += 1
        scores.explorations += explores(reason)
        tally.explorations += explores(reason)
        for record in tally.record, scores.records.setdefault(model, ModelScore()):
            record.runs += 1
            record.last_used = time.time()

    def post_results(self, most: int | None) -> None:
        """Those that have waited longest go to the outbox."""
        for key in list(islice(self.results, most)):
            self._outbox.batch.tallies[key].add(Tally(self.results.pop(key)))

    def take_in(self, key: RowKey, stored: Tally) -> None:
        tenant, role, category, model = key
        self._tallies[tenant, role].setdefault(category, {})[model] = stored
        self._scores.pop((tenant, role), None)

    def stored(self, tenant: str | None, role: str | None, category: str | None) -> dict[RowKey, Tally]:
        """None matches any."""
        return {
            (*owner, kind, model): tally
            for owner, categories in self._tallies.items()
            if tenant in (None, owner[0]) and role in (None, owner[1])
            for kind, tallies in categories.items()
            if category in (None, kind)
            for model, tally in tallies.items()
        }

    def _build_scores(self, tenant: str, role: str, category: str) -> ModelScores:
        categories = self._tallies[tenant, role]
        own = categories.get(category, {})
        # A category with no settled outcome yet leans on the whole role's.
        sources = [own] if any(tally.record.settled for tally in own.values()) else list(categories.values())
        waiting = [
            (key[3], tally)
            for batch in self._outbox.waiting()
            for key, tally in batch.tallies.items()
            if key[:3] == (tenant, role, category)
        ]
        models = {model for source in sources for model in source}
        scores = ModelScores({m: pooled([s[m].record for s in sources if m in s]) for m in models})
        for model, tally in (*own.items(), *waiting):
            record = scores.records.get(model, ModelScore())
            last_used = max(record.last_used, tally.record.last_used)
            scores.records[model] = replace(record, runs=record.runs + tally.record.runs, last_used=last_used)
            scores.decisions += tally.record.runs
            scores.explorations += tally.explorations
        return scores


def _fitted(text: str, known: dict[str, dict[str, Tally]]) -> str:
    text = storable(text)
    return text if text in known or len(known) < MOST_CATEGORIES or not text else OTHER
