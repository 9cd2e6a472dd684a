"""The last release is replaced by this source under load: on SQLite, and node by node on PostgreSQL with Redis."""

import http.client
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import product
from threading import Event

import pytest

from gateway.sim import Error, by_key, flaky
from tests.cluster.fleet import CALL, Fleet, at_once, key, paid, settings, stores, worth
from tests.harness import ROOT, STREAMING_APIS, eventually

CAP = 40  # calls
ENDINGS = {"stopped": lambda node: node.stop(), "killed": lambda node: node.kill()}
# What the last release stores, as its admin API shows it.
STORED = (
    *("/versions", "/versions?tenant=quiet", "/versions/current?tenant=quiet", "/changes", "/audit", "/tenants"),
    *("/keys?tenant=quiet", "/evals", "/probes", "/performance?tenant=quiet", "/budgets?tenant=quiet"),
    *("/requests?tenant=quiet", "/attempts?tenant=quiet", "/spend?tenant=quiet&by=tenant,agent,role,model,day"),
)


@pytest.fixture
def launch(old, sim, start_from):
    """Gives a fleet of the last release. Each tenant's calls go to models of its own, so the provider can be asked."""
    tenants = {"busy": worth(1e6), "capped": worth(CAP), "quiet": worth(1000, "credit"), "reviewed": {"review": True}}
    for name, tenant in tenants.items():
        tenant["roles"] = {"chat": {"chain": [name]}}
        sim.script(name, paid(delay=0.05))
    sim.script("busy", flaky(0.05, Error(503), otherwise=paid(delay=0.05, pace=0.005)))

    def start(shape):
        store = stack.enter_context(stores(shape))
        written = settings(sim, {name: {} for name in tenants}, {"chat": {"chain": ["quiet"]}}, tenants, store=store)
        written["providers"]["sim"]["keys"] = ["first-key", "second-key"]
        written["defaults"] |= {"settle_after": 0}
        fleet = Fleet(partial(start_from, old / ".venv"), shape, written)
        stack.callback(fleet.kill)
        return fleet

    with ExitStack() as stack:
        yield start


def upgrade(node, ending):
    ENDINGS[ending](node)
    node.python = sys.executable
    node.env["PYTHONPATH"] = str(ROOT)
    node.start()


class Load:
    """Calls from the tenant `busy` to every node, on every API, streamed and not."""

    def __init__(self, fleet):
        self.answered = []  # request ids
        self.faults = []  # replies that the provider's failures and a node's stopping do not explain
        self._fleet = fleet
        self._done = Event()

    @contextmanager
    def running(self):
        with ThreadPoolExecutor() as pool:
            callers = [pool.submit(self._call, *kind) for kind in product(STREAMING_APIS, (False, True))]
            try:
                self.go_on()
                yield self
                self.go_on()
            finally:
                self._done.set()
            for caller in callers:
                caller.result()

    def go_on(self):
        enough = len(self.answered) + 60
        eventually(lambda: len(self.answered) >= enough, 60, "more answers")

    def _call(self, api, stream):
        limit = {"max_tokens": ..., "max_output_tokens": 100} if api == "responses" else {}
        while not self._done.wait(0.02):
            with suppress(ConnectionError, http.client.HTTPException):
                reply = self._fleet.call("busy", api=api, stream=stream, **limit)
                if reply.aborted:
                    continue
                if reply.status == 200:
                    self.answered.append(reply.request_id)
                elif reply.code not in ("overloaded", "shutting_down"):
                    self.faults.append(reply)


def check_ledger(fleet, sim, load):
    """Each request that the provider saw has one row, each answer is paid for, and the sums agree."""
    sent = Counter(seen.headers["Idempotency-Key"] for seen in sim.seen("busy"))
    assert set(sent.values()) == {1}
    assert load.faults == []
    eventually(lambda: sent.keys() <= {row["id"] for row in fleet.ledger("busy")}, 30, "a row for every attempt")
    rows = fleet.ledger("busy")
    assert len({row["id"] for row in rows}) == len(rows)
    assert {row["outcome"] for row in rows if row["id"] not in sent} <= {"interrupted"}  # journalled, and never sent
    charged = Counter(row["request_id"] for row in rows if (row["outcome"], row["cost_nano_usd"]) == ("ok", CALL))
    assert {charged[request] for request in load.answered} == {1}
    fleet.settles_at("busy", sum(row["cost_nano_usd"] for row in rows))


def change(node, path, body=None, method="POST"):
    reply = node.admin(path, method, body)
    assert reply.status < 300, reply
    return reply.json


def store_some_of_everything(fleet):
    """Returns a key that works and one that is revoked."""
    node = fleet.nodes[0]
    for tenant in ("quiet", "reviewed"):
        change(node, "/versions/role", {"tenant": tenant, "role": "draft", "settings": {"chain": [tenant]}})
    change(node, "/budgets/top-ups", {"tenant": "quiet", "amount_usd": 5, "id": "invoice-17"})
    issued, revoked = (change(node, "/keys", {"tenant": "quiet", "agent": "bot"}) for _ in range(2))
    change(node, f"/keys/{revoked['id']}", method="DELETE")
    time.sleep(1)  # within which the other workers take up a change
    for number in range(3):
        assert node.call(key=issued["key"], headers={"X-Gateway-Conversation": f"job-{number}"}).status == 200
        outcome = {"conversation": f"job-{number}", "passed": number > 0}
        assert node.request("POST", "/v1/outcomes", outcome, key=issued["key"]).status < 300
    change(node, "/probes", {"model": "reviewed", "tenant": "reviewed"})
    run = change(node, "/evals", {"model": "reviewed", "tenant": "reviewed"})
    eventually(lambda: node.admin(f"/evals/{run['id']}").json["status"] != "running", 60, "the eval")
    return issued["key"], revoked["key"]


