"""Settings that were copied from a web page."""

import pytest

from gateway.settings.document import Document
from gateway.settings.problems import SettingsError
from gateway.settings.schema import Settings


def test_no_break_spaces_are_named_as_the_cause():
    with pytest.raises(SettingsError, match=r"line 2.*no-break spaces"):
        Document("roles:\n\xa0\xa0chat: {chain: [a]}\n").read(Settings)
