"""What the gateway learns of a prompt's size, and what it does with that."""

import itertools

import pytest

from gateway.apis.unseen import shows_added_input
from gateway.sim import Answer, Usage

WINDOW = 20_000
_MODELS = itertools.count()
SEALED = {"type": "thinking", "thinking": "", "signature": "x" * 50}


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    provider = {"base_url": module_sim.url, "apis": ["chat", "responses", "messages"], "keys": ["a-provider-key"]}
    models = {f"m{number}": {"provider": "p", "id": "m", "context": WINDOW} for number in range(20)}
    roles = {f"first-{name}": {"chain": [name, "large"]} for name in models}
    roles |= {f"only-{name}": {"chain": [name]} for name in models}
    models["large"] = {"provider": "p", "id": "large", "context": 10 * WINDOW}
    return start_module_gateway({"providers": {"p": provider}, "models": models, "roles": roles})


@pytest.fixture
def model(module_sim):
    """A model of which nothing has been learned, and which counts a token for every byte or so."""
    module_sim.script("m", Answer("Yes.", usage=Usage(18_000, 1)))
    return f"m{next(_MODELS)}"


def ask(gateway, api, role, size, history=(), **fields):
    turns = [*history, {"role": "user", "content": "word " * (size // 5)}]
    return gateway.call(api, role, **{"input" if api == "responses" else "messages": turns}, **fields)


def test_dense_text_teaches_that_less_fits(gateway, model):
    ask(gateway, "chat", f"first-{model}", 20_000)
    assert ask(gateway, "chat", f"first-{model}", 60_000).model == "large"


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ("messages", {"mcp_servers": [{"type": "url", "url": "https://example.com", "name": "x"}]}),
        ("messages", {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
        ("messages", {"history": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [SEALED]}]}),
        ("responses", {"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}),
        ("responses", {"prompt": {"id": "pmpt_1"}}),
        ("responses", {"history": [{"type": "compaction", "encrypted_content": "x" * 50}]}),
        ("chat", {"web_search_options": {}}),
        ("chat", {"plugins": [{"id": "web"}]}),
    ],
)
def test_input_that_was_not_in_the_body_teaches_nothing(gateway, model, api, fields):
    assert ask(gateway, api, f"first-{model}", 20_000, **fields).model == model
    assert ask(gateway, "chat", f"first-{model}", 60_000).model == model


def test_more_tokens_than_bytes_teach_nothing(gateway, model):
    ask(gateway, "chat", f"first-{model}", 2000)
    assert ask(gateway, "chat", f"first-{model}", 60_000).model == model


def test_what_was_learned_never_refuses_a_call(gateway, model):
    ask(gateway, "chat", f"only-{model}", 20_000)
    assert ask(gateway, "chat", f"only-{model}", 60_000).status == 200
    assert ask(gateway, "chat", f"only-{model}", 200_000).code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("reply", "added"),
    [
        ({"usage": {"server_tool_use": {"web_search_requests": 1}}}, True),
        ({"usage": {"server_tool_use": {"web_search_requests": 0}, "num_sources_used": 0}}, False),
        ({"usage": {"iterations": [{"type": "compaction"}, {"type": "message"}]}}, True),
        ({"usage": {"iterations": [{"type": "message"}]}}, False),
        ({"citations": ["https://example.com"]}, True),
        ({"output": [{"type": "web_search_call"}, {"type": "message"}]}, True),
        ({"output": [{"type": "reasoning"}, {"type": "function_call"}]}, False),
    ],
)
def test_a_reply_can_show_that_input_was_added(reply, added):
    assert shows_added_input(reply) is added
