"""Which providers are called through litellm, and when it is loaded."""

import psutil
import pytest

from gateway.providers.presets import PRESETS
from gateway.sim import TEXT
from tests.upstream.clouds.hosts import NO_METADATA

COMPATIBLE = {
    "perplexity": "sonar",
    "cerebras": "gpt-oss-120b",
    "fireworks_ai": "accounts/fireworks/models/gpt-oss-120b",
    "sambanova": "gpt-oss-120b",
    "deepinfra": "openai/gpt-oss-120b",
    "nebius": "openai/gpt-oss-120b",
    "novita": "openai/gpt-oss-120b",
}


def has_litellm(gateway):
    """Nothing else in the gateway uses pydantic, whose compiled part shows among a process's files."""
    return any("pydantic_core" in part.path for part in psutil.Process(gateway.process.pid).memory_maps())


def test_compatible_providers_are_called_directly_with_their_usual_variables(sim, start_gateway):
    env = {}
    for name in COMPATIBLE:
        env |= {PRESETS[name].ambient_keys[-1]: f"key-of-{name}", PRESETS[name].ambient_urls[-1]: sim.url}
    settings = {
        "providers": {name: {"type": name} for name in COMPATIBLE},
        "roles": {name: {"chain": [f"{name}/{id}"]} for name, id in COMPATIBLE.items()},
    }
    gateway = start_gateway(settings, env=env)
    for name, id in COMPATIBLE.items():
        assert gateway.call("chat", name, own_field=1).text == TEXT
        seen = sim.seen()[-1]
        assert (seen.model, seen.key, seen.body["own_field"]) == (id, f"key-of-{name}", 1)
    assert all(attempt["cost_usd"] > 0 for attempt in gateway.attempts(len(COMPATIBLE)))
    assert not has_litellm(gateway)


@pytest.mark.parametrize("when", ["start", "reload"])
def test_litellm_is_loaded_before_a_model_that_needs_it_can_be_called(sim, start_gateway, when):
    providers = {"fireworks": {"type": "fireworks_ai", "base_url": sim.url, "keys": ["dummy"]}}

    def naming(id):
        return {"providers": providers, "roles": {"chat": {"chain": [f"fireworks/{id}"]}}}

    if when == "start":
        gateway = start_gateway(naming("gpt-oss-120b"), env=NO_METADATA)
    else:
        gateway = start_gateway(naming(COMPATIBLE["fireworks_ai"]), env=NO_METADATA)
        assert not has_litellm(gateway)
        assert gateway.reload(naming("gpt-oss-120b"))["event"] == "settings_reloaded"
    assert has_litellm(gateway)
    reply = gateway.call(store=True, stream=True)
    assert (reply.text, sim.seen()[0].model) == (TEXT, COMPATIBLE["fireworks_ai"])
    assert "store" in reply.headers["X-Gateway-Adjusted"]
    assert gateway.stop() == 0
    assert not gateway.logs("library_warning")
