"""A model's price at one provider: the catalogue's, with what the settings write over it."""

from datetime import UTC, datetime

import pytest

from gateway.billing.items import itemise
from gateway.core.money import NANO, Usage
from gateway.policy.prices import model_price, priced_apis
from gateway.policy.providers import compile_provider
from gateway.providers.catalogue import describe
from gateway.settings.models import PriceSettings, ProviderSettings
from gateway.settings.problems import SettingsError


def price(type, model_id, written=None, **settings):
    provider = compile_provider("p", ProviderSettings(type=type, **settings))
    listed = describe(type, model_id)
    return model_price(written and PriceSettings(**written), listed and listed.price, provider, model_id)


def usd(rates, *kinds):
    return [rates.of(kind) / NANO for kind in kinds]


def bill(price, usage, started=0.0):
    return {item.kind: None if item.unpriced else item.cost / NANO for item in itemise(usage, price, {}.get, started)}


def test_a_written_price_moves_every_other_rate_in_proportion():
    written = price("openai", "gpt-6.2-sol", {"input": 1, "output": 20})  # half and twice the catalogue's
    listed = price("openai", "gpt-6.2-sol")
    for tokens, tier in ((0, ""), (300_000, ""), (0, "priority"), (300_000, "flex")):
        ours, theirs = written.rates(tokens, tier), listed.rates(tokens, tier)
        for kind in ("input", "cached_input", "cache_write", "cache_write_12h"):
            assert ours.of(kind) * 2 == theirs.of(kind)
        assert ours.output == ours.reasoning == theirs.output * 2
    assert written.fees == listed.fees


def test_a_written_rate_leads_those_that_follow_it():
    written = price("anthropic", "claude-haiku-4-5", {"input": 1, "output": 5, "cache_write": 2.5, "audio_input": 7})
    assert usd(written.base, "cached_input", "cache_write", "cache_write_1h", "audio_input") == [0.1, 2.5, 4, 7]
    unlisted = price("anthropic", "unlisted", {"input": 1, "output": 5, "cache_write": 2.5})
    assert usd(unlisted.base, "cached_input", "cache_write_1h", "reasoning") == [1, 2.5, 5]


def test_a_written_price_of_nothing_is_free():
    assert price("openai", "gpt-6.2-sol", {"input": 0, "output": 0}).free


def test_a_discount_is_off_a_written_price_too_but_not_off_the_ceiling():
    written = price("openai", "gpt-5.5", {"input": 10, "output": 20}, discount=25)
    assert (usd(written.base, "input", "cached_input"), written.fees["web_search"]) == ([7.5, 0.75], 7_500_000)
    assert usd(price("openrouter", "unlisted", discount=25).base, "input", "output") == [15, 75]


@pytest.mark.parametrize(
    ("type", "model_id", "settings", "surcharge"),
    [
        ("openai", "gpt-5.5", {"base_url": "https://eu.api.openai.com/v1"}, {"region:eu_endpoint": 0.0005}),
        ("openai", "gpt-5.5", {}, {}),
        (
            "vertex",
            "claude-opus-4-8",
            {"options": {"vertex_location": "us-east5"}},
            {"region:regional_endpoint": 0.0005},
        ),
        ("vertex", "claude-opus-4-8", {"options": {"vertex_location": "global"}}, {}),
    ],
)
def test_a_regional_address_costs_more_unless_the_price_is_written(type, model_id, settings, surcharge):
    assert bill(price(type, model_id, **settings), Usage(1000)) == {"input": 0.005} | surcharge
    assert bill(price(type, model_id, {"input": 5, "output": 25}, **settings), Usage(1000)) == {"input": 0.005}


def test_googles_searches_have_a_fee_once_it_is_written():
    usage = Usage(counts={"web_search": 3})
    assert bill(price("vertex", "gemini-3.8-flash"), usage) == {"web_search": None}
    assert bill(price("vertex", "gemini-3.8-flash", fees={"web_search": 0.014}), usage) == {"web_search": 0.042}
    assert bill(price("vertex", "gemini-2.5-flash", fees={"web_search": 0.035}), usage) == {"web_search": 0.035}


def test_cached_audio_is_priced_once():
    usage = Usage(1000, cached=300, counts={"audio_input": 800, "cached_audio": 200})
    expected = {"input": 0.00003, "cached_input": 0.000003, "audio_input": 0.0006, "cached_audio": 0.00002}
    assert bill(price("vertex", "gemini-2.5-flash", options={"vertex_location": "global"}), usage) == expected


