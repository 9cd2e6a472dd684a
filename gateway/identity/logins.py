"""A developer's logins, by gateway, in a file that they alone can read.

Every change is made under a lock. An issuer may take a second use of a refresh token for theft, and end the login.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import time
from urllib.parse import urlsplit

from msgspec import json

from gateway.core.files import replace_file
from gateway.core.jsontext import MALFORMED
from gateway.identity.grants import Login, LoginError, renew

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")  # a gateway may say that it listens on any of them


def latest_url() -> str | None:
    """The gateway that was last signed in to."""
    return next(reversed(_read()), None)


def save(url: str, login: Login) -> None:
    with _changing() as logins:
        logins.pop(_saved_as(url, logins), None)
        logins[url] = login


def remove(url: str) -> Login | None:
    with _changing() as logins:
        return logins.pop(_saved_as(url, logins), None)


def fresh_token(url: str) -> str | None:
    """A token for a gateway, renewed if that is due, or None if there is no login. Raises LoginError."""
    saved = _read()
    url = _saved_as(url, saved)
    login = saved.get(url)
    if login is not None and time() >= login.renew_at:
        with _changing() as logins:
            login = logins.get(url)  # another process may have renewed it
            if login is not None and time() >= login.renew_at:
                login = _renewed(login)
                logins[url] = login
    return login.token if login else None


def _saved_as(url: str, logins: dict[str, Login]) -> str:
    """The spelling of a gateway's address under which its login is kept, or the one given if it has none."""
    return next((saved for saved in reversed(logins) if _place(saved) == _place(url)), url)


def _place(url: str) -> tuple[object, ...]:
    """What all the spellings of an address have in common."""
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return (url,)
    host = "localhost" if parts.hostname in _THIS_MACHINE else parts.hostname
    return parts.scheme, host, port, parts.path


def _renewed(login: Login) -> Login:
    """A new login, or the old one for as long as it lasts if the issuer will not give one."""
    try:
        return renew(login)
    except LoginError as error:
        if time() < login.expires:
            return login
        raise LoginError(f"{error} Run `gateway login`, or `gateway logout` to use a key.") from None


def _path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "role-gateway" / "logins.json"


def _read() -> dict[str, Login]:
    try:
        return json.decode(_path().read_bytes(), type=dict[str, Login])
    except (OSError, RuntimeError, *MALFORMED):  # there is no home, or signing in again mends it
        return {}


@contextmanager
def _changing() -> Iterator[dict[str, Login]]:
    """Gives the logins under the lock, and writes them back once the block has changed them."""
    path = _path()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with os.fdopen(os.open(path.with_suffix(".lock"), os.O_CREAT | os.O_WRONLY, 0o600), "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            logins = _read()
            yield logins
            replace_file(path, json.encode(logins))
    except OSError as error:
        raise LoginError(f"Cannot write {path} ({error.strerror}).") from None
