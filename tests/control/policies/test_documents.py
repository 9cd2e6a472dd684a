"""Properties of merging, comparing and reading policies."""

import yaml
from hypothesis import given
from hypothesis import strategies as st

from gateway.control.policies.documents import at, diff, merge, put, read, roles

NAMES = st.sampled_from(["roles", "agents", "no", "1.10"])  # awkward on purpose
ROLE = st.fixed_dictionaries({"chain": st.lists(NAMES, min_size=1, max_size=2)}, optional={"writes": st.booleans()})
ROLES = {"roles": st.dictionaries(NAMES, ROLE, min_size=1)}
LAYER = st.fixed_dictionaries({}, optional=ROLES)
POLICY = st.fixed_dictionaries({}, optional=ROLES | {"agents": st.dictionaries(NAMES, LAYER, min_size=1)})


@given(POLICY, POLICY, POLICY)
def test_a_merge_that_reports_no_clash_keeps_both_sides_edits(base, current, edited):
    clashes = []
    merged = merge(base, current, edited, clashes)
    for path in {path for policy in (base, current, edited) for path, _ in roles(policy)}:
        edits = [at(side, path) for side in (current, edited) if at(side, path) != at(base, path)]
        assert clashes or all(at(merged, path) == role for role in edits or [at(base, path)])


@given(POLICY, ROLE, ROLE, st.data())
def test_edits_of_different_roles_never_clash(base, first, second, data):
    layers = st.sampled_from([(), *(("agents", name) for name in base.get("agents", {}))])
    one = (*data.draw(layers), "roles", "one")
    other = (*data.draw(layers), "roles", "other")
    clashes = []
    merged = merge(base, put(base, one, first), put(base, other, second), clashes)
    assert (clashes, put(put(merged, one, None), other, None)) == ([], base)
    assert (at(merged, one), at(merged, other)) == (first, second)


@given(POLICY, POLICY)
def test_policies_differ_exactly_when_a_diff_says_so(before, after):
    assert bool(diff(before, after)) == (before != after)


@given(POLICY)
def test_a_policy_survives_yaml(policy):
    assert read("acme", yaml.safe_dump(policy)) == read("acme", policy) == policy
