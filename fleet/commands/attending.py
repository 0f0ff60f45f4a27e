"""top, shell and open: for a person at a terminal."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.common import WorkerId, find_own
from fleet.commands.registry import Arg, Call, command
from fleet.errors import FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.client import Client
    from fleet.store.records import Worker

_FEED_SECONDS, _MEMORY_SECONDS = 0.25, 3


@command("top", where="here", served="people")
def top(client: Client) -> None:
    """Watch every worker live, and steer them by key."""
    _check_terminal("top", "`agent_fleet list` and `agent_fleet events --follow` work in a pipe")
    from fleet.cli.top.app import Top

    client.call("unread", {})  # So that a fault is told in plain text.
    Top(client).run()


@command("shell", where="here", served="people")
def shell(
    client: Client, id: WorkerId, *, command: Annotated[str | None, Arg("Run only this.", "CMD", short="-c")] = None
) -> None:
    """Open a shell in a worker's sandbox, with its environment and workspace.

    A worker that is awake goes on beside you. For any other, the sandbox is started without its harness.
    """
    if (status := _attend(client, {"id": id, "command": command})) and command:
        raise FleetError("check_failed", f"the command exited with status {status}", "", exitCode=status)


@command("open", where="here", served="people")
def open_worker(client: Client, id: WorkerId) -> None:
    """Take over a worker's conversation, in its harness's own interface and the same sandbox.

    Its mail waits until you exit. It then goes on, and knows all that was said.
    """
    _check_terminal("open", f"to send it a message: agent_fleet ask {id} TEXT")
    _attend(client, {"id": id, "harness": True})


@command("terminal", hidden=True)
async def terminal(
    call: Call,
    id: WorkerId,
    *,
    socket: Annotated[str, Arg("Its name, in the fleet's runtime folder.")],
    harness: Annotated[bool, Arg("The harness's interface, and not a shell.")] = False,
    command: Annotated[str | None, Arg("For the shell.")] = None,
) -> Json:
    """Have the worker's shim connect to the caller's socket. The worker is held until the caller hangs up."""
    import contextlib

    from fleet.store.states import READY
    from fleet.workers import takeover
    from fleet.workspaces import restoring

    fleet, worker = call.fleet, find_own(call, id, "enter")
    if worker.ended_at:
        for warning in await restoring.restore_for(fleet, worker, call.env):
            call.note({"warning": warning})
        worker = find_own(call, id, "enter")  # It may have been resumed meanwhile.
    if harness:
        takeover.check_can_open(fleet, worker)
    is_beside = not harness and worker.state in READY and worker.at_terminal != call.id
    held = takeover.held(fleet, worker, call.id, call.env, needs_login=harness)
    async with contextlib.nullcontext(worker) if is_beside else held as worker:
        if worker.launch_before_visit and worker.launch_before_visit.grants != worker.launch.grants:
            call.note(
                {"warning": f"{worker.id} has ended, so this visit lacks its --read, --write, --env and --allow-host"}
            )
        if worker.launch_before_visit and not worker.launch_before_visit.hardened:
            call.note({"warning": f"{worker.id} had no sandbox, but this visit has one"})
        source = fleet.runtime / fleet.home.name / os.path.basename(socket)
        inside = fleet.home.run_plumbing(fleet.runtime, worker.run_id) / f"{call.id}.sock"
        try:
            if source.exists():  # If not, this is a repeat, and the two ends have met.
                if not inside.exists():
                    os.link(source, inside)
                order = {"type": "terminal", "socket": str(inside), "harness": harness, "command": command}
                await fleet.order(
                    worker,
                    order
                    | {"env": {name: call.env[name] for name in ("TERM", "COLORTERM", "NO_COLOR") if name in call.env}},
                )
            await fleet.ledger.until_ended(worker)
        finally:
            inside.unlink(missing_ok=True)
            fleet.ledger.note_change(worker.launch.checkout)
    raise FleetError("not_running", f"{worker.id} has ended")


@command("feed", hidden=True)
async def feed(call: Call) -> None:
    """For `top`: every worker, and then those that change, a few times a second at most."""
    import asyncio
    import contextlib
    import time

    from fleet.commands.watching import recent_workers
    from fleet.workers import processes

    ledger, store, measured = call.fleet.ledger, call.fleet.ledger.store, 0.0
    with ledger.listening() as (changed, has_news):
        workers, gone, is_first = recent_workers(call), list[str](), True
        while True:
            waiting = [job.id for job in store.jobs.open() if job.state == "waiting"]
            news: Json = {
                "workers": [_row(call, w) for w in workers],
                "gone": gone,
                "isAll": is_first,
                "awaiting": waiting,
            }
            if time.monotonic() > measured + _MEMORY_SECONDS:
                groups = {each.id: each.cgroup for each in ledger.awake() if each.cgroup}
                news["memory"], measured = await asyncio.to_thread(processes.memory, groups), time.monotonic()
            call.note({"entry": {"seq": time.monotonic_ns(), **news}})
            await call.drain()
            await asyncio.sleep(_FEED_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(has_news.wait(), _MEMORY_SECONDS)
            found, is_first = {name: store.worker(name) for name in changed}, False
            workers = [worker for worker in found.values() if worker and not worker.launch.is_trial]
            gone = [name for name, worker in found.items() if worker is None]
            changed.clear()
            has_news.clear()


def _row(call: Call, worker: Worker) -> Json:
    from fleet.workers import lease

    ledger, end = call.fleet.ledger, lease.expiry(worker, call.fleet.policy.config)
    job = ledger.store.jobs.get(worker.launch.job or "")
    more = {"leaseEnds": end and ledger.now() + end - ledger.tick(), "group": job and job.given.get("handle")}
    return views.worker(ledger.store, worker) | more


def _check_terminal(name: str, hint: str) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise FleetError("usage", f"`{name}` needs a terminal", hint)


def _attend(client: Client, arguments: Json) -> int:
    import select
    import socket
    import threading

    from fleet.terminal import attend

    client.call("unread", {})  # Which makes the runtime folder.
    path = client.seat.runtime / client.home.name / f"{os.urandom(6).hex()}.sock"
    failures, (ended, tell_ended) = list[FleetError](), os.pipe()

    def hold() -> None:
        try:
            client.call("terminal", {**arguments, "socket": path.name}, is_open_ended=True)
        except FleetError as error:
            failures.append(error)
        finally:
            os.close(tell_ended)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        (holder := threading.Thread(target=hold, daemon=True)).start()
        try:
            if listener.fileno() not in select.select([listener.fileno(), ended], [], [])[0]:
                raise failures[0]
            path.unlink()
            with listener.accept()[0] as connection:
                listener.close()
                return attend(connection)
        finally:
            path.unlink(missing_ok=True)
            client.hang_up(waiting=True)
            holder.join(20)
