"""A small organisation: two platform admins, two of tenant acme, and models at providers in two regions."""

import copy

import pytest

ADMINS = {"alice": None, "bob": None, "ann": "acme", "art": "acme"}


@pytest.fixture
def settings(sim):
    """`settings(**sections)` gives a fresh copy, with those sections replaced."""
    price = {"input": 1, "output": 2}
    usual = {
        "admins": {name: {"key": f"key-of-{name}", "tenant": tenant} for name, tenant in ADMINS.items()},
        "providers": {
            region: {"base_url": sim.url, "keys": [f"provider-secret-{region}"], "region": region}
            for region in ("us", "eu")
        },
        "models": {
            "big": {"provider": "us", "price": price, "capabilities": ["tools"]},
            "small": {"provider": "eu", "price": price, "capabilities": []},
            "spare": {"provider": "eu", "price": price, "capabilities": ["tools"]},
        },
        "roles": {"chat": {"chain": ["big"]}, "private": {"chain": ["small"], "regions": ["eu"]}},
        "tenants": {
            "acme": {
                "budget": {"daily_usd": 50},
                "roles": {"billing": {"fixed": "spare", "writes": True, "regions": ["eu"]}},
                "agents": {"support": {"key": "key-of-support", "budget": {"daily_usd": 5}, "limits": {"rpm": 6000}}},
            },
            "rival": {"roles": {"merger": {"chain": ["us/rival-finetune"]}}, "agents": {"spy": {"key": "key-of-spy"}}},
        },
    }
    return lambda **sections: copy.deepcopy(usual) | sections


@pytest.fixture
def start(start_gateway):
    """Starts a gateway whose calls are acme's, and on which `by("ann", "POST", path, **body)` calls the admin API."""

    def start(settings, **options):
        gateway = start_gateway(settings, **options)
        gateway.key = "key-of-support"

        def by(admin, method, path, **body):
            return gateway.admin(path, method, body if method != "GET" else None, key=f"key-of-{admin}")

        def set_role(role, settings, admin="alice", **body):
            return by(admin, "POST", "/versions/role", role=role, settings=settings, **body)

        gateway.by = by
        gateway.set_role = set_role
        gateway.current = lambda tenant="": gateway.admin(f"/versions/current?tenant={tenant}").json
        gateway.pending = lambda: gateway.admin("/changes?status=pending").json["data"]
        return gateway

    return start