def stored(node):
    replies = {path: node.admin(path) for path in STORED}
    assert all(reply.status == 200 and reply.json.get("data") != [] for reply in replies.values()), replies
    return {path: reply.json for path, reply in replies.items()}


def differences(was, now, path=""):
    """Where `now` lacks something that `was` has, or has it otherwise. It may have more fields."""
    if isinstance(was, dict) and isinstance(now, dict):
        return [found for name in was for found in differences(was[name], now.get(name, ...), f"{path} {name}")]
    if isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        return [found for pair in zip(was, now, strict=True) for found in differences(*pair, path)]
    return [] if was == now else [f"{path}: {was!r:.300} is now {now!r:.300}"]


def respond(node, tenant="quiet", **more):
    return node.call("responses", key=key(tenant), max_output_tokens=100, **more)


def new_response(node, sim):
    """The id of a response that the provider holds, and the key that holds it."""
    return respond(node).json["id"], sim.seen("quiet")[-1].key


def check_ownership(node, sim, responses):
    """Their tenant continues them on the keys that hold them, and another tenant reaches no provider."""
    for id, holder in responses:
        eventually(lambda id=id: respond(node, previous_response_id=id).status == 200, what=f"{id} to be continued")
        assert sim.seen("quiet")[-1].key == holder
    check_strangers(node, sim, responses)


def check_strangers(node, sim, responses):
    asked = len(sim.seen("reviewed") + sim.seen("quiet"))
    assert {respond(node, "reviewed", previous_response_id=id).status for id, _ in responses} == {404}
    assert len(sim.seen("reviewed") + sim.seen("quiet")) == asked


def responses_on_both_keys(node, sim):
    first = new_response(node, sim)
    sim.script("quiet", by_key({first[1]: Error(429, headers={"retry-after-ms": "1"})}, paid()))
    second = new_response(node, sim)
    sim.script("quiet", paid())
    assert first[1] != second[1]
    return [first, second]


def spend_capped(fleet, calls):
    return Counter(at_once(lambda _: fleet.call("capped").status, calls, threads=8))


def repeatable(node, name):
    return node.call(key=key("quiet"), max_tokens=100, headers={"Idempotency-Key": name})


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("shape", ["one process", "workers"])
def test_one_host_on_sqlite(launch, sim, shape, ending):
    fleet = launch(shape)
    [node] = fleet.nodes
    issued, revoked = store_some_of_everything(fleet)
    responses = responses_on_both_keys(node, sim)
    answer = repeatable(node, "once")
    assert spend_capped(fleet, CAP // 2) == {200: CAP // 2}

    with Load(fleet).running() as load:
        before = stored(node)
        upgrade(node, ending)

    assert differences(before, stored(node)) == []
    check_ledger(fleet, sim, load)
    assert spend_capped(fleet, CAP) == {200: CAP // 2, 402: CAP // 2}
    check_ownership(node, sim, responses)
    again = repeatable(node, "once")  # only Redis keeps a reply over a restart
    assert again.raw == answer.raw if shape == "workers" else again.code == "idempotency_reply_gone"
    assert [node.call(key=each).status for each in (issued, revoked)] == [200, 401]


@pytest.mark.parametrize("ending", ENDINGS)
def test_node_by_node_on_postgres_and_redis(launch, sim, ending):
    fleet = launch("nodes")
    first, second = fleet.nodes
    issued, revoked = store_some_of_everything(fleet)
    responses = responses_on_both_keys(first, sim)
    answer = repeatable(first, "before")
    assert spend_capped(fleet, CAP // 4) == {200: CAP // 4}

    with Load(fleet).running() as load:
        before = stored(first)
        upgrade(first, ending)
        assert differences(before, stored(first)) == []
        load.go_on()

        # Side by side, `first` is new and `second` is old.
        assert spend_capped(fleet, CAP) == {200: CAP * 3 // 4, 402: CAP // 4}
        responses.append(new_response(second, sim))
        for node in fleet.nodes:
            check_ownership(node, sim, responses)
            assert repeatable(node, "before").raw == answer.raw
            assert [node.call(key=each).status for each in (issued, revoked)] == [200, 401]
        responses.append(new_response(first, sim))
        check_strangers(second, sim, responses)
        for one, other in (fleet.nodes, fleet.nodes[::-1]):
            assert repeatable(one, one.url).raw == repeatable(other, one.url).raw
        check_changes_reach(second, made_on=first)
        responses.append(new_response(second, sim))

        upgrade(second, ending)

    check_ledger(fleet, sim, load)
    assert spend_capped(fleet, 8) == {402: 8}
    assert len(sim.seen("capped")) == CAP
    fleet.settles_at("capped", CAP * CALL)
    for node in fleet.nodes:
        check_ownership(node, sim, responses)


def check_changes_reach(node, made_on):
    """A key and a role that one node makes are honoured by another, and so is the key's end."""
    made = change(made_on, "/keys", {"tenant": "quiet", "agent": "peer"})
    change(made_on, "/versions/role", {"tenant": "quiet", "role": "later", "settings": {"chain": ["quiet"]}})
    eventually(lambda: node.call(role="later", key=made["key"]).status == 200, what="the key and the role")
    change(made_on, f"/keys/{made['id']}", method="DELETE")
    eventually(lambda: node.call(key=made["key"]).status == 401, what="the key's end")
