"""Seals: what a provider attaches to reasoning, so that it will take that reasoning back.

A seal is one string, in the form that a Messages caller holds it in. Anthropic's own signature stands as it is, and
any other provider's has a prefix. A Responses caller holds a JSON list of Anthropic's blocks, in `encrypted_content`.
Callers keep these in stored conversations, so neither form may change.
"""

from gateway.apis.compat import GEMINI_SIGNATURE
from gateway.apis.neutral.request import Reasoning
from gateway.core.jsontext import MALFORMED, Json, dumps, loads

ENCRYPTED_REASONING = "litellm_encrypted_reasoning:"
_TURN_SETTINGS = "litellm_turn_settings:"  # some that callers hold have this next, up to a semicolon


def is_anthropics(seal: str) -> bool:
    return bool(seal) and not seal.startswith((ENCRYPTED_REASONING, GEMINI_SIGNATURE))


def encrypted_content(seal: str) -> str | None:
    """What a Responses provider sealed, if this seal is one's."""
    if not seal.startswith(ENCRYPTED_REASONING):
        return None
    content = seal.removeprefix(ENCRYPTED_REASONING)
    return content.partition(";")[2] if content.startswith(_TURN_SETTINGS) else content


def as_block(reasoning: Reasoning) -> Json:
    """Reasoning as a block of Messages."""
    if reasoning.redacted:
        return {"type": "redacted_thinking", "data": reasoning.seal}
    return {"type": "thinking", "thinking": reasoning.text, "signature": reasoning.seal}


def of_block(block: Json) -> Reasoning:
    """The reasoning in a block of Messages."""
    if block.get("type") == "redacted_thinking":
        return Reasoning(seal=block["data"], redacted=True)
    return Reasoning(block.get("thinking") or "", block.get("signature") or "")


def packed(reasoning: Reasoning) -> str:
    """Sealed reasoning as a Responses caller holds it."""
    return dumps([as_block(reasoning)]).decode()


def unpacked(held: str) -> list[Reasoning] | None:
    """The reasoning in an `encrypted_content`, or None if a provider wrote that and not `packed`."""
    if not held.startswith("["):
        return None
    try:
        return [of_block(block) for block in loads(held.encode())]
    except (*MALFORMED, AttributeError, LookupError):
        return None
