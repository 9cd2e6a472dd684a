"""Half an emoji, wherever a long text is cut into slices."""

import json
import re
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from gateway.core import slices, surrogates
from tests.apis.bodies import strings

runs = st.sampled_from(["plain words, long enough to cut", "\\" * 70, "\ude42" * 15])


@given(
    st.lists(strings | runs, min_size=3).map("".join),
    st.integers(2, 40),
)
def test_half_an_emoji_is_masked_alike_wherever_a_slice_ends(said, window):
    def unescaped(text):
        return re.sub(rb"(\\\\)|\\ufdd0", lambda found: found[1] or "\ufdd0".encode(), text)

    for text in json.dumps(said).encode(), unescaped(json.dumps(said).encode()):
        whole = surrogates.mask_surrogates(text)
        rewritten = unescaped(whole)
        expected = whole, surrogates.unmask_surrogates(whole), surrogates.unmask_surrogates(rewritten)
        with patch.object(slices, "SLICE_BYTES", window):
            masked = surrogates.mask_surrogates(text)
            assert (masked, surrogates.unmask_surrogates(whole), surrogates.unmask_surrogates(rewritten)) == expected


@given(st.lists(strings | runs | st.sampled_from(["é" * 20, "語" * 9, "🙂" * 9])).map("".join), st.integers(2, 40))
def test_no_slice_splits_a_character(said, length):
    for escaped in True, False:
        text = json.dumps(said, ensure_ascii=escaped).encode(errors="backslashreplace")[1:-1]
        with patch.object(slices, "SLICE_BYTES", length):
            parts = [json.loads(b'"%b"' % part) for part in slices.slices(text)]
        assert "".join(parts) == json.loads(b'"%b"' % text)
