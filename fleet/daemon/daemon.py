"""Starts the daemon, and runs it until it has nothing to do. It has no shutdown, so every start is a recovery."""

from __future__ import annotations

import asyncio
import fcntl
import functools
import os
import socket
import sqlite3
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from fleet import upgrade_guard
from fleet.background import in_the_background
from fleet.daemon.host_session import HostSession
from fleet.daemon.owner_socket import OwnerSocket
from fleet.daemon.state_guard import StateGuard
from fleet.daemon.wiring import DaemonParts, wire_up
from fleet.daemon.worker_socket import WorkerSocket
from fleet.errors import ErrorCode, FleetError
from fleet.model.states import AWAKE, State
from fleet.paths import FleetPaths
from fleet.store.database import database_error
from fleet.store.file_systems import USE_A_LOCAL_DISK, network_kind
from fleet.supervisor.notify import notify_forever
from fleet.supervisor.placement import place_forever
from fleet.supervisor.watchdog import watch_unreachable_hosts
from fleet.systemd import install, ownership
from fleet.teams.switching import switch_forever
from fleet.wire import MAX_LINE_BYTES
from fleet.workers.changes import HOSTS
from fleet.workspaces import moving
from fleet.workspaces.watch import watch_forever

# With nothing to watch, the daemon stays this long, so that the next command need not start it again.
_LINGER_SECONDS = 60
_FIRST_SOCKET_FD = 3


async def serve(paths: FleetPaths) -> NoReturn:
    """Recover the fleet's state, and serve the sockets that systemd has passed."""
    private = os.environ.get(ownership.PRIVATE_FOR) == paths.name
    runtime = Path(os.environ["XDG_RUNTIME_DIR"])
    listeners = _passed_sockets()
    owner = OwnerSocket(paths)
    workers = WorkerSocket()

    # A fault is served to callers as an error. Exiting would only have systemd start us again, in a loop.
    try:
        parts, guard = await _open_fleet(paths, runtime, private=private)
    except FleetError as error:
        owner.fault = error
    except sqlite3.Error as error:
        owner.fault = database_error(paths.database, error)
    except OSError as error:
        problem = f"cannot use {paths.state}: {error}"
        hint = USE_A_LOCAL_DISK if network_kind(paths.state) else "check the disk's free space"
        owner.fault = FleetError(ErrorCode.DATABASE, problem, hint)
    else:
        owner.parts = workers.parts = parts
        owner.guard = workers.guard = guard

    owner_socket = listeners[paths.owner_socket(runtime)]
    worker_socket = listeners[paths.worker_socket(runtime)]
    await asyncio.start_unix_server(owner.serve, sock=owner_socket, limit=MAX_LINE_BYTES, backlog=socket.SOMAXCONN)
    # This one keeps the default limit, which also bounds how far the daemon reads ahead of a busy shim.
    await asyncio.start_unix_server(workers.serve, sock=worker_socket, backlog=socket.SOMAXCONN)

    if owner.parts is None:
        await owner.until_quiet_for(_LINGER_SECONDS, or_after_first=True)
        _exit(0)
    fcntl.flock(os.open(paths.daemon_lock(runtime), os.O_RDONLY | os.O_CREAT), fcntl.LOCK_EX)
    core = owner.parts.core
    core.hosts.start(lambda connection: HostSession(core, workers, connection).serve())
    await _run(owner.parts, owner, runtime=runtime, private=private)


def _passed_sockets() -> dict[Path, socket.socket]:
    count = int(os.environ["LISTEN_FDS"])
    listeners = [socket.socket(fileno=_FIRST_SOCKET_FD + number) for number in range(count)]
    return {Path(listener.getsockname()): listener for listener in listeners}


async def _open_fleet(paths: FleetPaths, runtime: Path, *, private: bool) -> tuple[DaemonParts, StateGuard]:
    """Claim the state folder, build the daemon's parts, and take up the workers and jobs that are in the records."""
    if not private:  # A private manager holds the claim itself.
        ownership.claim(paths, private=False)
    parts = await wire_up(paths, runtime)
    guard = StateGuard(paths, parts.core.records.store)
    await parts.supervisor.start()
    in_the_background(install.update_daemon_unit(paths, runtime, parts.systemd))
    parts.engine.pick_up()
    parts.core.heavy_queue.pick_up()
    return parts, guard


async def _run(parts: DaemonParts, owner: OwnerSocket, *, runtime: Path, private: bool) -> NoReturn:
    """Run the daemon's lasting tasks, and exit as soon as one of them ends."""
    core = parts.core

    async def tidy_up_when_idle() -> None:
        await _until_nothing_to_watch(parts, owner)
        await core.runner.delete_old_code()
        if not private:
            ownership.release(core.paths, private=False)
        if core.paths.is_temporary:
            await install.remove_temporary_fleet(core.paths, runtime, parts.systemd, private=private)

    async def start_nomad() -> None:
        from fleet.hosts.nomad import server  # A fleet with no hosts must not pay for this import.

        await server.start(core.paths, parts.systemd)

    coroutines = (
        parts.supervisor.run(),
        # Losing systemd, as when it is re-executed, ends us too. The shims then start the next daemon.
        parts.systemd.closed(),
        tidy_up_when_idle(),
        notify_forever(core.records, core.config_cache),
        place_forever(
            core,
            start_server=start_nomad,
            on_drain=functools.partial(moving.set_draining, core),
            on_stopped=functools.partial(moving.note_stopped_by_nomad, core),
        ),
        watch_forever(core),
        switch_forever(core),
        watch_unreachable_hosts(core),
        moving.move_forever(core),
        core.accounting.follow_forever(),
        core.observer.follow_jobs(),
    )
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    ended = done.pop()
    # Raising here would make asyncio cancel every request, and wait for ever for those that clean up after themselves.
    error = RuntimeError(f"{ended} was cancelled") if ended.cancelled() else ended.exception()
    if error:
        upgrade_guard.exit_if_replaced(thoroughly=True)  # A file that an upgrade has taken away is no bug.
        traceback.print_exception(error)
    _exit(1 if error or parts.engine.running else 0)  # After a failure, systemd starts the next one itself.


async def _until_nothing_to_watch(parts: DaemonParts, owner: OwnerSocket) -> None:
    """Wait until there has been no caller for a while, no job is running, no worker is awake, and no host is added."""
    records, hosts = parts.core.records, parts.core.hosts
    while True:
        await owner.until_quiet_for(_LINGER_SECONDS)
        if hosts.all():  # Their Nomad clients and their shims reach the home only through this process.
            await records.changes.until([HOSTS], lambda: not hosts.all() or None)
        elif parts.engine.running:
            await asyncio.wait(parts.engine.running.values())
        elif awake := records.store.awake_workers():
            await records.workers.until_left(awake[0], {State.QUEUED, *AWAKE})
        else:
            return


def _exit(status: int) -> NoReturn:
    """Exit without unwinding, since a cancelled `run` would take that for its caller's death, and stop its worker."""
    sys.stderr.flush()
    os._exit(status)
