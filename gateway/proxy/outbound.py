"""Builds the request that one attempt sends. Each starts afresh from the body as the filters left it."""

from msgspec import Struct
from msgspec.structs import replace

from gateway.apis import APIS
from gateway.apis.base import Api, HttpRequest
from gateway.apis.compat import DISOWNED
from gateway.apis.draft import Destination, Draft
from gateway.context import RequestContext
from gateway.core.model import ProviderKey
from gateway.proxy.route import RoutedRequest
from gateway.routing.route import Route, Target
from gateway.sessions.authorship import own_from
from gateway.upstream import translated


class Outbound(Struct, frozen=True, kw_only=True):
    """A request to a provider, and what it takes to read the reply."""

    api: Api  # the provider's
    http: HttpRequest
    adjusted: list[str]  # how it differs from the caller's
    hide_usage: bool  # the stream will have a usage event that the caller did not ask for
    translation: translated.Translation | None


def build(routed: RoutedRequest, target: Target, key: ProviderKey, destination: Destination) -> Outbound:
    """Adapts the request to its role, translates it if need be, and fits it to the model.

    For a target of another API than the caller's, litellm must be loaded.
    """
    request = routed.request
    model = target.model
    api = request.api
    draft = Draft(request.body, [*request.adjusted])
    api.adapt(draft, destination)

    translation = None
    if target.api == api.listed_as:
        passed = _passed_headers(request)
    else:
        api.drop_foreign(draft, destination.own_from)
        translation = translated.translate(api.listed_as, target.api, draft.body().document(), model)
        api = APIS[target.api]
        body = request.body.rewritten(api, translation.request, masked=translation.masked)
        translation.request = {}  # only its bytes are kept
        draft = Draft(body, draft.notes + translation.dropped)
        destination = replace(destination, own_from=0)  # what was foreign is gone
        passed = translation.headers

    api.fit(draft, destination)
    asked_for_usage = False
    if destination.features.streamed and model.profile.stream_usage:
        asked_for_usage = api.ask_for_usage(draft)
    return Outbound(
        api=api,
        http=api.encode(draft.body(), model, key, passed),
        adjusted=draft.notes,
        hide_usage=asked_for_usage and translation is None,
        translation=translation,
    )


def destination_of(
    routed: RoutedRequest,
    route: Route,
    target: Target,
    key: ProviderKey,
    *,
    input_tokens: int,
    output_limit: int | None,
    disowned: bool,
    unsupported: tuple[str, ...] = (),
) -> Destination:
    """The terms on which a request goes to a target. `disowned` says that the model has refused its history once."""
    call = routed.call
    references = routed.references
    model = target.model
    copies = None
    if references is not None:
        copies = references.copies if disowned else references.unresolvable(model.name, key.label)
    first_own = 0
    if disowned:
        first_own = DISOWNED
    elif call.features.continued or references is not None:
        first_own = own_from(call.features, routed.signals.conversation, references, route, model.name, key.label)
    return Destination(
        model=model,
        features=call.features,
        constraints=route.plan.constraints + call.requires,
        default_effort=route.plan.options.effort,
        output_limit=output_limit,
        read_tools=route.plan.options.read_tools if target.read_only else None,
        stores=stores(target, routed.request.api),
        own_from=first_own,
        item_copies=copies,
        input_tokens=input_tokens,
        unsupported=unsupported,
    )


def stores(target: Target, api: Api) -> bool:
    """Whether a later call can continue from what this target answers."""
    return target.api == api.listed_as and api.is_stored_by(target.model.provider)


def _passed_headers(request: RequestContext) -> dict[str, str]:
    passed = {}
    for name in request.api.passed_headers:
        value = request.headers.get(name)
        if value and value.isascii():
            passed[name] = value
    return passed
