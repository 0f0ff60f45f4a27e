"""Gives a worker the user's subscription login, or the output of the user's key command."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from fleet.drivers import outside_commands
from fleet.drivers.command_files import files_used_by
from fleet.drivers.editable_settings import warn_of_key_command_inside
from fleet.drivers.key_hiding import hide_key
from fleet.drivers.key_store import Provider
from fleet.drivers.subscription import login_of, read_login
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import ErrorCode, FleetError
from fleet.gateway_types import KeyCommand, LoginFile

_KEY_COMMAND_SECONDS = 30


def use_subscription(
    setup: WorkerSetup, file: Path, providers: Mapping[str, Provider], *, model: str | None = None
) -> dict[str, str]:
    """Give the worker the subscriptions in a login file, in a form that it cannot refresh.

    `providers` has the provider of each account in the file, and `model` is the one with which a keeper may be run.
    Return the placeholder for each account that the gateway serves, which the driver must give the worker. The other
    accounts that the worker needs are in `setup.shared_accounts`, and their real tokens go to its login folder.
    """
    login = login_of(setup.driver)
    _, tokens = read_login(login, file)
    placeholders = {}
    for account in filter(providers.__contains__, tokens):
        provider, token = providers[account], tokens[account].access
        name = f"your {provider.name} login"
        source = LoginFile(
            kind="login",
            driver=setup.driver,
            file=str(file),
            account=account,
            command=str(setup.command),
            model=model or setup.model,
            env={name: value for name, value in _outside_env(setup).items() if name in setup.keeper_env},
        )
        given = hide_key(setup, provider, token, name, file=file, source=source)
        if given == token:
            setup.shared_accounts.append(account)
        elif provider.is_served:
            placeholders[account] = given
        else:
            setup.leave_behind(f"{name}, which its model does not need", f"--model {shlex.quote(account)}/MODEL")
    if placeholders or setup.shared_accounts:
        _refuse_editable_program(setup)
        setup.login_file = file
        setup.login_folder = setup.make_login_folder(file)
    return placeholders


def install_shared_tokens(setup: WorkerSetup) -> None:
    """Put the real tokens of `setup.shared_accounts` in the worker's login folder."""
    if setup.login_file and setup.shared_accounts:
        login = login_of(setup.driver)
        stored, _ = read_login(login, setup.login_file)
        login.install_token(setup.login_file, stored, setup.login_folder, setup.shared_accounts)


def _refuse_editable_program(setup: WorkerSetup) -> None:
    """Refuse a harness that is installed in the workspace, because the keeper runs it outside the sandbox."""
    if setup.command.resolve().is_relative_to(setup.workspace) or setup.command.is_relative_to(setup.workspace):
        message = f"cannot renew your login with {setup.command}: the worker could change that program"
        raise FleetError(ErrorCode.AUTH, message, "install the harness outside the workspace, or use an API key")


def displaces_subscription(setup: WorkerSetup, key: str) -> None:
    """Warn that this key takes precedence over the user's subscription."""
    setup.warnings.append(f"{key} is set, so this worker is billed by key and not to your subscription")


def fetch_key(
    setup: WorkerSetup,
    provider: Provider,
    command: Sequence[str],
    setting: str,
    *,
    cwd: Path | None = None,
    header: str = "",
    lifetime_seconds: float | None = None,
) -> Path | None:
    """Run the user's key command for a provider, and return the worker's file that holds the key or its placeholder.

    The gateway runs the command again when the key is rejected, or has been in use for `lifetime_seconds`. Return None
    if the command uses a file that workers can change. The harness must then run the command inside the sandbox.
    """
    folder = cwd or setup.home
    used = files_used_by(shlex.join(command), _outside_env(setup), folder)
    used += _programs_only_in_project(setup, command)
    in_reach = (path for path in (folder, *used) if setup.has_sandbox and outside_commands.is_in_reach(setup, path))
    if editable := next(in_reach, None):
        warn_of_key_command_inside(setup, editable)
        return None
    setup.keys.files += filter(os.path.isfile, used)
    output = run_key_command(setup, command, setting, folder)
    source = KeyCommand(kind="command", command=list(command), cwd=str(folder), env=_outside_env(setup), value=output)
    if lifetime_seconds:
        source["lifetimeSeconds"] = lifetime_seconds
    given = hide_key(setup, provider, output, f"the key from {setting}", header=header, source=source)
    return setup.write(f"fetched-key-{len(setup.files)}", given)


def _programs_only_in_project(setup: WorkerSetup, command: Sequence[str]) -> list[Path]:
    """Return the programs that a command names and that are only in those folders of the PATH which workers write."""
    safe_path, whole_path = _outside_env(setup)["PATH"], setup.caller_env.get("PATH", os.defpath)
    missing = [word for word in " ".join(command).split() if "/" not in word and not shutil.which(word, path=safe_path)]
    programs = (shutil.which(word, path=whole_path) for word in missing)
    return [Path(program) for program in programs if program]


def _outside_env(setup: WorkerSetup) -> dict[str, str]:
    """Return the caller's variables for a command that runs outside the sandbox.

    Their search paths lack the folders that workers write. Otherwise a worker could plant a program in the project's
    `.venv/bin`, say, and have a rejected key run it.
    """
    return outside_commands.environment(setup) if setup.has_sandbox else {"PATH": os.defpath, **setup.caller_env}


def run_key_command(setup: WorkerSetup, command: Sequence[str], setting: str, cwd: Path) -> str:
    """Run a command from the user's own settings outside the sandbox, and return the secret that it prints."""
    try:
        done = subprocess.run(
            command,
            env=_outside_env(setup),
            cwd=cwd,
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
            return done.stdout.strip()
    raise FleetError(
        ErrorCode.AUTH,
        f"cannot get a key from {setting}: {problem}",
        f"it runs in {cwd}, and not in the project: run it there yourself to see why",
    )
