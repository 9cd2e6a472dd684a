"""A history or a list of tools that is remembered reads just as one that is not."""

import json
import random
from contextvars import Context
from itertools import product
from unittest.mock import patch

import pytest

from gateway.apis import APIS, body, resent, tools
from gateway.apis.cost_factors import read_cost_factors
from gateway.apis.draft import Destination, Draft
from gateway.apis.expectations import declared_tools
from gateway.apis.named_ids import named_ids, send_as_read
from gateway.apis.translate import translate
from gateway.core.errors import GatewayError
from gateway.core.shares import FairDict, current_tenant
from tests.apis.bodies import sent
from tests.apis.histories import calls, result, turns_field
from tests.apis.translation import samples

COMPACT = {"separators": (",", ":"), "ensure_ascii": False}
RARE_TURNS = [
    {"role": "user", "content": [{"type": "image", "source": {"type": "file", "file_id": "file-1"}}]},
    {"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}}]},
    {"type": "additional_tools", "role": "user", "tools": [{"type": "function", "name": "g", "parameters": {}}]},
]


@pytest.fixture(autouse=True)
def table():
    with patch.object(resent, "stretches", FairDict(1 << 26)) as fresh, patch.object(tools, "tool_lists", FairDict(9)):
        yield fresh


def conversation(api="chat", rounds=40, seed=0):
    chance, turns = random.Random(seed), []
    for number in range(rounds):
        text = " ".join(chance.choices(["café", '"so"', "a\\b", "{", "],", "line\n"], k=1000))
        turns += [*calls(api, [f"call_{number}"]), result(api, f"call_{number}", text)]
    return turns


def written(turns, api="chat", style=COMPACT, **before):
    return json.dumps({**before, turns_field(api): turns, "model": "m"}, **style).encode(errors="backslashreplace")


def read(text, api="chat", tenant="acme"):
    """The body, and how many of its bytes were parsed."""

    def as_tenant():
        current_tenant.set(tenant)
        with patch.object(body, "_fields_of", wraps=body._fields_of) as parse:
            return APIS[api].read({}, text), sum(len(call.args[0]) for call in parse.call_args_list)

    return Context().run(as_tenant)


def learn(text):
    assert [read(text)[1] for _ in range(2)] == [len(text)] * 2
    assert read(text)[1] < len(text) / 3


def meaning(parsed):
    losses = [parsed.lost_in(api) for api in ("chat", "responses", "messages", "gemini")]
    found = (named_ids(parsed), declared_tools(parsed), read_cost_factors(parsed, "m", caching=True))
    written_out = [b"".join(each.encode()) for each in (parsed, parsed.edited({"turns": parsed.input}))]
    return parsed.features, losses, found, written_out


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize("style", [COMPACT, {}], ids=["compact", "spaced"])
def test_a_growing_history_is_read_once_and_means_the_same(api, style):
    turns = conversation(api)
    turns[6:6] = RARE_TURNS
    for count in range(1, len(turns), 3):
        text = written(turns[:count], api, style)
        remembered, parsed_bytes = read(text, api)
        assert meaning(remembered) == meaning(read(text, api, tenant=f"new {count}")[0])
    assert parsed_bytes < len(text) / 2
    assert sent(remembered) == json.loads(text)


@pytest.mark.parametrize("rules", [10, 4000, 9000], ids=["short", "most of a stretch", "a whole stretch"])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_known_system_prompt_gives_the_same_digests(api, rules):
    text = written([{"role": "system", "content": "Rules. " * rules}, *conversation(api)], api)
    expected = read(text, api, tenant="other")[0].features
    assert expected.system_digest
    assert [read(text, api)[0].features for _ in range(4)] == [expected] * 4


def sent_to(parsed, target):
    """What a particular model is sent, with every member in order, and the notes."""
    model = samples.model(type="anthropic" if target == "messages" else "openai")
    draft = Draft(parsed)
    if translated := target != parsed.api.name:
        draft, _ = translate(draft, APIS[target], model)
    APIS[target].fit(draft, Destination(model=model, features=parsed.features, translated=translated))
    return json.loads(b"".join(draft.body().encode()), object_pairs_hook=list), draft.notes


@pytest.mark.parametrize(("api", "target"), list(product(samples.APIS, repeat=2)))
@pytest.mark.parametrize("ending", ["sound", "a repeated id", "a call with no result"])
def test_a_known_history_is_fitted_and_translated_as_a_new_one_is(api, target, ending):
    ids = [f"parallel_{number}" for number in range(12)]
    turns = [{"role": "user", "content": "Go"}, *conversation(api, 12), *calls(api, ids)]
    turns += [result(api, id, "Rain. " * 1000) for id in ids]  # a stretch ends among these
    turns += {"sound": [], "a repeated id": conversation(api, 2), "a call with no result": calls(api, ["last"])}[ending]
    text = written(turns, api)
    expected = sent_to(read(text, api, tenant="other")[0], target)
    for _ in range(4):
        remembered, parsed_bytes = read(text, api)
        assert sent_to(remembered, target) == expected
    assert parsed_bytes < len(text) / 2


def test_a_repeated_key_in_a_known_turn_is_still_sent_as_it_was_read():
    turns = [{"role": "user", "content": [{"type": "file", "file_id": "theirs", "other": "mine"}]}, *conversation()]
    text = written(turns).replace(b'"other"', b'"file_id"')
    learn(text)
    draft = Draft(read(text)[0])
    send_as_read(draft)
    assert b"theirs" not in b"".join(draft.body().encode())


def test_one_changed_byte_anywhere_is_read():
    text = written(conversation())
    learn(text)
    for at in random.Random(0).sample([at for at in range(len(text)) if text.startswith(b"line", at)], 40):
        changed = text[:at] + b"m" + text[at + 1 :]
        assert sent(read(changed)[0]) == json.loads(changed)


def test_conversations_that_share_a_long_opening_are_each_remembered():
    openings = [{"role": "system", "content": "Rules. " * 6000 + f"You are in /home/{seed}"} for seed in range(3)]
    texts = [written([opening, *conversation(seed=seed)]) for seed, opening in enumerate(openings)]
    for text in texts * 3:
        read(text)
    assert all(read(text)[1] < len(text) / 3 for text in texts)


def test_another_tenant_neither_gains_from_it_nor_changes_it(table):
    text = written(conversation())
    learn(text)
    assert read(text, tenant="other")[1] == len(text)
    table.bound = 16_000_000
    for seed in range(1, 8):
        for _ in range(2):
            read(written(conversation(seed=seed)), tenant="other")
    assert read(text)[1] < len(text) / 3


@pytest.mark.parametrize(
    "around",
    [
        b'{"metadata":{"messages":%b},"messages":[{"role":"user","content":"Hi"}]}',
        b'{"messages":%b,"messages":[{"role":"user","content":"Hi"}]}',
        b'{"messages":%b,"messages":[]}',
        b'{"x\\"messages":%b,"messages":[]}',
    ],
)
def test_known_turns_count_only_where_the_history_is(around):
    learn(written(conversation()))
    text = around % json.dumps(conversation(), **COMPACT).encode()
    assert sent(read(text)[0]) == json.loads(text)


@pytest.mark.parametrize("ending", [b"", b',"\xff"]}', b",]}"])
def test_a_malformed_body_gets_the_same_error(ending):
    learn(written(conversation()))
    text = written(conversation()).rpartition(b"]")[0] + ending
    errors = []
    for tenant in ("acme", "other"):
        with pytest.raises(GatewayError) as caught:
            read(text, tenant=tenant)
        errors.append(caught.value.message)
    assert errors[0] == errors[1]


def test_a_known_turn_that_cannot_be_parsed_fails_only_whoever_reads_it():
    turns = conversation()
    turns[8] = {"role": "assistant", "content": None, "tool_calls": "huge"}
    text = written(turns).replace(b'"huge"', b"[1e999]")
    learn(text)
    parsed = read(text)[0]
    assert b"[1e999]" in b"".join(parsed.encode())
    with pytest.raises(GatewayError, match="out of range"):
        parsed.turns.as_list()


def test_half_an_emoji_in_a_known_turn_arrives_as_it_was_written():
    text = written([{"role": "user", "content": "\ud83d \ufdd0"}, *conversation()])
    for _ in range(3):
        assert sent(read(text)[0]) == json.loads(text)


async def test_nothing_is_kept_of_a_history_that_came_once_or_long_ago(table):
    text = written(conversation())
    read(text)
    assert [entry.stretch for entry in table.values()] == [None]
    read(text)
    await resent.forget_old()
    assert any(entry.stretch for entry in table.values())
    with patch.object(resent, "KEPT_FOR", -1):
        await resent.forget_old()
    assert not table


def tool_list(last="Looks."):
    schema = {"type": "object", "properties": {"tools": {"type": "array"}}}
    function = {"description": 'Reads "café". ' * 200, "parameters": schema}
    listed = [{"type": "function", "function": {"name": f"tool_{number}", **function}} for number in range(4)]
    return [*listed, {"type": "function", "function": {"name": "last", "description": last}}]


def with_tools(listed, style=COMPACT, turns=({"role": "user", "content": "Hi"},)):
    return json.dumps({"model": "m", "messages": turns, "tools": listed, "n": 1}, **style).encode()


@pytest.mark.parametrize("style", [COMPACT, {}], ids=["compact", "spaced"])
def test_tools_that_came_before_are_not_split_again_and_mean_the_same(style):
    texts = [with_tools(tool_list(last), style) for last in ("Looks.", "Books.", "Looks again.")]
    first = [read(text) for text in texts]
    for text, (unknown, parsed_at_first) in zip(texts, first, strict=True):
        known, parsed_bytes = read(text)
        assert parsed_bytes < 200 < len(text) == parsed_at_first == read(text, tenant="other")[1]
        assert meaning(known) == meaning(unknown)
        assert sent(known) == json.loads(text)


def test_known_tools_and_a_known_history_are_both_passed_over():
    text = with_tools(tool_list(), turns=conversation())
    for _ in range(3):
        known, parsed_bytes = read(text)
    without_tools = with_tools([], turns=conversation())
    assert parsed_bytes < read(without_tools)[1] + 100
    assert sent(known) == json.loads(text)


@pytest.mark.parametrize(
    "around",
    [
        b'{"messages":[],"metadata":{"tools":%b}}',
        b'{"messages":[],"tools":%b,"tools":[]}',
        b'{"messages":[],"tools":[],"x\\"tools":%b}',
        b'{"messages":[],"tools":[{"type":"namespace","tools":%b}]}',
    ],
)
def test_known_tools_count_only_where_the_tools_are(around):
    read(with_tools(tool_list()))
    text = around % json.dumps(tool_list(), **COMPACT).encode()
    parsed = read(text)[0]
    assert sent(parsed) == json.loads(text)
    assert "tool_0" not in parsed.features.tools
