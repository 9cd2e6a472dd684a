"""`Rule`: one line of the tables from which a model's profile is made."""

import re
from typing import Any

from msgspec import Struct


class Rule(Struct, frozen=True):
    """Values for some fields of a profile, and the models that they hold for."""

    fields: dict[str, Any]
    types: frozenset[str] | None  # of provider; None for any
    models: re.Pattern[str] | None  # searched for in a model's id; None for any

    def holds_for(self, type: str, model_id: str | None) -> bool:
        """Whether it holds for this model, or with no id for every model of this type of provider."""
        if self.types is not None and type not in self.types:
            return False
        return self.models is None or (model_id is not None and self.models.search(model_id) is not None)


def rule(*types: str, models: str | None = None, **fields: Any) -> Rule:
    """A rule for providers of these types, or of any. `models` is a pattern, in which letter case does not count."""
    pattern = None if models is None else re.compile(models, re.IGNORECASE)
    return Rule(fields, frozenset(types) or None, pattern)
