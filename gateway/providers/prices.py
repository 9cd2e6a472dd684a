"""A catalogue entry's dollars per token, as an exact `Price`."""

import re
from decimal import Decimal
from typing import Any

from msgspec.structs import astuple

from gateway.core.money import MILLION, Price, Rates, nano

_Entry = dict[str, Any]

_INPUT = "input_cost_per_token"
_LONG_CONTEXT = re.compile(rf"{_INPUT}_above_(\d+)k_tokens")
_SERVICE_TIERS = ("priority", "flex", "balanced", "ultrafast", "decisions")
_OTHER_UNITS = re.compile(r"cost_per_(?:query|request|second|character|image|billable_unit)$")


def price_of(entry: _Entry, *, has_output: bool) -> Price | None:
    """None unless the entry prices every token that the model reads and writes."""
    bands = sorted(
        (band for band in entry.get("tiered_pricing", ()) if "range" in band), key=lambda band: band["range"]
    )
    first = bands[0] if bands else entry
    if _INPUT not in first or (has_output and "output_cost_per_token" not in first):
        return None
    base = _rates(first, "", None)
    if not (base.input or base.output) and any(map(_OTHER_UNITS.search, entry)):
        return None  # charged by some other unit, so not free
    if bands:
        return Price(base, tuple((int(band["range"][0]), _rates(band, "", base)) for band in bands[1:]))
    thousands = sorted(int(found[1]) for found in map(_LONG_CONTEXT.fullmatch, entry) if found)
    tiers = {count * 1000: _rates(entry, f"_above_{count}k_tokens", base) for count in thousands}
    standard = Price(base, tuple((above, rates) for above, rates in tiers.items() if rates != base))
    services = {name: _service_price(entry, name, standard) for name in _SERVICE_TIERS if f"{_INPUT}_{name}" in entry}
    return Price(base, standard.tiers, services)


def _service_price(entry: _Entry, name: str, standard: Price) -> Price:
    base = _rates(entry, f"_{name}", standard.base)
    tiers = []
    for above, long in standard.tiers:
        # Where long context has no rates of its own in this service tier, both surcharges apply.
        both = Rates(*map(_scale, astuple(base), astuple(long), astuple(standard.base)))
        tiers.append((above, _rates(entry, f"_above_{above // 1000}k_tokens_{name}", both)))
    return Price(base, tuple(tiers))


def _rates(entry: _Entry, suffix: str, like: Rates | None) -> Rates:
    """A rate that is not listed keeps the proportion to input or output that it has in `like`."""

    def listed(name: str, otherwise: int) -> int:
        usd = entry.get(name + suffix)
        return otherwise if usd is None else nano(Decimal(str(usd)) * MILLION)

    like = like or Rates(0, 0, 0, 0, 0, 0)
    read, written = listed(_INPUT, like.input), listed("output_cost_per_token", like.output)
    # A cache write listed as 0 has no surcharge: its tokens are still input.
    cache_write = listed("cache_creation_input_token_cost", _scale(read, like.cache_write, like.input)) or read
    for_an_hour = _scale(cache_write, like.cache_write_1h, like.cache_write)
    return Rates(
        input=read,
        output=written,
        cached_input=listed("cache_read_input_token_cost", _scale(read, like.cached_input, like.input)),
        cache_write=cache_write,
        cache_write_1h=listed("cache_creation_input_token_cost_above_1hr", for_an_hour),
        reasoning=listed("output_cost_per_reasoning_token", _scale(written, like.reasoning, like.output)) or written,
    )


def _scale(rate: int, numerator: int, denominator: int) -> int:
    return rate * numerator // denominator if denominator else rate
