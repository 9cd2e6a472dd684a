"""An output format as a tool, for a model that cannot be asked for the format itself."""

from gateway.apis.loosening import SCHEMA_AS_TOOL
from gateway.apis.neutral.request import OutputFormat, Request, Tool
from gateway.apis.neutral.shaping import WRAPPER
from gateway.apis.neutral.writing import Writing

SCHEMA_TOOL = "json_tool_call"

_DESCRIPTION = "Give your final answer as the input of this tool."
_ANY_OBJECT = {"type": "object", "additionalProperties": True}


def schema_tool(request: Request, output: OutputFormat, writing: Writing) -> Tool | None:
    """The tool whose input is the answer. It has the request call that, or one of the caller's own tools.

    There is none for a request that must call one of the caller's, and so can give no answer.
    """
    if writing.tools is not None and (request.forced_tool or request.tool_choice == "required"):
        return None
    schema = _ANY_OBJECT if output.schema is None else output.schema
    if schema.get("type") != "object":
        shared = {name: schema.pop(name) for name in ("$defs", "definitions") if name in schema}
        schema = {"type": "object", "properties": {WRAPPER: schema}, "required": [WRAPPER], **shared}
        writing.wrapped = True
    if writing.tools is None or request.tool_choice == "none":
        request.forced_tool = SCHEMA_TOOL
    else:
        request.tool_choice = "required"
    writing.schema_tool = SCHEMA_TOOL
    writing.notes.append(SCHEMA_AS_TOOL)
    return Tool(SCHEMA_TOOL, output.description or _DESCRIPTION, schema)
