"""The `model_list`: each deployment becomes a provider, a model, and a member of its model name's group."""

import re
from collections.abc import Iterator
from functools import cache
from math import inf

import msgspec
from msgspec import Struct

from gateway.control.litellm_import.providers import (
    Unusable,
    catalogue_provider,
    provider_settings,
    split_model,
    type_of,
)
from gateway.control.litellm_import.source import Numbering, Part, Source
from gateway.core.jsontext import Json
from gateway.failures.table import MAX_MODELS
from gateway.policy.providers import check_name
from gateway.providers import litellm_data
from gateway.providers.catalogue import describe
from gateway.providers.presets import find_preset
from gateway.settings.problems import SettingsError

_SERVED_MODES = ("chat", "responses", "embedding")
_APIS = {"embedding": "embeddings", "responses": "responses"}
_ROUTE = re.compile(r"^(responses|o_series|gpt5_series)/")  # before an OpenAI or Azure model, for LiteLLM alone
_PRICES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached_input": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "reasoning": "output_cost_per_reasoning_token",
}
_SIZES = {"context": "max_input_tokens", "max_output": "max_output_tokens"}
_CAPABILITIES = {
    "supports_function_calling": {"tools", "coding"},
    "supports_response_schema": {"json_schema"},
    "supports_vision": {"vision"},
    "supports_pdf_input": {"pdf"},
    "supports_audio_input": {"audio"},
    "supports_reasoning": {"reasoning"},
}
_USUAL_TOTAL = 600


class Member(Struct):
    model: str  # our name for it
    provider: str  # LiteLLM's name for it
    id: str  # LiteLLM's, which a fallback may name
    embeds: bool
    order: float | None
    shares: tuple[float, ...]  # weight, rpm and tpm: the first that any of the group has decides
    retries: float | None


class Named(dict[str, Json]):
    """Settings by name, each of them once."""

    def __init__(self) -> None:
        self._names: dict[bytes, str] = {}
        self._numbering = Numbering("-")

    def add(self, wanted: str, settings: Json) -> str:
        """The name under which these settings are, or now will be."""
        content = msgspec.json.encode(settings, order="sorted")
        if content not in self._names:
            name = self._names[content] = self._numbering.unused(wanted, self)
            self[name] = settings
        return self._names[content]


class Deployments:
    def __init__(self, source: Source) -> None:
        self.providers, self.models = Named(), Named()
        self.groups: dict[str, list[Member]] = {}
        self._source = source
        self._credentials = {}
        for credential in source.root.parts("credential_list"):
            self._credentials[credential.text("credential_name")] = credential.part("credential_values").values
            credential.discard()
        entries = [(entry.text("model_name"), entry) for entry in source.root.parts("model_list")]
        # A name that is written out outranks a wildcard that covers it, and a long wildcard a short one.
        self._owners = {name: name for name, _ in entries}
        for name, entry in sorted(entries, key=lambda each: -len(each[0]) if "*" in each[0] else -inf):
            try:
                self._add(name, entry)
            except Unusable as reason:
                source.dropped.append(f"{entry.path} ({name or 'unnamed'}): {reason}")
                entry.discard()

    def _add(self, name: str, entry: Part) -> None:
        if not is_name(name):
            raise Unusable("its `model_name` must be printable ASCII")
        params, info = entry.part("litellm_params"), entry.part("model_info")
        if info.take("blocked"):
            raise Unusable("it is blocked")
        if info.take("team_id"):
            raise Unusable("it is one team's, and would serve every caller")
        if credential := params.text("litellm_credential_name"):
            if credential not in self._credentials:
                raise Unusable("its credential is not in `credential_list`")
            params.values = self._credentials[credential] | params.values
        provider, model_id = split_model(params)
        mode = info.text("mode") or ("responses" if model_id.startswith("responses/") else "")
        model_id = _ROUTE.sub("", model_id) if provider in ("openai", "azure") else model_id
        base_model = info.text("base_model") or params.text("base_model")
        known_as = base_model.removeprefix(f"{provider}/") or model_id
        kind = mode or _catalogue_entry(provider, known_as).get("mode", "embedding" if "embed" in model_id else "chat")
        if kind not in _SERVED_MODES:
            raise Unusable("the gateway serves conversations and embeddings, and this is neither")
        if not is_name(model_id, listed=True):
            raise Unusable("its `model` must be printable ASCII, without `,` or `=`")

        access = provider_settings(provider, model_id, params)
        owner = self.providers.add(access.get("type", "server"), access)
        own = _description(provider, known_as, params, info, in_full=bool(base_model), embeds=kind == "embedding")
        preset = find_preset(access.get("type", ""))
        if preset and _APIS.get(mode) in preset.apis:
            own["apis"] = [_APIS[mode]]
        if limits := timeouts(params.number("timeout"), params.number("stream_timeout")):
            own["timeouts"] = limits
        shares = tuple(params.number(each) or entry.number(each) or 0 for each in ("weight", "rpm", "tpm"))
        if any(shares[1:]):
            self._source.changed.append("A deployment's rpm and tpm only weigh it in its group. They are not limits.")
        details = (params.number("order"), shares, params.number("num_retries"))
        deployment = info.text("id")

        served = {name: (model_id, kind)}
        if "*" in name:
            served = dict(_expand(name, provider, model_id)) if access.get("type") else {}
            self._report_wildcard(name, owner, len(served))
        for group, (each, its_kind) in served.items():
            if self._owners.setdefault(group, name) == name:
                model = self.models.add(f"{owner}/{each}", {"provider": owner, "id": each, **own})
                member = Member(model, provider, deployment, its_kind == "embedding", *details)
                self.groups.setdefault(group, []).append(member)

    def _report_wildcard(self, name: str, provider: str, found: int) -> None:
        how = f"`NAME: {{chain: [{provider}/ID]}}`"
        if found:
            note = f"{name} became a role for each of {found} models in the catalogue. Add any other as {how}."
            self._source.changed.append(note)
        else:
            self._source.dropped.append(f"{name}: roles have no wildcards. Add each name in use as {how}.")


