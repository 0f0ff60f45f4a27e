"""Runs one request from either of the daemon's sockets, with the authority of the caller who made it."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sqlite3
import traceback
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from fleet import upgrade_guard
from fleet.commands.execute import execute, find_command
from fleet.daemon.connection import Connection
from fleet.daemon.state_guard import StateGuard
from fleet.errors import ErrorCode, FleetError
from fleet.manifest import COMMANDS
from fleet.model.principal import Principal, TokenAccess
from fleet.paths import FleetPaths
from fleet.services.container import Services
from fleet.services.request import Drain, RequestContext, nothing_to_drain
from fleet.store.database import database_error
from fleet.wire import OPERATOR, Json, encode

Send = Callable[[Json], None]

_ACCEPTED = encode({"accepted": True})
_HEARTBEAT = encode({"alive": True})
# A large result is kept this long for a caller that does not read it, if the command only reads.
_STALL_SECONDS = 60


class _Wire(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False)


class Ancestor(_Wire):
    """Describes one of the processes above a client, which may be a harness that acts as a manager."""

    pid: int
    start_ticks: int
    names: list[Any]


class Stamped(_Wire):
    """Holds the client's build, which is read first, since a newer client's request may have another form."""

    build: list[int]


class Request(_Wire):
    """Holds a request as a client sends it."""

    command: str
    arguments: dict[str, Any]
    id: Annotated[str, Field(pattern="^[0-9a-f]{12}$")]
    sent_at: float
    # This name heads each message that a model reads, so it is one plain line.
    manager: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f\[\]]{1,200}$")] | None = None
    ancestors: list[Ancestor] = []
    # The daemon of a private manager can't see the host's processes, so the client sends each PID's start time.
    processes: dict[int, int] | None = None
    # These have no type, because neither a path nor a variable has to be valid Unicode.
    cwd: Any = None
    env: dict[Any, Any] = {}
    watched: bool = False
    # A request that is made as an MCP tool gets the count of unread mail, even for the operator.
    as_tool: bool = False
    # A client sets this if it understands heartbeats. Those of release 0.1.0 do not.
    heartbeat: bool = False
    # The web server sets this to what its caller's token allows.
    access: TokenAccess = "full"


def parse(line: bytes) -> Any:
    """Return the JSON value on a line."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise FleetError(ErrorCode.USAGE, "the request is not JSON", "send one object on one line") from None


async def answer(
    services: Services, request: Request, *, unit: str | None, connection: Connection, guard: StateGuard
) -> None:
    """Accept a client's request, run it, and send its result. A request whose client has given up is not run."""
    heartbeats = connection.sending_heartbeats(_HEARTBEAT) if request.heartbeat else contextlib.nullcontext()
    with guard.protecting(connection), heartbeats:
        if not connection.write(_ACCEPTED):
            return
        result = await run(services, request, unit, connection.send_note, drain=connection.drain)
    stall_seconds = _STALL_SECONDS if COMMANDS[request.command].reads else None
    await connection.send_last({"result": result}, stall_seconds=stall_seconds)


async def run(
    services: Services, request: Request, unit: str | None, send: Send, *, drain: Drain = nothing_to_drain
) -> Json | None:
    """Run a request as whoever made it. `unit` is the worker's unit that it came from, if it came from one."""
    command = find_command(request.command)
    if unit:
        context = services.requests.context_of_worker(
            unit, request_id=request.id, sent_at=request.sent_at, cwd=request.cwd, send=send, drain=drain
        )
    else:
        context = _context_of_manager(services, request, send=send, drain=drain)
    return await execute(services, context, command, request.arguments)


@contextlib.contextmanager
def as_fleet_errors(paths: FleetPaths) -> Iterator[None]:
    """Raise any error in the block as a `FleetError`, which a caller can be told."""
    try:
        yield
    except FleetError:
        raise
    except ValidationError as error:
        hint = "to see the values that a command takes: agent_fleet COMMAND --help"
        raise FleetError(ErrorCode.USAGE, f"bad value for {_describe_problems(error)}", hint) from None
    except UnicodeEncodeError:
        raise FleetError(ErrorCode.USAGE, "a text is not valid Unicode", "it holds half of a surrogate pair") from None
    except sqlite3.Error as error:
        raise database_error(paths.database, error) from None
    except OSError as error:
        upgrade_guard.exit_if_replaced(thoroughly=True)  # The client then repeats its request to the next daemon.
        raise FleetError(
            ErrorCode.SYSTEM, str(error), "check that path, its permissions and the disk's space"
        ) from None
    except Exception as error:
        upgrade_guard.exit_if_replaced(thoroughly=True)
        traceback.print_exc()
        raise FleetError(
            ErrorCode.INTERNAL, repr(error), f"this is a bug in agent-fleet; see {paths.daemon_log}"
        ) from None


async def until_hang_up(work: Awaitable[None], reader: asyncio.StreamReader) -> None:
    """Let the work finish, or cancel it if its caller goes away first."""
    task = asyncio.ensure_future(work)

    async def watch() -> None:
        with contextlib.suppress(ConnectionError):
            await reader.read(1)
        task.cancel()

    watching = asyncio.create_task(watch())
    await asyncio.wait([task])
    watching.cancel()


def _describe_problems(error: ValidationError) -> str:
    problems = []
    for problem in error.errors()[:5]:
        location = ".".join(map(str, problem["loc"]))
        problems.append(f"{location[:80]}: {problem['msg']}")
    return "; ".join(problems)


def _context_of_manager(services: Services, request: Request, *, send: Send, drain: Drain) -> RequestContext:
    agent = services.requests.find_agent((each.pid, each.start_ticks, each.names) for each in request.ancestors)
    return RequestContext(
        principal=Principal(request.manager or (agent.name if agent else OPERATOR), access=request.access),
        id=request.id,
        sent_at=request.sent_at,
        cwd=request.cwd,
        env=request.env,
        watched=request.watched,
        as_tool=request.as_tool,
        agent=agent,
        processes=request.processes,
        send_progress=send,
        drain=drain,
    )
