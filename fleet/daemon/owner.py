"""The owner's socket: one request on each connection, answered by notes and then a result or an error."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import json
import sqlite3
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.alias_generators import to_camel

from fleet import catalog
from fleet.commands import COMMANDS
from fleet.commands.registry import OPERATOR, REQUIRED, Call
from fleet.errors import FleetError, unknown
from fleet.paths import Home, build_stamp
from fleet.store.database import database_error
from fleet.wire import Json, encode
from fleet.workers.supervisor import Supervisor


class Ancestor(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    pid: int
    start_ticks: int
    names: list[Any]


class Request(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    command: str
    arguments: dict[str, Any]
    id: Annotated[str, Field(pattern="^[0-9a-f]{12}$")]
    sent_at: float
    build: list[int]
    # It heads each message that a model reads, so it is one plain line.
    manager: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f\[\]]{1,200}$")] | None
    ancestors: list[Ancestor]
    # Any, because neither a path nor a variable has to be valid Unicode.
    cwd: Any
    env: Any
    watched: bool

    def caller(self, config: Path) -> str:
        commands = {harness.command: harness.name for harness in catalog.harnesses(config).values()}
        agents = (
            f"{commands[name]}-{ancestor.pid}-{ancestor.start_ticks}"
            for ancestor in self.ancestors
            for name in ancestor.names
            if name in commands
        )
        return self.manager or next(agents, OPERATOR)


class OwnerSocket:
    def __init__(self, home: Home) -> None:
        self._home = home
        # One of the two is set before the first connection.
        self.fleet: Supervisor | None = None
        self.fault: FleetError | None = None
        self._build = build_stamp()
        self._connections = 0
        self._hung_up = asyncio.Event()

    async def until_quiet_for(self, seconds: float, *, or_after_first: bool = False) -> None:
        while True:
            self._hung_up.clear()
            try:
                await asyncio.wait_for(self._hung_up.wait(), None if self._connections else seconds)
            except TimeoutError:
                if not self._connections:
                    return
            if or_after_first and not self._connections:
                return

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def send(message: Json) -> None:
            if not writer.is_closing():
                writer.write(encode(message))

        self._connections += 1
        try:
            with contextlib.suppress(ConnectionError, ValueError):
                if line := await reader.readline():
                    await _until_hang_up(asyncio.create_task(self._answer(line, send)), reader)
                writer.close()
                await writer.wait_closed()
        finally:
            writer.close()
            self._connections -= 1
            self._hung_up.set()

    async def _answer(self, line: bytes, send: Callable[[Json], None]) -> None:
        try:
            document = json.loads(line)
            if document["build"] > self._build:
                send({"outdated": True})
                return
            if self.fault:
                raise self.fault
            send({"accepted": True})
            send({"result": await self._run(Request.model_validate(document), send)})
        except FleetError as error:
            send(error.to_json())
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            send(FleetError("usage", f"bad value for {problems}", "see --help").to_json())
        except sqlite3.Error as error:
            send(database_error(self._home.database, error).to_json())
        except OSError as error:
            send(FleetError("system", str(error), "check that path, its permissions and the disk's space").to_json())
        except Exception as error:
            traceback.print_exc()
            hint = f"this is a bug in agent-fleet; the details are in {self._home.daemon_log}"
            send(FleetError("internal", repr(error), hint).to_json())

    async def _run(self, request: Request, send: Callable[[Json], None]) -> Any:
        assert self.fleet
        served = {name: command for name, command in COMMANDS.items() if command.where != "here"}
        if request.command not in served:
            raise unknown("command", request.command, served)
        arguments = _arguments_model(request.command).model_validate(request.arguments)
        call = Call(
            request.id,
            request.sent_at,
            request.caller(self._home.config),
            request.cwd,
            request.env,
            request.watched,
            self.fleet,
            send,
        )
        result = served[request.command].function(call, **dict(arguments))
        return await result if inspect.isawaitable(result) else result


async def _until_hang_up(work: asyncio.Task[None], reader: asyncio.StreamReader) -> None:
    """Let the work finish, or cancel it if its caller goes away first."""

    async def watch() -> None:
        with contextlib.suppress(ConnectionError):
            await reader.read(1)
        work.cancel()

    watching = asyncio.create_task(watch())
    await asyncio.wait([work])
    watching.cancel()


@functools.cache
def _arguments_model(name: str) -> type[BaseModel]:
    command = COMMANDS[name]
    annotations = command.annotations()
    fields: dict[str, Any] = {
        p.name: (annotations[p.name], ... if p.default is REQUIRED else p.default) for p in command.parameters()
    }
    config = ConfigDict(alias_generator=to_camel, extra="forbid", allow_inf_nan=False)
    return create_model(name, __config__=config, **fields)
