"""The request that one attempt sends. It always starts from the caller's own."""

import re
from typing import Any

from msgspec import UNSET, Struct

from gateway.apis import APIS
from gateway.apis.base import Api, Changes
from gateway.apis.body import patched
from gateway.apis.compat import DISOWNED, drop_foreign, mend, reads_turns
from gateway.apis.openrouter import provider_preferences
from gateway.core.constraints import Constraints
from gateway.core.failure import Failure, FailureClass
from gateway.core.jsontext import Pieces
from gateway.core.model import Model, ProviderKey
from gateway.proxy.context import RequestContext
from gateway.routing.route import Route, Target
from gateway.sessions.conversations import own_from
from gateway.upstream import translated

_COMMON_HEADERS = {"content-type": "application/json", "user-agent": "role-gateway", "accept-encoding": "gzip"}
# How providers say that sealed reasoning is not theirs, and that they cannot resolve an item.
_NOT_OURS = re.compile(r"signature|encrypted.content|decrypt|thinking.{0,2} block|item with id", re.IGNORECASE)
_NO_SUCH_ITEM = re.compile(r"item", re.IGNORECASE)


class Outbound(Struct):
    wire: Api  # the provider's
    url: str
    headers: dict[str, str]
    body: Pieces
    adjusted: list[str]
    hide_usage: bool  # we asked for a usage chunk, and the caller did not
    translation: "translated.Translation | None"


def stores(target: Target, wire: Api) -> bool:
    """Whether a later call can continue from what this link answers."""
    return target.api == wire.api and wire.is_stored_by(target.model.provider)


def disowns(exchange: RequestContext, model: Model, failure: Failure) -> bool:
    """Whether the model refused a part of the history that was taken for its own. Its next attempt goes without."""
    if failure.kind is not FailureClass.BAD_REQUEST or model.name in exchange.disowned_by:
        return False
    said, references = f"{failure.code} {failure.message}", exchange.references
    expandable = references is not None and references.copies and _NO_SUCH_ITEM.search(said)
    if expandable or (_NOT_OURS.search(said) and drop_foreign(exchange.wire.api, exchange.body.data, DISOWNED)[0]):
        exchange.disowned_by += (model.name,)
    return model.name in exchange.disowned_by


def build(
    exchange: RequestContext, route: Route, target: Target, key: ProviderKey, output_limit: int | None
) -> Outbound:
    """For a link of another API than the caller's, litellm must be loaded."""
    body, features, model, wire = exchange.body, exchange.call.features, target.model, exchange.wire
    changes, adjusted = _for_this_model(exchange, route, target, key, output_limit)
    since = DISOWNED if model.name in exchange.disowned_by else own_from(exchange, route, model.name, key.label)
    data = (
        body.data if body.omitted and (target.api != wire.api or reads_turns(wire.api, model, since)) else body.excerpt
    )
    if changes:
        data = patched(data, changes)
    headers: dict[str, str] = {}
    translation = None
    if target.api == wire.api:
        for name in wire.passed_headers:
            if (value := exchange.headers.get(name)) and value.isascii():
                headers[name] = value
    else:
        dropped, notes = drop_foreign(wire.api, data, since)
        translation = translated.translate(wire.api, target.api, body.in_full(patched(data, dropped)), model)
        wire, data, changes, since = APIS[target.api], translation.request, {}, 0
        adjusted += (*notes, *translation.dropped)
        headers |= translation.headers
        translation.request = {}  # only its bytes are kept

    mended, notes = mend(wire.api, data, model, since)
    changes |= mended
    adjusted += notes
    asking = wire.with_usage(data) if features.streamed and model.provider.profile.stream_usage else None
    if asking:
        changes |= asking
    if model.provider.type == "openrouter":
        changes |= provider_preferences(data, model, _constraints(exchange, route), features.needs)
    changes["model"] = model.id

    if wire.default_headers or model.provider.headers:
        headers = {**_COMMON_HEADERS, **wire.default_headers, **model.provider.headers, **headers}
    else:
        headers |= _COMMON_HEADERS
    if key.secret:
        name, prefix = model.provider.auth[target.api]
        headers[name] = prefix + key.secret
    if translation is None:
        encoded = body.encode(changes)
    else:
        encoded = body.encode_other(patched(data, changes), masked=translation.masked)
    url = model.provider.urls.get(target.api, "") + wire.suffix
    return Outbound(wire, url, headers, encoded, adjusted, bool(asking) and translation is None, translation)


def _constraints(exchange: RequestContext, route: Route) -> Constraints:
    return route.plan.constraints + exchange.call.requires


def _for_this_model(
    exchange: RequestContext, route: Route, target: Target, key: ProviderKey, output_limit: int | None
) -> tuple[Changes, list[str]]:
    """The changes that are made in the caller's own API."""
    wire, data, features, options = exchange.wire, exchange.body.excerpt, exchange.call.features, route.plan.options
    changes: Changes = {}
    adjusted: list[str] = []
    if (references := exchange.references) is not None and references.copies:
        disowned = target.model.name in exchange.disowned_by
        if turns := references.expanded(data["input"], target.model.name, key.label, always=disowned):
            changes["input"] = turns
            adjusted.append("items_expanded")
    for field in wire.storing_fields:
        if field in data and not stores(target, wire):
            changes[field] = UNSET
            adjusted.append(field)
    if target.read_only:
        changes |= wire.only_tools(patched(data, changes), options.read_tools)
    if wire.generates and (features.effort or options.effort):
        adjusted += _set_effort(wire, data, target.model, features.effort, options.effort, changes)
    if output_limit is not None and wire.generates:
        changes |= wire.with_limit(target.model, output_limit)
        adjusted.append(f"max_tokens={output_limit}")
    return changes, adjusted


def _set_effort(
    wire: Api, data: dict[str, Any], model: Model, asked: str | None, default: str | None, changes: Changes
) -> list[str]:
    """A model that nothing describes keeps the caller's effort, and gets the role's."""
    reasons = model.capabilities is None or "reasoning" in model.capabilities
    if asked and not reasons:
        changes |= wire.with_effort(data, None)
        return ["reasoning_effort"]
    if not asked and reasons and (effort := wire.with_effort(data, default)):
        changes |= effort
        return [f"effort={default}"]
    return []
