"""A power cut and a full disk, on an ext4 file system of the test's own."""

import contextlib
import os
import shutil
import subprocess
import threading

import pytest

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
    written = settings(sim, {"m": {}}, {"chat": {"chain": ["m"]}}, {"acme": {}})
    gateway = start_gateway(written, data_dir=volume.path / "data")
    gateway.key = key("acme")
    return gateway


def keyed(number):
    return {"Idempotency-Key": str(number)}


@pytest.mark.parametrize("stream", [False, True])
def test_a_power_cut_loses_nothing_of_calls_that_have_ended(sim, volume, gateway, stream):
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


def test_a_power_cut_loses_no_key_that_was_issued(volume, gateway):
    issued = gateway.admin("/keys", "POST", {"tenant": "acme", "agent": "bot"}).json
    gateway.kill()
    volume.cut_power()
    gateway.start()

    assert gateway.call(key=issued["key"]).status == 200


@pytest.mark.parametrize("ending", ["kill", "stop", "none"])
def test_calls_in_flight_when_the_disk_fills_keep_their_costs_traces_and_keys(sim, volume, gateway, ending):
    is_full = threading.Event()
    sim.script("m", lambda _: is_full.wait(30) and paid())
    connections = [gateway.begin(headers=keyed(number)) for number in range(100)]
    eventually(lambda: gateway.metrics().total("gateway_in_flight") == len(connections))
    volume.fill()
    is_full.set()
    assert {each.getresponse().status for each in connections} == {200}
    for each in connections:
        each.close()
    assert {gateway.call().code for _ in range(300)} == {"ledger_unavailable"}

    if ending == "none":
        volume.clear()
        [reserve] = gateway.data_dir.glob("journal/*/reserve")
        eventually(lambda: not any(reserve.read_bytes()), what="the reserve to be wiped")
    else:
        getattr(gateway, ending)()
        volume.clear()
        gateway.start()

    assert [(row["basis"], row["cost_nano_usd"]) for row in gateway.attempts()] == [("reported", CALL)] * 100
    assert [each["api"] for each in gateway.admin("/requests?outcome=ok&limit=200").json["data"]] == ["chat"] * 100
    for number in range(100):
        gateway.call(headers=keyed(number))
    assert len(sim.seen()) == 100
