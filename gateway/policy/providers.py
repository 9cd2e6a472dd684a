"""Compiles providers: the settings, over a preset."""

import os
import re
from hashlib import blake2b
from urllib.parse import urlsplit

from msgspec.structs import replace

from gateway.apis import APIS
from gateway.core.hosts import is_loopback
from gateway.core.model import Provider, ProviderKey
from gateway.core.money import OTHER_TOOL, Price, nano
from gateway.policy.prices import written_price
from gateway.providers import clouds, fees, google
from gateway.providers.presets import Preset, find_preset, preset_names
from gateway.providers.profiles import profile_of
from gateway.providers.proxies import ambient_proxy
from gateway.settings.addresses import HEADER_NAME, is_http
from gateway.settings.models import PriceSettings, ProviderSettings
from gateway.settings.problems import SettingsError, Where, unknown
from gateway.settings.scalars import refuse_reference
from gateway.settings.source import KeyList

_NAME = re.compile(r"[!-~]([ -~]{0,198}[!-~])?")
_CEILING = PriceSettings(input=15, output=75)  # above all but a few models


def check_name(name: str, path: Where, *, listed: bool = False) -> None:
    """Refuses a name that cannot go into a reply's header. Models are `listed` there, between `,` and `=`."""
    if not _NAME.fullmatch(name) or (listed and {",", "="} & set(name)):
        without = ", without `,` or `=`" if listed else ""
        raise SettingsError(path, f"a name is 1 to 200 printable ASCII characters{without}")


def compile_keys(provider: str, secrets: list[str], owner: str = "") -> tuple[ProviderKey, ...]:
    """A provider's keys, or a tenant's own for it, labelled by their position."""
    prefix = f"{owner}/{provider}" if owner else provider
    files = secrets.files if isinstance(secrets, KeyList) else {}
    keys = []
    for index, secret in enumerate(secrets):
        key = ProviderKey(f"{prefix}#{index + 1}", secret, owner, provider, _fingerprint(secret))
        if index in files:
            key = replace(key, fingerprint=_fingerprint(files[index]), secret_fingerprint=key.fingerprint)
        keys.append(key)
    return tuple(keys)


def _fingerprint(secret: str) -> str:
    return blake2b(secret.encode(errors="surrogatepass"), digest_size=8, person=b"provider key").hexdigest()


def _site(name: str, kind: str, base_url: str, settings: ProviderSettings) -> str:
    """A name for the service that a provider reaches, which two entries for one service share.

    An address on this machine is a tunnel or a proxy, and may lead anywhere, so it counts as a service of its own.
    """
    address = urlsplit(base_url)
    if is_loopback(address.hostname or ""):
        return name
    regions = [str(value) for option, value in sorted(settings.options.items()) if re.search("region|location", option)]
    return " ".join((address.netloc.lower() or kind, settings.region or "", *regions)).lower()


def compile_provider(name: str, settings: ProviderSettings) -> Provider:
    """A provider from its settings, over its preset."""
    path = ("providers", name)
    check_name(name, path, listed=True)
    kind = settings.type.lower()
    preset = find_preset(kind)
    if preset is None:
        raise SettingsError((*path, "type"), unknown("provider type", settings.type, filter(None, preset_names())))
    settings = _with_ambient(settings, preset)
    apis = tuple(settings.apis or preset.apis)
    if kind == "gemini" and not settings.apis and not google.is_own_api(settings.base_url or google.OWN_API):
        apis = tuple(api for api in apis if api != "gemini")
    urls = _urls(apis, preset, settings, path)
    _check_transport(settings, path)
    _check_credentials(settings, path)
    entra = settings.auth == "entra"
    keyless = () if preset.needs_key and not entra else (ProviderKey(name, secret="", provider=name, fingerprint=name),)
    base = settings.base_url or preset.base_url
    base_url = _address(base, settings, path) if base else ""
    reports_cost = preset.reports_cost if settings.reports_cost is None else settings.reports_cost
    return Provider(
        name=name,
        type=kind,
        site=_site(name, kind, base_url, settings),
        apis=apis,
        usual_apis=() if settings.apis else preset.usual_apis,
        urls=urls,
        keys=compile_keys(name, settings.keys) or keyless,
        auth={api: (google.KEY_HEADERS | preset.api_key_headers).get(api, preset.key_header) for api in apis},
        headers={header.lower(): value for header, value in (preset.headers | settings.headers).items()},
        profile=profile_of(kind),
        through_litellm=preset.through_litellm,
        base_url=base_url,
        options=settings.options,
        region=settings.region.lower() if settings.region else None,
        trains_on_data=settings.trains_on_data,
        enabled=settings.enabled,
        proxy=settings.proxy or ambient_proxy(next((url for url in urls.values() if "://" in url), "")),
        discount=settings.discount,
        off_peak=settings.off_peak,
        fees=_fees(settings, path),
        reports_cost=reports_cost,
        ceiling=_ceiling(settings, path, reports_cost=bool(reports_cost)),
        entra=entra,
    )


