import pytest

from docs.reference import generate
from docs.reference.error_codes import MEANINGS, error_codes


def test_the_reference_matches_the_code():
    stale = [path.name for path, text in generate.files().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run: make generate"


def test_no_meaning_outlives_its_code():
    assert MEANINGS.keys() <= {code for code, _, _ in error_codes()}


def test_a_new_code_is_explained_by_its_message(tmp_path):
    (tmp_path / "new.py").write_text('message = f"{name} is brewing."\nraise GatewayError(418, "teapot", message)')
    assert error_codes(tmp_path) == [("teapot", [418], "… is brewing.")]


@pytest.mark.parametrize(
    ("source", "advice"),
    [("GatewayError(400, pick(), 'No.')", "COMPUTED"), ("GatewayError(400, 'odd', why())", "MEANINGS")],
)
def test_a_code_that_cannot_be_read_says_what_to_add(tmp_path, source, advice):
    (tmp_path / "new.py").write_text(source)
    with pytest.raises(LookupError, match=advice):
        error_codes(tmp_path)
