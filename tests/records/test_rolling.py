"""The rolling log."""

from gateway.records import rolling
from gateway.records.rolling import RollingLog


def test_the_newest_lines_are_kept_within_the_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(rolling, "MAX_FILE_BYTES", 100)
    log = RollingLog(tmp_path / "log", int)
    for number in range(1000, 1100):
        log.append(number)
    kept = list(RollingLog(tmp_path / "log", int))
    assert 20 <= len(kept) <= 42
    assert kept == list(range(1100 - len(kept), 1100))


def test_a_line_that_was_cut_short_does_not_spoil_the_next(tmp_path):
    (tmp_path / "log").write_bytes(b'"cut')
    log = RollingLog(tmp_path / "log", str)
    log.append("whole")
    assert list(log) == ["whole"]
