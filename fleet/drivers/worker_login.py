"""Gives a worker the user's subscription login, or the output of the user's key command."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path

from fleet.drivers.subscription import login_of, read_login
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import ErrorCode, FleetError

_KEY_COMMAND_SECONDS = 30


def use_subscription(setup: WorkerSetup, file: Path) -> None:
    """Give the worker the subscription in this login file, in a form that it cannot refresh."""
    if setup.command.resolve().is_relative_to(setup.workspace) or setup.command.is_relative_to(setup.workspace):
        message = f"cannot renew your login with {setup.command}: the worker could change that program"
        raise FleetError(ErrorCode.AUTH, message, "install the harness outside the workspace, or use an API key")
    login = login_of(setup.driver)
    setup.login_file = file
    setup.login_folder = setup.make_login_folder(file)
    stored, _ = read_login(login, file)
    login.install_token(file, stored, setup.login_folder)


def displaces_subscription(setup: WorkerSetup, key: str) -> None:
    """Warn that this key takes precedence over the user's subscription."""
    setup.warnings.append(f"{key} is set, so this worker is billed by key and not to your subscription")


def fetch_key(setup: WorkerSetup, command: Sequence[str], setting: str, cwd: Path | None = None) -> Path:
    """Run the user's key command outside the sandbox, and return the worker's file that holds its output."""
    try:
        done = subprocess.run(
            command,
            env=setup.caller_env,
            cwd=cwd or setup.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_KEY_COMMAND_SECONDS,
            text=True,
            errors="replace",
        )
        problem = f"exit status {done.returncode}: {done.stderr.strip()[-500:]}"
    except subprocess.TimeoutExpired:
        problem = f"no answer in {_KEY_COMMAND_SECONDS} s"
    except OSError as error:
        problem = str(error)
    else:
        if done.returncode == 0 and done.stdout.strip():
            setup.secrets.add(done.stdout.strip())
            return setup.write(f"fetched-key-{len(setup.files)}", done.stdout)
    raise FleetError(
        ErrorCode.AUTH, f"cannot get a key from {setting}: {problem}", "run that command yourself to see why"
    )
