"""OpenRouter chooses among providers of its own, so our constraints go on as its preferences."""

from gateway.apis.draft import Destination, Draft
from gateway.apis.hints import rename
from gateway.apis.shapes import member
from gateway.core.errors import invalid_request
from gateway.core.jsontext import Json


def add_preferences(draft: Draft, destination: Destination) -> None:
    """Sets `provider`. The operator's preferences come from the provider's `options`; a caller's only narrow them."""
    asked = draft.get("provider") or {}
    if type(asked) is not dict or any(type(asked.get(name) or []) is not list for name in ("only", "ignore")):
        raise invalid_request("`provider` must be an object, with `only` and `ignore` as lists")
    ours = _from_constraints(draft, destination) | _from_options(destination.model.provider.options, asked)
    changed = [name for name, value in ours.items() if asked.get(name) != value]
    if changed:
        draft.set("provider", asked | ours)
        draft.notes += (f"provider.{name}" for name in changed)
    # No endpoint lists the newer name among its parameters, so none would be found.
    if "max_completion_tokens" in draft and requires_parameters(draft, destination):
        rename(draft, "max_completion_tokens", "max_tokens")


def requires_parameters(draft: Draft, destination: Destination) -> bool:
    """Whether OpenRouter is to use only endpoints that take every parameter, where it would else leave some out.

    The caller's own word stands, unless the role or a header names a capability.
    """
    if destination.constraints.requires:
        return True
    asked = member(draft.get("provider"), "require_parameters")
    if type(asked) is bool:
        return asked
    return bool(destination.features.needs or destination.constraints.implied)


def _from_constraints(draft: Draft, destination: Destination) -> Json:
    preferences: Json = {}
    if requires_parameters(draft, destination):
        preferences["require_parameters"] = True
    if destination.constraints.no_training or destination.model.provider.trains_on_data is False:
        preferences["data_collection"] = "deny"
    return preferences


def _from_options(options: Json, asked: Json) -> Json:
    preferences: Json = {}
    if only := _slugs(options.get("only", "")):
        wanted = asked.get("only") or only
        preferences["only"] = [slug for slug in only if slug in wanted]
        if not preferences["only"]:
            raise invalid_request(f"`provider.only` must name one of {', '.join(only)}")
    if ignore := _slugs(options.get("ignore", "")):
        preferences["ignore"] = ignore + [slug for slug in asked.get("ignore") or () if slug not in ignore]
    if "sort" in options and "sort" not in asked:
        preferences["sort"] = options["sort"]
    return preferences


def _slugs(listed: str) -> list[str]:
    return [slug.strip() for slug in listed.split(",") if slug.strip()]
