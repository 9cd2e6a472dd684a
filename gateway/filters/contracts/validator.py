"""The calls into jsonschema-rs. Run as a script, this is the sandbox's subprocess, so it imports nothing of ours."""

import functools
import os
import resource
import signal
import sys
from typing import Any

import jsonschema_rs
import msgspec

TIME_LIMIT = 1.0  # seconds for one check in the subprocess
MEMORY_LIMIT = 1 << 30
NO_VERDICT = "?"


def compile_schema(schema: Any, *, backtracking: bool = False) -> Any:
    """Compiles a JSON Schema into a validator. `backtracking` allows patterns whose time has no bound.

    Raises ValueError for a schema that is not valid or that refers to another document.
    """
    patterns: jsonschema_rs.FancyRegexOptions | jsonschema_rs.RegexOptions
    if backtracking:
        # The clock ends a slow match. A step limit would pass for "no match", which `not` turns into a success.
        patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=sys.maxsize)
    else:
        patterns = jsonschema_rs.RegexOptions(size_limit=1 << 17, dfa_size_limit=1 << 15)
    if not isinstance(schema, dict | bool):
        raise ValueError("not a schema")
    options: dict[str, Any] = {"offline": True, "validate_formats": False, "pattern_options": patterns}
    try:
        return jsonschema_rs.validator_for(schema, **options)
    except ValueError:
        if isinstance(schema, bool) or "$schema" in schema:
            raise
        return jsonschema_rs.Draft7Validator(schema, **options)  # generators still write its tuples, undeclared


def failed_keyword(validator: Any, value: Any) -> str:
    """Validates a value, and returns the schema keyword that it fails, or "" if it fits.

    Only the keyword is given, as the rest of an error quotes the value.
    """
    try:
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        return str(error.kind.name)
    return ""


@functools.lru_cache(32)
def _compile_text(text: bytes) -> Any:
    return compile_schema(msgspec.json.decode(text), backtracking=True)


def _serve() -> None:
    """Reads a schema and a value, a line each, and writes the failed keyword, or NO_VERDICT if it cannot say."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the reply
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    os.nice(10)
    while schema := sys.stdin.buffer.readline():
        value = sys.stdin.buffer.readline()
        signal.setitimer(signal.ITIMER_REAL, TIME_LIMIT)  # unhandled, so it ends this process even inside Rust
        try:
            verdict = failed_keyword(_compile_text(schema), msgspec.json.decode(value))
        except ValueError:
            verdict = NO_VERDICT
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(verdict, flush=True)


if __name__ == "__main__":
    _serve()
