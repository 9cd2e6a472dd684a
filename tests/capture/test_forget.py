import asyncio
import json
import time
from contextlib import closing

import pytest
import redis

from gateway.records import upkeep
from gateway.records.database import Database
from gateway.records.erasures import KEPT_SECONDS
from gateway.records.move import move
from gateway.sim import Answer, Usage
from tests.capture.stored import ACME, ACME_ADMIN, OTHER, all_stored, content, rows, run, said
from tests.cluster.fleet import CALL, PRICE, stores, worth
from tests.harness import ADMIN_KEY, eventually

PAID = Answer(usage=Usage(10, 100))


def settings(sim, store):
    sim.script("m", PAID)
    model = {"provider": "p", "price": PRICE}
    return {
        "store": store,
        "providers": {"p": {"base_url": sim.url, "apis": ["chat", "responses"]}},
        "models": {"m": model, "slow": model, "only-chat": model | {"apis": ["chat"]}},
        "roles": {
            "chat": {"chain": ["m"]},
            "slow": {"chain": ["slow"]},
            "translated": {"chain": ["only-chat"]},
            "cached": {"chain": ["m"], "reply_cache": "1h"},
        },
        "tenants": {
            "acme": {"capture": "1h", "user_budget": worth(3)["budget"], "agents": {"bot": {"key": ACME}}},
            "other": {"capture": "1h", "agents": {"bot": {"key": OTHER}}},
        },
        "admins": {"root": {"key": ADMIN_KEY}, "acme": {"key": ACME_ADMIN, "tenant": "acme"}},
    }


@pytest.fixture(scope="module", params=["one process", "nodes"])
def fleet(request, module_sim, start_module_gateway):
    """The node that is told to forget, the node that is called, and their stores."""
    with stores(request.param) as store:
        nodes = [start_module_gateway(settings(module_sim, store)) for _ in range(2 if store else 1)]
        yield nodes[0], nodes[-1], store
        for node in nodes:
            node.kill()


def call(node, user, key=ACME, role="chat", conversation=None, api="chat", **more):
    headers = {"X-Gateway-User": user, "X-Gateway-Conversation": conversation or f"talk-of-{user}"}
    limit = {"max_tokens" if api == "chat" else "max_output_tokens": 100}
    return node.call(api, role, key=key, headers=headers | more.pop("headers", {}), **limit, **more)


def is_anywhere(fleet, name):
    told, called, store = fleet
    stored = [all_stored(node, store.get("postgres")) for node in (told, called)]
    if store:
        url, _, namespace = store["redis"].partition("namespace=")
        with closing(redis.Redis.from_url(url[:-1])) as client:
            stored += [key + (client.dump(key) or b"") for key in client.scan_iter(f"*{namespace}*", 10_000)]
    return any(name.encode() in each for each in stored)


def test_a_user_goes_and_the_sums_stay(fleet):
    told, called, _ = fleet
    words = said("What both of them asked. " * 400)
    first = call(called, "alice-a", messages=words, headers={"Idempotency-Key": "once"})
    call(called, "alice-a", api="responses", store=True, stream=True)
    for _ in range(2):
        last = call(called, "alice-a", role="cached")
    kept = call(called, "bob-b", messages=words)
    content(told, kept)
    assert told.trace(last)["cached_from"]
    before = told.admin("/spend?tenant=acme&by=user").json["total"]

    done = run(told, "forget", "--user", "alice-a", "--reason", "alice-a asked")

    assert "Erased 3 captured calls, and the names in 4 traces, 3 attempts" in done.stdout, done.stderr
    eventually(lambda: not is_anywhere(fleet, "alice-a"), 15, "the name to be gone")
    assert told.admin("/spend?tenant=acme&by=user").json["total"] == before
    assert before["cost_nano_usd"] == 4 * CALL
    assert (told.trace(first)["user"], told.trace(kept)["user"]) == ("(forgotten)", "bob-b")
    assert content(told, kept)["request"]["messages"] == words
    entry = next(each for each in told.admin("/audit").json["data"] if each["action"] == "forget")
    assert (entry["subject"], entry["reason"]) == ("user", "(forgotten) asked")
    assert call(called, "alice-a", messages=words, headers={"Idempotency-Key": "once"}).code == "idempotency_reply_gone"
    assert call(called, "alice-a", role="cached").code == "budget_exceeded"


