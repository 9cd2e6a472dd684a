"""The values of a trace's `coverage`, which says whether a model at a second provider could have taken the call.

Any other value is the reason why none could: that of the first such model which was ruled out.
"""

COVERED = "covered"
UNAVAILABLE = "unavailable"  # two providers could take it, but one was failing or rate limited at that moment
EXEMPT = "exempt"  # it was not meant to fall back, or no model at all could take it
ONE_PROVIDER = "one_provider"  # its role offered no model at another provider


def percent(share: float) -> str:
    """A share in whole percents, but never rounded to none or to all."""
    if 0 < share < 0.01:
        return "<1%"
    if 0.99 < share < 1:
        return ">99%"
    return f"{share:.0%}"
