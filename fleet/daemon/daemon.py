"""The daemon's life. It is crash-only: it has no shutdown, and starting is the same as recovering."""

from __future__ import annotations

import asyncio
import fcntl
import os
import socket
import sqlite3
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from fleet.background import in_the_background
from fleet.daemon.owner_socket import OwnerSocket
from fleet.daemon.state_guard import StateGuard
from fleet.daemon.wiring import DaemonParts, wire_up
from fleet.daemon.worker_socket import WorkerSocket
from fleet.errors import ErrorCode, FleetError
from fleet.model.states import AWAKE, State
from fleet.paths import FleetPaths
from fleet.store.database import database_error
from fleet.supervisor.notify import notify_forever
from fleet.systemd import install, ownership
from fleet.wire import MAX_LINE_BYTES
from fleet.workspaces.watch import watch_forever

# How long it stays, with nothing to watch, for the next command to find it warm.
_LINGER_SECONDS = 60
_FIRST_SOCKET_FD = 3


async def serve(paths: FleetPaths) -> NoReturn:
    private = os.environ.get(ownership.PRIVATE_FOR) == paths.name
    runtime = Path(os.environ["XDG_RUNTIME_DIR"])
    passed = [socket.socket(fileno=_FIRST_SOCKET_FD + n) for n in range(int(os.environ["LISTEN_FDS"]))]
    sockets = {Path(listener.getsockname()): listener for listener in passed}
    owner, workers = OwnerSocket(paths), WorkerSocket()

    async def open_fleet() -> None:
        if not private:  # A private manager holds the claim itself.
            ownership.claim(paths, private=False)
        wired = await wire_up(paths, runtime)
        guard = StateGuard(paths, wired.core.records.store)
        await wired.supervisor.start()
        in_the_background(install.update_daemon_unit(paths, runtime, wired.systemd))
        wired.engine.pick_up()
        owner.parts = workers.parts = wired
        owner.guard = workers.guard = guard

    # A fault is served to callers as an error. Exiting would only have systemd start us again, in a loop.
    try:
        await open_fleet()
    except FleetError as error:
        owner.fault = error
    except sqlite3.Error as error:
        owner.fault = database_error(paths.database, error)
    except OSError as error:
        owner.fault = FleetError(
            ErrorCode.DATABASE, f"cannot use {paths.state}: {error}", "check the disk's free space"
        )
    owner_socket, worker_socket = sockets[paths.owner_socket(runtime)], sockets[paths.worker_socket(runtime)]
    await asyncio.start_unix_server(owner.serve, sock=owner_socket, limit=MAX_LINE_BYTES, backlog=socket.SOMAXCONN)
    # This one keeps the default limit, which also bounds how far the daemon reads ahead of a busy shim.
    await asyncio.start_unix_server(workers.serve, sock=worker_socket, backlog=socket.SOMAXCONN)

    if owner.parts is None:
        await owner.until_quiet_for(_LINGER_SECONDS, or_after_first=True)
        _exit(0)
    fcntl.flock(os.open(paths.daemon_lock(runtime), os.O_RDONLY | os.O_CREAT), fcntl.LOCK_EX)
    await _run(owner.parts, owner, runtime=runtime, private=private)


async def _run(parts: DaemonParts, owner: OwnerSocket, *, runtime: Path, private: bool) -> NoReturn:
    core = parts.core

    async def nothing_to_watch() -> None:
        while True:
            await owner.until_quiet_for(_LINGER_SECONDS)
            if parts.engine.running:
                await asyncio.wait(parts.engine.running.values())
            elif awake := core.records.store.awake_workers():
                await core.records.workers.until_left(awake[0], {State.QUEUED, *AWAKE})
            else:
                break
        await core.runner.delete_old_code()
        if not private:
            ownership.release(core.paths, private=False)
        if core.paths.is_temporary:
            await install.remove_temporary_fleet(core.paths, runtime, parts.systemd, private=private)

    chores = (notify_forever(core.records, core.config_cache), watch_forever(core))
    # Losing systemd, as when it is re-executed, ends us too. The shims then start the next daemon.
    lives = [
        asyncio.create_task(life)
        for life in (parts.supervisor.run(), parts.systemd.closed(), nothing_to_watch(), *chores)
    ]
    done, _ = await asyncio.wait(lives, return_when=asyncio.FIRST_COMPLETED)
    if error := done.pop().exception():
        traceback.print_exception(error)
    _exit(1 if error or parts.engine.running else 0)  # After a failure, systemd starts the next one itself.


def _exit(status: int) -> NoReturn:
    """Without unwinding: a cancelled `run` would take that for its caller's death, and stop its worker."""
    sys.stderr.flush()
    os._exit(status)
