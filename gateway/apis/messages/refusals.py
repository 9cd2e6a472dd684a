"""What a model would refuse in a caller's own Messages request, and fitting cannot change without loss."""

from gateway.apis.schema_fitting import can_be_closed
from gateway.apis.shapes import as_list, as_objects, member
from gateway.core.profile import ModelProfile
from gateway.core.request import Content, RequestFeatures


def refusal(content: Content, features: RequestFeatures, profile: ModelProfile) -> str | None:
    """A few words on the first such thing, or None."""
    if "json_schema" in features.needs and not profile.schema_constraints and not _has_closable_schema(content):
        return "cannot enforce a schema that is recursive or has free keys"
    if features.tools and profile.system_turns is False and _changes_tools(content):
        return "takes no change of tools in mid-history"
    return None


def _has_closable_schema(content: Content) -> bool:
    schema = member(content.get("output_config"), "format", "schema") or member(content.get("output_format"), "schema")
    try:
        return type(schema) is not dict or can_be_closed(schema)
    except RecursionError:
        return True  # for the provider to judge


def _changes_tools(content: Content) -> bool:
    """Whether a system turn holds more than text, and so cannot be moved or given another role."""
    system_turns = [turn for turn in as_list(content.input) if type(turn) is dict and turn.get("role") == "system"]
    return any(block.get("type") != "text" for turn in system_turns for block in as_objects(turn.get("content")))
