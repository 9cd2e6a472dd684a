"""OpenRouter chooses among providers of its own, so our constraints go on as its preferences."""

from typing import Any

from gateway.apis.base import Changes, invalid
from gateway.core.constraints import Constraints
from gateway.core.model import Model

_LISTS = ("only", "ignore")


def provider_preferences(
    data: dict[str, Any], model: Model, constraints: Constraints, needs: frozenset[str]
) -> Changes:
    """The operator's come from the provider's `options`. A caller's own can only narrow them."""
    asked = data.get("provider") or {}
    if type(asked) is not dict or any(type(asked.get(name) or []) is not list for name in _LISTS):
        raise invalid("`provider` must be an object, with `only` and `ignore` as lists")
    options = model.provider.options
    only, ignore = ([slug.strip() for slug in options.get(name, "").split(",") if slug.strip()] for name in _LISTS)
    ours: dict[str, Any] = {}
    if needs or constraints.requires or constraints.implied:
        ours["require_parameters"] = True
    if constraints.no_training or model.provider.trains_on_data is False:
        ours["data_collection"] = "deny"
    if only:
        ours["only"] = [slug for slug in only if slug in (asked.get("only") or only)]
        if not ours["only"]:
            raise invalid(f"`provider.only` must name one of {', '.join(only)}")
    if ignore:
        ours["ignore"] = ignore + [slug for slug in asked.get("ignore") or () if slug not in ignore]
    if "sort" in options and "sort" not in asked:
        ours["sort"] = options["sort"]
    return {"provider": asked | ours} if ours else {}
