"""Starts the tests' daemons by forking a server process that has already imported the daemon's code.

Imports take more than half of the CPU time that a short-lived daemon uses, and most end-to-end tests start a daemon.

systemd still starts the daemon's real unit, with its sockets and its command. A drop-in puts `sitecustomize.py` on
that command's path, which asks the server in `__main__.py` for a fork and makes the fork the unit's main process.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.isolate import CHECKOUT

FOLDER = Path(__file__).parent


@contextlib.contextmanager
def running():
    """Run a fork server for the length of the block, and yield the path of its socket."""
    unit = f"test-fork-server-{os.getpid()}"
    path = _runtime() / f"{unit}.sock"
    # Under the manager, its forks have the same limits as any other unit, and the manager becomes their parent.
    command = ["systemd-run", "--user", "--quiet", "--collect", f"--unit={unit}", "--property=Type=notify"]
    log = f"--property=StandardError=append:{path.with_suffix('.log')}"
    server = [sys.executable, "-m", __name__, str(path)]
    started = subprocess.run([*command, log, f"--working-directory={CHECKOUT}", *server])
    assert started.returncode == 0, path.with_suffix(".log").read_text()
    try:
        yield path
    finally:
        subprocess.run(["systemctl", "--user", "stop", unit], check=False)


@contextlib.contextmanager
def forking_daemons(fleet_name, server_socket):
    """Have the fork server start one fleet's daemons, for the length of the block.

    A daemon starts from scratch if it belongs to another installation, or if a test's own drop-in sets PYTHONPATH.
    """
    folder = _runtime() / f"data/systemd/user/{fleet_name}.service.d"
    folder.mkdir(parents=True)
    variables = f'"PYTHONPATH={FOLDER}" FORK_SERVER={server_socket} "FORK_SERVER_PREFIX={sys.prefix}"'
    (folder / "00-fork-server.conf").write_text(f"[Service]\nNotifyAccess=main\nEnvironment={variables}\n")
    try:
        yield
    finally:
        shutil.rmtree(folder)


def _runtime():
    return Path(f"/run/user/{os.getuid()}")
