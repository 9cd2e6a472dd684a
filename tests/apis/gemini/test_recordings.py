"""Exchanges recorded from Gemini and Vertex. They are not part of the project."""

import json
import os
from pathlib import Path

import pytest
from google.genai import types

from gateway.sim import Raw
from tests.harness import ROOT

PATH = Path(os.environ.get("TEST_RECORDINGS") or ROOT.parent / "shared" / "recorded" / "recordings.jsonl")
ROWS = map(json.loads, PATH.read_text().splitlines()) if PATH.exists() else ()
ANSWERS = [row for row in ROWS if row["api"] == "generate_content" and row["status"] == 200]

pytestmark = pytest.mark.skipif(not ANSWERS, reason="No recordings: TEST_RECORDINGS names their file")


@pytest.fixture(scope="module")
def replayed(module_sim, start_module_gateway):
    """A gateway with a role for each recorded model, and the role `other` on chat."""
    providers = {"google": {"type": "gemini", "base_url": module_sim.url, "apis": ["gemini"], "keys": ["key"]}}
    providers["other"] = {"base_url": module_sim.url}
    roles = {row["model"]: {"chain": [f"google/{row['model']}"]} for row in ANSWERS} | {"other": {"chain": ["other/m"]}}
    return start_module_gateway({"providers": providers, "roles": roles})


def send(gateway, row, role):
    action = row["path"].rpartition(":")[2]
    return gateway.request("POST", f"/v1beta/models/{role}:{action}?alt=sse", row["request"])


def test_each_passes_unchanged_and_is_counted_as_expected(replayed, module_sim):
    replies = []
    for row in ANSWERS:
        module_sim.script(row["model"], Raw(row["reply"]))
        replies.append(send(replayed, row, row["model"]))
        assert replies[-1].raw == row["reply"].encode()
        assert module_sim.seen()[-1].body.items() <= row["request"].items()
    for row, reply in zip(ANSWERS, replies, strict=True):
        [attempt] = replayed.trace(reply)["attempts"]
        expected = row.get("expected") or {}
        for name in expected.keys() & {"input_tokens", "output_tokens", "cached_tokens"}:
            assert attempt[name] == expected[name], row["source"]
        if "cost_usd" in expected and row["type"] == "gemini" and attempt["basis"] != "unpriced":
            assert attempt["cost_usd"] == pytest.approx(expected["cost_usd"], rel=0.01), row["source"]


def test_each_request_is_translated_or_said_to_lose_something(replayed):
    for row in ANSWERS:
        reply = send(replayed, row, "other")
        if reply.code == "contract_failed":  # it was translated, and the simulator's invention is outside its schema
            continue
        if reply.status != 200:
            assert "translation to chat would lose" in reply.error["message"], row["source"]
            continue
        for chunk in reply.events if reply.streamed else [reply.json]:
            assert types.GenerateContentResponse.model_validate_json(json.dumps(chunk)).candidates
