"""A power cut and a full disk, on an ext4 file system of the test's own."""

import contextlib
import os
import re
import shutil
import subprocess
import threading

import pytest

from gateway.core.labels import LONGEST_LABEL, MOST_TAGS
from gateway.records import reserve
from gateway.sim import Answer
from tests.cluster.fleet import CALL, key, paid, settings
from tests.harness import eventually

pytestmark = pytest.mark.skipif(
    not (os.access("/dev/loop-control", os.W_OK) and shutil.which("mkfs.ext4")), reason="needs root, and a loop device"
)


class Volume:
    """A file system in a file. What has not been synced is in the kernel's memory, and not in that file."""

    def __init__(self, directory):
        self.path = directory / "volume"
        self._image = directory / "image"
        self.path.mkdir()
        subprocess.run(["mkfs.ext4", "-q", "-m", "0", self._image, "24M"], check=True)
        self._mount()

    def cut_power(self):
        """Goes back to what the device has. Nothing may be using it."""
        survived = self._image.read_bytes()
        self.unmount()
        self._image.unlink()
        self._image.write_bytes(survived)
        self._mount()

    def fill(self):
        with (self.path / "filler").open("wb", buffering=0) as filler:
            for size in 1 << 20, 1 << 10:
                with contextlib.suppress(OSError):
                    while filler.write(bytes(size)):
                        pass
                os.fsync(filler.fileno())

    def clear(self):
        (self.path / "filler").unlink()

    def unmount(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)

    def _mount(self):
        subprocess.run(["mount", "-o", "loop,commit=600", self._image, self.path], check=True)


@pytest.fixture
def volume(tmp_path):
    volume = Volume(tmp_path)
    yield volume
    volume.unmount()


@pytest.fixture
def gateway(sim, volume, start_gateway):
    roles = {"chat": {"chain": ["m"]}, "cached": {"fixed": "m", "reply_cache": "1h"}}
    tenants = {"acme": {}, "rival": {}}  # so that an id needs an owner
    written = settings(sim, {"m": {}}, roles, tenants, store={"sizes": {"traces": 20}})
    gateway = start_gateway(written, data_dir=volume.path / "data")
    gateway.key = key("acme")
    return gateway


def keyed(number):
    return {"Idempotency-Key": str(number)}


@pytest.mark.parametrize("stream", [False, True])
def test_a_power_cut_loses_nothing_of_keyed_calls_that_have_ended(sim, volume, gateway, stream):
    sim.script("m", paid())
    apis = ["chat", "messages", "responses"]
    replies = [gateway.call(api, stream=stream, headers=keyed(api)) for api in apis]
    gateway.kill()
    volume.cut_power()
    gateway.start()

    assert [(row["basis"], row["cost_nano_usd"]) for row in gateway.attempts()] == [("reported", CALL)] * len(apis)
    assert [gateway.trace(reply)["api"] for reply in replies] == apis
    assert {gateway.call(api, stream=stream, headers=keyed(api)).status for api in apis} == {409}
    response = replies[-1].events[-1]["response"] if stream else replies[-1].json
    gateway.call("responses", previous_response_id=response["id"])
    assert sim.seen()[-1].body["previous_response_id"] == response["id"]


def test_a_power_cut_loses_no_attempt_that_a_provider_has_seen(sim, volume, gateway):
    sim.script("m", Answer(after="content", then="stall"))
    with contextlib.closing(gateway.begin(stream=True)):
        [seen] = eventually(sim.seen)
        gateway.kill()
    volume.cut_power()
    gateway.start()

    assert [(row["id"], row["outcome"]) for row in gateway.attempts()] == [
        (seen.headers["Idempotency-Key"], "interrupted")
    ]


def test_a_power_cut_loses_no_owner_of_an_id_that_a_stream_has_shown(sim, volume, gateway):
    sim.script("m", paid(), Answer(after="content", then="stall"), paid())
    gateway.call("responses")  # after which ids gather for a while before they go to the database
    with contextlib.closing(gateway.begin("responses", stream=True)) as connection:
        shown = next(found for line in connection.getresponse() if (found := re.search(rb"resp_\w+", line)))
        gateway.kill()
    volume.cut_power()
    gateway.start()

    gateway.call("responses", previous_response_id=shown[0].decode())
    assert sim.seen()[-1].body.get("previous_response_id") == shown[0].decode()


