"""The settings file as one more author."""

from concurrent.futures import ThreadPoolExecutor

from tests.harness import eventually


def test_only_what_changed_in_the_file_is_saved(start, settings, any_postgres_url):
    file = settings(store={"postgres": any_postgres_url})
    gateway = start(file)
    gateway.set_role("chat", {"chain": ["small"]})
    gateway.by("alice", "DELETE", "/tenants/rival")
    gateway.reload(file)
    gateway.restart()
    assert (gateway.call().model, gateway.current()["number"]) == ("small", 2)
    assert gateway.call(key="key-of-spy").status == 401

    file["roles"]["chat"]["retries"] = 3
    gateway.reload(file)
    assert gateway.current()["policy"]["roles"]["chat"] == {"chain": ["small"], "retries": 3}
    earlier = file["roles"]["chat"]
    file["roles"]["chat"] = {"fixed": "spare"}
    gateway.reload(file)
    assert gateway.call().model == "spare"
    file["roles"]["chat"] = earlier
    gateway.restart(file)
    assert (gateway.call().model, gateway.current()["number"], gateway.current("acme")["number"]) == ("big", 5, 1)


def test_a_file_that_clashes_with_a_saved_policy_is_refused(start, settings):
    file = settings()
    gateway = start(file)
    gateway.set_role("notes", {"inherits": "private"}, tenant="acme")
    del file["roles"]["private"]
    assert "tenants.acme.roles.notes.inherits" in gateway.reload(file)["problem"]
    assert gateway.call(role="notes").model == "small"


def test_a_node_with_an_older_file_does_not_flip_it_back(start, settings, postgres_url):
    old, new = (settings(store={"postgres": postgres_url}) for _ in range(2))
    new["roles"]["chat"]["chain"] = ["small"]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(start, [old, old])
    assert first.current()["number"] == 1
    first.reload(new)
    eventually(lambda: second.call().model == "small")
    second.reload(old)
    fresh = start(old)
    eventually(lambda: fresh.logs("settings_file_outdated"))
    assert [node.call().model for node in (first, second, fresh)] == ["small"] * 3
    first.set_role("chat", {"chain": ["spare"]})
    second.reload(new)
    assert (second.call().model, second.current()["number"]) == ("spare", 3)


def test_under_review_one_request_carries_the_files_edits(start, settings):
    file = settings(review=True)
    gateway = start(file)
    file["roles"]["chat"]["chain"] = ["small"]
    gateway.reload(file)
    file["roles"]["private"]["retries"] = 2
    gateway.reload(file)
    (change,) = gateway.pending()
    assert [each["path"] for each in change["diff"]] == ["roles.chat.chain", "roles.private.retries"]
    gateway.reload(settings(review=True))
    assert (gateway.pending(), gateway.call().model) == ([], "big")


def test_a_model_that_leaves_the_file_is_not_replaced(start, settings, sim):
    file = settings()
    file["models"]["old"] = {"provider": "eu"}
    file["models"]["seer"] = {"provider": "eu", "capabilities": ["vision"]}
    gateway = start(file)
    gateway.set_role("chat", {"chain": ["old"]}, tenant="acme")
    gateway.set_role("both", {"chain": ["old", "small"]}, tenant="acme")
    gateway.set_role("look", {"chain": ["seer"], "requires": ["vision"]}, tenant="acme")
    del file["models"]["old"]
    file["models"]["seer"]["capabilities"] = []
    gateway.restart(file)
    assert [gateway.call(role=role).code for role in ("chat", "look")] == ["no_eligible_model"] * 2
    assert not sim.seen("big") and gateway.call(role="both").model == "small"
    assert gateway.set_role("more", {"chain": ["old"]}, tenant="acme").status == 400
    assert gateway.set_role("private", {"chain": ["spare"]}).json["status"] == "applied"


def test_the_audit_trail_shows_the_files_changes_without_secrets(start, settings, sim):
    file = settings()
    gateway = start(file, env={"TOKEN": "provider-secret-in-address"})
    file["providers"]["us"] |= {"keys": ["provider-secret-new"], "base_url": sim.url + "/${TOKEN}", "region": "ca"}
    file["providers"]["eu"]["options"] = {"aws_secret_access_key": "provider-secret-option"}
    file["tenants"]["acme"]["providers"] = {"eu": {"keys": ["provider-secret-own"]}}
    file["admins"]["eve"] = {"key": "key-of-eve"}
    file["models"]["big"]["context"] = 9000
    gateway.reload(file)
    entry = gateway.admin("/audit").json["data"][0]
    assert {each["path"] for each in entry["diff"]} == {
        *("providers.us.keys", "providers.us.base_url", "providers.us.region", "providers.eu.options"),
        *("admins.eve", "models.big.context", "keys.acme/providers/eu"),
    }
    gateway.stop()
    kept = b"".join(path.read_bytes() for path in gateway.data_dir.rglob("*") if path.is_file())
    assert b"providers.us.region" in kept and b"provider-secret" not in kept and b"key-of-" not in kept


def test_a_reload_while_the_database_is_away(start, settings, postgres_url, postgres_outage):
    file = settings(store={"postgres": postgres_url})
    gateway = start(file)
    gateway.set_role("chat", {"chain": ["small"]})
    postgres_outage.begin()
    assert gateway.set_role("chat", {"chain": ["big"]}).code == "records_unavailable"
    file["tenants"]["acme"]["agents"]["support"]["key"] = "replaced-key"
    file["roles"]["chat"]["chain"] = ["spare"]
    assert gateway.reload(file)["policy_awaits_database"]
    assert gateway.call().status == 401
    assert gateway.call(key="key-of-spy").model == "small"
    postgres_outage.end()
    eventually(lambda: gateway.call(key="replaced-key").model == "spare")