def is_name(name: str, *, listed: bool = False) -> bool:
    try:
        check_name(name, (), listed=listed)
    except SettingsError:
        return False
    return "${" not in name


def timeouts(whole: float | None, first_token: float | None) -> Json:
    """LiteLLM's `timeout` bounds one attempt, and also a stream's start unless there is a `stream_timeout`."""
    limits = {"reply": whole, "first_token": first_token or whole}
    if whole and whole > _USUAL_TOTAL:
        limits["total"] = whole * MAX_MODELS
    return {name: f"{seconds:g}s" for name, seconds in limits.items() if seconds}


def _description(provider: str, known_as: str, params: Part, info: Part, *, in_full: bool, embeds: bool) -> Json:
    """What the file says of a model. A price or a list of capabilities replaces the catalogue's, so it is completed."""
    listed, described = _catalogue_entry(provider, known_as), describe(type_of(provider), known_as)
    own: Json = {}
    for ours, theirs in _SIZES.items():
        if size := info.number(theirs) or (listed.get(theirs) if in_full else None):
            own[ours] = int(size)

    written = {ours: cost for part in (info, params) for ours, cost in _costs(part)}
    price = {ours: listed[theirs] for ours, theirs in _PRICES.items() if theirs in listed}
    if written:  # the catalogue's cache rates could be above a discounted input rate
        price = {ours: price[ours] for ours in ("input", "output") if ours in price} | written
    if (written or in_full) and "input" in price and (embeds or "output" in price):
        own["price"] = {ours: round(cost * 1e6, 9) for ours, cost in price.items()}
    elif written:
        params.source.dropped.append(f"{info.path}: a price needs both the input and the output cost")

    # Of a model that nothing describes, a partial list would withdraw all that it leaves out.
    flags = [flag for flag in _CAPABILITIES if isinstance(info.values.get(flag), bool)]
    if described and described.capabilities is not None and (flags or in_full):
        capabilities = set(described.capabilities)
        for flag in flags:
            named = _CAPABILITIES[flag]
            capabilities = capabilities | named if info.take(flag) else capabilities - named
        own["capabilities"] = sorted(capabilities)
    return own


def _costs(part: Part) -> Iterator[tuple[str, float]]:
    for ours, theirs in _PRICES.items():
        if (cost := part.number(theirs)) is not None:
            yield ours, cost


def _catalogue_entry(provider: str, model_id: str) -> Json:
    return litellm_data.entry(f"{provider}/{model_id}") or litellm_data.entry(model_id) or {}


def _expand(name: str, provider: str, pattern: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """The names that a wildcard answers to, as far as the catalogue knows them, each with its model's id and mode."""
    if name.count("*") != 1 or pattern.count("*") != 1:
        return
    matcher = re.compile(re.escape(pattern).replace(r"\*", "(.+)"))
    for listed, entry in _catalogue().items():
        model_id = listed.removeprefix(f"{provider}/")
        usable = catalogue_provider(entry) == provider and entry.get("mode") in _SERVED_MODES and "*" not in model_id
        match = matcher.fullmatch(model_id) if usable and describe(type_of(provider), model_id) else None
        if match and is_name(group := name.replace("*", match[1])):
            yield group, (model_id, entry["mode"])


@cache
def _catalogue() -> dict[str, Json]:
    return msgspec.json.decode(litellm_data.path(litellm_data.PRICES).read_bytes(), type=dict[str, Json])
