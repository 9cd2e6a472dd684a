"""One tenant's calls, bodies and keys leave room for another's."""

import gzip
import json
import select
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil
import pytest

from gateway.core.jsontext import decode
from gateway.sim import SILENCE, STALL, Answer
from gateway.web.weights import weight_of
from tests.cluster.fleet import Fleet, at_once, key, paid, settings, stores
from tests.harness import eventually

PATH = "/v1/chat/completions"
PLACES = 50
SERVER = {"max_in_flight": PLACES, "max_body_bytes": "12MiB"}
TENANTS = {
    "quiet": {},
    "noisy": {},
    "other": {},
    "single": {"limits": {"concurrency": 1}},
    "slow": {"limits": {"rpm": 2}},
}
GZIP = {"Content-Encoding": "gzip"}
CHUNKED = {"Transfer-Encoding": "chunked"}


def written(sim, **more):
    return settings(sim, {"m": {}, "held": {}}, {"chat": {"fixed": "m"}, "held": {"fixed": "held"}}, TENANTS, **more)


def body(size=5, role="chat"):
    """A call's body. One for `held` is streamed, so that it ends when its caller hangs up."""
    messages = [{"role": "user", "content": "x" * size}]
    return json.dumps({"model": role, "messages": messages, "stream": role == "held"}).encode()


@pytest.fixture(scope="module", params=["one process", "nodes"])
def fleet(request, module_sim, start_module_gateway):
    with stores(request.param) as store:
        store["sizes"] = {"replies": "200KB", "claims": "20KB"}
        yield (fleet := Fleet(start_module_gateway, request.param, written(module_sim, server=SERVER, store=store)))
        fleet.kill()


@pytest.fixture
def provider(module_sim):
    module_sim.reset()
    module_sim.script("m", paid())
    module_sim.script("held", SILENCE)
    return module_sim


