"""`ConversationApi`: what chat, Responses, Messages and Gemini's API have in common."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from msgspec import UNSET
from msgspec.structs import replace

from gateway.apis import compat, expectations, hints, meaning, openrouter, portability, sampling
from gateway.apis.base import Api
from gateway.apis.body import Body
from gateway.apis.draft import Destination, Draft
from gateway.apis.effort import nearest
from gateway.apis.fields import whole_number
from gateway.apis.shapes import member
from gateway.apis.tools import TOOL_FIELDS, tool_name
from gateway.core.answer import Answer, Expectation
from gateway.core.jsontext import Json
from gateway.core.model import Model
from gateway.core.profile import ModelProfile

_COMMON_EFFORTS = frozenset({"none", "low", "medium", "high"})


class ConversationApi(Api):
    """An API that takes turns and tools, and that can be translated to the others of its kind."""

    operation = "chat"
    generates = True
    has_history = True
    limit_fields: ClassVar[tuple[str, ...]]  # that bound the output
    stop_field: ClassVar[str] = ""
    format_paths: ClassVar[tuple[tuple[str, ...], ...]]  # where a request may give its output format
    storing_fields: ClassVar[tuple[str, ...]] = ()  # must not reach a provider that would ignore them
    history_fitter: ClassVar[type[compat.HistoryFitter]]
    call_marker: ClassVar[bytes]  # a reply without these bytes calls no tool
    call_start: ClassVar[re.Pattern[bytes]]  # is in the event that opens a tool call, and never in a text

    def __init__(self) -> None:
        super().__init__()
        self._format_fields = tuple(path[0] for path in self.format_paths)
        self._expecting_fields = (*TOOL_FIELDS, *self._format_fields)

    # The caller's request.

    def max_output(self, body: Body) -> int | None:
        """The caller's limit on the output."""
        highest = None
        for name in self.limit_fields:
            if name in body.names and (limit := whole_number(body, name)):
                highest = max(limit, highest or 0)
        return highest

    @abstractmethod
    def losses(self, body: Body, target: str) -> Iterator[str]:
        """All that translation would lose, beyond hints. It may raise on a request of the wrong shape."""

    def lost_in(self, body: Body, target: str) -> str | None:
        if target == self.listed_as:
            return None
        try:
            return next(self.losses(body, target), None)
        except (*compat.MALFORMED_REQUEST, RecursionError):
            return None

    def has_media_url(self, body: Body) -> bool:
        return portability.has_url(body.input)

    # The request to a provider.

    def adapt(self, draft: Draft, destination: Destination) -> None:
        super().adapt(draft, destination)
        for name in self.storing_fields:
            if name in draft and not destination.stores:
                draft.remove(name, name)
        if destination.read_tools is not None:
            self.keep_only_tools(draft, destination.read_tools)
        if not self.generates:
            return
        if destination.features.effort or destination.default_effort:
            self._adapt_effort(draft, destination)
        if destination.output_limit is not None:
            self.set_limit(draft, destination.model, destination.output_limit)
            draft.notes.append(f"max_tokens={destination.output_limit}")

    def _adapt_effort(self, draft: Draft, destination: Destination) -> None:
        """Drops an effort that the model cannot take, or sets the role's. An unknown model is taken to reason."""
        capabilities = destination.model.capabilities
        reasons = capabilities is None or "reasoning" in capabilities
        if destination.features.effort:
            if not reasons:
                self.remove_effort(draft)
                draft.notes.append("reasoning_effort")
        elif reasons and destination.default_effort:
            profile = destination.model.profile
            if effort := nearest(destination.default_effort, profile):
                self.set_effort(draft, effort, profile)

    @abstractmethod
    def set_effort(self, draft: Draft, effort: str, profile: ModelProfile) -> None:
        """Sets the reasoning effort, and reports it."""

    @abstractmethod
    def remove_effort(self, draft: Draft) -> None:
        """Takes out all that asks for reasoning."""

    def set_limit(self, draft: Draft, model: Model, limit: int) -> None:
        """Sets the limit on the output."""
        draft.set(self.limit_fields[0], limit)

    def keep_only_tools(self, draft: Draft, allowed: frozenset[str]) -> None:
        for field, choice_field in (("tools", "tool_choice"), ("functions", "function_call")):
            kept = [tool for tool in draft.get(field) or () if tool_name(tool) in allowed]
            draft.set(field, kept or UNSET)
            choice = draft.get(choice_field)
            forces_another = type(choice) is dict and tool_name(choice) not in (*allowed, "auto", "any", "none")
            if forces_another or not kept:
                draft.remove(choice_field)
        draft.remove("mcp_servers")
        if "tools" not in draft:
            draft.remove("parallel_tool_calls")

    def drop_foreign(self, draft: Draft, own_from: int) -> None:
        if own_from:
            self.history_fitter.drop_foreign(draft, own_from)

    def fit(self, draft: Draft, destination: Destination) -> None:
        profile = self.profile_for(destination) if destination.translated else destination.model.profile
        names = draft.original.names
        self.history_fitter.fit(draft, destination)
        if "tool_choice" in names:
            meaning.fit_tool_choice(draft, profile)
        if self.stop_field in names:
            meaning.fit_stops(draft, self.stop_field, profile)
        self.fit_settings(draft, destination, profile)
        if destination.model.max_output or destination.model.context:
            hints.cap_output(draft, self.limit_fields, destination)
        if self.listed_as in profile.refused:
            hints.drop_hints(draft, profile.refused[self.listed_as])
        if destination.unsupported:
            hints.drop_hints(draft, destination.unsupported)
        # Last, since what a model takes here depends on whether it still reasons.
        if not sampling.FIELDS.isdisjoint(names) and (
            not profile.ignores_hints or openrouter.requires_parameters(draft, destination)
        ):
            sampling.fit_sampling(draft, destination, profile)
        super().fit(draft, destination)

    def profile_for(self, destination: Destination) -> ModelProfile:
        """The profile that a request's settings are fitted to."""
        profile = destination.model.profile
        if not destination.translated:
            return profile
        if ConversationApi not in profile.variants:
            profile.variants[ConversationApi] = {}
        by_api: dict[str, ModelProfile] = profile.variants[ConversationApi]
        if self.name not in by_api:
            by_api[self.name] = replace(profile, **self.assumed_of(profile))
        return by_api[self.name]

    def assumed_of(self, profile: ModelProfile) -> dict[str, Any]:
        """For a translated call: what most servers of this API accept, in place of what a profile does not know."""
        return {"efforts": _COMMON_EFFORTS} if profile.efforts is None else {}

    @abstractmethod
    def fit_settings(self, draft: Draft, destination: Destination, profile: ModelProfile) -> None:
        """Applies this API's own rules for the fields other than the history."""

    # The reply.

    def expects_anything(self, body: Body) -> bool:
        if body.names.isdisjoint(self._expecting_fields):
            return False
        return body.features.tools_digest is not None or self._output_format(body) is not None

    def expectation(self, body: Body) -> Expectation:
        output = self._output_format(body) or {}
        strict = self.history_fitter.enforces_any_schema or bool(output.get("strict"))
        return expectations.read_expectation(body, output.get("schema"), strict_output=strict)

    def _output_format(self, body: Body) -> Json | None:
        for path in self.format_paths:
            if path[0] in body.names:
                output = expectations.json_format(member(body.get(path[0]), *path[1:]))
                if output is not None:
                    return output
        return None

    def turn_called_tool(self, body: Body) -> bool:
        return expectations.turn_called_tool(body.input)

    def needed_for_reply(self, body: Body) -> Json:
        names = (*expectations.FIELDS_READ, *self._format_fields)
        kept = {name: body.get(name) for name in names if name in body.names}
        kept[self.input_field] = expectations.declared_tools(body)
        return kept

    def read_answers(self, reply: bytes, *, streamed: bool, with_text: bool = True) -> list[Answer]:
        if not with_text and self.call_marker not in reply:
            return [Answer()]
        return self.parse_answers(reply, streamed=streamed, with_text=with_text) or [Answer()]

    @abstractmethod
    def parse_answers(self, reply: bytes, *, streamed: bool, with_text: bool) -> list[Answer]:
        """A whole reply's choices. A stream's lines end in LF."""
