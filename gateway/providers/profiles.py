"""Makes a model's one profile."""

from typing import Any

from gateway.core.profile import ModelProfile
from gateway.providers import history_rules, setting_rules

_RULES = (*setting_rules.RULES, *history_rules.RULES)


def profile_of(type: str, model_id: str | None = None) -> ModelProfile:
    """The profile of a model at a provider of this type, or with no id what holds for all its models."""
    fields: dict[str, Any] = {}
    for rule in _RULES:
        if rule.holds_for(type, model_id):
            fields |= rule.fields
    return ModelProfile(**fields)