def test_a_call_that_is_running_is_forgotten_when_it_ends(fleet, module_sim):
    told, called, _ = fleet
    module_sim.script("slow", Answer(usage=Usage(10, 100), delay=1.0))
    seen = len(module_sim.seen("slow"))
    headers = {"X-Gateway-User": "carol-c", "Idempotency-Key": "running"}
    running = called.begin(role="slow", key=OTHER, headers=headers)
    eventually(lambda: len(module_sim.seen("slow")) > seen)

    assert told.admin("/forget", "POST", {"user": "carol-c"}).status == 200
    with closing(running):
        id = running.getresponse().headers["X-Gateway-Request-Id"]

    trace = told.trace(id)
    assert (trace["user"], trace["attempts"][0]["user"], trace["cost_nano_usd"]) == ("(forgotten)", "(forgotten)", CALL)
    assert called.admin(f"/requests/{id}/content").code == "not_captured"
    assert told.admin("/spend?user=carol-c").json["total"]["attempts"] == 0
    eventually(lambda: called.call(role="slow", key=OTHER, headers=headers).code == "idempotency_reply_gone")


def test_the_copy_of_a_running_calls_answer_goes_too(fleet, module_sim):
    told, called, _ = fleet
    module_sim.script("only-chat", Answer(delay=0.5), Answer())
    seen = len(module_sim.seen("only-chat"))
    running = called.begin("responses", "translated", key=OTHER, headers={"X-Gateway-User": "gina-g"})
    eventually(lambda: len(module_sim.seen("only-chat")) > seen)

    told.admin("/forget", "POST", {"user": "gina-g"})
    with closing(running):
        [item] = json.load(running.getresponse())["output"]

    turns = [{"type": "item_reference", "id": item["id"]}, {"role": "user", "content": "And?"}]
    eventually(lambda: called.call("responses", "translated", key=OTHER, input=turns).code == "history_unavailable")


def test_a_conversation_or_a_tenant_goes_and_no_other(fleet):
    told, called, _ = fleet
    one, two = (call(called, "dave-d", conversation=name) for name in ("one", "two"))
    foreign = call(called, "dave-d", OTHER, conversation="one")

    def left():
        return [told.admin(f"/requests/{each.request_id}/content").status for each in (one, two, foreign)]

    content(told, foreign)
    told.trace(foreign)
    told.admin("/forget", "POST", {"conversation": "one"}, key=ACME_ADMIN)
    assert left() == [404, 200, 200]
    assert [told.trace(each)["conversation"] for each in (one, two, foreign)] == ["(forgotten)", "two", "one"]

    assert told.admin("/forget", "POST", {"tenant": "other"}, key=ACME_ADMIN).status == 403
    assert told.admin("/forget", "POST", {}, key=ACME_ADMIN).status == 400
    told.admin("/forget", "POST", {"tenant": "acme"})
    assert left() == [404, 404, 200]
    assert [told.trace(each)["user"] for each in (one, two, foreign)] == ["(forgotten)", "(forgotten)", "dave-d"]


def items_of(node, *calls):
    """Makes a call for each user and conversation. Gives a function that says which answers the gateway still has."""

    def respond(user, conversation, **more):
        return call(node, user, OTHER, "translated", conversation, "responses", **more)

    ids = [respond(*each).json["output"][0]["id"] for each in calls]
    inputs = [[{"type": "item_reference", "id": id}, {"role": "user", "content": "And?"}] for id in ids]
    return lambda: [respond("anyone", "any", input=each).status == 200 for each in inputs]