class Crowd(ExitStack):
    """Requests to one node that are left open."""

    def __init__(self, node):
        super().__init__()
        self.node = node

    def send(self, tenant, count, content=b"{", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        sent = (self.node.send("POST", PATH, content, headers, key(tenant)) for _ in range(count))
        return [self.enter_context(closing(connection)) for connection in sent]

    def unfinished(self, tenant, count, length=1000, **headers):
        return self.send(tenant, count, Content_Length=str(length), **headers)

    def in_flight(self):
        return self.node.metrics().total("gateway_in_flight")


@pytest.fixture
def crowd(fleet, provider):
    with Crowd(fleet.nodes[0]) as crowd:
        yield crowd
    eventually(lambda: crowd.in_flight() == 0, what="every call to end")


def answered(connections, count):
    """The statuses of those that have a reply, once exactly so many have."""

    def ready():
        found = [each for each in connections if each.sock and select.select([each.sock], [], [], 0)[0]]
        return len(found) == count and found

    return {each.getresponse().status for each in eventually(ready, what=f"{count} replies")}


@pytest.mark.parametrize(("tenant", "allowed"), [("single", 1), ("slow", 2)])
def test_limits_apply_before_a_body_is_read(crowd, tenant, allowed):
    assert answered(crowd.unfinished(tenant, 60), 60 - allowed) == {429}
    assert crowd.in_flight() == allowed
    assert crowd.node.call(key=key("quiet")).status == 200


def test_new_idempotency_keys_are_no_way_round_a_limit(crowd):
    unfinished = [crowd.unfinished("single", 1, Idempotency_Key=f"new {n}")[0] for n in range(20)]
    assert answered(unfinished, 19) == {429}


def test_repeats_of_a_running_call_get_its_reply_up_to_a_bound(fleet, crowd, provider):
    provider.script("m", paid(delay=2.0))
    first = fleet.nodes[-1].send("POST", PATH, body(), {"Idempotency-Key": "running"}, key("single"))
    crowd.callback(first.close)
    eventually(provider.seen)
    repeats = crowd.send("single", 60, body(), Idempotency_Key="running")
    assert crowd.node.call(key=key("quiet"), role="absent").status == 404
    reply = first.getresponse().read()
    outcomes = [(each.status, each.read() == reply) for each in (repeat.getresponse() for repeat in repeats)]
    assert set(outcomes) == {(200, True), (429, False)} and outcomes.count((200, True)) >= 33
    assert len(provider.seen()) == 1


def test_a_replay_that_is_being_read_takes_no_place_from_a_new_call(crowd):
    assert crowd.node.call(key=key("single"), headers={"Idempotency-Key": "done"}).status == 200
    crowd.unfinished("single", 3, Idempotency_Key="done")
    eventually(lambda: crowd.in_flight() == 3)
    assert crowd.node.call(key=key("single")).status == 200


def test_running_calls_leave_places_for_other_tenants(crowd, provider):
    assert answered(crowd.send("noisy", PLACES, body(role="held")), 10) == {503}
    assert answered(crowd.send("other", PLACES, body(role="held")), PLACES - 8) == {503}
    assert crowd.node.call(key=key("quiet")).status == 200
    eventually(lambda: len(provider.seen()) == 49)


@pytest.mark.parametrize("waiting_on", ["its body", "another call"])
def test_the_tenant_that_holds_the_most_gives_up_calls_that_have_cost_nothing(crowd, provider, waiting_on):
    if waiting_on == "its body":
        noisy = crowd.unfinished("noisy", 40)
    else:
        noisy = crowd.send("noisy", 40, body(role="held"), Idempotency_Key="one")
    eventually(lambda: crowd.in_flight() == 40)
    crowd.send("quiet", 20, body(role="held"))
    eventually(lambda: len(provider.seen()) == 20 + (waiting_on == "another call"))
    assert answered(noisy, 60 - int(crowd.in_flight())) == {503}
    assert crowd.in_flight() <= PLACES


@pytest.mark.parametrize("headers", [{}, GZIP], ids=["plain", "gzipped"])
def test_large_bodies_wait_for_room_and_small_ones_pass_them(crowd, provider, headers):
    content = gzip.compress(body(3_000_000, "held")) if headers else body(3_000_000, "held")
    with ThreadPoolExecutor(5) as pool:
        sending = [pool.submit(crowd.node.send, "POST", PATH, content, headers, key("noisy")) for _ in range(5)]
        eventually(lambda: crowd.in_flight() == 5 and provider.seen())
        for small, its_headers in (body(200_000), {}), (gzip.compress(body(200_000)), GZIP):
            assert crowd.node.request("POST", PATH, small, its_headers, key("quiet")).status == 200
        assert len(provider.seen("held")) <= 2
        provider.script("held", paid())
        # The provider never answers those that it has, so their callers leave, and each of the rest gets its turn.
        for sent in sending:
            sent.add_done_callback(lambda done: done.result().close())
    assert crowd.node.request("POST", PATH, content, headers, key("noisy")).status == 200


def test_bodies_of_every_kind_and_size_all_get_their_turn(crowd):
    def call(number):
        content = body([50_000, 2_000_000, 13_000_000][number % 3])
        tenant = ["noisy", "other"][number % 2]
        if number < 6:
            return crowd.node.request("POST", PATH, gzip.compress(content, 1), GZIP, key(tenant)).status
        chunked = b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content)
        return crowd.node.request("POST", PATH, chunked, CHUNKED, key(tenant)).status

    assert at_once(call, 12) == [200] * 12


def test_a_stream_that_is_under_way_holds_no_room(crowd, provider):
    provider.script("held", STALL)
    for _ in range(4):
        (stream,) = crowd.send("noisy", 1, body(3_000_000, "held"))
        assert crowd.enter_context(stream.getresponse()).status == 200


def test_a_neighbours_keys_and_replies_evict_only_its_own(fleet, provider):
    provider.script("m", Answer("x" * 20_000))
    once = {"Idempotency-Key": "kept"}
    first = fleet.call("quiet", headers=once)
    for number in range(100):
        assert fleet.call("noisy", headers={"Idempotency-Key": str(number)}).status == 200
    assert fleet.call("quiet", headers=once).raw == first.raw and len(provider.seen()) == 101
    assert [fleet.call("noisy", headers={"Idempotency-Key": each}).status for each in ("99", "85")] == [200, 409]


def test_a_neighbours_keys_do_not_push_a_claim_out_of_the_file(sim, start_gateway, tmp_path):
    gateway = start_gateway(written(sim, store={"sizes": {"claims": "4KB"}}))
    keys = [("quiet", "kept"), *(("noisy", str(number)) for number in range(150))]
    for tenant, each in keys:
        assert gateway.call(key=key(tenant), headers={"Idempotency-Key": each}).status == 200
    gateway.kill()
    assert sum(path.stat().st_size for path in gateway.data_dir.glob("claims*")) < 8000
    gateway.start()
    for tenant, each in keys[0], keys[-1]:
        assert gateway.call(key=key(tenant), headers={"Idempotency-Key": each}).code == "idempotency_reply_gone"


