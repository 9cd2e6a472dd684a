"""A catalogue entry's dollars per token, or per some other unit, as an exact `Price`."""

import re
from datetime import date
from decimal import Decimal

from msgspec.structs import replace

from gateway.core.jsontext import Json
from gateway.core.money import MILLION, TOKEN_PARTS, OffPeak, Price, Rates, in_proportion, nano, pixels
from gateway.providers.corrections import off_peak_days
from gateway.providers.fees import charged_once, is_gemini, listed_fees, unsure_fees

_INPUT = "input_cost_per_token"
_OUTPUT = "output_cost_per_token"
_LONG_CONTEXT = re.compile(rf"{_INPUT}_above_(\d+)k_tokens")
_SERVICE_TIERS = ("priority", "flex", "balanced", "ultrafast", "decisions")
_OTHER_UNITS = re.compile(r"cost_per_(?:query|request|second|character|image|billable_unit)$")
_PARTS = {
    **{f"{medium}_input": f"input_cost_per_{medium}_token" for medium in ("audio", "image", "video")},
    **{f"{medium}_output": f"output_cost_per_{medium}_token" for medium in ("audio", "image", "video")},
    "cached_audio": "cache_read_input_audio_token_cost",
    "cache_write_12h": "cache_creation_input_token_cost_above_12hr",
}
_ENDPOINTS = {
    "regional_endpoint": "regional_endpoint_uplift_multiplier",
    "eu_endpoint": "regional_processing_uplift_multiplier_eu",
    "us_endpoint": "regional_processing_uplift_multiplier_us",
    "fedramp_endpoint": "fedramp_uplift_multiplier",
}
_RESOLUTIONS = {"0.5K": "512x512", "1K": "1024x1024", "2K": "2048x2048", "4K": "4096x4096"}
_LEAST_SECONDS = {"groq": 10}
_DAY = 86_400
_NO_RATES = Rates(input=0, output=0, cached_input=0, cache_write=0, cache_write_1h=0, reasoning=0)


def price_of(entry: Json, *, has_output: bool) -> Price | None:
    """The entry's price, or None unless it prices every token that the model reads and writes.

    The catalogue gives long-context rates in two ways: as a list of bands, or as suffixes on the names of rates.
    """
    bands = [band for band in entry.get("tiered_pricing", ()) if "range" in band]
    bands.sort(key=lambda band: band["range"])
    first = bands[0] if bands else entry
    if _INPUT not in first or (has_output and _OUTPUT not in first):
        return None
    base = _rates(first, "", _NO_RATES)
    if not (base.input or base.output) and any(map(_OTHER_UNITS.search, entry)):
        return None  # charged by some other unit, so not free
    if is_gemini(entry):  # whose entries list a rate for audio only where it differs
        base = replace(base, parts={"audio_input": base.input} | base.parts)
    special = entry.get("provider_specific_entry") or {}
    regions = {name: entry[field] for name, field in _ENDPOINTS.items() if field in entry}
    return replace(
        _banded_price(base, bands[1:]) if bands else _suffixed_price(base, entry),
        off_peak=_off_peak(entry, base) if "off_peak_pricing" in entry else None,
        speeds={name: float(special[name]) for name in ("fast",) if name in special},
        regions={name: float(factor) for name, factor in (regions | _geographies(special)).items()},
        fees=listed_fees(entry),
        unsure_fees=unsure_fees(entry),
        once=charged_once(entry),
    )


def media_price(entry: Json, variants: dict[str, Json]) -> Price | None:
    """The price of a model that reranks, listens, speaks or draws. `variants` are its entries by "quality/size"."""
    units = _unit_rates(entry)
    for variant, its_entry in variants.items():
        usd = its_entry.get("output_cost_per_image") or its_entry.get("input_cost_per_image")
        usd = usd or _by_pixels(its_entry, variant.partition("/")[2])
        if usd:
            units[f"image/{variant}"] = _per_million(usd)
    made = entry.get(_PARTS["image_output"]) or entry.get(_PARTS["audio_output"])
    tokens = price_of({_OUTPUT: made or 0} | entry, has_output=False) if entry.get(_INPUT) else None
    fees = {"request": nano(entry["input_cost_per_query"])} if entry.get("input_cost_per_query") else {}
    if tokens is None and not units and not fees:
        return None  # rates of 0 stand, in these entries, for a price that is not known
    price = tokens or Price(_NO_RATES)
    least_seconds = _LEAST_SECONDS.get(entry.get("litellm_provider", ""), 0)
    return replace(price, units=units, fees=price.fees | fees, least_seconds=least_seconds)


def _unit_rates(entry: Json) -> dict[str, int]:
    # A rate that is listed for both input and output is one charge, written twice.
    listed = {
        "second": entry.get("input_cost_per_second") or entry.get("output_cost_per_second"),
        "character": entry.get("input_cost_per_character"),
        "image": entry.get("output_cost_per_image"),
    }
    for resolution, size in _RESOLUTIONS.items():
        listed[f"image//{size}"] = entry.get(f"output_cost_per_image_{resolution}")
    if not any(listed.values()):
        listed["pixel"] = entry.get("output_cost_per_pixel") or entry.get("input_cost_per_pixel")
    return {unit: _per_million(usd) for unit, usd in listed.items() if usd}