def test_the_copies_of_answers_go_and_no_others(fleet):
    told, called, _ = fleet
    kept = items_of(called, ("erin-e", "first"), ("fred-f", "second"), ("fred-f", "third"))

    told.admin("/forget", "POST", {"tenant": "acme"})
    assert kept() == [True, True, True]
    told.admin("/forget", "POST", {"user": "erin-e"})
    assert kept() == [False, True, True]
    told.admin("/forget", "POST", {"conversation": "second"})
    assert kept() == [False, False, True]
    told.admin("/forget", "POST", {"tenant": "other"})
    assert kept() == [False, False, False]


def test_a_node_without_redis_drops_its_own_copies(module_sim, start_gateway, postgres_url):
    told, called = (start_gateway(settings(module_sim, {"postgres": postgres_url})) for _ in range(2))
    kept = items_of(called, ("erin-e", "first"), ("fred-f", "second"))

    told.admin("/forget", "POST", {"user": "erin-e"})

    eventually(lambda: kept() == [False, True])


def test_a_restart_brings_back_no_name_and_lifts_no_budget(module_sim, start_gateway, tmp_path):
    gateway = start_gateway(settings(module_sim, {}))
    assert [call(gateway, "fay-f").status for _ in range(4)] == [200, 200, 200, 402]
    gateway.admin("/forget", "POST", {"user": "fay-f"})
    module_sim.script("slow", Answer(delay=30))
    seen = len(module_sim.seen("slow"))
    with closing(gateway.begin(role="slow", key=OTHER, user="erin-e")):
        eventually(lambda: len(module_sim.seen("slow")) > seen)
        gateway.kill()
    (journal,) = (gateway.data_dir / "journal").iterdir()
    away = journal.rename(tmp_path / "away")  # as that of a node which is down

    assert gateway.start().call(key=ACME, user="fay-f", max_tokens=100).status == 402
    for user in ("erin-e", "fay-f"):
        gateway.admin("/forget", "POST", {"user": user})
    away.rename(journal)

    assert {attempt["user"] for attempt in gateway.attempts(4)} == {"(forgotten)"}
    eventually(lambda: b"erin-e" not in all_stored(gateway))
    db = Database(gateway.data_dir, None)
    asyncio.run(upkeep.run(db, time.time() + KEPT_SECONDS + 1, trace_retention=float("inf")))
    asyncio.run(db.close())
    assert rows(gateway, "SELECT end_user, cost FROM user_spend WHERE tenant = 'acme'") == [("(forgotten)", 3 * CALL)]
    assert rows(gateway, "SELECT * FROM erasures") == []


def test_a_tag_that_repeats_a_users_name_goes_with_it(fleet):
    told, called, _ = fleet
    reply = call(called, "gail-g", headers={"X-Gateway-Tags": "search, gail-g"})
    told.trace(reply)
    told.admin("/forget", "POST", {"user": "gail-g"})
    assert sorted(told.trace(reply)["tags"]) == ["(forgotten)", "search"]
    assert told.admin("/spend?tag=search").json["total"]["cost_nano_usd"] == CALL
    assert told.admin("/spend?tag=gail-g").json["data"] == told.admin("/attempts?tag=gail-g").json["data"] == []


def test_a_move_to_postgres_lifts_no_forgotten_users_budget(module_sim, start_gateway, postgres_url):
    gateway = start_gateway(settings(module_sim, {}))
    assert [call(gateway, user).status for user in (*["hal-h"] * 3, "ida-i")] == [200] * 4
    gateway.admin("/forget", "POST", {"tenant": "acme"})
    gateway.stop()
    for _ in range(2):
        asyncio.run(move(gateway.data_dir, postgres_url))
    gateway.write(settings(module_sim, {"postgres": postgres_url}))
    assert gateway.start().admin("/spend?by=user").json["total"]["cost_nano_usd"] == 4 * CALL
    assert [call(gateway, user).status for user in ("hal-h", "ida-i")] == [402, 200]
