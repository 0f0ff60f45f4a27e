"""Redirects the files that the user's hooks and plugins write to private copies, and warns of what they lack."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from fleet.drivers.guard_data import looks_like_log
from fleet.drivers.worker_setup import WorkerSetup
from fleet.launch.caller_setup import bounds
from fleet.runner.local.run_inputs import RunInputs


def with_private_paths(links: Mapping[str, Path], users_folder: Path, private: Mapping[Path, Path]) -> dict[str, Path]:
    """Return the links to make in a worker's folder, with a link added for each path that gets a private copy.

    The worker's folder replaces `users_folder`, and `private` maps the user's paths to their copies. If an existing
    link leads to a read-only folder above such a path, it is replaced by a link for each entry of that folder.
    """
    links = dict(links)
    for path in (path for path in private if users_folder in path.parents):
        name = path.relative_to(users_folder)
        for folder in reversed(name.parents[:-1]):
            target = links.get(str(folder))
            if target == Path(os.path.realpath(users_folder / folder)) and os.path.isdir(target):
                del links[str(folder)]
                entries = (entry for entry in target.glob("*") if entry.is_dir() or not looks_like_log(entry))
                links = {str(folder / entry.name): entry for entry in entries} | links
        # Any other link is to a file of the worker's own, such as its settings.
        if os.path.realpath(links.get(str(name), path)) == os.path.realpath(path):
            links[str(name)] = private[path]
    return links


def warnings(inputs: RunInputs, setup: WorkerSetup, env: Mapping[str, str]) -> list[str]:
    """Return a warning for each variable that a hook or plugin lacks, and for each path that it cannot write."""
    lacking = (name for name in setup.guard_variables if name not in env)
    found = [setup.guard_variables[name] for name in lacking]
    writable = [*setup.granted_folders]
    if inputs.permission.workspace == "read-write":
        writable.append(setup.project.root)
    for path, guard in setup.guard_writes.items() if setup.has_sandbox else []:
        if not any(map(path.is_relative_to, writable)):
            found.append(f"{guard} may not hold, because it cannot write {path}: {_fix_for_write(inputs, setup, path)}")
    return found


def _fix_for_write(inputs: RunInputs, setup: WorkerSetup, path: Path) -> str:
    existing = next(each for each in (path, *path.parents) if os.path.exists(each)).resolve()
    is_in_project = path.is_relative_to(setup.project.root)
    objection = bounds(inputs.permission, inputs.caller_env, inputs.paths).objection(existing)
    if objection or (is_in_project and (setup.project.is_private or existing == setup.project.root)):
        return f'have it write "$HOME"/{shlex.quote(path.name)} instead, which a worker has a private copy of'
    return f"add --write {shlex.quote(str(existing))}"