def _by_pixels(entry: Json, size: str) -> Decimal:
    return round(Decimal(str(entry.get("input_cost_per_pixel", 0))) * pixels(size), 6)


def _per_million(usd: float | Decimal) -> int:
    return nano(Decimal(str(usd)) * MILLION)


def _geographies(special: Json) -> Json:
    """The multipliers for what Anthropic's `inference_geo` may name."""
    return {name: special[name] for name in ("us", "eu") if name in special}


def _off_peak(entry: Json, base: Rates) -> OffPeak:
    """The rates and hours in an entry's `off_peak_pricing`. Its hours, such as "16:30-00:30", may pass midnight."""
    listed = entry["off_peak_pricing"]
    spans = []
    for window in listed.get("windows") or [listed]:
        hours = window["hours_utc"]
        for span in [hours] if isinstance(hours, str) else hours:
            start, end = map(_since_midnight, span.split("-"))
            within_a_day = [(start, end)] if start < end else [(0, end), (start, _DAY)]
            midnights = [(weekday - 1) * _DAY for weekday in window.get("weekdays", range(1, 8))]
            spans += [(day + first, day + last) for day in midnights for first, last in within_a_day]
    holidays = frozenset((day - date(1970, 1, 1)).days for day in off_peak_days(entry))
    return OffPeak(_rates(listed, "", base), tuple(spans), holidays)


def _since_midnight(time: str) -> int:
    hours, minutes = time.split(":")
    return int(hours) * 3600 + int(minutes) * 60


def _banded_price(base: Rates, higher_bands: list[Json]) -> Price:
    tiers = [(int(band["range"][0]), _rates(band, "", base)) for band in higher_bands]
    return Price(base, tuple(tiers))


def _suffixed_price(base: Rates, entry: Json) -> Price:
    tiers = []
    for thousands in sorted({int(found[1]) for found in map(_LONG_CONTEXT.fullmatch, entry) if found}):
        rates = _rates(entry, f"_above_{thousands}k_tokens", base)
        if rates != base:
            tiers.append((thousands * 1000, rates))
    standard = Price(base, tuple(tiers))
    services = {name: _service_price(entry, name, standard) for name in _SERVICE_TIERS if f"{_INPUT}_{name}" in entry}
    if "priority" in services:
        services["fast"] = services["priority"]  # OpenAI's other name for it
    return Price(base, standard.tiers, services)


def _service_price(entry: Json, name: str, standard: Price) -> Price:
    """The price in one service tier, such as `priority`."""
    base = _rates(entry, f"_{name}", standard.base)
    tiers = []
    for above, long_context in standard.tiers:
        # Where long context has no rates of its own in this service tier, both surcharges apply.
        both = _with_both(standard.base, base, long_context)
        tiers.append((above, _rates(entry, f"_above_{above // 1000}k_tokens_{name}", both)))
    return Price(base, tuple(tiers))


def _with_both(standard: Rates, one: Rates, other: Rates) -> Rates:
    """The rates with two surcharges, given the rates with each alone."""
    return one.each(lambda kind: in_proportion(one.of(kind), other.of(kind), standard.of(kind)))


def _rates(entry: Json, suffix: str, like: Rates) -> Rates:
    """The rates whose names end in `suffix`.

    One that is not listed keeps the proportion to input or output that it has in `like`.
    """

    def listed(name: str, otherwise: int) -> int:
        usd = entry.get(name + suffix)
        return otherwise if usd is None else _per_million(usd)

    input_rate = listed(_INPUT, like.input)
    output_rate = listed(_OUTPUT, like.output)
    cached_input = listed("cache_read_input_token_cost", in_proportion(input_rate, like.cached_input, like.input))
    cache_write = listed("cache_creation_input_token_cost", in_proportion(input_rate, like.cache_write, like.input))
    cache_write = cache_write or input_rate  # one listed as 0 has no surcharge: its tokens are still input
    for_an_hour = in_proportion(cache_write, like.cache_write_1h, like.cache_write)
    reasoning = listed("output_cost_per_reasoning_token", in_proportion(output_rate, like.reasoning, like.output))
    rates = Rates(
        input=input_rate,
        output=output_rate,
        cached_input=cached_input,
        cache_write=cache_write,
        cache_write_1h=listed("cache_creation_input_token_cost_above_1hr", for_an_hour),
        reasoning=reasoning or output_rate,
    )
    parts = {}
    for kind, name in _PARTS.items():
        if kind in like.parts or name + suffix in entry:
            whole = TOKEN_PARTS[kind]
            parts[kind] = listed(name, in_proportion(rates.of(whole), like.of(kind), like.of(whole)))
    return replace(rates, parts=parts)
