"""Starts the private manager that a fleet gets on a machine that was not booted with systemd.

It keeps the host's network and the user's home, and outlives the command that started it. Its runtime
folder is visible on both sides, so later commands reach its sockets from outside.
"""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.paths import FleetPaths, delete_tree, user_home
from fleet.systemd import ownership
from fleet.systemd.diagnosis import INSTALL_SYSTEMD


def start(paths: FleetPaths, runtime: Path) -> None:
    """Start the manager, and return once it is ready."""
    lock = ownership.claim(paths, private=True)
    try:
        delete_tree(runtime)
        runtime.mkdir(mode=0o700)
        holder = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, paths.name, paths.state, runtime, user_home(os.environ)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"HOME": str(user_home(os.environ))},
            pass_fds=[lock],
            start_new_session=True,
        )
    finally:
        os.close(lock)
    assert holder.stdout
    with holder.stdout:
        answer = json.loads(holder.stdout.readline() or "null")
    if answer == {}:
        return
    holder.wait()
    raise FleetError.from_json(answer) if answer else FleetError(ErrorCode.NO_SYSTEMD, "the private systemd died")


def wait_until_gone(paths: FleetPaths) -> None:
    """Block until the private manager has ended and tidied up."""
    lock = ownership.open_lock(paths)
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.close(lock)


def _hold_manager(paths: FleetPaths, runtime: Path, home_folder: Path) -> None:
    """Hold the state's lock while the manager lives, and tidy up after it."""
    # Only this process needs ctypes, and the CLI would start more slowly with it.
    from fleet.systemd import namespaces

    def report(error: FleetError) -> None:
        print(json.dumps(error.to_json()), flush=True)

    def init() -> int:
        manager = namespaces.boot_manager(home_folder, runtime, {ownership.PRIVATE_FOR: paths.name})
        if not (runtime / "bus").exists():
            raise FleetError(ErrorCode.NO_SYSTEMD, "the private systemd has no D-Bus user session", INSTALL_SYSTEMD)
        print("{}", flush=True)
        return namespaces.reap_until(manager.pid)

    try:
        namespaces.contain(f"{paths.name}-{os.urandom(3).hex()}", init, report)
    except FleetError as error:
        report(error)
    finally:
        delete_tree(runtime)
        ownership.release(paths, private=True)


if __name__ == "__main__":
    name, state, runtime, home_folder = sys.argv[1:]
    _hold_manager(FleetPaths(name, Path(state), Path(state)), Path(runtime), Path(home_folder))
