"""Which addresses go through the environment's proxy."""

import pytest

from gateway.providers.proxies import ambient_proxy


@pytest.mark.parametrize(
    ("host", "is_proxied"), [("localhost", False), ("127.0.0.2", False), ("[::1]", False), ("127.example.test", True)]
)
def test_only_this_machine_is_called_directly(monkeypatch, host, is_proxied):
    monkeypatch.setenv("https_proxy", "http://proxy.test:3128")
    monkeypatch.setenv("no_proxy", "other.test")
    assert ambient_proxy(f"https://{host}/v1") == ("http://proxy.test:3128" if is_proxied else None)
