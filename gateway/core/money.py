"""What calls use and its prices, in integer nano-dollars."""

import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

NANO = 1_000_000_000
MILLION = 1_000_000


def nano(usd: float | Decimal) -> int:
    """Dollars as nano-dollars."""
    return round(Decimal(str(usd)) * NANO)


def in_proportion(rate: int, numerator: int, denominator: int) -> int:
    """A rate times a ratio. With no ratio to go by, it stays as it is."""
    return rate * numerator // denominator if denominator else rate


def usd_text(amount: int) -> str:
    """Nano-dollars as an exact decimal of dollars, with no exponent and no trailing zeros."""
    digits = str(abs(amount)).zfill(10)
    sign = "-" if amount < 0 else ""
    return f"{sign}{digits[:-9]}.{digits[-9:]}".rstrip("0").removesuffix(".")


TOKEN_KINDS = ("input", "cached_input", "cache_write", "cache_write_1h", "output", "reasoning")
# The kinds of token that may have rates of their own, and the kind that each is counted within.
TOKEN_PARTS = {
    **dict.fromkeys(("audio_input", "image_input", "video_input"), "input"),
    **dict.fromkeys(("audio_output", "image_output", "video_output"), "output"),
    "cached_audio": "cached_input",
    "cache_write_12h": "cache_write",
}
# The rate that each of the others keeps its proportion to, when only some are given. None comes before its own.
_FOLLOWS = {
    "cached_input": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
    "reasoning": "output",
    **TOKEN_PARTS,
}
UNITS = ("second", "character", "image")  # that a model may be priced in, in place of tokens
CONTAINER_SESSION = 20 * 60  # the seconds that a container's fee pays for
OTHER_TOOL = "tool_"  # and then the provider's name for a hosted tool that we do not know

_USUAL_SIZE = "1024x1024"
_SIZE = re.compile(r"(\d{1,5})x(\d{1,5})", re.ASCII)
_MONDAY = 4 * 86_400  # the first after the epoch, in seconds
_WEEK = 7 * 86_400


def pixels(size: str) -> int:
    """The pixels in an image of a size such as "1024x1536". Any other word stands for the usual size."""
    found = _SIZE.fullmatch(size)
    return int(found[1]) * int(found[2]) if found else pixels(_USUAL_SIZE)


class Usage(Struct, gc=False):
    """What an attempt used, in any API. `input` includes both cache counts, and `output` includes `reasoning`."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # the part of `cache_write` that is kept for an hour
    reasoning: int = 0
    service_tier: str = ""
    speed: str = ""
    region: str = ""
    variant: str = ""  # of its units
    counts: dict[str, float] | None = None  # by kind: `TOKEN_PARTS`, `UNITS`, and what has a fee, like `web_search`
    passes: tuple["Usage", ...] = ()  # if a model ran more than once: each run's tokens, priced in place of the totals
    model: str = ""  # the id of the one that made a pass, where the provider names it
    containers: tuple[str, ...] = ()  # the ids of those that ran code, which later calls may use again
    charged: "Charged | None" = None

    def note(self, kind: str, count: float) -> None:
        """Sets one of `counts`, unless it is 0."""
        if count:
            self.counts = {**(self.counts or {}), kind: count}


class Charged(Struct, frozen=True, gc=False):
    """A provider's own figure for a call's cost, in nano-dollars, and its shares where it gives them."""

    total: int
    input: int | None = None
    output: int | None = None


class Item(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """One line of an attempt's bill. The lines add up to its cost."""

    kind: str  # of token, tool or unit; or a multiplier, such as `speed:fast`
    quantity: float  # for a multiplier, the factor
    cost: int  # for a multiplier, what it adds or takes off
    model: str = ""  # the provider's id, if it is not the attempt's own model
    unpriced: bool = False  # no rate is known, so `cost` is nothing or a stand-in


class Rates(Struct, frozen=True):
    """Prices in nano-dollars per million tokens, since a token can cost a fraction of one."""

    input: int
    output: int
    cached_input: int
    cache_write: int
    cache_write_1h: int
    reasoning: int
    parts: dict[str, int] = {}  # for those of `TOKEN_PARTS` whose rates are known

    def of(self, kind: str) -> int:
        """The rate for any kind of token. A part with no rate of its own has that of its whole."""
        if kind in self.parts:
            return self.parts[kind]
        rate: int = getattr(self, TOKEN_PARTS.get(kind, kind))
        return rate

    def each(self, rate_for: Callable[[str], int], more_parts: Iterable[str] = ()) -> "Rates":
        """Other rates for the same kinds of token, and for any of `more_parts`."""
        parts = {kind: rate_for(kind) for kind in (*self.parts, *more_parts)}
        return Rates(**{kind: rate_for(kind) for kind in TOKEN_KINDS}, parts=parts)


class OffPeak(Struct, frozen=True):
    """Lower rates for some hours of the week."""

    rates: Rates
    spans: tuple[tuple[int, int], ...]  # each from and to, in seconds since Monday began in UTC
    holidays: frozenset[int] = frozenset()  # whole UTC days, counted from the epoch

    def covers(self, time: float) -> bool:
        """Whether this Unix time is off-peak."""
        second = (time - _MONDAY) % _WEEK
        return time // 86_400 in self.holidays or any(start <= second < end for start, end in self.spans)


