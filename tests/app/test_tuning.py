"""How often reference cycles are collected."""

import pytest

from gateway.app.tuning import COLLECT_EVERY, MOST_GARBAGE, next_pause


def test_steady_garbage_does_not_make_each_pass_longer_than_the_last():
    pause = COLLECT_EVERY
    for _ in range(20):
        freed = int(3000 * pause)
        pause = next_pause(pause, 0.005 + freed * 3e-6, freed)
    assert freed <= MOST_GARBAGE


def test_many_live_objects_are_walked_seldom():
    assert next_pause(COLLECT_EVERY, 0.04, 100) == pytest.approx(20)
