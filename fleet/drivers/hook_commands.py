"""Makes the shell command of a user's hook work in a worker, or says why it cannot."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from fleet.drivers import command_paths
from fleet.drivers.linked_paths import is_within
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import shorten

_QUOTED_CHARS = 120
# The hook that `agent_fleet setup` gives a manager starts like this.
_SKIPS_WORKERS = '[ -n "$AGENT_FLEET_WORKER" ] || '


def carry_command(
    setup: WorkerSetup, command: str, *, origin: Path, of_repository: bool = False, variables: Mapping[str, str] = {}
) -> str:
    """Show the scripts and files that a hook's command names, and return the command as the worker must run it.

    `origin` is the settings file, and `variables` are those that the harness sets for hooks. A worker can edit the
    repository's hooks, so nothing outside the project is shown for those. The spawn names the flag instead.
    """
    if command.startswith(_SKIPS_WORKERS):
        return command
    project = setup.project
    in_worker = {**setup.granted_env, "HOME": str(setup.home), command_paths.GIT_ROOT: str(project.root), **variables}
    # Few of the caller's variables reach the sandbox, so a path that depends on one is written out.
    known = in_worker if of_repository else {**setup.caller_env, **in_worker}
    hook = f"the hook `{shorten(command, _QUOTED_CHARS)}` in {project.for_user(origin)}"
    as_worker = {each.span: each.path for each in command_paths.named_paths(command, in_worker, setup.workspace)}
    replacements = {}
    for named in command_paths.named_paths(command, known, setup.workspace):
        path = _in_workspace(setup, named.path, hook) if is_within(named.path, project) else named.path
        if path == named.path and not os.path.isfile(path):
            continue
        if not of_repository and not is_within(named.path, project):
            setup.show_program(path)
        setup.expect_shown(path, f"{hook} cannot run")
        if named.span and path != as_worker.get(named.span):
            replacements[named.span] = shlex.quote(str(path))
        elif path != named.path:
            setup.lose_guard(hook, f"a private workspace has no {named.path}; run that script without `sh -c`")
    for (start, end), word in sorted(replacements.items(), reverse=True):
        command = command[:start] + word + command[end:]
    return command


def _in_workspace(setup: WorkerSetup, path: Path, hook: str) -> Path:
    """Return where the worker finds a file of the project. A script that a private workspace lacks is copied."""
    project = setup.project
    own, users = project.for_worker(path), project.for_user(path)
    if os.path.lexists(own) or not os.path.isfile(users):
        return own if os.path.lexists(own) else path
    relative = users.relative_to(project.users_root)
    if not users.resolve().is_relative_to(project.users_root):
        return users.resolve()  # A worker may have made that link, so only a flag can show its target.
    if not command_paths.is_code(users):
        setup.lose_guard(hook, f"a private workspace has no {relative}; add it to the project's `copy`")
        return path
    for file in (users, *command_paths.used_by(users, setup.home)):
        for each in sorted(file.glob("**/*.py")) if file.is_dir() else [file]:
            text = project.read(each) if each.is_relative_to(project.users_root) else None
            if text is not None:
                setup.files[f"checkout/{each.relative_to(project.users_root)}"] = text
    return setup.files_folder / "checkout" / relative
