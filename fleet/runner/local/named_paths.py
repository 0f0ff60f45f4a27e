"""Works out which of the paths in a harness's settings a sandbox must show or hide, and warns of those it hides."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from fleet.drivers.linked_paths import is_within, link_chain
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
    """Return the interpreters and installations that the programs in a harness's settings need.

    The programs' own folders are not included. A helper script that seems to hold a key is left out, with a warning.
    """
    needed = []
    for program in dict.fromkeys(setup.programs):
        own_folders = [name.parent for name in link_chain(program, [])]
        finder = programs.ProgramFinder(path, setup.home)
        finder.add_required(str(program))
        needed += [each for each in finder.shown.needed() if each not in own_folders]
        for script in finder.withheld:
            setup.expect_shown(Path(script), f"{program} lacks a script that seems to hold a key")
    return needed


def exposed_logins(inputs: RunInputs, shown: list[Path], workspace: Path) -> list[Path]:
    """Return the harnesses' login and settings files that lie within the `shown` paths, and so must be covered."""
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
    """Return a warning for each hidden path that a hook, a plugin or an MCP server needs.

    Any other hidden path that the settings name is added to the list of things that the worker does not get.
    """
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
