"""Running one request, from either socket, as whoever made it."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hashlib
import inspect
import json
import sqlite3
import traceback
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.alias_generators import to_camel

from fleet import catalog
from fleet.commands import COMMANDS
from fleet.commands.call import nothing_to_drain
from fleet.commands.registry import REQUIRED, Call, Command
from fleet.commands.screening import screen
from fleet.daemon.connection import Connection
from fleet.daemon.state_guard import StateGuard
from fleet.errors import FleetError, unknown
from fleet.paths import Home
from fleet.store.database import database_error
from fleet.store.records import Worker
from fleet.store.states import AWAKE, ENDED
from fleet.wire import OPERATOR, Json, encode
from fleet.workers import code
from fleet.workers.admission import admit_declared
from fleet.workers.authority import Caller, withhold_host_details
from fleet.workers.keepsakes import saved_environment
from fleet.workers.supervisor import Supervisor

Send = Callable[[Json], None]
Drain = Callable[[], Awaitable[None]]

_ACCEPTED, _HEARTBEAT = encode({"accepted": True}), encode({"alive": True})
# How long a large result is kept for a caller that does not read it, if the command can be repeated without effect.
_STALL_SECONDS = 60
_READS_SETTINGS = (
    "spawn",
    "run",
    "reintegrate",
    "cleanup",
    "pipeline run",
    "pipeline resume",
    "task drain",
    "boss create",
    "schedule add",
)


class _Wire(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False)


class Ancestor(_Wire):
    pid: int
    start_ticks: int
    names: list[Any]


class Stamped(_Wire):
    build: list[int]


class Request(_Wire):
    command: str
    arguments: dict[str, Any]
    id: Annotated[str, Field(pattern="^[0-9a-f]{12}$")]
    sent_at: float
    # It heads each message that a model reads, so it is one plain line.
    manager: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f\[\]]{1,200}$")] | None = None
    ancestors: list[Ancestor] = []
    # From outside a private manager, whose daemon can't see them: each PID, with its start time.
    processes: dict[int, int] | None = None
    # Any, because neither a path nor a variable has to be valid Unicode.
    cwd: Any = None
    env: dict[Any, Any] = {}
    watched: bool = False
    # Whether even the operator wants the count of unread mail.
    as_tool: bool = False
    # Whether the client understands heartbeats. Those of release 0.1.0 do not.
    heartbeat: bool = False


def parse(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise FleetError("usage", "the request is not JSON", "send one object on one line") from None


def may_use(worker: Worker, command: Command) -> bool:
    allowed = ("worker",) if worker.launch.scope == "worker" else ("worker", "controller")
    manner = worker.launch.manner
    is_permitted = manner.commands is None or command.name in manner.commands or command.hidden
    given_by_role = {"memory": bool(manner.memory), "skill": "load_skill" in manner.tool_aliases}
    given_by_role |= {"pipeline": bool(worker.launch.job)}
    is_in_scope = worker.launch.has_tools and command.scope in allowed and command.where != "here"
    return is_in_scope and is_permitted and given_by_role.get(command.name.split()[0], True)


async def answer(
    fleet: Supervisor, request: Request, *, unit: str | None, connection: Connection, guard: StateGuard
) -> None:
    """Accept a client's request, run it, and send its result. A request whose client has given up is not run."""
    heartbeats = connection.sending_heartbeats(_HEARTBEAT) if request.heartbeat else contextlib.nullcontext()
    with guard.protecting(connection), heartbeats:
        if not connection.write(_ACCEPTED):
            return
        result = await run(fleet, request, unit, connection.send_note, drain=connection.drain)
    stall_seconds = _STALL_SECONDS if COMMANDS[request.command].reads else None
    await connection.send_last({"result": result}, stall_seconds=stall_seconds)


async def run(
    fleet: Supervisor, request: Request, unit: str | None, send: Send, *, drain: Drain = nothing_to_drain
) -> Json | None:
    """`unit` is the worker's unit that the request came from, if it came from one."""
    served = {name: command for name, command in COMMANDS.items() if command.where != "here"}
    if (command := served.get(request.command)) is None:
        raise unknown("command", request.command[:80], (name for name in served if not served[name].hidden))
    call = _workers_call(fleet, request, command, unit, send) if unit else _managers_call(fleet, request, send)
    if command.name in _READS_SETTINGS:
        # A settings file that is empty or cut short may be in the middle of a save, and would give wider rights.
        for warning in await fleet.policy.until_saved():
            send({"warning": warning})
    json.dumps(request.arguments, ensure_ascii=False).encode()  # JSON can hold what no database or terminal can.
    arguments = _arguments_model(request.command).model_validate(screen(call, command, request.arguments))
    try:
        result = command.function(call._replace(drain=drain), **dict(arguments))
        result = await result if inspect.isawaitable(result) else result
    except FleetError as error:
        withhold_host_details(call.caller, error)
        error.details |= _postscript(call, request)
        raise
    return None if result is None else {**result, **_postscript(call, request)}


