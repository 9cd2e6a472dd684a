"""Requests as the gateway holds them."""

import json

from hypothesis import strategies as st

from gateway.apis import APIS
from gateway.apis.body import parse_body

strings = st.lists(
    st.sampled_from(["a", "\\", '"', "\ud83d", "\ude42", "🙂", "\\ud83d", "{", "\ufdd0", "\\ufdd0", "d83d"])
).map("".join)


def body_of(api, document):
    """Parsed from its JSON, but not checked, so it may be of any shape."""
    return parse_body(APIS[api], json.dumps(document).encode())


def sent(body):
    """The JSON that a provider would get."""
    return json.loads(b"".join(body.encode()))
