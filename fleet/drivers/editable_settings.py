"""Keeps the user's own settings from widening a sandbox when the worker can edit them, as in a dotfiles project.

Such a file counts as a project's. It shows no path, passes no variable, and has no command run outside the sandbox.
"""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleet.drivers.linked_paths import is_within, link_chain
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import ErrorCode, FleetError

_SETTINGS_SUFFIXES = (".env", ".json", ".jsonc", ".toml", ".yaml", ".yml")


def is_restricted(setup: WorkerSetup, file: Path) -> bool:
    """Return whether one of the user's settings files must be treated as a project's."""
    return setup.has_sandbox and os.path.exists(file) and setup.is_editable(file)


def refuse_links_out(setup: WorkerSetup, other_files: Iterable[Path]) -> None:
    """Raise an error if a settings file is a link that a worker could have pointed at a private file.

    The worker would get a copy of the link's target. This checks the settings files at the top of the user's folder for
    the harness, and `other_files`.
    """
    if not setup.has_sandbox:
        return
    in_folder = (path for path in setup.source.glob("*") if path.name.endswith(_SETTINGS_SUFFIXES))
    for file in filter(os.path.isfile, (*in_folder, *other_files)):
        if not link_chain(file, setup.untrusted_folders) and not is_within(file.resolve(), setup.granted_reads):
            problem = f"cannot use {file}: a link that workers can change leads from there to {file.resolve()}"
            hint = f"check that link; if it is yours, add --read {shlex.quote(str(file.resolve()))}"
            raise FleetError(ErrorCode.HARNESS_CONFIG, problem, hint)


@contextlib.contextmanager
def paths_named_by(setup: WorkerSetup, file: Path) -> Iterator[None]:
    """Wrap the code that shows the paths which a settings file names.

    If a worker can edit that file, the paths are not shown after all, and the spawn suggests `--read` for each.
    """
    shown, programs = len(setup.shown), len(setup.programs)
    yield
    if is_restricted(setup, file):
        for path in setup.shown[shown:]:
            setup.expect_shown(path)
        del setup.shown[shown:], setup.programs[programs:]


def pass_variables(setup: WorkerSetup, names: Iterable[str], origin: Path) -> None:
    """Give the worker the caller's variables that a settings file names.

    If a worker can edit that file, the variables are withheld, and the spawn suggests `--env` for each.
    """
    if not is_restricted(setup, origin):
        setup.pass_env(names)
        return
    for name in names:
        if name in setup.caller_env and name not in setup.granted_env:
            setup.withheld_variables[name] = origin


def may_run_outside(setup: WorkerSetup, origin: Path) -> bool:
    """Return whether a key command in this settings file may run outside the sandbox. If it may not, warn of that."""
    if is_restricted(setup, origin):
        warn_of_key_command_inside(setup, origin)
        return False
    return True


def warn_of_key_command_inside(setup: WorkerSetup, editable: Path) -> None:
    """Warn that a key command runs inside the sandbox, because a worker can change a file that the command needs."""
    setup.warn_once(
        f"the key command runs inside the sandbox, because workers here can edit {editable}: "
        "add --read or --env for what it needs"
    )