def worker_of(fleet: Supervisor, unit: str) -> Worker | None:
    worker = fleet.ledger.store.worker(fleet.home.worker_of_unit(unit))
    return worker if worker and worker.unit == unit and worker.state in AWAKE else None


@contextlib.contextmanager
def as_fleet_errors(home: Home) -> Iterator[None]:
    try:
        yield
    except FleetError:
        raise
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))[:80]}: {e['msg']}" for e in error.errors()[:5])
        raise FleetError("usage", f"bad value for {problems}", "see --help") from None
    except UnicodeEncodeError:
        raise FleetError("usage", "a text is not valid Unicode", "it holds half of a surrogate pair") from None
    except sqlite3.Error as error:
        raise database_error(home.database, error) from None
    except OSError as error:
        code.exit_if_replaced(thoroughly=True)  # The client then repeats its request to the next daemon.
        raise FleetError("system", str(error), "check that path, its permissions and the disk's space") from None
    except Exception as error:
        code.exit_if_replaced(thoroughly=True)
        traceback.print_exc()
        raise FleetError("internal", repr(error), f"this is a bug in agent-fleet; see {home.daemon_log}") from None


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


def _managers_call(fleet: Supervisor, request: Request, send: Send) -> Call:
    fleet.policy.note_search_path(request.env)  # To find a harness that has moved.
    commands = {harness.command: harness.name for harness in catalog.harnesses(fleet.home.config).values()}
    agents = ((commands[name], each) for each in request.ancestors for name in each.names if name in commands)
    harness, process = next(agents, (None, None))
    name = request.manager or (f"{harness}-{process.pid}-{process.start_ticks}" if process else OPERATOR)
    if process and name != OPERATOR and request.command in ("spawn", "run", "adopt", "send", "ask"):
        fleet.ledger.store.mail.note_process(name, (process.pid, process.start_ticks))
    if request.command in ("spawn", "run", "pipeline run", "task drain", "boss create", "schedule add"):
        fleet.policy.remember(request.env)
    if request.command in ("list", "status", "spawn", "send", "ask", "wait"):
        for warning in admit_declared(fleet.ledger, fleet.home, fleet.policy.config, request.env):
            send({"warning": warning})
    facts = (request.cwd, request.env, request.watched, request.processes)
    return Call(request.id, request.sent_at, Caller(name), *facts, fleet, send)


def _workers_call(fleet: Supervisor, request: Request, command: Command, unit: str, send: Send) -> Call:
    if (worker := worker_of(fleet, unit)) is None:
        raise FleetError("forbidden", "this run has ended", "")
    if not may_use(worker, command):
        why = f"its scope is {worker.launch.scope}, and its role or launch profile may narrow that"
        raise FleetError("forbidden", f"{worker.id} may not use `{command.name}`: {why}", "ask your manager")
    if not any(m.is_checkpoint and m.state != "queued" for m in fleet.ledger.store.open_messages(worker.spawn_id)):
        with fleet.ledger.changing(worker, unsettles=worker.stalled):
            fleet.ledger.renew(worker)
    # It picks its ids, and so could pass one of somebody else's for a repeat of its own.
    request_id = hashlib.sha256(f"{worker.run_id}{request.id}".encode()).hexdigest()[:12]
    cwd = request.cwd if isinstance(request.cwd, str) else worker.launch.cwd
    env = saved_environment(fleet.home, worker.spawn_id)
    return Call(request_id, request.sent_at, Caller(worker.id, worker), cwd, env, False, None, fleet, send)


def _postscript(call: Call, request: Request) -> Json:
    ledger, me = call.fleet.ledger, call.caller.worker
    if call.caller.is_operator and not request.as_tool:
        return {}
    added: Json = {"unread": ledger.store.mail.count_unread(call.caller.mailbox)}
    if me and (me := ledger.current(me)).notice and me.state not in ENDED:
        with ledger.changing(me, unsettles=False):
            added["notice"], me.notice = me.notice, ""
    return added


@functools.cache
def _arguments_model(name: str) -> type[BaseModel]:
    command = COMMANDS[name]
    annotations = command.annotations()
    fields: dict[str, Any] = {
        p.name: (annotations[p.name], ... if p.default is REQUIRED else p.default) for p in command.parameters()
    }
    config = ConfigDict(alias_generator=to_camel, extra="forbid", allow_inf_nan=False)
    return create_model(name, __config__=config, **fields)
