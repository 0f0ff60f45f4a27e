"""Runs the library's calls, each in a thread, and turns their arguments into JSON and their results into models."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import os
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fleet.errors import ErrorCode, FleetError
from fleet.library.transports import Connection
from fleet.manifest import COMMANDS
from fleet.manifest.arguments import ineffective_flags, refuse_empty_flags
from fleet.wire import Json

Model = TypeVar("Model")
# A schema is a pydantic model, a JSON Schema as a dictionary, or the path of a file that holds one.
Schema = type[BaseModel] | Mapping[str, Any] | str | os.PathLike[str]

_LOG = logging.getLogger("agent_fleet")
_BUFFERED_ENTRIES = 1000
_POLL_SECONDS = 0.2


class _Call:
    """Runs one command in a thread of its own, so that it can be cancelled, and works beside a running event loop."""

    def __init__(self, connection: Connection, name: str, arguments: Json) -> None:
        self._connection = connection
        self._warnings: set[str] = set()
        self._entries: queue.Queue[Json] = queue.Queue(_BUFFERED_ENTRIES)
        self._is_wanted = True
        self.outcome = _in_new_thread(lambda: self._run(name, arguments))

    def hang_up(self) -> None:
        """End the call, if it is still under way."""
        self._is_wanted = False
        self._connection.hang_up()

    def next_entry(self) -> Json | None:
        """Wait for the next entry of a stream. At the stream's end, return None or raise its error."""
        while self._is_wanted and not (self.outcome.done() and self._entries.empty()):
            with contextlib.suppress(queue.Empty):
                return self._entries.get(timeout=_POLL_SECONDS)
        if self._is_wanted:
            self.outcome.result()
        return None

    def _run(self, name: str, arguments: Json) -> Json:
        result = self._connection.call(name, arguments, self._on_note) or {}
        for warning in result.get("warnings", []):
            self._on_note({"warning": warning})
        return result

    def _on_note(self, note: Json) -> None:
        if "warning" in note and note["warning"] not in self._warnings:
            self._warnings.add(note["warning"])
            _LOG.warning("%s", note["warning"])
        elif "info" in note:
            _LOG.info("%s", note["info"])
        while "entry" in note and self._is_wanted:
            with contextlib.suppress(queue.Full):
                return self._entries.put(note["entry"], timeout=_POLL_SECONDS)
        return None


def _in_new_thread(function: Callable[[], Model]) -> Future[Model]:
    """Start a function in a thread. A pool would limit how many workers a program can wait for at once."""
    future: Future[Model] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Session:
    """Makes the calls of one `Fleet` or `AsyncFleet`, and ends those that are under way when it is closed."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._open_calls: set[_Call] = set()

    def call(self, name: str, model: type[Model], given: Mapping[str, Any]) -> Model:
        """Run a command with a method's arguments, and return its result as a model."""
        with self._calling(name, _arguments_of(name, given)) as call:
            return _result_of(model, call.outcome.result(), given)

    async def call_async(self, name: str, model: type[Model], given: Mapping[str, Any]) -> Model:
        """Run a command as `call` does, without blocking the event loop. Cancelling the task ends the call."""
        with self._calling(name, _arguments_of(name, given)) as call:
            return _result_of(model, await asyncio.wrap_future(call.outcome), given)

    def stream(self, name: str, arguments: Json) -> Generator[Json]:
        """Yield the entries of a command that streams."""
        with self._calling(name, arguments) as call:
            yield from iter(call.next_entry, None)

    async def stream_async(self, name: str, arguments: Json) -> AsyncGenerator[Json]:
        """Do as `stream` does, without blocking the event loop."""
        with self._calling(name, arguments) as call:
            while (entry := await asyncio.wrap_future(_in_new_thread(call.next_entry))) is not None:
                yield entry

    def close(self) -> None:
        """End every call and stream that is under way."""
        for call in list(self._open_calls):
            call.hang_up()

    @contextlib.contextmanager
    def _calling(self, name: str, arguments: Json) -> Iterator[_Call]:
        call = _Call(self._connect(), name, arguments)
        self._open_calls.add(call)
        try:
            yield call
        finally:
            self._open_calls.discard(call)
            call.hang_up()


def _arguments_of(name: str, given: Mapping[str, Any]) -> Json:
    """Return a method's arguments under their JSON keys, without those that have their default values."""
    command, arguments = COMMANDS[name], {}
    for parameter in command.parameters:
        value = given.get(parameter.name)
        if value is None or (value == parameter.default and type(value) is type(parameter.default)):
            continue
        if parameter.name == "output_schema":
            value = _schema_text(value)
        elif parameter.kind is list:
            value = [str(item) for item in ([value] if isinstance(value, str | int | os.PathLike) else value)]
            if not value and parameter.positional and not command.reads:  # No id may mean every worker.
                raise FleetError(ErrorCode.USAGE, f"`{parameter.name}` is an empty list", "name at least one")
        arguments[parameter.key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    refuse_empty_flags(command, arguments)
    for warning in ineffective_flags(command, arguments):
        _LOG.warning("%s", warning)
    return arguments


def _schema_text(schema: Schema) -> str:
    if isinstance(schema, type):
        return json.dumps(schema.model_json_schema())
    return json.dumps(dict(schema)) if isinstance(schema, Mapping) else os.fspath(schema)


def _result_of(model: type[Model], document: Json, given: Mapping[str, Any]) -> Model:
    result = parse_result(model, document)
    schema = given.get("output_schema")
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        try:
            setattr(result, "output", schema.model_validate_json(json.dumps(document.get("output"))))  # noqa: B010
        except ValidationError as error:
            hint = "a validator's own rules are not in the JSON Schema, so state them in the task"
            raise FleetError(
                ErrorCode.INVALID_OUTPUT, f"the reply is no {schema.__name__}: {error}", hint, **document
            ) from error
    return result


def parse_result(model: type[Model], document: Json) -> Model:
    """Return a command's JSON as its result model. Keys that the model lacks, as from a later release, are kept."""
    if not issubclass(model, BaseModel):
        return model(**document)
    result = model.model_validate(document, extra="allow")
    for name, value in list(result):
        if isinstance(value, Iterator):  # The daemon reads a long list as it sends it, and the model says so.
            setattr(result, name, list(value))
    return result
