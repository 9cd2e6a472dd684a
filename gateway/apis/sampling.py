"""Fits `temperature` and its like to a model."""

from gateway.apis import effort
from gateway.apis.draft import Destination, Draft
from gateway.core.profile import ModelProfile

# By field: the value that changes nothing, which a model takes even where it takes no other.
_DEFAULTS = {"temperature": 1, "top_p": 1, "top_k": None, "frequency_penalty": 0, "presence_penalty": 0}
_HIGHEST_TEMPERATURE = 2  # of any API: one above it is the caller's mistake, for the provider to name
_LEAST_TOP_P_WHILE_THINKING = 0.95

FIELDS = frozenset(_DEFAULTS)


def fit_sampling(draft: Draft, destination: Destination, profile: ModelProfile) -> None:
    """Takes out or lowers the values that this profile refuses."""
    if not effort.allowed(profile.sampling, draft, profile):
        for name in _DEFAULTS:
            if not _always_taken(name, draft.get(name), profile):
                _drop(draft, destination, name)
    if profile.max_temperature is not None:
        _cap_temperature(draft, destination, profile.max_temperature)
    if not profile.temperature_with_top_p and None not in (draft.get("temperature"), draft.get("top_p")):
        _drop(draft, destination, "top_p")


def _always_taken(name: str, value: object, profile: ModelProfile) -> bool:
    if name == "top_p" and profile.strict_thinking and profile.sampling != "never" and type(value) is float:
        return value >= _LEAST_TOP_P_WHILE_THINKING
    return value is None or value == _DEFAULTS[name]


def _cap_temperature(draft: Draft, destination: Destination, most: float) -> None:
    temperature = draft.get("temperature")
    if type(temperature) not in (int, float) or not most < temperature <= _HIGHEST_TEMPERATURE:
        return
    if draft.original.api.listed_as == "messages":  # whose highest is also its default
        _drop(draft, destination, "temperature")
    else:
        draft.set("temperature", most, f"temperature={most:g}")


def _drop(draft: Draft, destination: Destination, name: str) -> None:
    draft.remove(name, name if destination.translated else f"{name}_dropped")
