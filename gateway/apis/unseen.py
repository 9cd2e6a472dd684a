"""Signs that a provider counted input which was not in the request's body.

Such a count says nothing of how many bytes make a token. The signs are close enough in the three APIs to share a list.
"""

import re

from gateway.apis.body import Body
from gateway.apis.shapes import as_list, as_object, as_objects, as_text
from gateway.apis.tools import Tools
from gateway.core.jsontext import Json, decode, dumps

# Request fields by which a provider searches, or adds a prompt, files or history that it holds.
_FETCHING_FIELDS = frozenset(
    {
        *("prompt", "container", "mcp_servers", "cached_content", "cachedContent", "extra_body", "data_sources"),
        *("web_search_options", "search_parameters", "enable_search", "web_search", "plugins", "compaction"),
    }
)
_SEARCHING_MODELS = re.compile(r"search|sonar|compound|:online")
_WRITTEN_OUT_TOOLS = (None, "function", "custom", "namespace")  # the provider defines or runs any other
_PLAIN_OUTPUT = ("message", "reasoning", "function_call", "custom_tool_call")
_SOURCES = ("citations", "search_results", "usage_breakdown")
_HOSTED_WORK = (
    *("server_tool_use", "server_tool_use_details", "server_side_tool_usage_details", "num_server_side_tools_used"),
    *("num_sources_used", "num_search_queries", "citation_tokens"),
)


def may_add_input(body: Body, model_id: str) -> bool:
    """Whether a request lets the model read more than the body's text."""
    if body.features.text_bytes < body.size:  # media, or sealed reasoning and summaries
        return True
    if _SEARCHING_MODELS.search(model_id) or not body.names.isdisjoint(_FETCHING_FIELDS):
        return True
    if "context_management" in body.names and b"compact" in dumps(body.get("context_management")):
        return True
    tools = body.tools
    return tools is not None and tools.remembered("hosted", lambda: _has_hosted_tool(tools))


def _has_hosted_tool(tools: Tools) -> bool:
    return any(tool.get("type") not in _WRITTEN_OUT_TOOLS for tool in as_objects(decode(tools.written)))


def shows_added_input(reply: Json) -> bool:
    """Whether the reply or event that reported a call's usage tells of hosted tools, searches or several passes."""
    usage = as_object(reply.get("usage"))
    if len(as_list(usage.get("iterations"))) > 1 or any(map(reply.get, _SOURCES)):
        return True
    for name in _HOSTED_WORK:
        count = usage.get(name)
        if any(count.values()) if type(count) is dict else count:
            return True
    return any(as_text(item.get("type")) not in _PLAIN_OUTPUT for item in as_objects(reply.get("output")))