def test_a_power_cut_loses_no_key_that_was_issued(volume, gateway):
    issued = gateway.admin("/keys", "POST", {"tenant": "acme", "agent": "bot"}).json
    gateway.kill()
    volume.cut_power()
    gateway.start()

    assert gateway.call(key=issued["key"]).status == 200


def test_a_power_cut_loses_none_of_the_data_directorys_small_files(volume, start_gateway, sim):
    written = settings(sim, {"m": {}}, {"chat": {"chain": ["m"]}}, {"acme": {}}, admins={})
    gateway = start_gateway(written, data_dir=volume.path / "data")
    files = [gateway.data_dir / name for name in ("admin.key", "applied", "closed", "digest.key")]
    before = [each.read_bytes() for each in files]
    gateway.call(key=key("acme"))
    gateway.kill()
    volume.cut_power()

    assert [each.read_bytes() for each in files] == before


@contextlib.contextmanager
def in_flight_on_a_full_disk(sim, volume, gateway, headers):
    """Begins a call with each of the headers and fills the disk. The calls are answered as the block ends."""
    may_end = threading.Event()
    sim.script("m", lambda _: may_end.wait(30) and paid())
    with contextlib.ExitStack() as stack:
        stack.callback(may_end.set)
        connections = [stack.enter_context(contextlib.closing(gateway.begin(headers=each))) for each in headers]
        eventually(lambda: gateway.metrics().total("gateway_in_flight") == len(connections))
        volume.fill()
        yield
        may_end.set()
        assert {each.getresponse().status for each in connections} == {200}


@pytest.mark.parametrize("ending", ["kill", "stop", "none"])
def test_calls_in_flight_when_the_disk_fills_keep_their_costs_traces_and_keys(sim, volume, gateway, ending):
    tags = ",".join(str(number).ljust(LONGEST_LABEL, "x") for number in range(MOST_TAGS))
    headers = [keyed(number) | {"X-Gateway-Tags": tags} for number in range(100)]
    with in_flight_on_a_full_disk(sim, volume, gateway, headers):
        for _ in range(100):  # more traces than memory holds
            gateway.call(role="unknown")
    assert {gateway.call().code for _ in range(100)} == {"ledger_unavailable"}

    if ending == "none":
        volume.clear()
        [file] = gateway.data_dir.glob("journal/*/reserve")
        eventually(lambda: not file.read_bytes().strip(b"\0"), what="the reserve to be wiped")
    else:
        getattr(gateway, ending)()
        volume.clear()
        gateway.start()

    assert [(row["basis"], row["cost_nano_usd"]) for row in gateway.attempts()] == [("reported", CALL)] * 100
    assert [each["api"] for each in gateway.admin("/requests?outcome=ok&limit=200").json["data"]] == ["chat"] * 100
    for number in range(100):
        gateway.call(headers=keyed(number))
    assert len(sim.seen()) == 100


def test_answers_from_the_cache_take_no_room_from_calls_in_flight(sim, volume, gateway):
    gateway.call(role="cached", temperature=0)
    [file] = gateway.data_dir.glob("journal/*/reserve")
    with in_flight_on_a_full_disk(sim, volume, gateway, [{}]):
        hits = [gateway.call(role="cached", temperature=0, headers=keyed(number)) for number in range(50)]
        assert {each.headers["X-Gateway-Cache"] for each in hits} == {"hit"}
        assert b"claims" not in file.read_bytes()


def test_a_reserve_that_is_restored_on_a_full_disk_gives_each_line_once(volume):
    kept = reserve.Reserve(volume.path)
    kept.open(volume.path)
    kept.make_room_for(reserve.STEP)
    lines = {volume.path / "short": b"\nshort", volume.path / "long": b"\n" + b"long" * (reserve.STEP // 5)}
    for path, line in lines.items():
        assert kept.put(path, line)
    kept.close()
    volume.fill()
    for _ in range(2):
        with pytest.raises(OSError, match="No space"):
            reserve.restore(volume.path, volume.path)
    assert (volume.path / "short").read_bytes() == b"\nshort"  # in the room that the reserve had left

    volume.clear()
    reserve.restore(volume.path, volume.path)
    assert {path: path.read_bytes() for path in lines} == lines
