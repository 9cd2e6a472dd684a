"""Checks on the URLs and headers that settings give for other servers."""

import re
from urllib.parse import urlsplit

from gateway.core.hosts import is_loopback

HEADER_NAME = re.compile(r"[\w-]+", re.ASCII)


def is_http(url: str) -> bool:
    """Whether a URL is http or https, with a host and no impossible port."""
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def is_secure(url: str) -> bool:
    """Whether nobody on the way could read or change what is sent to a URL: it is https, or on loopback."""
    if not (is_http(url) and url.isprintable()):
        return False
    parts = urlsplit(url)
    return parts.scheme == "https" or is_loopback(parts.hostname or "")
