"""What an attempt is charged, and on what basis."""

from gateway.apis.scanner import Scanner
from gateway.core.model import Model
from gateway.core.money import Usage
from gateway.core.records import AttemptRecord
from gateway.core.request import RequestFeatures

_MEDIA_MARGIN = 10  # some models count an image at many times the usual

_NO_USAGE = Usage()


def input_ceiling(features: RequestFeatures, model: Model) -> int:
    """No tokenizer makes more than a token of a byte."""
    ceiling = features.text_bytes + _MEDIA_MARGIN * features.media_tokens + features.held_tokens
    return ceiling if features.batched else min(ceiling, model.context or ceiling)


def estimate(scanner: Scanner, input_tokens: int, output_limit: int | None) -> Usage:
    """For a reply that gave no final count: what it did report, and a guess at the rest."""
    usage, guess = scanner.seen.usage or Usage(input_tokens), scanner.output_estimate()
    usage.output = max(usage.output, min(guess, output_limit or guess))
    return usage


def charge(attempt: AttemptRecord, model: Model, usage: Usage | None, basis: str = "none") -> None:
    """No usage means that the provider bills nothing."""
    attempt.basis = basis if usage is None or model.price is not None else "unpriced"
    usage = usage or _NO_USAGE
    attempt.input_tokens, attempt.output_tokens = usage.input, usage.output
    attempt.cached_tokens, attempt.cache_write_tokens = usage.cached, usage.cache_write
    attempt.reasoning_tokens = usage.reasoning
    attempt.cost = model.price.cost(usage) if model.price is not None else 0
