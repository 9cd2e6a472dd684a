"""Who owns an id is known on every node, and outlasts traffic, crashes, outages, new keys and an upgrade."""

import asyncio
import dataclasses
import json
import sqlite3
import time
from contextlib import closing

from gateway.records.database import Database
from gateway.sessions import outbox
from gateway.sessions.binding import SECONDS, Binding
from gateway.sessions.bindings import Bindings
from gateway.sim import Answer, Error
from tests.harness import eventually
from tests.sessions.things import (
    ACME,
    RIVAL,
    in_container,
    new,
    ran_code,
    responding,
    said,
    settings,
    stream,
    with_file,
)

SAY_HI = {"role": "user", "content": "Hi"}


def call(node, key=ACME, **body):
    return node.call("responses", "openai", key=key, **body)


def test_two_nodes_agree_at_once_and_through_outages(sim, start_gateway, private_redis, postgres_url, postgres_outage):
    written = settings(sim.url, store={"redis": private_redis.url, "postgres": postgres_url})
    one, other = start_gateway(written), start_gateway(written)
    for number in range(20):
        first = call(one, stream=number % 2 == 1)
        response = first.events[-1]["response"] if first.streamed else first.json
        assert call(other, previous_response_id=response["id"]).status == 200
        assert call(other, RIVAL, input=response["output"]).status == 404

    private_redis.stop()
    stored = call(one).json
    assert call(other, previous_response_id=stored["id"]).status == 200
    assert call(other, input=[{"id": stored["output"][0]["id"]}, SAY_HI]).status == 200
    private_redis.start()

    postgres_outage.begin()
    sim.script("openai", responding(ran := ran_code(container := new("cntr_")), message := said()), Answer())
    assert call(one).status == 200
    assert [call(one, key, **in_container(container)).status for key in (ACME, RIVAL)] == [200, 404]
    sent = len(sim.seen())
    for body in (in_container(container), {"input": [ran, SAY_HI]}, {"previous_response_id": "resp_x"}):
        assert call(other, RIVAL, **body).code == "records_unavailable"
    thought = {"type": "reasoning", "summary": [], "encrypted_content": "gAAAA"}
    assert call(other, RIVAL, input=[SAY_HI, thought | {"id": new("rs_")}, message, SAY_HI], store=False).status == 200
    assert sim.seen()[-1].body["input"][1] == thought
    assert call(other, **with_file("file-listed")).status == 200
    assert [message["id"].encode() in seen.raw for seen in sim.seen()[sent:]] == [False, False]

    one.kill()
    postgres_outage.end()
    one.start()
    eventually(lambda: call(other, **in_container(container)).status == 200)
    assert call(other, RIVAL, input=[message, SAY_HI]).status == 404


def test_ids_outlast_a_small_cache_a_crash_and_a_new_first_key(sim, start_gateway):
    store = {"sizes": {"provider_ids": 4}}
    gateway = start_gateway(settings(sim.url, store=store))
    stored = call(gateway).json
    sim.script("openai", responding(said({"type": "file_path", "file_id": "file-made"})), Answer())
    call(gateway)
    for _ in range(10):
        call(gateway, RIVAL)
    assert call(gateway, RIVAL, input=stored["output"]).status == 404

    sim.script("openai", responding(ran_code("cntr_cut"), then="stall"), Answer())
    with closing(gateway.begin("responses", "openai", key=ACME, stream=True)) as connection:
        connection.getresponse().readline()
        gateway.kill()
    gateway.write(settings(sim.url, keys=["new-key", "first-key"], store=store))
    gateway.start()
    for body in ({"previous_response_id": stored["id"]}, with_file("file-made"), in_container("cntr_cut")):
        assert (call(gateway, **body).status, sim.seen()[-1].key) == (200, "first-key")

    named = {"X-Gateway-Conversation": "c"}
    call(gateway, headers=named)
    gateway.reload(settings(sim.url, keys=["newer-key", "new-key"], store=store))
    assert (call(gateway, headers=named).status, sim.seen()[-1].key) == (200, "new-key")
    assert call(gateway, previous_response_id=stored["id"]).code == "history_unavailable"
    assert call(gateway, **with_file("file-made")).status == 200

    with closing(sqlite3.connect(gateway.data_dir / "gateway.db")) as db:
        lifetimes = dict(db.execute("SELECT id, round(expires - issued) FROM provider_ids"))
    assert (lifetimes[stored["id"]], lifetimes["file-made"]) == (30 * 86400, float("inf"))


