"""top, shell and open: for a person at a terminal."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import find_own
from fleet.errors import ErrorCode, FleetError
from fleet.terminal import check_terminal
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.client import Client
    from fleet.model.worker import Worker

_FEED_SECONDS, _MEMORY_SECONDS = 0.25, 3


@command("shell", where="here", served="people")
def shell(
    client: Client, id: WorkerId, *, command: Annotated[str | None, Arg("Run only this.", "CMD", short="-c")] = None
) -> None:
    """Open a shell in a worker's sandbox, with its environment and workspace.

    A worker that is awake goes on beside you. For any other, the sandbox is started without its harness.
    """
    if (status := _attend(client, {"id": id, "command": command})) and command:
        raise FleetError(ErrorCode.CHECK_FAILED, f"the command exited with status {status}", "", exitCode=status)


@command("open", where="here", served="people")
def open_worker(client: Client, id: WorkerId) -> None:
    """Take over a worker's conversation, in its harness's own interface and the same sandbox.

    Its mail waits until you exit. It then goes on, and knows all that was said.
    """
    check_terminal("open", f"to send it a message: agent_fleet ask {id} TEXT")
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

    from fleet.model.states import READY
    from fleet.workers import attach
    from fleet.workspaces import restore

    core, worker = call.core, find_own(call, id, "enter")
    if worker.ended_at:
        for warning in await restore.restore_for(core, worker, call.env):
            call.send_progress({"warning": warning})
        worker = find_own(call, id, "enter")  # It may have been resumed meanwhile.
    if harness:
        attach.check_can_open(core, worker)
    is_beside = not harness and worker.state in READY and worker.at_terminal != call.id
    held = attach.held(core, worker, call.id, call.env, needs_login=harness)
    async with contextlib.nullcontext(worker) if is_beside else held as worker:
        if worker.launch_before_visit and worker.launch_before_visit.grants != worker.launch.grants:
            call.send_progress(
                {"warning": f"{worker.id} has ended, so this visit lacks its --read, --write, --env and --allow-host"}
            )
        if worker.launch_before_visit and not worker.launch_before_visit.hardened:
            call.send_progress({"warning": f"{worker.id} had no sandbox, but this visit has one"})
        try:
            inside = await core.runner.link_terminal_socket(worker.run_id, socket, call.id)
            if inside:  # If not, this is a repeat, and the two ends have met.
                order = {"type": "terminal", "socket": inside, "harness": harness, "command": command}
                await core.shims.send_to_shim(
                    worker,
                    order
                    | {"env": {name: call.env[name] for name in ("TERM", "COLORTERM", "NO_COLOR") if name in call.env}},
                )
            await core.records.workers.until_ended(worker)
        finally:
            await core.runner.unlink_terminal_socket(worker.run_id, call.id)
            core.records.workspaces.mark_changed(worker.launch.checkout)
    raise FleetError(ErrorCode.NOT_RUNNING, f"{worker.id} has ended")


@command("feed", hidden=True)
async def feed(call: Call) -> None:
    """For `top`: every worker, and then those that change, a few times a second at most."""
    import asyncio
    import contextlib
    import time

    from fleet.commands.status import recent_workers
    from fleet.runner import processes

    records, store, measured = call.core.records, call.core.records.store, 0.0
    with records.changes.listening() as (changed, has_news):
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
                groups = {each.id: each.cgroup for each in records.workers.awake() if each.cgroup}
                news["memory"], measured = await asyncio.to_thread(processes.memory, groups), time.monotonic()
            call.send_progress({"entry": {"seq": time.monotonic_ns(), **news}})
            await call.drain()
            await asyncio.sleep(_FEED_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(has_news.wait(), _MEMORY_SECONDS)
            found, is_first = {name: store.worker(name) for name in changed}, False
            workers = [worker for worker in found.values() if worker and not worker.launch.is_utility]
            gone = [name for name, worker in found.items() if worker is None]
            changed.clear()
            has_news.clear()


def _row(call: Call, worker: Worker) -> Json:
    from fleet.reconcile import lease

    records, end = call.core.records, lease.expiry(worker, call.core.config_cache.config)
    job = records.store.jobs.get(worker.launch.job or "")
    more = {"leaseEnds": end and time.time() + end - time.monotonic(), "group": job and job.params.get("handle")}
    return views.worker(records.store, worker) | more


def _attend(client: Client, arguments: Json) -> int:
    import select
    import socket
    import threading

    from fleet.terminal import attend

    client.call("unread", {})  # Which makes the runtime folder.
    path = client.user_manager.runtime / client.paths.name / f"{os.urandom(6).hex()}.sock"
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