class Price(Struct, frozen=True):
    """All of a model's rates."""

    base: Rates
    tiers: tuple[tuple[int, Rates], ...] = ()  # ascending; past this many input tokens, the whole call has these rates
    service_tiers: dict[str, "Price"] = {}  # "priority", "flex"
    off_peak: OffPeak | None = None
    speeds: dict[str, float] = {}  # what each multiplies the cost of tokens by
    regions: dict[str, float] = {}  # likewise
    region: str = ""  # one of those, if the provider's address puts every call there
    fees: dict[str, int] = {}  # in nano-dollars for one of each kind. Every call pays that for `request`
    unsure_fees: dict[str, int] = {}  # list prices that may not be due, as within a free allowance; for hard caps
    once: frozenset[str] = frozenset()  # the fees that a call pays once, however many it uses
    units: dict[str, int] = {}  # per million of `UNITS`, of `pixel`, or of a variant such as `image/hd/1024x1024`
    uncounted: tuple[str, ...] = ()  # the tools that any call may be charged for, and that no reply counts
    least_seconds: int = 0  # of audio, that a call is billed for
    provisional: bool = False  # stands in for unknown rates, at a provider that reports each call's cost

    def rates(self, input_tokens: int, service_tier: str = "") -> Rates:
        """The rates for a call of this size in this service tier."""
        price = self.service_tiers.get(service_tier, self) if service_tier else self
        rates = price.base
        for threshold, above in price.tiers:
            if input_tokens > threshold:
                rates = above
        return rates

    def multiplier(self, speed: str = "", region: str = "") -> float:
        """What the cost of tokens is multiplied by at this speed and in this region."""
        return self.speeds.get(speed, 1) * self.regions.get(self.region or region, 1)

    def cost(self, usage: Usage) -> int:
        """The cost of the input, output and cache counts alone, in nano-dollars, rounded to the nearest."""
        rates = self.rates(usage.input, usage.service_tier)
        total = usage.input * rates.input + usage.output * rates.output
        if usage.cached or usage.cache_write or usage.cache_write_1h:
            total -= min(usage.cached + usage.cache_write, usage.input) * rates.input
            total += usage.cached * rates.cached_input + usage.cache_write_1h * rates.cache_write_1h
            total += max(usage.cache_write - usage.cache_write_1h, 0) * rates.cache_write
        if usage.reasoning:
            total += usage.reasoning * rates.reasoning - min(usage.reasoning, usage.output) * rates.output
        return (total + MILLION // 2) // MILLION

    def unit_rate(self, unit: str, variant: str = "") -> int | None:
        """The rate for a million of a unit. An image's `variant` is its "quality/size"."""
        if unit != "image":
            return self.units.get(unit)
        quality, _, size = variant.partition("/")
        size = size or _USUAL_SIZE
        if "pixel" in self.units:
            return self.units["pixel"] * pixels(size)
        # Each of the two narrows the listed variants, if any has it. The dearest of those that are left counts.
        listed = [name for name in self.units if name.startswith("image/")]
        listed = [name for name in listed if name.startswith(f"image/{quality or 'standard'}/")] or listed
        listed = [name for name in listed if name.endswith(f"/{size}")] or listed
        return max(map(self.units.__getitem__, listed), default=self.units.get(unit))

    def units_cost(self, units: Mapping[str, float], variant: str = "") -> int:
        """The cost of those units that have a rate, in nano-dollars."""
        rated = (count * (self.unit_rate(unit, variant) or 0) for unit, count in units.items())
        return round(sum(rated) / MILLION)

    @property
    def by_tokens(self) -> bool:
        """Whether any token costs anything."""
        return bool(self.base.input or self.base.output or self.tiers or any(self.base.parts.values()))

    @property
    def free(self) -> bool:
        """Whether no call can cost anything."""
        if self.base.input:
            return False
        return not (self.by_tokens or self.provisional or any(self.fees.values()) or any(self.units.values()))

    def with_rates(self, given: dict[str, int]) -> "Price":
        """The price with these base rates, `input` and `output` among them, and every other rate in proportion."""
        old = self.base
        new = dict(given)
        for kind, leader in _FOLLOWS.items():
            new.setdefault(kind, in_proportion(new[leader], old.of(kind), old.of(leader)))

        def changed(rates: Rates) -> Rates:
            parts = given.keys() & TOKEN_PARTS.keys()
            return rates.each(lambda kind: in_proportion(new[kind], rates.of(kind), old.of(kind)), parts)

        return self._with_each(changed)

    def times(self, factor: float) -> "Price":
        """The price with every rate and fee multiplied."""
        price = self._with_each(lambda rates: rates.each(lambda kind: round(rates.of(kind) * factor)))

        def scaled(amounts: dict[str, int]) -> dict[str, int]:
            return {kind: round(amount * factor) for kind, amount in amounts.items()}

        return replace(price, fees=scaled(self.fees), unsure_fees=scaled(self.unsure_fees), units=scaled(self.units))

    def _with_each(self, changed: Callable[[Rates], Rates]) -> "Price":
        return replace(
            self,
            base=changed(self.base),
            tiers=tuple((above, changed(rates)) for above, rates in self.tiers),
            service_tiers={name: price._with_each(changed) for name, price in self.service_tiers.items()},
            off_peak=self.off_peak and replace(self.off_peak, rates=changed(self.off_peak.rates)),
        )


class Budget(Struct, frozen=True):
    """Caps in nano-dollars. `credit` is the opening balance; top-ups are in the records."""

    daily: int | None = None
    monthly: int | None = None
    credit: int | None = None
    hard: bool = True


class Limits(Struct, frozen=True):
    """Requests and tokens a minute, and calls at once."""

    rpm: int | None = None
    tpm: int | None = None
    concurrency: int | None = None


class Account(Struct, frozen=True):
    """A tenant (`agent` is empty) or one of its agents, with what it may spend."""

    tenant: str  # its id; see `core/tenancy.py`
    agent: str
    budget: Budget | None = None
    limits: Limits | None = None
    user_budget: Budget | None = None  # for each of its end users
    tool_allowance: int | None = None  # a tenant's: what a call's hosted tools are taken to cost, in nano-dollars