def test_twenty_small_calls_that_inflate_hugely_stay_under_a_gigabyte(sim, start_gateway):
    gateway = start_gateway(written(sim))
    sim.script("held", SILENCE)
    bomb = gzip.compress(body(60_000_000, "held"), 6)
    with Crowd(gateway) as crowd:
        crowd.send("noisy", 20, bomb, Content_Encoding="gzip")
        eventually(lambda: len(sim.seen()) == 4, 60)
        assert gateway.call(key=key("quiet"), messages=[{"role": "user", "content": "x" * 5_000_000}]).status == 200
        assert (crowd.in_flight(), len(sim.seen("held"))) == (20, 4)
        assert psutil.Process(gateway.process.pid).memory_info().rss < 1e9


TABLE = "1,0,2,5,0,3,7,1\n"


def test_an_ordinary_call_waits_for_no_number_of_neighbours(sim, start_gateway):
    busy = [f"busy{number}" for number in range(6)]
    models, roles = {"m": {}, "held": {}}, {"chat": {"fixed": "m"}, "held": {"fixed": "held"}}
    gateway = start_gateway(settings(sim, models, roles, {name: {} for name in ("quiet", *busy)}))
    sim.script("held", SILENCE)
    with Crowd(gateway) as crowd:
        crowd.send(busy[0], 1, body(role="held").replace(b"xxxxx", json.dumps(TABLE * 125_000)[1:-1].encode()))
        eventually(sim.seen)
        for length in 50_000_000, 8_000_000, 2_000_000:
            for tenant in busy:
                crowd.unfinished(tenant, 6, length)
        eventually(lambda: crowd.in_flight() == 1 + 3 * 6 * len(busy))
        content = json.dumps({"model": "chat", "messages": [{"role": "user", "content": TABLE * 200_000}]}).encode()
        chunked = b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content)
        for sent, headers in (content, {}), (gzip.compress(content, 1), GZIP), (chunked, CHUNKED):
            assert gateway.request("POST", PATH, sent, headers, key("quiet")).status == 200


def test_batches_of_numbers_run_side_by_side(sim, start_gateway):
    gateway = start_gateway(settings(sim, {"e": {"apis": ["embeddings"]}}, {"e": {"fixed": "e"}}, {"only": {}}))
    sim.script("e", SILENCE)
    batch = json.dumps({"model": "e", "input": [[12345] * 250] * 1000}).encode()
    with ExitStack() as stack:
        for _ in range(16):
            stack.callback(gateway.send("POST", "/v1/embeddings", batch, {}, key("only")).close)
        eventually(lambda: len(sim.seen()) == 16, 60)


@pytest.mark.parametrize(
    "document",
    [[1000] * 100_000, [{"a": 1000}] * 50_000, [[[]]] * 50_000, "\N{GRINNING FACE}" + "x" * 20_000_000],
    ids=["numbers", "objects", "lists", "a wide text"],
)
def test_a_body_weighs_about_what_it_holds_once_parsed(document):
    text = json.dumps(document).encode()
    tracemalloc.start()
    parsed = decode(text)
    held = len(text) + tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert parsed == document and 0.6 * held < weight_of(text) < 2.5 * held


ENCODED = {
    "in capitals": ("GZIP", gzip.compress(body(700_000)), 200),
    "in members": ("gzip", b"".join(map(gzip.compress, (body()[:9], b"", body()[9:]))), 200),
    "deflate": ("deflate", zlib.compress(body(700_000)), 200),
    "bare deflate": ("deflate", zlib.compress(body(700_000), wbits=-15), 200),
    "identity": ("identity", body(), 200),
    "cut short": ("gzip", gzip.compress(body())[:-4], 400),
    "with a tail": ("gzip", gzip.compress(body()) + b"tail", 400),
}


@pytest.mark.parametrize("kind", ENCODED)
def test_an_encoded_body_is_read_whole_or_refused(fleet, provider, kind):
    encoding, content, status = ENCODED[kind]
    reply = fleet.nodes[0].request("POST", PATH, content, {"Content-Encoding": encoding}, key("quiet"))
    assert (reply.status, reply.code) == (status, None if status == 200 else "invalid_body")
