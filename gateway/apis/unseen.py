"""Signs that a provider may count, or has counted, input which is not in the request's body.

Such a count says nothing of how many bytes make a token. The APIs' signs are alike enough to share a list.
"""

import re
from functools import lru_cache
from typing import Any

from gateway.apis.body import Body
from gateway.apis.gemini.spelling import camel
from gateway.apis.shapes import as_list, as_object, as_objects, as_text, text_at
from gateway.apis.tools import CALLERS_OWN
from gateway.core.jsontext import Json, decode, dumps

# Request fields by which a provider searches, or adds a prompt, files or history that it holds.
_SEARCHING_FIELDS = frozenset({"web_search_options", "search_parameters", "enable_search", "web_search", "plugins"})
_FETCHING_FIELDS = _SEARCHING_FIELDS | {
    *("prompt", "container", "mcp_servers", "cached_content", "cachedContent", "extra_body", "data_sources"),
    "compaction",
}
_SEARCHING_MODELS = re.compile(r"search|sonar|compound|:online")
_RUN_BY_CALLER = re.compile(r"bash_|text_editor_|computer|browser_toolset|memory_|local_|apply_patch")
# A Gemini tool has its kind for its one key. These are named for their fees.
_GEMINIS_TOOLS = {
    **dict.fromkeys(("googleSearch", "googleSearchRetrieval", "enterpriseWebSearch"), "web_search"),
    "googleMaps": "maps",
}
_SEARCH = frozenset({"web_search"})
_NONE: frozenset[str] = frozenset()
_PLAIN_OUTPUT = ("message", "reasoning", "function_call", "custom_tool_call")
_SOURCES = ("citations", "search_results", "usage_breakdown")
_HOSTED_WORK = frozenset(
    {
        *("server_tool_use", "server_tool_use_details", "server_side_tool_usage_details"),
        *("num_server_side_tools_used", "num_sources_used", "num_search_queries", "citation_tokens"),
    }
)


def may_add_input(body: Body, model_id: str) -> bool:
    """Whether a request lets the model read more than the body's text."""
    if body.features.text_bytes < body.size:  # media, or sealed reasoning and summaries
        return True
    return bool(hosted_tools(body, model_id) or _defined_tools(body))


def hosted_tools(body: Body, model_id: str) -> frozenset[str]:
    """The ways in which a request lets the provider do more than one pass over its body, by tool type or field."""
    found = _defined_tools(body)
    if found:
        found = frozenset(kind for kind in found if not _RUN_BY_CALLER.match(kind))
    if searches(model_id):
        found |= _SEARCH
    if not body.names.isdisjoint(_FETCHING_FIELDS):
        for name in body.names & _FETCHING_FIELDS:
            if name != "prompt" or type(body.get(name)) is dict:  # a stored one, and not a text
                found |= _SEARCH if name in _SEARCHING_FIELDS else {name}
    if "context_management" in body.names and b"compact" in dumps(body.get("context_management")):
        found |= {"compaction"}
    return found


@lru_cache(maxsize=1024)
def searches(model_id: str) -> bool:
    """Whether a model searches the web unasked."""
    return _SEARCHING_MODELS.search(model_id) is not None


def _defined_tools(body: Body) -> frozenset[str]:
    """The types of the tools that the provider defines, among the request's own and those that its turns load."""
    tools = body.tools
    found = _NONE if tools is None else tools.remembered("defined", lambda: _types_of(decode(tools.written)))
    if body.turns is not None and body.turns.structured:
        found |= _types_of(body.turns.added_tools())
    return found


def _types_of(tools: Any) -> frozenset[str]:
    types: set[str] = set()
    for tool in as_objects(tools):
        kind = tool.get("type")
        if kind == "namespace":
            types |= _types_of(tool.get("tools"))
        elif kind in CALLERS_OWN:
            if kind is None and "name" not in tool and "function" not in tool:
                names = {camel(name[:100]) for name in tool} - {"functionDeclarations"}
                types.update(_GEMINIS_TOOLS.get(name, name) for name in names)
        elif tool.get("execution") == "client" or text_at(tool, "environment", "type") == "local":
            types.add(f"local_{kind}")
        else:
            types.add(str(kind))
    return frozenset(types)


def shows_added_input(reply: Json) -> bool:
    """Whether the reply or event that reported a call's usage tells of hosted tools, searches or several passes."""
    usage = as_object(reply.get("usage"))
    if len(as_list(usage.get("iterations"))) > 1 or any(map(reply.get, _SOURCES)):
        return True
    for name in _HOSTED_WORK.intersection(usage):
        count = usage[name]
        if any(count.values()) if type(count) is dict else count:
            return True
    return "output" in reply and any(
        as_text(item.get("type")) not in _PLAIN_OUTPUT for item in as_objects(reply["output"])
    )
