"""Compiles providers and models: the settings, over a preset and the catalogue."""

import re
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from msgspec.structs import astuple

from gateway.apis import APIS
from gateway.core.model import Model, Provider, ProviderKey, Timeouts
from gateway.core.money import Price, Rates, nano
from gateway.providers.catalogue import Described, describe
from gateway.providers.presets import Preset, find_preset, preset_names
from gateway.settings.problems import SettingsError, Where, unknown
from gateway.settings.schema import ModelSettings, PriceSettings, ProviderSettings

_NAME = re.compile(r"[!-~]([ -~]{0,198}[!-~])?")
_HEADER = re.compile(r"[\w-]+", re.ASCII)


_UNKNOWN = Described(capabilities=None, context=None, max_output=None, price=None, apis=None)


def check_name(name: str, path: Where, *, listed: bool = False) -> None:
    """Refuses a name that cannot go into a reply's header. Models are `listed` there, between `,` and `=`."""
    if not _NAME.fullmatch(name) or (listed and {",", "="} & set(name)):
        without = ", without `,` or `=`" if listed else ""
        raise SettingsError(path, f"a name is 1 to 200 printable ASCII characters{without}")


def compile_keys(provider: str, secrets: list[str], owner: str = "") -> tuple[ProviderKey, ...]:
    """A provider's keys, or a tenant's own for it, labelled by their position."""
    prefix = f"{owner}/{provider}" if owner else provider
    return tuple(ProviderKey(f"{prefix}#{number}", secret, owner, provider) for number, secret in enumerate(secrets, 1))


def compile_provider(name: str, settings: ProviderSettings) -> Provider:
    """A provider from its settings, over its preset."""
    path = ("providers", name)
    check_name(name, path, listed=True)
    kind = settings.type.lower()
    preset = find_preset(kind)
    if preset is None:
        raise SettingsError((*path, "type"), unknown("provider type", settings.type, filter(None, preset_names())))
    apis = tuple(settings.apis or preset.apis)
    urls = _urls(apis, preset, settings, path)
    _check_transport(settings, path)
    keyless = () if preset.needs_key else (ProviderKey(name, secret="", provider=name),)
    base_url = settings.base_url or preset.base_url
    return Provider(
        name=name,
        type=kind,
        apis=apis,
        urls=urls,
        keys=compile_keys(name, settings.keys) or keyless,
        auth={api: preset.api_key_headers.get(api, preset.key_header) for api in apis},
        headers={header.lower(): value for header, value in (preset.headers | settings.headers).items()},
        profile=preset.profile,
        through_litellm=preset.through_litellm,
        base_url=_address(base_url, settings, path) if base_url else "",
        options=settings.options,
        region=settings.region.lower() if settings.region else None,
        trains_on_data=settings.trains_on_data,
        enabled=settings.enabled,
        proxy=settings.proxy or _ambient_proxy(next(iter(urls.values()), "")),
    )


def _urls(apis: tuple[str, ...], preset: Preset, settings: ProviderSettings, path: Where) -> dict[str, str]:
    """Where each API is called, and each that is a part of one. litellm may know an address that we do not."""
    urls = {}
    for listed in apis:
        base = settings.base_url or preset.api_base_urls.get(listed, preset.base_url)
        if not base and listed in preset.through_litellm:
            continue
        for api in APIS.values():
            if api.listed_as == listed:
                urls[api.name] = _address(base, settings, path, api.path)
    return urls


def _check_transport(settings: ProviderSettings, path: Where) -> None:
    for header in settings.headers:
        if not _HEADER.fullmatch(header) or header.lower() in ("content-length", "transfer-encoding"):
            raise SettingsError((*path, "headers", header), "is not a header that can be set")
    if settings.proxy and not re.fullmatch(r"https?://(\S+@)?[\w.:\[\]-]+/?", settings.proxy):
        raise SettingsError((*path, "proxy"), "expected an address such as http://proxy:3128")


def _address(base: str, settings: ProviderSettings, path: Where, suffix: str = "") -> str:
    if not base:
        raise SettingsError(path, "needs a `base_url`, or a `type` that has one")
    for blank, value in (("resource", settings.resource), ("account", settings.account)):
        if f"{{{blank}}}" in base:
            if not value:
                raise SettingsError(path, f"needs `{blank}` (or a `base_url`) to complete its address")
            base = base.replace(f"{{{blank}}}", value)
    try:
        parts = urlsplit(base)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in base
    except ValueError:
        valid = False
    if not valid:
        raise SettingsError((*path, "base_url"), "expected an address such as https://host/v1")
    return parts._replace(path=re.sub("/+", "/", parts.path).rstrip("/") + suffix).geturl()


def _ambient_proxy(url: str) -> str | None:
    """The proxy that the environment names for an address."""
    parts = urlsplit(url)
    local = parts.hostname in (None, "localhost", "::1") or str(parts.hostname).startswith("127.")
    if local or proxy_bypass(parts.netloc):
        return None
    proxy = getproxies_environment().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def compile_model(name: str, settings: ModelSettings, providers: dict[str, Provider], path: Where) -> Model:
    """A model from its settings, over what the catalogue says."""
    check_name(name, path, listed=True)
    provider = providers.get(settings.provider)
    if provider is None:
        raise SettingsError((*path, "provider"), unknown("provider", settings.provider, providers))
    model_id = settings.id or name
    known = describe(provider.type, model_id) or _UNKNOWN
    apis = _model_apis(model_id, provider, settings, known, path)
    if settings.price and settings.price.output is None:
        apis = _without_output(apis, path)
    return Model(
        name=name,
        provider=provider,
        id=model_id,
        capabilities=known.capabilities if settings.capabilities is None else frozenset(settings.capabilities),
        context=settings.context or known.context,
        max_output=settings.max_output or known.max_output,
        price=_price(settings.price) if settings.price else known.price,
        apis=apis,
        timeouts=Timeouts(*astuple(settings.timeouts)) if settings.timeouts else Timeouts(),
        equivalent=frozenset(settings.equivalent),
        slow=settings.health.slow if settings.health else None,
        enabled=settings.enabled and provider.enabled,
    )


def _model_apis(
    model_id: str, provider: Provider, settings: ModelSettings, known: Described, path: Where
) -> tuple[str, ...]:
    """The APIs that a model answers on, the best one to translate to first."""
    for api in settings.apis or ():
        if api not in provider.apis:
            raise SettingsError((*path, "apis"), f"provider {provider.name!r} does not speak {api}")
    listed = settings.apis or known.apis or provider.apis
    # The operator's word on the provider outranks the catalogue's on the model.
    apis = tuple(api for api in provider.apis if api in listed) or provider.apis
    prefers_responses = provider.profile.prefers_responses
    if prefers_responses and prefers_responses.match(model_id):
        return tuple(sorted(apis, key=lambda api: api != "responses"))
    return apis


def _without_output(apis: tuple[str, ...], path: Where) -> tuple[str, ...]:
    """The APIs left to a model with no price for output, which would otherwise count as free."""
    left = tuple(api for api in apis if not APIS[api].generates)
    if not left:
        raise SettingsError((*path, "price"), "needs `output`")
    return left


def _price(price: PriceSettings) -> Price:
    def first(*amounts: float | None) -> int:
        return nano(next((amount for amount in amounts if amount is not None), 0))

    return Price(
        Rates(
            input=first(price.input),
            output=first(price.output),
            cached_input=first(price.cached_input, price.input),
            cache_write=first(price.cache_write, price.input),
            cache_write_1h=first(price.cache_write_1h, price.cache_write, price.input),
            reasoning=first(price.reasoning, price.output),
        )
    )
