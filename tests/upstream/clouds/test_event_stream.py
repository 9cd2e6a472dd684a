import base64
import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.upstream.clouds.event_stream import Frames
from tests.upstream.clouds.hosts import aws_event, chunk, events, frame

STREAM = b"".join(map(chunk, events()))


def read(sse):
    pairs = [event.split("\n") for event in sse.decode().split("\n\n")[:-1]]
    return [(name.removeprefix("event: "), json.loads(data.removeprefix("data: "))) for name, data in pairs]


@given(st.lists(st.integers(0, len(STREAM))))
def test_the_events_are_the_same_however_the_bytes_arrive(cuts):
    frames = Frames()
    edges = [0, *sorted(cuts), len(STREAM)]
    sse = b"".join(frames.feed(STREAM[start:end]) for start, end in pairwise(edges))
    assert read(sse) == [(event["type"], event) for event in events()]
    assert not (frames.partial or frames.broken)


@given(st.integers(0, len(STREAM) - 1), st.integers(1, 255))
def test_no_damage_goes_unseen(place, change):
    damaged = bytearray(STREAM)
    damaged[place] ^= change
    frames = Frames()
    got = [event for _, event in read(frames.feed(bytes(damaged)))]
    assert frames.broken
    assert got == events()[: len(got)]


def test_an_event_over_several_lines_stays_one_event():
    event = events()[2]
    written = base64.b64encode(json.dumps(event, indent=1).encode()).decode()
    assert read(Frames().feed(aws_event("chunk", {"bytes": written}))) == [(event["type"], event)]


@pytest.mark.parametrize(
    "written",
    [
        aws_event("InternalFailure", {"message": "It broke."}, "exception"),
        frame({":message-type": "error", ":error-code": "InternalFailure", ":error-message": "It broke."}, b""),
    ],
)
def test_both_kinds_of_failure_become_an_error_event(written):
    error = {"type": "error", "error": {"type": "InternalFailure", "message": "It broke."}}
    assert read(Frames().feed(aws_event("somethingNew", {}) + written)) == [("error", error)]
