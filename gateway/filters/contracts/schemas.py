"""Checks values against callers' schemas: in this process if the cost has a small bound, else in a subprocess."""

import asyncio
import contextlib
import os
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from msgspec import Raw

from gateway.apis.schema_fitting import with_nulls
from gateway.core.answer import TextPattern
from gateway.core.jsontext import Pieces, dumps
from gateway.core.shares import FairDict
from gateway.filters.contracts import validator

MAX_INLINE_BYTES = 32_768
MAX_WEIGHT = 2_000
MAX_DEPTH = 32
MAX_INLINE_WORK = 500_000  # a schema's weight times the value's bytes
SUBPROCESSES = 4
SUBPROCESSES_PER_TENANT = 2
MAX_WAIT = 5.0  # seconds, the queue included

# With these, the work does not follow from the size of the schema.
_UNBOUNDED_KEYWORDS = frozenset({"$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"})
# Unicode classes, flags, look-around, back-references and counted repeats of more than one character.
_COSTLY_PATTERN = re.compile(r"\\[pPk1-9]|\(\?[^:]|[)}*+?]\{|\d{5}")
_REPEAT_COUNT = re.compile(r"(\d+)\s*,?\s*\}")
_PATTERN_WEIGHT = 40  # for compiling one
_MULTIPLE_OF_WEIGHT = 100  # for exact arithmetic on long numbers


class Uncheckable(Exception):
    """The schema gave no verdict. The message says why."""


class InvalidSchema(Uncheckable):
    """The schema can never give one."""


class _LightSchema(NamedTuple):
    """A compiled schema whose cost has a bound, so that small values can be checked in this process."""

    compiled: Any
    weight: int


class Schemas:
    """Validates values, with a cache of light schemas and a pool of subprocesses for the rest."""

    def __init__(self, most_cached: int) -> None:
        self._cache: FairDict[bytes, _LightSchema | None] = FairDict(most_cached)
        self._idle: list[Process] = []
        self._slots = asyncio.Semaphore(SUBPROCESSES)
        self._shares: WeakValueDictionary[str | tuple[str, bytes], asyncio.Semaphore] = WeakValueDictionary()

    async def failed_keyword(self, schema: Any, value: Any, size: int, tenant: str) -> str:
        """Validates a value, and returns the schema keyword that it fails, or "" if it fits.

        `size` is the bytes that the value took as JSON. One of over MAX_INLINE_WORK may be `Raw`. Raises Uncheckable.
        """
        if isinstance(schema, TextPattern):
            return await self._check_in_subprocess(validator.GRAMMAR + dumps(schema.regex), value, tenant)
        text = dumps(schema)
        if b'"nullable"' in text:
            schema = with_nulls(schema)
            text = dumps(schema)
        light = self._light_schema(schema, text, tenant)
        if light is not None and light.weight * size <= MAX_INLINE_WORK:
            with contextlib.suppress(ValueError):  # nested deeper than the library goes
                return validator.failed_keyword(light.compiled, value)
        return await self._check_in_subprocess(text, value, tenant)

    async def close(self) -> None:
        while self._idle:
            await _end(self._idle.pop())

    def _light_schema(self, schema: Any, text: bytes, tenant: str) -> _LightSchema | None:
        """The schema compiled for this process, or None if it needs a subprocess. `text` is its JSON."""
        if len(text) > MAX_INLINE_BYTES:
            return None
        if text in self._cache:
            return self._cache.get(text)
        light = _compile_if_light(schema)
        self._cache.put(tenant, text, light)
        return light

    async def _check_in_subprocess(self, schema_text: bytes, value: Any, tenant: str) -> str:
        # One schema gets one subprocess and one tenant half of them, so a slow one queues behind itself.
        of_schema = self._shares.setdefault((tenant, schema_text), asyncio.Semaphore(1))
        of_tenant = self._shares.setdefault(tenant, asyncio.Semaphore(SUBPROCESSES_PER_TENANT))
        try:
            async with asyncio.timeout(MAX_WAIT), of_schema, of_tenant, self._slots:
                written = memoryview(value) if type(value) is Raw else dumps(value)
                verdict = await self._ask([schema_text, b"\n", written, b"\n"])
        except (OSError, EOFError, RecursionError):  # TimeoutError is an OSError
            raise Uncheckable("the schema could not be checked within the time and memory allowed") from None
        if verdict == validator.NO_VERDICT:
            raise InvalidSchema("the schema is not valid JSON Schema, nests too deeply or refers to another document")
        return verdict

    async def _ask(self, question: Pieces) -> str:
        """Sends a schema and a value to an idle subprocess, or a new one, and returns its verdict."""
        self._idle = [process for process in self._idle if process.returncode is None]
        process = self._idle.pop() if self._idle else await _start()
        assert process.stdin and process.stdout
        try:
            process.stdin.writelines(question)
            verdict = await process.stdout.readuntil()
        except BaseException:
            await _end(process)
            raise
        self._idle.append(process)
        return verdict.decode().strip()


async def _start() -> Process:
    without_keys = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_"))}
    return await asyncio.create_subprocess_exec(
        sys.executable, "-P", validator.__file__, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=without_keys
    )


async def _end(process: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()


def _compile_if_light(schema: Any) -> _LightSchema | None:
    try:
        weight = _weight(schema)
        return _LightSchema(validator.compile_schema(schema), weight)
    except (ValueError, LookupError, TypeError):
        return None


def _weight(schema: Any) -> int:
    """An upper bound on the steps for each byte of a value: the schema's size with every `$ref` written out.

    Raises where it finds no small bound. Taking a property's name for a keyword only errs towards the subprocess.
    """
    weight = 0
    pending = [(schema, 0)]
    while pending:
        node, depth = pending.pop()
        weight += 1
        if type(node) is list:
            pending += [(item, depth + 1) for item in node]
        elif type(node) is dict:
            weight += _keywords_weight(node, is_root=depth == 0)
            pending += [(item, depth + 1) for item in node.values()]
            if "$ref" in node:
                pending.append((_target(schema, node["$ref"]), depth + 1))
        if depth > MAX_DEPTH or weight + len(pending) > MAX_WEIGHT:
            raise ValueError("too heavy")
    return weight


def _keywords_weight(node: dict[str, Any], *, is_root: bool) -> int:
    """What an object's costly keywords add to the weight. Raises ValueError if one of them has no bound."""
    has_id = type(node.get("$id")) is str or type(node.get("id")) is str
    moves_base = has_id and not is_root  # a `$ref` beneath it would not mean what `_target` takes it to
    if moves_base or not _UNBOUNDED_KEYWORDS.isdisjoint(node):
        raise ValueError("no bound")
    patterns = [node.get("pattern"), *node.get("patternProperties", ())]
    weight = sum(map(_pattern_weight, patterns))
    if "multipleOf" in node:
        weight += _MULTIPLE_OF_WEIGHT
    return weight


def _target(schema: Any, reference: Any) -> Any:
    """The part of the schema that a `$ref` points to."""
    if type(reference) is not str or not reference.startswith("#/") or "%" in reference or "~" in reference:
        raise ValueError("not a plain pointer")
    for step in reference.split("/")[1:]:
        schema = schema[int(step) if type(schema) is list else step]
    return schema


def _pattern_weight(pattern: Any) -> int:
    if type(pattern) is not str:
        return 0
    if len(pattern) > MAX_WEIGHT or _COSTLY_PATTERN.search(pattern):
        raise ValueError("costly pattern")
    return _PATTERN_WEIGHT + len(pattern) + sum(map(int, _REPEAT_COUNT.findall(pattern)))
