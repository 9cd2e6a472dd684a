"""The names in a call's headers are recorded as its guards would leave them."""

import pytest

from tests.capture.stored import all_stored, content
from tests.cluster.fleet import Fleet, settings, stores


@pytest.mark.parametrize("shape", ["one process", "nodes"])
def test_names_in_headers_are_masked_however_the_call_ends(sim, start_gateway, shape):
    names = {f"X-Gateway-{kind}": f"{kind}@example.org" for kind in ("User", "Conversation", "Category", "Stage")}
    names["X-Gateway-Tags"] = "plain, tag@example.org"
    once = names | {"Idempotency-Key": "once"}
    roles = {"chat": {"chain": ["m"], "capture": "1h"}}
    guards = {"mask": {"detect": ["email"], "action": "mask"}}
    with stores(shape) as store:
        written = settings(sim, {"m": {}}, roles, {"acme": {"guards": ["mask"]}}, guards=guards, store=store)
        fleet = Fleet(start_gateway, shape, written)
        replies = [
            fleet.call("acme", headers=once),
            fleet.call("acme", headers=once),
            fleet.call("acme", headers=once, temperature=0),
            fleet.call("acme", "unknown", headers=names),
            fleet.call("acme", headers=names | {"X-Gateway-Pin": "m"}),
            fleet.call("acme", headers=names, guardrails=["unknown"]),
        ]
        assert [reply.status for reply in replies] == [200, 200, 422, 404, 403, 400]
        traces = [fleet.nodes[0].trace(reply) for reply in replies]
        assert [each["user"] for each in traces] == [traces[0]["user"]] * len(traces)
        assert [each["tags"][0] for each in traces[:2]] == ["plain", "plain"]
        content(fleet.nodes[0], replies[0])
        assert fleet.admin("/performance").json["data"][0]["category"].startswith("(masked) ")
        for node in fleet.nodes:
            assert b"@example.org" not in all_stored(node, store.get("postgres")) + node.output().encode()
        assert fleet.admin("/forget", "POST", {"user": "User@example.org"}).json["traces"] == len(traces)
        fleet.kill()
