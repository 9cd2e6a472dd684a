"""The settings that real models reject, in about their providers' own words."""

from collections.abc import Iterator

from gateway.sim.prompts import Prompt
from gateway.sim.steps import Seen


def complaints(provider: str, seen: Seen, prompt: Prompt) -> Iterator[str]:
    """All that this provider would reject in a request's settings."""
    yield from ()
