"""The roles that every caller has without writing them."""

from typing import Any

from gateway.core.constraints import Constraints
from gateway.policy.snapshot import Layer, Rule


def _built_in(inherits: str | None, *implied: str, **options: Any) -> Rule:
    """A role that inherits another's models, and implies that they have these capabilities."""
    return Rule(inherits=inherits, constraints=Constraints(implied=frozenset(implied)), options=options)


BUILT_IN = {
    "chat": _built_in(None, economy=True),
    "tool": _built_in("chat", "tools", economy=True),
    "escalation": _built_in("tool", economy=True),
    "vision": _built_in("chat", "vision"),
    "coding": _built_in("chat", "coding"),
    "decision": _built_in("chat"),
    "extract": _built_in("chat", contract="enforce"),
    "distill": _built_in("chat", contract="enforce"),
    "classify": _built_in("chat", contract="enforce"),
    "reflect": _built_in("chat"),
}


def known_roles(layers: tuple[Layer, ...]) -> list[str]:
    """The roles that these layers have a rule for, and then the built-in ones, each once."""
    written = [name for layer in layers for name in layer.rules]
    return list(dict.fromkeys([*written, *BUILT_IN]))
