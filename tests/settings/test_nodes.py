"""YAML that is too much, and YAML against PyYAML's own reading of it."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.settings.document import Document
from gateway.settings.nodes import MAX_DEPTH, parse
from gateway.settings.problems import SettingsError
from gateway.settings.schema import Settings


def doubling(form):
    return "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.replace('@', f'*a{n}')}\n" for n in range(80))


TOO_MUCH = {
    "lists of aliases": (doubling("[@, @]"), "aliases counted in full"),
    "merges of aliases": (doubling("{<<: [@, @]}"), "aliases counted in full"),
    "aliases of a long text": (f"- &a {'x' * 2**20}\n" + "- *a\n" * 16, "16 MiB"),
    "depth by aliases": (doubling("[@]"), "nesting depth"),
    "depth": ("[" * (MAX_DEPTH + 2) + "]" * (MAX_DEPTH + 2), "nesting depth"),
    "an alias inside itself": ("&a [*a]", "names no anchor above it"),
    "bytes": ("#" * (2**24 + 1), "larger than the limit"),
}


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_too_much_is_refused_before_it_is_expanded(kind):
    text, cause = TOO_MUCH[kind]
    with pytest.raises(SettingsError, match=cause):
        parse(text)


@pytest.mark.parametrize("text", ["? " + "x" * 10**6 + "\n: 1", "server: {port: " + "1" * 10**6 + "x}"], ids=len)
def test_a_huge_mistake_gets_a_short_message(text):
    with pytest.raises(SettingsError) as refused:
        Document(text).read(Settings)
    assert len(str(refused.value)) < 3000


def plain(node):
    if isinstance(node.value, dict):
        return {name: plain(each) for name, each in node.value.items()}
    if isinstance(node.value, tuple):
        return [plain(each) for each in node.value]
    return node.value


VALUES = st.recursive(
    st.text("ab: #-'\"\n1é", max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", min_size=1), inner, max_size=3),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(VALUES, st.sampled_from([None, True, False]))
def test_any_document_reads_as_it_was_written(value, flow):
    twice = [value, {"again": value}]  # the second time as an alias
    assert plain(parse(yaml.safe_dump(twice, default_flow_style=flow, allow_unicode=True))) == twice


def test_merges_are_as_in_pyyaml():
    text = "a: &a {x: a, y: a}\nb: &b {y: b, z: b}\nc: {x: c, <<: [*a, *b]}"
    assert plain(parse(text)) == yaml.safe_load(text)
