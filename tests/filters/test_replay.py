"""A caller's Idempotency-Key, in one process and over two nodes."""

import json
import signal
import time
from contextlib import closing
from secrets import token_hex

import pytest

from gateway.filters import replay_store
from gateway.filters.answered_keys import WRITE_WITHIN, Slot
from gateway.filters.kept_replies import KeptReply
from gateway.policy.compile import compile_settings
from gateway.records.database import Database
from gateway.records.rows import Rows
from gateway.room import Room, Seat
from gateway.settings.schema import Settings
from gateway.settings.server import TableSizes
from gateway.sim import CUT, SILENCE, STALL, Answer, Error, huge
from gateway.state import open_state
from tests.cluster.fleet import CALL, FULL, Fleet, at_once, key, paid, settings, stores, worth
from tests.harness import APIS, STREAMING_APIS, eventually
from tests.relay import Relay


def written(sim, **store):
    tenants = {"acme": {}, "globex": {}, "poor": worth(1) | {"limits": {"rpm": 1}}}
    return settings(sim, {"m": {}}, {"chat": {"fixed": "m"}, "other": {"fixed": "m"}}, tenants, store=store)


@pytest.fixture(scope="module", params=["one process", "nodes"])
def fleet(request, module_sim, start_module_gateway):
    with stores(request.param) as store:
        yield (fleet := Fleet(start_module_gateway, request.param, written(module_sim, **store)))
        fleet.kill()


@pytest.fixture
def provider(module_sim):
    module_sim.reset()
    module_sim.script("m", paid())
    return module_sim


@pytest.fixture
def once():
    return {"Idempotency-Key": token_hex(8)}


@pytest.mark.parametrize(("api", "stream"), [(api, False) for api in APIS] + [(api, True) for api in STREAMING_APIS])
def test_a_repeat_gets_the_same_bytes_and_says_that_it_cost_nothing(fleet, provider, once, api, stream):
    provider.script("m", paid(pace=0.002))
    first, again = (
        fleet.call("acme", api=api, stream=stream, headers=once, max_tokens=100 if api == "messages" else ...)
        for _ in range(2)
    )
    assert (first.status, again.status, again.aborted, len(provider.seen())) == (200, 200, False, 1)
    assert (again.raw, again.streamed, again.model) == (first.raw, stream, "m")
    assert (first.headers["X-Gateway-Replayed"], again.headers["X-Gateway-Replayed"]) == (None, "true")
    assert (again.headers["X-Gateway-Attempts"], again.headers["X-Gateway-Cost-Usd"]) == ("0", None if stream else "0")
    trace = fleet.nodes[-1].trace(again)
    assert (trace["replayed"], trace["attempts"], trace["cost_usd"], trace["model"]) == (True, [], 0, "m")
    assert trace["replay_of"] == again.headers["X-Gateway-Replay-Of"] == first.request_id != again.request_id


@pytest.mark.parametrize("stream", [False, True])
def test_calls_at_once_make_one_attempt(fleet, provider, once, stream):
    provider.script("m", paid(delay=0.2, pace=0.005))
    replies = at_once(lambda _: fleet.call("acme", stream=stream, headers=once), 20)
    assert {(reply.status, reply.raw) for reply in replies} == {(200, replies[0].raw)}
    assert sum("X-Gateway-Replayed" in reply.headers for reply in replies) == 19 and len(provider.seen()) == 1


def test_agents_share_nothing(fleet, provider, once):
    keys = (key("acme"), key("acme", "peer"), key("globex"))
    assert [fleet.call("", key=each, headers=once).headers["X-Gateway-Attempts"] for each in keys] == ["1"] * 3
    assert once["Idempotency-Key"] not in {seen.headers["Idempotency-Key"] for seen in provider.seen()}


@pytest.mark.parametrize(
    "other", [{"temperature": 0.5}, {"stream": True}, {"role": "other", "model": "chat"}, {"api": "messages"}]
)
def test_another_request_is_refused(fleet, provider, once, other):
    assert fleet.call("acme", headers=once).status == 200
    refused = fleet.call("acme", headers=once, **other)
    assert (refused.status, refused.code, len(provider.seen())) == (422, "idempotency_key_reused", 1)


@pytest.mark.parametrize("size", [10, 30_000])
def test_spacing_and_order_do_not_make_it_another_request_but_its_last_word_does(fleet, provider, once, size):
    def send(last, **style):
        body = {"model": "chat", "messages": [{"role": "user", "content": text} for text in ["x" * size] * 40 + [last]]}
        return fleet.nodes[0].request(
            "POST", "/v1/chat/completions", json.dumps(body, **style).encode(), once, key("acme")
        )

    assert [send("\ud83d").status, send("\ud83d", indent=1, sort_keys=True).status, send("b").status] == [200, 200, 422]
    assert len(provider.seen()) == 1