def _fees(settings: ProviderSettings, path: Where) -> dict[str, int]:
    for kind in settings.fees:
        if kind not in fees.KINDS and not kind.startswith(OTHER_TOOL):
            raise SettingsError((*path, "fees", kind), unknown("kind of fee", kind, fees.KINDS))
    return {kind: nano(usd) for kind, usd in settings.fees.items()}


def _ceiling(settings: ProviderSettings, path: Where, *, reports_cost: bool) -> Price | None:
    """The price that stands in for unknown rates, at a provider that reports each call's cost."""
    written = settings.ceiling_price
    if written and not reports_cost:
        raise SettingsError((*path, "ceiling_price"), "needs `reports_cost: true`")
    for rate in ("input", "output"):
        if written and getattr(written, rate) is None:
            raise SettingsError((*path, "ceiling_price"), f"needs `{rate}`")
    return replace(written_price(written or _CEILING), provisional=True) if reports_cost else None


def _with_ambient(settings: ProviderSettings, preset: Preset) -> ProviderSettings:
    """The settings, with a key and an address from the preset's variables where they give none."""

    def first(variables: tuple[str, ...]) -> list[str]:
        return [value for name in variables if (value := os.environ.get(name, "").strip())][:1]

    if not preset.ambient_keys:
        return settings
    options = settings.options  # litellm's own names for the two come before the environment
    base_url = settings.base_url or options.get("api_base") or "".join(first(preset.ambient_urls))
    keys = settings.keys or ([] if "api_key" in options else first(preset.ambient_keys))
    return replace(settings, keys=keys, base_url=base_url or None)


def _urls(apis: tuple[str, ...], preset: Preset, settings: ProviderSettings, path: Where) -> dict[str, str]:
    """Where each API, and each part of one, is called: only its path, if litellm or an envelope finds the host."""
    kind = settings.type.lower()
    urls = {}
    for listed in apis:
        base = settings.base_url or preset.api_base_urls.get(listed, preset.base_url)
        if "gemini" in apis and kind != "vertex":
            base = google.base_url_for(listed, base)
        path_only = not base and (listed in preset.through_litellm or clouds.has_envelope(kind, listed))
        for api in APIS.values():
            if api.listed_as == listed:
                suffix = preset.api_paths.get(api.name, api.path)
                urls[api.name] = suffix if path_only else _address(base, settings, path, suffix)
    return urls


def _check_credentials(settings: ProviderSettings, path: Where) -> None:
    for name, value in settings.options.items():
        refuse_reference(value, (*path, "options", name))
    if settings.auth != "entra":
        return
    if settings.type.lower() != "azure":
        raise SettingsError((*path, "auth"), "`entra` needs `type: azure`")
    if settings.keys:
        raise SettingsError((*path, "keys"), "cannot go with `auth: entra`; choose one")
    for name in settings.options:
        if name not in clouds.ENTRA_OPTIONS:
            raise SettingsError((*path, "options", name), unknown("option", name, clouds.ENTRA_OPTIONS))
    principal = {"tenant_id", "client_id", "client_secret"}
    if settings.options.keys() & (principal - {"client_id"}) and (missing := principal - settings.options.keys()):
        raise SettingsError((*path, "options"), f"a service principal needs `{min(missing)}` too")


def _check_transport(settings: ProviderSettings, path: Where) -> None:
    for header in settings.headers:
        if not HEADER_NAME.fullmatch(header) or header.lower() in ("content-length", "transfer-encoding"):
            raise SettingsError((*path, "headers", header), "is not a header that can be set")
    if settings.proxy and not re.fullmatch(r"https?://(\S+@)?[\w.:\[\]-]+/?", settings.proxy):
        raise SettingsError((*path, "proxy"), "expected an address such as http://proxy:3128")


def _address(base: str, settings: ProviderSettings, path: Where, suffix: str = "") -> str:
    """A base URL with its blanks filled in and `suffix` added to its path. Raises if it is not a whole address."""
    if not base:
        raise SettingsError(path, "needs a `base_url`, or a `type` that has one")
    for blank, value in (("resource", settings.resource), ("account", settings.account)):
        if f"{{{blank}}}" in base:
            if not value:
                raise SettingsError(path, f"needs `{blank}` (or a `base_url`) to complete its address")
            base = base.replace(f"{{{blank}}}", value)
    if not is_http(base) or " " in base:
        raise SettingsError((*path, "base_url"), "expected an address such as https://host/v1")
    parts = urlsplit(base)
    return parts._replace(path=re.sub("/+", "/", parts.path).rstrip("/") + suffix).geturl()


def apis_of_model(provider: Provider, model_id: str) -> tuple[str, ...]:
    """The APIs on which a provider serves this model, unless the model's settings name some."""
    return provider.usual_apis or clouds.apis_at_cloud(provider, model_id)
