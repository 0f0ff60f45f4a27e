"""The daemon's life. It is crash-only: it has no shutdown, and starting is the same as recovering."""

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

from fleet.daemon.gateway import Gateway
from fleet.daemon.owner import OwnerSocket
from fleet.daemon.state_guard import StateGuard
from fleet.errors import FleetError
from fleet.paths import Home
from fleet.store.database import Store, database_error
from fleet.store.states import AWAKE, State
from fleet.systemd import install, ownership
from fleet.systemd.manager import Manager
from fleet.wire import MAX_LINE_BYTES
from fleet.workers import code
from fleet.workers.keepsakes import known_secrets
from fleet.workers.ledger import Ledger
from fleet.workers.notifier import notify_for_ever
from fleet.workers.supervisor import Supervisor
from fleet.workspaces.keeping import watch_for_ever

# How long it stays, with nothing to watch, for the next command to find it warm.
_LINGER_SECONDS = 60
_FIRST_SOCKET_FD = 3


async def serve(home: Home) -> NoReturn:
    private = os.environ.get(ownership.PRIVATE_FOR) == home.name
    runtime = Path(os.environ["XDG_RUNTIME_DIR"])
    passed = [socket.socket(fileno=_FIRST_SOCKET_FD + n) for n in range(int(os.environ["LISTEN_FDS"]))]
    sockets = {Path(listener.getsockname()): listener for listener in passed}
    owner, gateway = OwnerSocket(home), Gateway()

    async def open_fleet() -> None:
        if not private:  # A private manager holds the claim itself.
            ownership.claim(home, private=False)
        ledger = Ledger(Store(home.database), functools.partial(known_secrets, home))
        guard = StateGuard(home, ledger.store)
        supervisor = Supervisor(home, runtime, ledger, await Manager.connect(runtime))
        await supervisor.start()
        owner.fleet = gateway.fleet = supervisor
        owner.guard = gateway.guard = guard

    # A fault is served to callers as an error. Exiting would only have systemd start us again, in a loop.
    try:
        await open_fleet()
    except FleetError as error:
        owner.fault = error
    except sqlite3.Error as error:
        owner.fault = database_error(home.database, error)
    except OSError as error:
        owner.fault = FleetError("database", f"cannot use {home.state}: {error}", "check the disk's free space")
    owner_socket, worker_socket = sockets[home.owner_socket(runtime)], sockets[home.worker_socket(runtime)]
    await asyncio.start_unix_server(owner.serve, sock=owner_socket, limit=MAX_LINE_BYTES, backlog=socket.SOMAXCONN)
    # This one keeps the default limit, which also bounds how far the daemon reads ahead of a busy shim.
    await asyncio.start_unix_server(gateway.serve, sock=worker_socket, backlog=socket.SOMAXCONN)

    if owner.fleet is None:
        await owner.until_quiet_for(_LINGER_SECONDS, or_after_first=True)
        _exit(0)
    fcntl.flock(os.open(home.daemon_lock(runtime), os.O_RDONLY | os.O_CREAT), fcntl.LOCK_EX)
    await _run(owner.fleet, owner, private)


async def _run(fleet: Supervisor, owner: OwnerSocket, private: bool) -> NoReturn:
    async def nothing_to_watch() -> None:
        while True:
            await owner.until_quiet_for(_LINGER_SECONDS)
            if fleet.jobs.running:
                await asyncio.wait(fleet.jobs.running.values())
            elif awake := fleet.ledger.store.awake_workers():
                await fleet.ledger.until_left(awake[0], {State.QUEUED, *AWAKE})
            else:
                break
        code.delete_old(fleet.home, fleet.runtime)
        if not private:
            ownership.release(fleet.home, private=False)
        if fleet.home.is_temporary:
            await install.vanish(fleet.home, fleet.runtime, fleet.systemd, private=private)

    chores = (notify_for_ever(fleet.ledger, fleet.policy), watch_for_ever(fleet))
    # Losing systemd, as when it is re-executed, ends us too. The shims then start the next daemon.
    lives = [asyncio.create_task(life) for life in (fleet.run(), fleet.systemd.closed(), nothing_to_watch(), *chores)]
    done, _ = await asyncio.wait(lives, return_when=asyncio.FIRST_COMPLETED)
    if error := done.pop().exception():
        traceback.print_exception(error)
    _exit(1 if error or fleet.jobs.running else 0)  # After a failure, systemd starts the next one itself.


def _exit(status: int) -> NoReturn:
    """Without unwinding: a cancelled `run` would take that for its caller's death, and stop its worker."""
    sys.stderr.flush()
    os._exit(status)