def test_a_fee_for_each_request_and_for_any_other_unit():
    assert bill(price("openai", "gpt-5-search-api"), Usage()) == {"request": 0.01}
    by_units = price("groq", "m", {"input": 0, "output": 0}, fees={"request": 0.002, "tool_seconds": 0.0001})
    assert not by_units.free
    assert bill(by_units, Usage(counts={"tool_seconds": 2.5})) == {"request": 0.002, "tool_seconds": 0.00025}


@pytest.mark.parametrize(
    ("day", "hour", "is_off_peak"),
    [(4, 0, True), (4, 1, False), (4, 9, False), (4, 10, True), (8, 23, True), (9, 2, True)],
)
def test_off_peak_hours(day, hour, is_off_peak):
    started = datetime(2027, 1, day, hour, tzinfo=UTC).timestamp()  # the 4th is a Monday
    at_peak = {"input": 0.00132}
    expected = at_peak | {"time:off_peak": -0.00066} if is_off_peak else at_peak

    def billed(**settings):
        return bill(price("deepseek", "deepseek-v4-pro", **settings), Usage(1000), started)

    assert billed() == billed(base_url="https://api.deepseek.com/v1") == expected
    assert billed(off_peak=False) == at_peak
    for other in ({"base_url": "https://reseller.example/v1"}, {"written": {"input": 1.32, "output": 3.96}}):
        assert (billed(**other), billed(off_peak=True, **other)) == (at_peak, expected)


@pytest.mark.parametrize(("day", "is_holiday"), [(4, False), (5, True), (12, True), (15, False)])
def test_chinas_holidays_are_off_peak_at_deepseek(day, is_holiday):
    started = datetime(2027, 2, day, 2, tzinfo=UTC).timestamp()  # a weekday's peak hour
    assert ("time:off_peak" in bill(price("deepseek", "deepseek-v4-pro"), Usage(1000), started)) is is_holiday


def test_any_provider_may_say_that_it_reports_costs():
    assert price("groq", "unlisted") is None
    assert price("openrouter", "unlisted", reports_cost=False) is None
    ceiling = price("groq", "unlisted", reports_cost=True, ceiling_price=PriceSettings(input=1, output=2))
    assert (ceiling.provisional, usd(ceiling.base, "input", "output")) == (True, [1, 2])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"fees": {"websearch": 1}}, "Did you mean 'web_search'"),
        ({"ceiling_price": PriceSettings(input=1, output=1)}, "needs `reports_cost: true`"),
        ({"ceiling_price": PriceSettings(input=1), "reports_cost": True}, "needs `output`"),
    ],
)
def test_mistakes_are_named(settings, said):
    with pytest.raises(SettingsError, match=said):
        price("groq", "m", **settings)


def test_a_written_unit_replaces_all_that_is_listed_and_takes_the_discount():
    written = price("openai", "gpt-image-1", {"image": 0.1}, discount=50)
    assert not written.by_tokens
    assert bill(written, Usage(counts={"image": 2}, variant="low/1024x1024")) == {"image": 0.1}
    assert bill(price("openai", "tts-1", {"characters": 30}), Usage(counts={"character": 1000})) == {"character": 0.03}


def test_written_tokens_replace_a_listed_price_in_other_units():
    assert bill(price("cohere", "rerank-v3.5", {"input": 1}), Usage(1000, counts={"request": 3})) == {"input": 0.001}
    assert price("openai", "whisper-1", {"input": 1, "output": 1}).units == {}


def test_a_search_that_no_reply_counts_is_unpriced_until_its_fee_is_written():
    assert bill(price("openai", "gpt-4o-search-preview"), Usage()) == {"web_search": None}
    written = {"input": 2.5, "output": 10, "request": 0.025}
    assert bill(price("openai", "gpt-4o-search-preview", written), Usage()) == {"request": 0.025}


@pytest.mark.parametrize(
    ("written", "left"),
    [
        ({"second": 0.1}, ("transcription", "speech")),
        ({"characters": 15}, ("speech",)),
        ({"input": 1, "output": 1, "request": 1}, ("chat", "embeddings", "transcription", "speech")),
        ({}, "needs `input`"),
        ({"output": 1, "second": 1}, "needs `input`"),
        ({"image": 1}, "set `apis`"),
    ],
)
def test_a_model_keeps_only_the_apis_that_its_written_price_covers(written, left):
    arguments = (PriceSettings(**written), ("chat", "embeddings", "transcription", "speech"), ("price",))
    if type(left) is tuple:
        assert priced_apis(*arguments) == left
    else:
        with pytest.raises(SettingsError, match=left):
            priced_apis(*arguments)