@pytest.mark.parametrize(("fault", "stream"), [(Error(500), False), (Error(400), False), (CUT, False), (CUT, True)])
def test_a_failed_call_is_not_kept(fleet, provider, once, fault, stream):
    provider.script("m", fault, paid())
    assert fleet.call("acme", stream=stream, headers=once).error
    mended = fleet.call("acme", stream=stream, headers=once, temperature=0)
    assert (mended.error, mended.headers["X-Gateway-Replayed"], len(provider.seen())) == (None, None, 2)


@pytest.mark.parametrize("step", [SILENCE, STALL])
def test_when_the_first_caller_hangs_up_on_a_stream_one_that_waits_takes_over(fleet, provider, once, step):
    provider.script("m", step, paid())
    first = fleet.begin("acme", stream=True, headers=once)
    eventually(provider.seen)
    waiting = [fleet.begin("acme", stream=True, headers=once) for _ in range(3)]
    assert fleet.call("acme", headers=once, temperature=0).status == 422
    first.close()
    assert len({(reply.status, reply.read()) for reply in (each.getresponse() for each in waiting)}) == 1
    assert [seen.hung_up for seen in provider.seen()] == [True, False]
    for each in waiting:
        each.close()


def test_a_repeat_needs_neither_budget_nor_a_place_under_a_limit(fleet, provider, once):
    assert [fleet.call("poor", headers=once).status for _ in range(3)] == [200] * 3
    assert fleet.call("poor").status == 429
    fleet.settles_at("poor", CALL)


def test_a_reply_too_large_to_keep_is_not_paid_for_twice(fleet, provider, once):
    provider.script("m", huge(9))
    first, again = (fleet.call("acme", stream=True, headers=once) for _ in range(2))
    assert len(first.raw) > replay_store.MAX_REPLY_BYTES and not first.aborted
    assert (again.status, again.code, len(provider.seen())) == (409, "idempotency_reply_gone", 1)


