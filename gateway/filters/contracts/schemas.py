"""Checks values against callers' schemas: in this process if the cost has a small bound, else in a subprocess."""

import asyncio
import contextlib
import os
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from typing import Any
from weakref import WeakValueDictionary

from gateway.core.jsontext import dumps
from gateway.filters.contracts import validator

MAX_CACHED = 256  # compiled schemas, each within MAX_INLINE_BYTES and MAX_WEIGHT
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


class Uncheckable(Exception):
    """The schema gave no verdict. The message says why."""


class Schemas:
    def __init__(self) -> None:
        self._cache: dict[bytes, tuple[Any, int] | None] = {}
        self._idle: list[Process] = []
        self._slots = asyncio.Semaphore(SUBPROCESSES)
        self._shares: WeakValueDictionary[str | bytes, asyncio.Semaphore] = WeakValueDictionary()

    async def failed_keyword(self, schema: Any, value: Any, size: int, tenant: str) -> str:
        """Empty if the value, which took `size` bytes as JSON, fits. Raises Uncheckable."""
        text = dumps(schema)
        if len(text) <= MAX_INLINE_BYTES:
            if text not in self._cache:
                if len(self._cache) >= MAX_CACHED:
                    del self._cache[next(iter(self._cache))]
                self._cache[text] = _compile_if_light(schema)
            light = self._cache[text]
            if light and light[1] * size <= MAX_INLINE_WORK:
                with contextlib.suppress(ValueError):  # nested deeper than the library goes
                    return validator.failed_keyword(light[0], value)
        # One schema gets one subprocess and one tenant half of them, so a slow one queues behind itself.
        of_schema = self._shares.setdefault(text, asyncio.Semaphore(1))
        of_tenant = self._shares.setdefault(tenant, asyncio.Semaphore(SUBPROCESSES_PER_TENANT))
        try:
            async with asyncio.timeout(MAX_WAIT), of_schema, of_tenant, self._slots:
                verdict = await self._ask(b"%s\n%s\n" % (text, dumps(value)))
        except (OSError, EOFError, RecursionError):  # TimeoutError is an OSError
            raise Uncheckable("the schema could not be checked within the time and memory allowed") from None
        if verdict == "?":
            raise Uncheckable("the schema is not valid JSON Schema, nests too deeply or refers to another document")
        return verdict

    async def close(self) -> None:
        while self._idle:
            await _end(self._idle.pop())

    async def _ask(self, question: bytes) -> str:
        self._idle = [process for process in self._idle if process.returncode is None]
        process = self._idle.pop() if self._idle else await _start()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(question)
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


def _compile_if_light(schema: Any) -> tuple[Any, int] | None:
    try:
        weight = _weight(schema)
        return validator.compile_schema(schema), weight
    except (ValueError, LookupError, TypeError):
        return None


def _weight(schema: Any) -> int:
    """An upper bound on the steps for each byte of a value: the schema's size with every `$ref` written out.

    Raises where it finds no small bound. Taking a property's name for a keyword only errs towards the subprocess.
    """
    weight, pending = 0, [(schema, 0)]
    while pending:
        node, depth = pending.pop()
        weight += 1
        if type(node) is list:
            pending += [(item, depth + 1) for item in node]
        elif type(node) is dict:
            moves_base = depth and str in (type(node.get("$id")), type(node.get("id")))
            if moves_base or not _UNBOUNDED_KEYWORDS.isdisjoint(node):
                raise ValueError("no bound")
            pending += [(item, depth + 1) for item in node.values()]
            if "$ref" in node:
                pending.append((_target(schema, node["$ref"]), depth + 1))
            weight += sum(map(_pattern_weight, [node.get("pattern"), *node.get("patternProperties", ())]))
            weight += 100 * ("multipleOf" in node)  # exact arithmetic on long numbers
        if depth > MAX_DEPTH or weight + len(pending) > MAX_WEIGHT:
            raise ValueError("too heavy")
    return weight


def _target(schema: Any, reference: Any) -> Any:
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
