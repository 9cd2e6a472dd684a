"""Whatever came before, a provider is sent the same bytes as by a gateway that remembers nothing.

For a longer run on other cases: FUZZ_ROUNDS=20000 FUZZ_SEED=1 pytest tests/apis/test_resent_properties.py
"""

import json
import os
import random
from unittest.mock import patch

import pytest

from gateway.apis import APIS, CONVERSATION_APIS, body, resent, tools
from gateway.apis.compat import DISOWNED
from gateway.apis.cost_factors import read_cost_factors
from gateway.apis.draft import Destination, Draft
from gateway.apis.expectations import declared_tools
from gateway.apis.named_ids import named_ids, send_as_read
from gateway.apis.translate import translate
from gateway.core.errors import GatewayError
from gateway.core.shares import FairDict
from tests.apis import histories
from tests.apis.translation.samples import model
from tests.fuzz.seeds import MODELS, REQUESTS

ROUNDS = 4 * int(os.environ.get("FUZZ_ROUNDS", "200"))
SHORTEST = 256  # so that a history has many stretches, which end at every kind of turn
TARGETS = [(api, model(id, type=kind)) for kind, api, id in MODELS.values()]
STYLES = [{"separators": (",", ":"), "ensure_ascii": False}, {}]
TEXTS = ["Hi", "Rain, café. " * 20, 'A "secret"\n' * 30]
SEALED = {
    "chat": {"role": "assistant", "content": "So", "reasoning_details": [{"data": "AAAA"}]},
    "responses": {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "AAAA"},
    "messages": {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm", "signature": "AAAA"}]},
    "gemini": {"role": "model", "parts": [{"text": "So", "thoughtSignature": "AAAA"}]},
}
ODD_TEXTS = ["", " ", "\ud83d", "\ufdd0d83d"]


def said(api, role, text):
    if api == "gemini":
        return {"role": "model" if role == "assistant" else "user", "parts": [{"text": text}]}
    return {"role": role, "content": text}


def tool_round(api, ids, name, text):
    if api != "gemini":
        return [*histories.calls(api, ids, name), *(histories.result(api, id, text) for id in ids)]
    calls = [{"functionCall": {"id": id, "name": name}} for id in ids]
    results = [{"functionResponse": {"id": id, "name": name, "response": {"output": text}}} for id in ids]
    return [{"role": "model", "parts": calls}, {"role": "user", "parts": results}]


def more_turns(dice, api):
    """Mostly sound ones, since a fitter passes over only those that needed no change."""
    text = dice.choice(TEXTS)
    ids = [f"call{dice.randrange(100):05}" for _ in range(dice.choice([1, 1, 3]))]  # so that some are repeated
    if dice.random() < 0.9:
        answer = dice.choice([said(api, "assistant", text), SEALED[api]])
        exchange = [answer, said(api, "assistant", text), said(api, "user", text)]
        whole = tool_round(api, ids, "f", text)
        return dice.choice([exchange, exchange, whole, whole, whole, whole[:-1]])
    seeds = REQUESTS[api][0][APIS[api].input_field]
    return dice.choice(
        [
            [dice.choice(seeds)],
            [said(api, dice.choice(["user", "assistant", "system"]), dice.choice(TEXTS + ODD_TEXTS))],
            [dice.choice(tool_round(api, ids, "f", text))],
            tool_round(api, ["not valid!"], "f", text),
            tool_round(api, ids, "not valid!", text),
        ]
    )


def next_history(dice, api, turns):
    """The history of the next call. It most often grows, or is sent again."""
    at = dice.randint(0, len(turns))
    if len(turns) > 30:
        return [said(api, "user", dice.choice(TEXTS))]
    if dice.random() < 0.85:
        return turns + dice.choice([[], more_turns(dice, api)])
    return dice.choice([turns[:at], turns[at:], turns[:at] + more_turns(dice, api) + turns[at + 1 :]])


def outcome(api, text, seed, target):
    """All that is made of a request, on terms that the seed chooses."""
    dice = random.Random(seed)
    try:
        read = APIS[api].read({}, text)
        if dice.random() < 0.2:  # as a guard does
            part = dice.choice(read.parts(read.names))
            read = read.with_parts({part: json.loads(part.written.replace(b"secret", b"[MASK]"))})
        losses = [read.lost_in(each) for each in CONVERSATION_APIS]
        found = (named_ids(read), declared_tools(read), read_cost_factors(read, "m", caching=True))
        return read.features, losses, found, sent(dice, read, *target)
    except GatewayError as error:
        return error.message


def sent(dice, read, api, model):
    destination = {"model": model, "features": read.features, "cache_marks": dice.random() < 0.5}
    own_from = dice.choice([0, 0, 0, 0, 5, dice.randrange(40), DISOWNED])
    draft = Draft(read)
    if api == read.api.name:
        read.api.fit(draft, Destination(**destination, own_from=own_from))
        if dice.random() < 0.5:
            send_as_read(draft)
    else:
        read.api.drop_foreign(draft, own_from)
        draft, _ = translate(draft, APIS[api], model)
        APIS[api].fit(draft, Destination(**destination, translated=True))
    return b"".join(draft.body().encode()), list(dict.fromkeys(draft.notes)), draft.reply_rules


@pytest.mark.parametrize("api", CONVERSATION_APIS)
@pytest.mark.parametrize("first_style", STYLES, ids=["compact", "spaced"])
def test_what_is_sent_does_not_depend_on_what_is_remembered(api, first_style):
    dice = random.Random(os.environ.get("FUZZ_SEED", "0"))
    turns = []
    target, style = TARGETS[0], first_style
    with (
        patch.multiple(resent, SHORTEST=SHORTEST, stretches=FairDict(1 << 19)),
        patch.multiple(tools, tool_lists=FairDict(256)),
        patch.multiple(body, SHORTEST=SHORTEST, WORTH_FINDING=0),
        patch.object(resent.Resent, "shortened", autospec=True, side_effect=resent.Resent.shortened) as remembered,
    ):
        for seed in range(ROUNDS):
            turns = next_history(dice, api, turns)
            if dice.random() < 0.2:
                target = dice.choice(dice.choice([TARGETS, [each for each in TARGETS if each[0] == api]]))
            if dice.random() < 0.05:
                style = dice.choice(STYLES)
            request = dice.choice([{}, *REQUESTS[api][:3]]) | {"model": "m", APIS[api].input_field: turns}
            text = json.dumps(request, **style).encode(errors="backslashreplace")
            with patch.multiple(body, find_resent=lambda *_: None, find_tools=lambda _: None):
                expected = outcome(api, text, seed, target)
            assert outcome(api, text, seed, target) == expected, text
    assert remembered.call_count > ROUNDS / 4


@pytest.mark.parametrize("odd", [{"content": ""}, {"content": None, "reasoning_content": "Hm"}])
def test_an_answer_that_translation_leaves_out_is_treated_alike_wherever_a_stretch_ends(odd):
    target = next(each for each in TARGETS if each[0] == "messages")
    question = said("chat", "user", TEXTS[1])
    for position in range(8):
        answers = [said("chat", "assistant", "So")] * 10
        answers[position] = {"role": "assistant", **odd}
        turns = [turn for answer in answers for turn in (question, answer)]
        text = json.dumps({"model": "m", "messages": [*turns, question]}).encode()
        with (
            patch.multiple(resent, SHORTEST=2 * SHORTEST, stretches=FairDict(1 << 19)),
            patch.multiple(body, SHORTEST=SHORTEST, WORTH_FINDING=0),
        ):
            first, *later = [outcome("chat", text, 0, target) for _ in range(4)]
        assert later == [first] * 3