def test_what_0_2_0_kept_is_carried_over(sim, start_gateway, private_redis, tmp_path):
    def binding(label):
        return ["openai", label, "conversation", True, 5]

    def line(id, age=0):
        return json.dumps([int(time.time() - age), binding("openai#2"), [f"acme\0{id}", f"\0{id}"]]).encode()

    def in_redis(id, turn):
        table = "gateway:table:bindings"
        private_redis.command("SET", f"{table}:value:acme\0{id}", json.dumps(binding("openai#2")), "EX", 3600)
        private_redis.command("ZADD", f"{table}:order", turn, f"acme\0{id}")
        private_redis.command("EXPIRE", f"{table}:order", 3600)

    (tmp_path / "bindings.log.1").write_bytes(b"\n".join([b"", line("expired", SECONDS + 1), line("older")]))
    (tmp_path / "bindings.log").write_bytes(b"\n".join([b"", b'[1,["b\xffg', line("newer"), line("cut")[:-9]]))
    in_redis("shared", 1)
    gateway = start_gateway(settings(sim.url, store={"redis": private_redis.url}), data_dir=tmp_path)
    sim.script("openai", Error(400))  # it has forgotten them
    for id in ("older", "newer", "shared"):
        call(gateway, previous_response_id=id)
        assert call(gateway, RIVAL, input=[said() | {"id": id}]).status == 404
    assert [seen.key for seen in sim.seen()] == ["second-key"] * 3
    assert call(gateway, previous_response_id="expired").status == 404
    assert not list(tmp_path.glob("bindings.log*"))

    in_redis("late", 2)  # by a node that has yet to be replaced
    eventually(lambda: call(gateway, previous_response_id="late") and len(sim.seen()) == 4)


async def test_ids_past_the_bound_on_memory_wait_in_the_file_and_old_ones_expire(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_WAITING", 2)
    db = Database(tmp_path, None)
    await db.open()
    writer, reader = (Bindings(db, disk, tmp_path, 100, shared=True) for _ in range(2))
    await writer.outbox.start()
    now = time.time()
    ids = {"old": now - SECONDS - 1, **{f"id{number}": now for number in range(5)}}
    for id, issued in ids.items():
        writer.add({id: Binding("item", "acme", issued, "p", "m", "k", "c", held=True)})
    assert len(writer.outbox.waiting) == 2
    await writer.outbox.written()
    await asyncio.gather(writer.outbox.close(), writer.expire())

    assert [id for id, seen in (await reader.find("rival", ids, ids)).items() if not seen.taken] == ["old"]
    assert (
        await db.read(lambda connection: connection.exec_driver_sql("SELECT count(*) FROM provider_ids").scalar()) == 5
    )
    assert not any((tmp_path / "provider-ids").iterdir())
    await db.close()


def test_a_stream_that_waits_for_the_disk_at_each_id_keeps_its_order(sim, start_gateway):
    gateway = start_gateway(settings(sim.url))
    items = [ran_code(new("cntr_")) for _ in range(20)]
    sim.script("openai", lambda seen: dataclasses.replace(responding(*items)(seen), split=100))
    events = call(gateway, stream=True).events
    assert [event["item"] for event in events if "item" in event] == items * 2


def test_an_id_that_comes_with_its_streams_error_has_an_owner(sim, start_gateway):
    gateway = start_gateway(settings(sim.url))
    events = [
        {"type": "response.output_item.added", "item": ran_code(container := new("cntr_"))},
        {"type": "response.output_text.delta", "delta": "So"},
        {"type": "error", "code": "server_error", "message": "Failed."},
    ]
    sim.script("openai", stream(events), Answer())
    assert container.encode() in call(gateway, stream=True).raw
    assert [call(gateway, key, **in_container(container)).status for key in (ACME, RIVAL)] == [200, 404]
