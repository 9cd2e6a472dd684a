"""The order in which tenants were first shown an id decides its owner, however its bindings are batched."""

import time

import pytest
from msgspec.structs import replace

from gateway.core.tenancy import persons_digest, persons_own
from gateway.records import keyring
from gateway.records.database import Database
from gateway.sessions.binding import Binding, as_row, encode, from_rows
from gateway.sessions.bindings import Bindings
from gateway.sessions.conversations import conversation_key


@pytest.mark.parametrize("after_a_crash", [False, True])
async def test_an_owner_that_is_shown_its_id_again_stays_the_owner(tmp_path, disk, after_a_crash):
    shown = [
        {"file-1": Binding("file", tenant, time.time() + turn, "p", "m", "k", "", held=True)}
        for turn, tenant in enumerate(["acme", "rival", "acme"])
    ]
    if after_a_crash:
        (tmp_path / "provider-ids").mkdir()
        (tmp_path / "provider-ids" / "dead.log").write_bytes(b"\n".join(map(encode, shown)))
    db = Database(tmp_path, None)
    await db.open()
    bindings = Bindings(db, disk, tmp_path, 100, shared=True)
    await bindings.outbox.start()
    if not after_a_crash:
        for each in shown:
            bindings.add(each)
    assert await bindings.outbox.written()

    found = [await bindings.find(tenant, ["file-1"], ["file-1"]) for tenant in ("acme", "rival")]

    assert [each["file-1"].owned is not None for each in found] == [True, False]
    await bindings.outbox.close()
    await db.close()


def test_a_persons_row_has_no_plain_digest_and_outdates_one_that_has(monkeypatch):
    owner = persons_own("acme", "ann")
    binding = Binding("file", owner, 1.5, "p", "m", "k", conversation_key(owner, "bot", "talk"), held=True)
    deleted = replace(binding, deleted=2.0)
    monkeypatch.setattr(keyring, "_ring", keyring._Keyring())
    keyring.hold([b"secret"], use=True)
    row = as_row("file-1", deleted)
    assert persons_digest(owner) not in repr(row) and binding.conversation not in repr(row)
    assert from_rows([encode(binding)], owner) == [binding]
    assert from_rows([row[-1], encode(binding)], owner) == [deleted, deleted]
    assert from_rows([row[-1]], persons_own("acme", "bob"))[0].tenant == row[1]
