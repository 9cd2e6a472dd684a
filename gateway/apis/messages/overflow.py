"""Puts a provider's complaint about its window in Anthropic's words, the only ones that Claude Code acts on."""

import re

_ANTHROPICS = re.compile("prompt is too long|exceed context limit")
_WINDOW = re.compile(r"maximum context length (?:is|of) (\d{1,12})")
_INPUT = re.compile(r"(?<!least )\b(\d{1,12}) (?:in the messages|input tokens|of text input|tokens from the input)")
_OUTPUT = re.compile(r"too large: (\d{1,12})|\b(\d{1,12}) (?:(?:in|tokens for) the (?:completion|output)|output tok)")


def overflow_words(said: str) -> str:
    """Words on which an agent lowers its output limit, if the prompt alone would fit; or else compacts."""
    if _ANTHROPICS.search(said):
        return said
    window, prompt, limit = (_number(pattern, said) for pattern in (_WINDOW, _INPUT, _OUTPUT))
    if limit and 0 < prompt < window:
        return f"input length and `max_tokens` exceed context limit: {prompt} + {limit} > {window}. {said}"
    return f"prompt is too long: {said}"


def _number(pattern: re.Pattern[str], said: str) -> int:
    found = pattern.search(said)
    return int(found[found.lastindex or 0]) if found else 0
