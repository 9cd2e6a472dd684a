"""What is stored in place of a name lets no reader of the database check a guess."""

import asyncio
from contextlib import closing
from hashlib import blake2b, sha256
from types import SimpleNamespace

import pytest
from sqlalchemy import create_engine, text

from gateway.records import secret_store
from gateway.records.move import move
from gateway.sessions.conversations import conversation_key
from tests.capture.stored import ACME, all_stored, content, rows, run, said
from tests.cluster.fleet import PRICE, paid, stores, worth
from tests.harness import ADMIN_KEY, eventually

ANN = "ann@example.com"
BOB = "bob@example.com"
CARD = "4111 1111 1111 1111"
SEALS = "SELECT sealed FROM seals WHERE sealed != ''"
NEW_ADMIN_KEY = "new-admin-key-0123456789abcdef"


def settings(sim, store, admin_key=ADMIN_KEY):
    sim.script("m", paid())
    return {
        "store": store,
        "providers": {"p": {"base_url": sim.url, "apis": ["chat", "responses"]}},
        "models": {"m": {"provider": "p", "price": PRICE}},
        "guards": {
            "mask": {"detect": ["email"], "action": "mask"},
            "steer": {"detect": ["card"], "action": "restrict", "to": {"allow_models": ["m"]}},
        },
        "roles": {"chat": {"chain": ["m"], "settle_after": "1h", "capture": "1h"}},
        "tenants": {
            "acme": {"guards": ["mask", "steer"], "user_budget": worth(2)["budget"], "agents": {"bot": {"key": ACME}}}
        },
        "admins": {"root": {"key": admin_key}} if admin_key else {},
    }


def call(node, user, api="chat", headers=None, **more):
    limit = {"max_tokens" if api == "chat" else "max_output_tokens": 100}
    return node.call(api, key=ACME, headers={"X-Gateway-User": user, **(headers or {})}, **limit, **more)


def report(node, conversation):
    return node.request("POST", "/v1/outcomes", {"conversation": conversation, "passed": True}, key=ACME)


def plain(name):
    return blake2b(name.encode(), digest_size=16).hexdigest()


@pytest.fixture(scope="module", params=["one process", "nodes"])
def fleet(request, module_sim, start_module_gateway):
    with stores(request.param) as store:
        nodes = [start_module_gateway(settings(module_sim, store)) for _ in range(2 if store else 1)]
        yield SimpleNamespace(one=nodes[0], other=nodes[-1], postgres=store.get("postgres"))
        for node in nodes:
            node.kill()


def test_no_guess_can_be_checked_and_budgets_and_outcomes_still_follow_the_name(fleet):
    talk = BOB
    for node in fleet.one, fleet.other:
        reply = call(node, ANN, "responses", {"X-Gateway-Conversation": talk}, input=CARD)
        assert node.trace(reply)["user"].startswith("(masked) ")
    assert report(fleet.one, talk).status == 200
    node.trace(call(node, "cy"))
    for user in ANN, "cy":
        assert fleet.one.admin("/forget", "POST", {"user": user}).json["attempts"] > 0
    assert [call(node, ANN).status for node in (fleet.one, fleet.other)] == [402, 402]

    eventually(lambda: len(rows(fleet.one, "SELECT id FROM provider_ids", fleet.postgres)) > 2)
    for path in fleet.one.data_dir.glob("provider-ids/*"):  # which is no part of the database
        path.write_text("")
    guesses = [conversation_key("acme", "bot", talk)]
    for name in ANN, talk, "cy":
        guesses += [plain(name), sha256(name.encode()).hexdigest()[:32], plain(f"acme\0bot\0{plain(name)}")]
    stored = all_stored(fleet.one, fleet.postgres)
    assert [guess for guess in guesses if guess.encode() in stored] == []
    secret = (fleet.one.data_dir / secret_store.FILE).read_text().strip()
    assert stored.count(secret.encode()) == 1 and bytes.fromhex(secret) not in stored


def test_a_node_with_an_empty_directory_has_the_secret_after_the_admins_key_has_changed(
    sim, start_gateway, postgres_url
):
    store = {"postgres": postgres_url}
    first = start_gateway(settings(sim, store))
    user = first.trace(call(first, ANN))["user"]
    seals = set(rows(first, SEALS, postgres_url))
    first.reload(settings(sim, store, NEW_ADMIN_KEY))
    eventually(lambda: seals.isdisjoint(rows(first, SEALS, postgres_url)), what="the old key to open nothing")
    first.kill()
    second = start_gateway(settings(sim, store, NEW_ADMIN_KEY))
    assert second.trace(call(second, ANN))["user"] == user


@pytest.mark.parametrize("admin_keys", [(ADMIN_KEY, NEW_ADMIN_KEY), (None, None)], ids=["rotated", "no admins"])
def test_redis_passes_the_secret_to_a_node_that_has_no_admin_in_common(sim, start_gateway, admin_keys):
    with stores("nodes") as store:
        secrets = set()
        for admin_key in admin_keys:
            node = start_gateway(settings(sim, store, admin_key))
            secrets.add((node.data_dir / secret_store.FILE).read_text())
            node.kill()
        assert len(secrets) == 1


