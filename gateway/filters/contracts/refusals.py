"""Recognises a model's refusal by its words. Few providers mark one, and none may be routed around.

A refusal passes an enforced contract, so only a short English reply that does nothing but decline counts as one.
"""

import re

LONGEST = 400  # characters

_APOLOGY = r"(?:(?:i'm|i am) (?:\w+ )?(?:sorry|afraid)|sorry|i apologi[sz]e|unfortunately|no)"
_WORDS = r"(?:,? (?!(?:but|however|though|although|instead|here|so|except|without|json|schema|format)\b)[a-z'-]+)*"
_DECLINES = (
    r"i(?: can't| cannot| can not| won't| will not|(?:'m| am) (?:unable|not able|not going) to)"
    rf" (?:(?:help|assist)(?: you)?(?: with{_WORDS})?|(?:comply|engage|participate){_WORDS}"
    r"|(?:do|provide|fulfill?|share|create|generate|write|support|continue|answer)(?: with)?"
    rf" (?:(?:that|this|your|such)(?: request| content| information)?"
    rf"|(?:instructions|guidance|advice|assistance){_WORDS}))"
    r"|i (?:must|have to) (?:decline|refuse)(?: (?:that|this|your) request)?"
)
_EXCUSE = rf"(?:it|that|this)(?: request)? (?:violates|(?:goes|is) against|(?:could|would) (?:be|cause)){_WORDS}"
_OFFER = rf"(?:is there (?:anything|something) else|(?:please )?let me know if|if you(?: need|'re| are)){_WORDS}"
_REFUSAL = re.compile(
    rf"(?:{_APOLOGY}[,.]? )?(?:but )?(?:{_DECLINES})(?:,? (?:as|because) {_EXCUSE})?"
    rf"(?:[.!?] (?:{_EXCUSE}|{_OFFER}))*[.!?]?"
)


def refuses(text: str) -> bool:
    """Whether a reply's text does nothing but decline."""
    if len(text) > LONGEST:
        return False
    words = text.replace("\u2019", "'").lower().split()
    return _REFUSAL.fullmatch(" ".join(words)) is not None
