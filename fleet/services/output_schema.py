"""Asks a worker for a reply in JSON, and checks that reply against the schema of `--output-schema`."""

from __future__ import annotations

import asyncio
import json
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from fleet.errors import ErrorCode, FleetError
from fleet.results.base import Result
from fleet.wire import MAX_SCHEMA_BYTES, Json

_CHECK_SECONDS = 30
_INSTRUCTION = "Your final reply must be one JSON value, and nothing else, that fits this JSON Schema:"
_CODE_BLOCK = re.compile(r"^```\w*[ \t\r]*\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Validation(NamedTuple):
    """Holds the JSON value in a reply, and the ways in which that value does not fit the schema."""

    value: Any
    problems: list[str]


class OutputSchema:
    """Holds one call's schema. Make it with `load`."""

    def __init__(self, schema: Json) -> None:
        self._schema = schema
        self._validations: dict[str, Validation] = {}

    @classmethod
    async def load(cls, text: str | None) -> OutputSchema | None:
        """Return the schema that a JSON text gives, or None without a text. Refuse one that is no valid schema."""
        if text is None:
            return None
        try:
            if len(text.encode()) > MAX_SCHEMA_BYTES:
                raise ValueError(f"it has over {MAX_SCHEMA_BYTES:,} bytes")
            schema = _parse(text)
            if not isinstance(schema, dict):
                raise ValueError("it is not an object")
            if outside := next((each for each in _references(schema) if not each.startswith("#")), None):
                raise ValueError(f"it refers to {outside[:200]}, which is not a part of it")
            if problems := await _check({"schema": schema, "references": list(_references(schema))}):
                raise ValueError(problems[0])
        except (ValueError, RecursionError) as error:
            hint = 'give one self-contained JSON Schema, such as {"type": "object", "required": ["verdict"]}'
            raise FleetError(ErrorCode.USAGE, f"cannot use the output schema: {error}", hint) from None
        return cls(schema)

    def added_to(self, text: str) -> str:
        """Return a task or a message, with the instruction to reply by this schema after it."""
        schema = json.dumps(self._schema, ensure_ascii=False)
        return f"{text}\n\n{_INSTRUCTION}\n{schema}"

    async def correction_for(self, reply: str | None) -> str | None:
        """Return the message that sends a wrong reply back to its worker, or None if the reply is valid."""
        problems = (await self._validate(reply)).problems
        if not problems:
            return None
        listed = "\n".join(f"- {problem}" for problem in problems)
        return self.added_to(f"Your last reply does not fit the schema, so reply again:\n{listed}")

    async def value_of(self, reply: str | None, *, worker_id: str, result: Result) -> Any:
        """Return the value in a valid reply. For any other reply, raise an error that carries `result`."""
        value, problems = await self._validate(reply)
        if problems:
            problem = "\n".join([f"the reply of {worker_id} does not fit the output schema:", *problems])
            hint = "simplify the schema, say in the task what each field means, or use a stronger model"
            raise FleetError(ErrorCode.INVALID_OUTPUT, problem, hint, **result.to_json())
        return value

    async def _validate(self, reply: str | None) -> Validation:
        text = (reply or "").strip()
        if text not in self._validations:
            try:
                value = _value_in(text)
            except (ValueError, RecursionError) as error:
                self._validations[text] = Validation(None, [f"it is not JSON: {error}"])
            else:
                self._validations[text] = Validation(value, await _check({"schema": self._schema, "value": value}))
        return self._validations[text]


def _value_in(reply: str) -> Any:
    """Parse a reply as JSON. Models often add words, so a reply's only code block is tried if that fails."""
    try:
        return _parse(reply)
    except ValueError:
        blocks = _CODE_BLOCK.findall(reply) if reply.count("```") == 2 else []
        if not blocks:
            raise
        return _parse(blocks[0])


def _parse(text: str) -> Any:
    """Parse JSON, and raise `ValueError` for NaN, an infinity or half of a surrogate pair, which cannot be sent on."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is no JSON number")

    value = json.loads(text, parse_constant=refuse)
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    return value


def _references(node: Any) -> Iterator[str]:
    """Yield the target of each `$ref` in a schema."""
    if isinstance(node, dict) and isinstance(node.get("$ref"), str):
        yield node["$ref"]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _references(child)


async def _check(given: Json) -> list[str]:
    """Return the problems that `fleet.schema_check` finds."""
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-P", "-m", "fleet.schema_check"]
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe)
    try:
        output, complaint = await asyncio.wait_for(process.communicate(json.dumps(given).encode()), _CHECK_SECONDS)
    except TimeoutError:
        output, complaint = b"", f"that took over {_CHECK_SECONDS} s".encode()
    finally:
        if process.returncode is None:
            process.kill()
    if not output:
        cause = complaint.decode(errors="replace").strip().rpartition("\n")[2]
        hint = "check the schema's references and patterns"
        raise FleetError(ErrorCode.USAGE, f"cannot validate with the output schema: {cause}", hint)
    return list(json.loads(output))
