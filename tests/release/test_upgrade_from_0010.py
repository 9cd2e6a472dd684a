"""The release that had plain digests and `claims.log` is replaced by this source, after `kill -9`."""

from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from tests.capture.stored import ACME, said
from tests.capture.test_digests import ANN, BOB, CARD, call, plain, report, settings
from tests.cluster.fleet import paid, stores
from tests.harness import eventually
from tests.release.test_upgrade import upgrade
from tests.services import provided

TALK = {"X-Gateway-Conversation": "talk"}


@pytest.fixture
def start_old(start_from):
    return partial(start_from, Path(provided("TEST_RELEASE_0010")) / ".venv")


def as_user(node, user, **more):
    """A call that names its user in the body, where both releases mask it."""
    return node.call(key=ACME, user=user, max_tokens=100, **more)


def once(node, key):
    return call(node, key, headers={"Idempotency-Key": key})


def forget(node, user):
    return node.admin("/forget", "POST", {"user": user}).json


def attempts(node):
    return sum(row["attempts"] for row in node.admin("/performance").json["data"])


def test_one_process_keeps_keys_names_restrictions_and_figures(sim, start_old):
    node = start_old(settings(sim, {}))
    first = once(node, "job")
    masked = as_user(node, ANN, headers=TALK, messages=said(CARD))
    assert attempts(node) == 2 and (node.data_dir / "claims.log").stat().st_size

    upgrade(node, "killed")
    assert first.request_id in once(node, "job").error["message"]
    assert not (node.data_dir / "claims.log").exists()
    again = as_user(node, ANN, headers=TALK)
    assert "steer=restrict" in again.headers["X-Gateway-Guard"]
    assert node.trace(masked)["user"] == f"(masked) {plain(ANN)}" != node.trace(again)["user"]
    assert (as_user(node, ANN).status, attempts(node), report(node, "talk").status) == (402, 3, 200)
    assert (forget(node, ANN)["attempts"], len(sim.seen())) == (2, 3)


def test_side_by_side_no_key_is_paid_twice_no_cap_is_passed_and_either_node_forgets(sim, start_old):
    with stores("nodes") as store:
        new, old = (start_old(settings(sim, store)) for _ in range(2))
        before = once(new, "before")
        upgrade(new, "killed")
        assert [once(node, "before").raw for node in (new, old)] == [before.raw] * 2
        for one, other in ((new, old), (old, new)):
            user = f"{one.process.pid}@example.com"
            assert once(one, one.url).raw == once(other, one.url).raw
            named = {"X-Gateway-Conversation": user.partition("@")[0]}
            stored = as_user(one, user, headers=named, messages=said(CARD))
            one.trace(stored)
            assert report(other, *named.values()).status == 200

            sim.script("m", paid(delay=1.5))
            asked = len(sim.seen())
            with closing(one.begin(key=ACME, user=user, max_tokens=100)) as running:
                eventually(lambda asked=asked: len(sim.seen()) > asked)
                assert forget(other, user)["attempts"] == 1
                late = running.getresponse().headers["X-Gateway-Request-Id"]
            sim.script("m", paid())
            assert [one.trace(each)["user"] for each in (stored, late)] == ["(forgotten)"] * 2
            assert as_user(other, user).status == 402
        assert "steer=restrict" in as_user(new, BOB, headers=TALK, messages=said(CARD)).headers["X-Gateway-Guard"]
        assert "steer=restrict" in as_user(old, BOB, headers=TALK).headers["X-Gateway-Guard"]

        upgrade(old, "stopped")
        for node in new, old:
            eventually(lambda node=node: node.trace(as_user(node, BOB))["user"] != f"(masked) {plain(BOB)}", 30)
        assert [as_user(node, BOB).status for node in (new, old)] == [402, 402]
        assert (forget(new, BOB)["attempts"], len(sim.seen())) == (2, 9)
        for node in new, old:
            node.kill()
