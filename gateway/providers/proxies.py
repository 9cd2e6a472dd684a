"""The proxy that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` choose for a provider."""

from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from gateway.core.hosts import is_loopback


def ambient_proxy(url: str) -> str | None:
    """The proxy that the environment names for an address."""
    parts = urlsplit(url)
    if parts.hostname is None or is_loopback(parts.hostname) or proxy_bypass(parts.netloc):
        return None
    proxy = getproxies_environment().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