@pytest.mark.skipif(not FULL, reason="moves 130 MB")
def test_the_oldest_replies_make_room(fleet, provider):
    provider.script("m", Answer("x" * 7_000_000))
    keys = [{"Idempotency-Key": token_hex(8)} for _ in range(TableSizes().replies // 7_000_000 + 1)]
    assert {fleet.call("acme", headers=each).status for each in keys} == {200}
    assert [fleet.call("acme", headers=keys[at]).status for at in (0, -1)] == [409, 200]
    assert len(provider.seen()) == len(keys)


def test_a_key_that_is_too_long_is_refused(fleet, provider):
    assert fleet.call("acme", headers={"Idempotency-Key": "k" * 256}).code == "invalid_header"


def test_a_repeat_after_kill_9_is_not_paid_for_twice(sim, start_gateway, once):
    sim.script("m", paid(text="a private answer"), SILENCE, paid())
    fleet, unanswered = Fleet(start_gateway, "one process", written(sim)), {"Idempotency-Key": "unanswered"}
    first, cut_off = fleet.call("acme", headers=once), fleet.begin("acme", headers=unanswered)
    eventually(lambda: len(sim.seen()) == 2)
    fleet.kill()
    cut_off.close()
    stored = b"".join(path.read_bytes() for path in fleet.nodes[0].data_dir.rglob("*") if path.is_file())
    assert b"private answer" not in stored and once["Idempotency-Key"].encode() not in stored
    fleet.nodes[0].start()
    again = fleet.call("acme", headers=once)
    assert (again.status, len(sim.seen())) == (409, 2) and first.request_id in again.error["message"]
    assert fleet.call("acme", headers=once, temperature=0).status == 422
    assert fleet.call("acme", headers=unanswered).status == 200


@pytest.mark.parametrize("shape", ["one process", "nodes"])
def test_a_key_that_the_table_has_evicted_is_not_paid_for_twice(sim, start_gateway, shape):
    sim.script("m", paid())
    keys = [{"Idempotency-Key": f"job-{number}"} for number in range(12)]
    with stores(shape) as store:
        fleet = Fleet(start_gateway, shape, written(sim, sizes={"claims": "3KB", "replies": "3KB"}, **store))
        assert fleet.call("poor", headers=keys[0]).status == 200
        firsts = [fleet.call("acme", headers=each) for each in keys]
        for node in fleet.nodes:  # another node can read them within a second
            assert node.admin("/requests").status == 200
        assert fleet.call("acme", headers=keys[0], temperature=0).status == 422
        again = [fleet.call("acme", headers=each) for each in keys]
        assert (again[0].code, again[-1].raw) == ("idempotency_reply_gone", firsts[-1].raw)
        assert firsts[0].request_id in again[0].error["message"] and len(sim.seen()) == len(keys) + 1
        fleet.kill()
        for node in fleet.nodes:
            node.start()
        assert fleet.call("acme", headers=keys[1]).code == "idempotency_reply_gone"
        fleet.kill()


@pytest.mark.parametrize("loss", ["flush", "old snapshot", "while every node is down"])
def test_no_key_is_paid_for_twice_when_redis_loses_its_data(sim, start_gateway, private_redis, postgres_url, loss):
    sim.script("m", paid())
    fleet = Fleet(start_gateway, "nodes", written(sim, redis=private_redis.url, postgres=postgres_url))
    early, late = {"Idempotency-Key": "early"}, {"Idempotency-Key": "late"}
    first = fleet.call("acme", headers=early)
    private_redis.command("SAVE")
    assert fleet.call("acme", headers=late).status == 200
    if loss == "flush":
        private_redis.command("FLUSHALL")
    elif loss == "old snapshot":
        private_redis.restart()
    else:
        fleet.kill()
        private_redis.restart()
        for node in reversed(fleet.nodes):
            node.start()
    assert [fleet.served("acme", headers=late).code for _ in fleet.nodes] == ["idempotency_reply_gone"] * 2
    assert fleet.served("acme", headers=early).raw == first.raw or loss == "flush"
    assert fleet.served("acme", headers={"Idempotency-Key": "new"}).status == 200
    fleet.nodes[0].restart()  # it has not seen the loss, and the newest key is in the table
    assert [fleet.call("acme", headers=late).status for _ in fleet.nodes] == [409] * 2
    assert len(sim.seen()) == 3
    fleet.kill()


def test_keys_outlast_both_their_node_and_redis(sim, start_gateway, private_redis, postgres_url):
    sim.script("m", paid())
    doomed, other = Fleet(start_gateway, "nodes", written(sim, redis=private_redis.url, postgres=postgres_url)).nodes

    def call(node, number):
        return node.call(key=key("acme"), stream=number % 2 == 0, headers={"Idempotency-Key": f"job-{number}"})

    firsts = at_once(lambda number: call(doomed, number), 10)
    doomed.kill()
    private_redis.command("FLUSHALL")
    again = at_once(lambda number: call(other, number), 20)
    assert [reply.status for reply in again] == [409] * 10 + [200] * 10
    assert all(first.request_id in reply.error["message"] for first, reply in zip(firsts, again, strict=False))
    other.kill()


async def test_a_flush_just_before_a_claim_frees_no_key(private_redis, tmp_path, disk, monkeypatch):
    monkeypatch.setattr(replay_store, "CLAIM_SECONDS", 0.2)
    state, db = await open_state(private_redis.url), Database(tmp_path, None)
    await db.open()
    store = replay_store.ReplayStore(state, db, Rows(db, disk, tmp_path, 10))
    await store.start(tmp_path)
    slot, fingerprint, seat = Slot("acme", token_hex(16)), token_hex(16), Seat(Room())
    seat.take("acme", compile_settings(Settings()))
    held = await store.claim(slot, fingerprint, seat)
    await held.end(KeptReply(200, {"X-Gateway-Request-Id": "req_first"}, b"{}"))
    ask = state.ask_with_others

    def flush_first(*arguments):
        private_redis.command("FLUSHALL")
        state.ask_with_others = ask
        return ask(*arguments)

    state.ask_with_others = flush_first
    assert await store.claim(slot, fingerprint, seat) == "req_first"
    for each in store, state, db:
        await each.close()


def test_a_silent_database_holds_up_one_keyed_reply_and_no_more(sim, start_gateway, redis_url, postgres_url):
    sim.script("m", paid())
    with Relay(postgres_url) as relay:
        fleet = Fleet(start_gateway, "one process", written(sim, redis=redis_url, postgres=relay.url))
        assert fleet.call("acme").status == 200
        relay.deaf = True
        relay.silence()
        assert fleet.call("acme", headers={"Idempotency-Key": "first"}).status == 200
        assert fleet.call("acme", headers={"Idempotency-Key": "second"}, timeout=WRITE_WITHIN - 1).status == 200
        fleet.kill()


def test_a_repeat_waits_for_a_running_call_whose_claim_redis_has_lost(sim, start_gateway, private_redis, once):
    sim.script("m", paid(delay=1.5))
    fleet = Fleet(start_gateway, "nodes", written(sim, redis=private_redis.url))
    with closing(fleet.begin("acme", headers=once)) as running:
        eventually(sim.seen)
        private_redis.command("FLUSHALL")
        assert (fleet.call("acme", headers=once).raw, len(sim.seen())) == (running.getresponse().read(), 1)


def test_without_the_database_only_a_tenant_that_has_lost_keys_is_refused(
    sim, start_gateway, postgres_url, postgres_outage
):
    sim.script("m", paid())
    fleet = Fleet(start_gateway, "one process", written(sim, postgres=postgres_url, sizes={"claims": "3KB"}))
    for number in range(12):
        fleet.call("acme", headers={"Idempotency-Key": f"job-{number}"})
    postgres_outage.begin()
    evicted = {"Idempotency-Key": "job-0"}
    assert fleet.call("acme", headers=evicted).code == "records_unavailable"
    assert [fleet.call("globex", headers=evicted).status for _ in range(2)] == [200, 200]
    postgres_outage.end()
    assert (fleet.served("acme", headers=evicted).status, len(sim.seen())) == (200, 13)


def test_after_a_restart_keys_are_told_apart_without_the_database(sim, start_gateway, postgres_url, postgres_outage):
    sim.script("m", paid())
    fleet = Fleet(start_gateway, "one process", written(sim, postgres=postgres_url))
    old, new = {"Idempotency-Key": "old"}, {"Idempotency-Key": "new"}
    assert fleet.call("globex", headers=old).status == 200
    fleet.kill()
    fleet.nodes[0].start()
    assert fleet.call("globex").status == 200
    postgres_outage.begin()
    assert [fleet.call("globex", headers=each).status for each in (old, new)] == [409, 200]
    assert fleet.call("globex", headers=old, temperature=0).status == 422


def test_the_log_of_an_earlier_release_is_taken_in(sim, start_gateway, tmp_path):
    """The slot and the fingerprint are what version 0.2.0 wrote for this key and this call."""
    line = '\n[%d,"9b40bb1b2f2bbd063f6d2518ac22e6b6",["7e66c87e802dd803a4c0300f8df5986e","req_first"]]'
    (tmp_path / "claims.log.1").write_text(line % time.time())
    (tmp_path / "claims.log").write_bytes(b'\n[1,"sl\xfft",["digest","req_1"]]\n[17')
    fleet = Fleet(start_gateway, "one process", written(sim), data_dir=tmp_path)
    fleet.nodes[0].restart()
    again = fleet.call("acme", headers={"Idempotency-Key": "job-17"})
    assert (again.status, sim.seen(), list(tmp_path.glob("claims.*"))) == (409, [], [])
    assert "req_first" in again.error["message"]


def test_an_answer_that_ends_while_redis_is_away_is_kept_when_it_returns(sim, start_gateway, private_redis, once):
    sim.script("m", lambda _: private_redis.stop() or paid())
    fleet = Fleet(start_gateway, "one process", written(sim, redis=private_redis.url))
    first = fleet.call("acme", headers=once)
    assert first.status == 200
    sim.script("m", paid())
    for each in once, {"Idempotency-Key": "new"}:  # nothing else can tell the two apart
        refused = fleet.call("acme", headers=each)
        assert (refused.code, refused.headers["X-Gateway-Attempts"]) == ("state_unavailable", "0")
        assert "cannot tell whether this Idempotency-Key has been paid for" in refused.error["message"]
    assert fleet.call("acme").status == 200
    private_redis.start()
    eventually(lambda: private_redis.command("KEYS", "*claims:value*"))
    assert (fleet.served("acme", headers=once).raw, len(sim.seen())) == (first.raw, 2)


@pytest.mark.skipif(not FULL, reason="waits out a claim's lease twice")
def test_a_claim_lasts_as_long_as_its_node(sim, start_gateway, once):
    sim.script("m", paid(delay=replay_store.CLAIM_SECONDS + 2), SILENCE, paid())
    with stores("nodes") as store:
        fleet = Fleet(start_gateway, "nodes", written(sim, **store))
        assert len({reply.raw for reply in at_once(lambda _: fleet.call("acme", headers=once), 2)}) == 1
        doomed = fleet.begin("acme", headers={"Idempotency-Key": "orphan"})
        eventually(lambda: len(sim.seen()) == 2)
        fleet.nodes[0].process.send_signal(signal.SIGKILL)
        assert (fleet.call("acme", headers={"Idempotency-Key": "orphan"}).status, len(sim.seen())) == (200, 3)
        doomed.close()
