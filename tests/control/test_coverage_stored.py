"""The coverage report over stored traces: an earlier version's, and more than are read."""

import json
import random
import time
from functools import partial

import pytest
import yaml
from msgspec.structs import replace

from gateway.control.coverage import MOST_REASONS, CoverageQuery, report
from gateway.core.coverage import percent
from gateway.core.records import Skip
from gateway.policy.file import load_file
from gateway.records import sample, store
from gateway.records.codec import encode
from tests.records.samples import opened, trace

BLIND = (Skip("small", "capability", "lacks vision"),)
RELEASED_FIELDS = 32  # of a trace, before it had its coverage


@pytest.fixture
def coverage(tmp_path, any_postgres_url):
    """`await coverage(traces)` stores them, and gives the report by role."""
    settings = {
        "providers": {name: {"base_url": "http://127.0.0.1:1"} for name in ("north", "south")},
        "models": {"big": {"provider": "north"}, "small": {"provider": "south"}},
        "roles": {"chat": {"chain": ["big", "small"]}, "alone": {"chain": ["big"]}, "strict": {"fixed": "big"}},
        "tenants": {"acme": {"agents": {"bot": {"key": "bot-key-0123456789abcdef"}}}},
    }
    (tmp_path / "gateway.yaml").write_text(yaml.safe_dump(settings))

    async def run(traces):
        async with opened(tmp_path / "data", any_postgres_url) as (db, _):
            await db.write(partial(store.store_traces, traces=traces, again=False))
            found = await report(db, load_file(tmp_path / "gateway.yaml"), CoverageQuery())
        return {each.role: each for each in found.data}

    return run


async def test_an_earlier_versions_traces_are_judged_by_todays_settings(coverage, monkeypatch):
    monkeypatch.setattr(store, "encode", lambda each: json.dumps(json.loads(encode(each))[:RELEASED_FIELDS]).encode())
    both = ("big", "small")
    found = await coverage(
        [
            trace(role="chat", chain=both),
            trace(role="chat", chain=both, skipped=(Skip("small", "budget"),)),
            trace(role="chat", chain=("small",), skipped=(Skip("big", "unhealthy"),)),
            trace(role="chat", chain=("big",), skipped=BLIND),
            trace(role="alone", chain=("big",)),
            # None of the rest counts.
            trace(time.time() - 25 * 3600, role="chat", chain=("big",), skipped=BLIND),
            trace(role="chat", chain=("big", "renamed")),
            trace(role="chat", chain=("big",), source="pin"),
            trace(role="chat", replayed=True),
            replace(trace(role="chat", chain=("big",), skipped=BLIND), api="count_tokens"),
            trace(role="strict", chain=("big",)),
            trace(role="removed", chain=("big",)),
        ]
    )
    assert [(each.role, each.calls, each.uncovered, each.unavailable) for each in found.values()] == [
        ("alone", 1, 1, 0),
        ("chat", 4, 1, 1),
    ]


async def test_a_busy_role_is_sampled_and_hides_no_quiet_one(coverage, monkeypatch):
    monkeypatch.setattr(sample, "MOST_TRACES", 1000)
    monkeypatch.setattr(sample, "LEAST_PER_ROLE", 500)
    random.seed(0)  # the ids draw the sample
    traces = [trace(role="quiet", coverage="one_provider") for _ in range(3)]
    traces += [trace(role="chat", coverage="capability", gaps=BLIND) for _ in range(2000)]  # all early in the period
    traces += [trace(role="chat", coverage="covered") for _ in range(3000)]
    found = await coverage(traces)
    assert (found["quiet"].calls, found["quiet"].sampled) == (3, False)
    assert (found["chat"].calls, found["chat"].sampled) == (5000, True)
    assert found["chat"].reasons[0].calls == found["chat"].uncovered == pytest.approx(2000, abs=300)


async def test_reasons_are_bounded_and_a_number_in_a_name_keeps_them_apart(coverage):
    details = [f"is held by gpt-{number}" for number in (*range(100), 99)]
    traces = [trace(role="chat", coverage="not_issuer", gaps=(Skip("small", "not_issuer", each),)) for each in details]
    reasons = (await coverage(traces))["chat"].reasons
    assert len(reasons) == MOST_REASONS
    assert (reasons[0].detail, reasons[0].calls) == ("is held by gpt-99", 2)


def test_a_share_is_never_rounded_to_none_or_all():
    assert list(map(percent, (0, 0.001, 0.375, 0.999, 1))) == ["0%", "<1%", "38%", ">99%", "100%"]
