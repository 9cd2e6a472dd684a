"""The spans of time that money is counted in, all UTC."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

DAY = 86_400
ALL_TIME = "all"
KEPT_DAYS = 2  # before today, that budgets still count for calls that are running


class Periods(NamedTuple):
    """The names of a day, of its month and of all time."""

    day: str  # 2027-01-31
    month: str  # 2027-01
    all_time: str = ALL_TIME


@lru_cache(maxsize=64)
def periods(day_number: float) -> Periods:
    """The periods that the day `seconds // DAY` falls in."""
    day = datetime.fromtimestamp(day_number * DAY, UTC).date().isoformat()
    return Periods(day, day[:7])
