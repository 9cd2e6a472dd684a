"""The calls into jsonschema-rs and RE2. Run as a script, it is the sandbox, so it imports nothing of ours."""

import functools
import os
import re
import resource
import signal
import sys
from typing import Any

import jsonschema_rs
import msgspec
import re2

TIME_LIMIT = 1.0  # seconds for one check in the subprocess
MEMORY_LIMIT = 1 << 30
NO_VERDICT = "?"
GRAMMAR = b"~"  # opens a line that has a custom tool's regular expression in place of a schema

# A custom tool's expression is in the dialect of Rust's `regex`, and not a schema's. RE2 reads nearly the same, but its
# shorthands know only ASCII.
_ESCAPE = re.compile(r"\\u[0-9A-Fa-f]{4}|\\.", re.DOTALL)
_ESCAPE_OR_CLASS = re.compile(rf"{_ESCAPE.pattern}|\[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]\\])*\]", re.DOTALL)
_POSIX_CLASS = re.compile(r"\[:\^?\w+:\]")
_SET_OPERATION = re.compile(r"\[|&&|--|~~")
_IN_ASCII = {"s": r"\t-\r "}
_IN_UNICODE = {"s": r"\t-\r\x{85}\pZ", "d": r"\p{Nd}", "w": r"\pL\pM\p{Nd}\p{Nl}\p{Pc}\x{200c}\x{200d}"}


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


def _fits_grammar(regex: str, text: str) -> bool:
    """Whether a text matches a custom tool's expression from start to end. It does if RE2 cannot tell."""
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = MEMORY_LIMIT // 32
    shorthands = _IN_ASCII if text.isascii() else _IN_UNICODE
    try:
        spelled = _ESCAPE_OR_CLASS.sub(lambda part: _for_re2(part[0], shorthands), regex)
        return re2.fullmatch(spelled, text, options) is not None
    except (ValueError, re2.error):
        return True


def _for_re2(part: str, shorthands: dict[str, str], within: str = "") -> str:
    """An escape or a class, as RE2 spells it. `within` is an escape's class. Raises ValueError if it cannot."""
    if part.startswith("["):
        if _SET_OPERATION.search(_POSIX_CLASS.sub("a", _ESCAPE.sub("a", part[1:]))):
            raise ValueError("RE2 would take it for characters")
        return _ESCAPE.sub(lambda escape: _for_re2(escape[0], shorthands, part), part)
    name = part[1:]
    if len(name) > 1:
        return rf"\x{{{name[1:]}}}"
    if name in shorthands:
        return shorthands[name] if within else f"[{shorthands[name]}]"
    is_complement = name.lower() in shorthands
    if is_complement and not within:
        return f"[^{shorthands[name.lower()]}]"
    if shorthands is _IN_UNICODE and (name in "bB" or (is_complement and within.startswith("[^"))):
        raise ValueError("RE2 would refuse too much")
    return part


def _verdict(question: bytes, value: Any) -> str:
    if question.startswith(GRAMMAR):
        return "" if _fits_grammar(msgspec.json.decode(question.removeprefix(GRAMMAR)), value) else "pattern"
    return failed_keyword(_compile_text(question), value)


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
            verdict = _verdict(schema, msgspec.json.decode(value))
        except ValueError:
            verdict = NO_VERDICT
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(verdict, flush=True)


if __name__ == "__main__":
    _serve()