def test_nobody_else_is_forgotten_while_the_secret_is_lost(sim, start_gateway, any_postgres_url):
    """As when only the database is restored, under new admins' keys."""
    store = {"postgres": any_postgres_url}
    first = start_gateway(settings(sim, store))
    earlier = [call(first, user, headers={"X-Gateway-Conversation": "talk"}) for user in (ANN, BOB, "cy")]
    bob = first.trace(earlier[1])["user"]
    first.stop()
    secret = (first.data_dir / secret_store.FILE).read_text()
    (first.data_dir / secret_store.FILE).unlink()

    node = start_gateway(settings(sim, store, NEW_ADMIN_KEY), data_dir=first.data_dir)
    assert node.logs("digest_key_missing")
    later = [call(node, user) for user in (ANN, BOB)]
    content(node, later[0])
    partly = run(node, "forget", "--user", ANN)
    assert "1 captured call," in partly.stdout and "lacks an earlier digest.key" in partly.stderr
    users = [node.trace(reply)["user"].split()[0] for reply in earlier + later]
    assert users == ["(masked)", "(masked)", "cy", "(forgotten)", "(masked)"]

    with (node.data_dir / secret_store.FILE).open("a") as file:
        file.write(secret)
    node.restart()
    wholly = run(node, "forget", "--user", ANN)
    assert "1 captured call," in wholly.stdout and not wholly.stderr
    assert [node.trace(reply)["user"] for reply in earlier] == ["(forgotten)", bob, "cy"]
    assert content(node, earlier[1])
    assert node.trace(call(node, BOB))["user"] == bob


def test_nor_is_anothers_call_that_runs_on_a_node_with_another_secret(sim, start_gateway, postgres_url):
    store = {"postgres": postgres_url}
    one, other = (start_gateway(settings(sim, store, key)) for key in (ADMIN_KEY, NEW_ADMIN_KEY))
    sim.script("m", paid(delay=1.5))
    with closing(one.begin(key=ACME, headers={"X-Gateway-User": "cy"}, max_tokens=100)) as running:
        eventually(sim.seen)
        assert other.admin("/forget", "POST", {"user": "di"}).json["digest_key_missing"]
        request_id = running.getresponse().headers["X-Gateway-Request-Id"]
    assert one.trace(request_id)["user"] == "cy"


@pytest.mark.parametrize("has_secret", [True, False], ids=["with the secret", "without it"])
def test_a_move_to_postgresql_keeps_everyone_who_was_not_forgotten(sim, start_gateway, postgres_url, has_secret):
    first = start_gateway(settings(sim, {}))
    earlier = [call(first, user) for user in (BOB, BOB, "cy", "di")]
    bob = first.trace(earlier[0])["user"]
    first.admin("/forget", "POST", {"user": "di"})
    first.stop()
    if not has_secret:  # as when only the database was restored
        (first.data_dir / secret_store.FILE).unlink()

    for _ in range(2):  # the second finds the order to forget already there
        asyncio.run(move(first.data_dir, postgres_url))

    node = start_gateway(settings(sim, {"postgres": postgres_url}))
    users = [node.trace(reply)["attempts"][0]["user"] for reply in earlier]
    assert (users, call(node, BOB).status) == ([bob, bob, "cy", "(forgotten)"], 402)


def test_digests_are_plain_while_an_earlier_release_runs_and_those_still_count(sim, start_gateway, any_postgres_url):
    node = start_gateway(settings(sim, {"postgres": any_postgres_url}))
    node.stop()
    change(node, any_postgres_url, "INSERT INTO node_health VALUES ('old', 1e12, :body)", body=b"{}")
    node.start()
    named = {"X-Gateway-Conversation": "talk"}
    assert node.trace(call(node, ANN, headers=named, messages=said(CARD)))["user"] == f"(masked) {plain(ANN)}"
    assert [call(node, "cy").status for _ in range(2)] == [200, 200]
    assert report(node, "talk").status == node.admin("/forget", "POST", {"user": "cy"}).status == 200

    change(node, any_postgres_url, "DELETE FROM node_health WHERE node = 'old'")
    eventually(lambda: node.trace(call(node, BOB))["user"] != f"(masked) {plain(BOB)}", what="a keyed digest")
    node.restart()
    again = call(node, ANN, headers=named)
    assert (again.status, again.headers["X-Gateway-Guard"]) == (200, "steer=restrict")
    assert [call(node, user).status for user in (ANN, "cy")] == [402, 402]
    assert report(node, "talk").json["revised"]
    forgotten = node.admin("/forget", "POST", {"user": ANN}).json
    assert (forgotten["attempts"], forgotten["digest_key_missing"], call(node, ANN).status) == (2, False, 402)


def change(node, postgres, statement, **values):
    url = (
        postgres.replace("postgresql:", "postgresql+psycopg:") if postgres else f"sqlite:///{node.data_dir}/gateway.db"
    )
    engine = create_engine(url)
    with engine.begin() as connection:
        connection.execute(text(statement), values)
    engine.dispose()
