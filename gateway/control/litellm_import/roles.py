"""Each model name becomes a role, whose chain is its own deployments and then those of its fallbacks."""

from collections.abc import Iterable
from itertools import groupby
from math import inf
from typing import Any

from gateway.control.litellm_import.deployments import Member, is_name
from gateway.control.litellm_import.source import Part, Source
from gateway.core.jsontext import Json
from gateway.failures.table import MAX_MODELS
from gateway.policy.plan import BUILT_IN

MAX_RETRIES = 10
_ANY = "*"
_MOST_FOLLOWED = 5 * MAX_MODELS


class Roles:
    def __init__(self, source: Source, groups: dict[str, list[Member]], sections: Iterable[Part]) -> None:
        """Of two `sections` that set the same thing, the later wins."""
        self._source, self._groups = source, groups
        self._by_id = {member.id: [member] for members in groups.values() for member in members if member.id}
        self._aliases: dict[str, str] = {}
        self._fallbacks: dict[str, list[str]] = {}
        self._larger: dict[str, list[str]] = {}
        for section in sections:
            for setting in ("model_alias_map", "model_group_alias"):
                aliases = section.part(setting)
                self._aliases |= {alias: _named(aliases.take(alias)) for alias in list(aliases.values)}
            if default := section.items("default_fallbacks"):
                self._fallbacks[_ANY] = [_named(each) for each in default]
            self._fallbacks |= _table(section, "fallbacks")
            self._larger |= _table(section, "context_window_fallbacks")

    def settings(self) -> dict[str, Json]:
        source, roles = self._source, dict[str, Json]()
        spelled: dict[str, str] = {}
        for name in dict.fromkeys([*self._groups, *self._aliases]):
            if not is_name(name) or not self._members(name):
                source.dropped.append(f"The alias {name}: it is no valid name for a model that was carried over")
            elif (first := spelled.setdefault(name.lower(), name)) != name:
                source.dropped.append(f"{name}: role names ignore letter case, so its callers get {first}")
            else:
                roles[name] = self._role(name)
        for name in (spelled[each] for each in BUILT_IN if each in spelled and each != "chat"):
            source.changed.append(f"{name} is also a built-in role, whose requirements and checks now apply to it.")
        conversing = next((name for name in roles if not self._members(name)[0].embeds), None)
        if conversing and "chat" not in spelled:
            roles["chat"] = self._role(conversing)
            source.changed.append(f"The role chat, which the built-in roles inherit, has the models of {conversing}.")
        for name in sorted({*self._fallbacks, *self._larger} - {_ANY} - self._names(roles)):
            source.dropped.append(f"The fallbacks of {name}: no model of that name was carried over")
        return roles

    def _names(self, roles: Iterable[str]) -> set[str]:
        return {spelling for name in roles for spelling in self._spellings(name)}

    def _spellings(self, name: str) -> tuple[str, ...]:
        """The names under which a group's fallbacks may be listed, the closest first."""
        prefixed = (f"{member.provider}/{name}" for member in self._members(name)[:1])
        return name, self._aliases.get(name, name), name.partition("/")[2] or name, *prefixed

    def _members(self, name: str) -> list[Member]:
        return self._groups.get(self._aliases.get(name, name)) or self._by_id.get(name, [])

    def _listed(self, table: dict[str, list[str]], name: str) -> list[str]:
        return next((table[each] for each in (*self._spellings(name), _ANY) if each in table), [])

    def _reached(self, name: str) -> list[str]:
        """A fallback's own fallbacks are followed too, well past what one call can try."""
        names = [name]
        for each in names:
            if len(names) < _MOST_FOLLOWED:
                names += [target for target in self._listed(self._fallbacks, each) if target not in names]
        return names

    def _role(self, name: str) -> Json:
        source, own = self._source, self._members(name)
        reached, larger = self._reached(name), self._listed(self._larger, name)
        chain: list[Any] = []
        used: set[str] = set()
        for group in (*reached, *larger):
            if not (members := self._members(group)):
                source.dropped.append(f"The fallback to {group}: no model of that name was carried over")
            fresh = [member for member in members if member.model not in used and member.embeds == own[0].embeds]
            used.update(member.model for member in fresh)
            chain += [_link(list(tier)) for _, tier in groupby(sorted(fresh, key=_order), _order)]
        role: Json = {"chain": chain}
        if larger:
            role["fallback_on"] = ["context_overflow"]
        if set(larger) - set(reached):
            source.changed.append("Context window fallbacks end the one chain, so they also serve in an outage.")
        if len(used) > len(own):
            source.changed.append("A failing key is not routed around unless `fallback_on` has `auth` or `billing`.")
        if len(used) > MAX_MODELS:
            source.changed.append(f"A call tries at most {MAX_MODELS} models, and some chains have more.")
        if own[0].embeds and len({model.partition("/")[2] for model in used}) > 1:
            source.changed.append(f"{name} falls back only to the same model id, since vectors do not mix.")
        if retries := [member.retries for member in own if member.retries is not None]:
            role["retries"] = min(int(max(retries)), MAX_RETRIES)
        return role


def _named(target: Any) -> str:
    """An alias or a fallback is a name, or a mapping with the name as `model`. Anything else may hold a key."""
    name = target.get("model") if isinstance(target, dict) else target
    return name if isinstance(name, str) else "(no name)"


def _table(section: Part, setting: str) -> dict[str, list[str]]:
    """Each item gives a name its fallbacks, or is itself a fallback for every name."""
    table: dict[str, list[str]] = {}
    for item in section.items(setting):
        if not isinstance(item, dict) or isinstance(item.get("model"), str):
            table.setdefault(_ANY, []).append(_named(item))
            continue
        for name, targets in item.items():
            table.setdefault(name, list(map(_named, targets if isinstance(targets, list) else [targets])))
    return table


def _order(member: Member) -> float:
    return inf if member.order is None else member.order


def _link(members: list[Member]) -> str | Json:
    measures = zip(*(member.shares for member in members), strict=True)
    weights: dict[str, float] = {}
    for member, share in zip(members, next(filter(any, measures), [1] * len(members)), strict=True):
        weights[member.model] = weights.get(member.model, 0) + (int(share) if share == int(share) else share)
    return {"pool": weights} if len(weights) > 1 else members[0].model
