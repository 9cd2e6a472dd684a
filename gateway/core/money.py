"""Token counts and their prices, in integer nano-dollars."""

from decimal import Decimal

from msgspec import Struct

NANO = 1_000_000_000
MILLION = 1_000_000


def nano(usd: float | Decimal) -> int:
    """Dollars as nano-dollars."""
    return round(Decimal(str(usd)) * NANO)


def usd_text(amount: int) -> str:
    """The exact decimal, with no exponent and no trailing zeros."""
    digits = str(abs(amount)).zfill(10)
    sign = "-" if amount < 0 else ""
    return f"{sign}{digits[:-9]}.{digits[-9:]}".rstrip("0").removesuffix(".")


class Usage(Struct, gc=False):
    """What an attempt used, in any API. `input` includes both cache counts, and `output` includes `reasoning`."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # the part of `cache_write` that is kept for an hour
    reasoning: int = 0
    service_tier: str = ""


class Rates(Struct, frozen=True):
    """Prices in nano-dollars per million tokens, since a token can cost a fraction of one."""

    input: int
    output: int
    cached_input: int
    cache_write: int
    cache_write_1h: int
    reasoning: int


class Price(Struct, frozen=True):
    """All of a model's rates."""

    base: Rates
    tiers: tuple[tuple[int, Rates], ...] = ()  # ascending; past this many input tokens, the whole call has these rates
    service_tiers: dict[str, "Price"] = {}  # "priority", "flex"

    def rates(self, input_tokens: int, service_tier: str = "") -> Rates:
        price = self.service_tiers.get(service_tier, self) if service_tier else self
        rates = price.base
        for threshold, above in price.tiers:
            if input_tokens > threshold:
                rates = above
        return rates

    def cost(self, usage: Usage) -> int:
        """In nano-dollars, rounded to the nearest."""
        rates = self.rates(usage.input, usage.service_tier)
        total = usage.input * rates.input + usage.output * rates.output
        if usage.cached or usage.cache_write or usage.cache_write_1h:
            total -= min(usage.cached + usage.cache_write, usage.input) * rates.input
            total += usage.cached * rates.cached_input + usage.cache_write_1h * rates.cache_write_1h
            total += max(usage.cache_write - usage.cache_write_1h, 0) * rates.cache_write
        if usage.reasoning:
            total += usage.reasoning * rates.reasoning - min(usage.reasoning, usage.output) * rates.output
        return (total + MILLION // 2) // MILLION

    @property
    def free(self) -> bool:
        return not (self.base.input or self.base.output or self.tiers)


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

    tenant: str
    agent: str
    budget: Budget | None = None
    limits: Limits | None = None
