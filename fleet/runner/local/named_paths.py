"""Checks the paths that a harness's settings name against a run's sandbox."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from fleet.drivers.linked_paths import hops, is_within
from fleet.drivers.private_names import LOGIN_FILE
from fleet.drivers.worker_setup import WorkerSetup
from fleet.launch.caller_setup import harness_folder
from fleet.paths import expand
from fleet.runner.local.run_inputs import RunInputs
from fleet.runner.local.sandbox import RunSandbox
from fleet.sandbox import programs
from fleet.sandbox.survey import Bounds
from fleet.settings import harnesses as harness_catalog


def program_files(setup: WorkerSetup, path: str) -> list[Path]:
    """Return the interpreters and installations of the programs that the settings name, but not their own folders.

    A script of theirs that seems to hold a key is left out, and the spawn then warns of it.
    """
    needed = []
    for program in dict.fromkeys(setup.programs):
        own_folders = [name.parent for name in hops(program, [])]
        finder = programs.ProgramFinder(path, setup.home)
        finder.add_required(str(program))
        needed += [each for each in finder.shown.needed() if each not in own_folders]
        for script in finder.withheld:
            setup.expect_shown(Path(script), f"{program} lacks a script that seems to hold a key")
    return needed


def exposed_logins(inputs: RunInputs, shown: list[Path], workspace: Path) -> list[Path]:
    """Return the harnesses' logins and settings that these paths would reveal. The sandbox has to hide each."""
    targets = {os.path.realpath(path) for path in shown}
    files = (file.resolve() for file in _private_files(inputs) if os.path.isfile(file))
    exposed = (file for file in files if not targets.isdisjoint(map(str, (file, *file.parents))))
    return [file for file in exposed if not file.is_relative_to(workspace)]


def _private_files(inputs: RunInputs) -> Iterator[Path]:
    for harness in harness_catalog.harnesses(inputs.paths.config).values():
        folder = harness_folder(harness, inputs.caller_env, inputs.user_home)
        yield from (folder / path for path in expand(harness.settings_files, inputs.user_home))
        if harness.state_folder and os.path.isdir(folder):
            yield from (path for path in folder.glob("*") if LOGIN_FILE.fullmatch(path.name))


def unmet_expectations(setup: WorkerSetup, sandbox: RunSandbox, bounds: Bounds) -> list[str]:
    """Return a warning for each path that a guard or a server needs and the sandbox hides. Note the other ones."""
    warnings = []
    for path, consequence in setup.expected.items():
        if not os.path.exists(path) or sandbox.shows(path):
            continue
        target = path.resolve()
        is_grantable = not bounds.objection(target) and not is_within(target, setup.hidden)
        fix = f"--read {shlex.quote(str(target))}" if is_grantable else "--permission-profile trusted"
        if consequence:
            warnings.append(f"{consequence}, because the sandbox hides {path}: add {fix}")
        else:
            setup.leave_behind(str(setup.project.for_user(path)), fix)
    return warnings
