"""Collections that make room at the cost of the tenant that holds the most."""

import gc
import weakref
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gateway.core.shares import FairDict, thin

TENANTS = st.sampled_from("abcd")


@given(st.lists(st.tuples(TENANTS, st.integers(0, 30), st.integers(0, 40)), max_size=80))
def test_a_fair_dict_keeps_its_bound_by_evicting_the_oldest_of_the_largest_tenant(steps):
    fair, expected = FairDict(100), {}
    for tenant, key, size in steps:
        expected.pop(key, None)
        if not size:
            fair.pop(key)
            continue
        expected[key] = (tenant, size)
        for evicted in fair.put(tenant, key, key, size):
            held = Counter()
            for owner, each in expected.values():
                held[owner] += each
            loser = expected[evicted][0]
            assert held.total() > 100 and held[loser] >= 0.93 * max(held.values())
            assert evicted == next(each for each in expected if expected[each][0] == loser)
            del expected[evicted]
        assert list(fair) == list(expected) and sum(size for _, size in expected.values()) <= 100


def test_a_fair_dict_gives_the_collector_nothing_to_walk_and_is_freed_without_it():
    gc.collect()
    before = len(gc.get_objects())
    fair = FairDict(10_000)
    for key in range(10_000):
        fair.put("a", str(key), b"")
    assert len(gc.get_objects()) < before + 1000

    fair.put("a", "watched", value := {1})
    watched = weakref.ref(value)
    del fair, value
    assert watched() is None


def test_thinning_leaves_small_tenants_whole_and_large_ones_their_newest():
    entries = dict(enumerate("q" + "a" * 10 + "b" * 6 + "q"))
    assert thin(entries, 8, lambda _, tenant: tenant) == [1, 2, 3, 4, 5, 6, 7, 11, 12, 13]
    assert "".join(entries.values()) == "qaaabbbq"
