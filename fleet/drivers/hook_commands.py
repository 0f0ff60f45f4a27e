"""Makes the shell command of a user's hook work in a worker, or says why it cannot."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from fleet.drivers import command_paths, uncommitted_files
from fleet.drivers.guard_home import NAMES_CHECKOUT
from fleet.drivers.guard_needs import NO_VARIABLES, GuardNeeds, ProjectVariables
from fleet.drivers.linked_paths import is_within
from fleet.drivers.private_names import looks_secret
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import shorten
from fleet.paths import read_small_file

_QUOTED_CHARS = 120
# Python and Node follow a script's links before they look for its imports.
_FINDS_OWN_FOLDER = re.compile(r"\b(import|readlink|realpath|require)\b")
# This matches a script that finds the project relative to its own path, and so would fail if run from a copy.
_CLIMBS_FROM_OWN_FOLDER = re.compile(r"(dirname|DIR\b|%/\*).*/\.\.|\.parent\.parent|\.parents\[|__dirname.*\.\.")
# The hook that `agent_fleet setup` gives a manager starts like this.
_SKIPS_WORKERS = '[ -n "$AGENT_FLEET_WORKER" ] || '


def describe_hook(command: str, origin: Path) -> str:
    """Return a hook's name for use in warnings, which is made of its command and its settings file."""
    return f"the hook `{shorten(command, _QUOTED_CHARS)}` in {origin}"


def carry_command(
    setup: WorkerSetup,
    command: str,
    *,
    origin: Path,
    of_repository: bool = False,
    variables: Mapping[str, str] = {},
    project_env: ProjectVariables = NO_VARIABLES,
    has_own_shell: bool = False,
) -> str:
    """Let the worker read the scripts and files that a hook's command needs, and return the command to run there.

    `origin` is the hook's settings file, and `variables` are the variables that the harness sets for hooks. A worker
    can edit a hook that is `of_repository`, so such a hook gets no path outside the project, and the spawn suggests
    `--read` instead. With `has_own_shell`, a shell runs this command alone, so the returned command may also set
    variables and filter the hook's input.
    """
    if command.startswith(_SKIPS_WORKERS):
        return command
    hook = describe_hook(command, setup.project.for_user(origin))
    known = {**project_env.workers, **project_env.only_users, **variables} if of_repository else variables
    command = _carry_paths(setup, command, hook, origin=origin, of_repository=of_repository, variables=known)
    needs = GuardNeeds(setup, hook, variables=variables, project_env=project_env)
    editable_origin = setup.project.for_user(origin) if of_repository else None
    needs.scan.add_command(command, editable_origin)
    if script := _script_on_path(setup, command):
        needs.scan.add_script(script, editable_origin)
    needs.scan.repeat_with(needs.project_values)
    if has_own_shell:
        return needs.meet_in_shell(command)
    needs.meet_in_process()
    return command


def _script_on_path(setup: WorkerSetup, command: str) -> str | None:
    """Return the user's script that a command finds on the PATH, or None. A version manager's shim does not count."""
    name = re.match(r"[\w.-]+(?=\s|$)", command)
    found = shutil.which(name[0], path=setup.caller_env.get("PATH", "")) if name else None
    if not found or setup.home not in Path(found).parents:
        return None
    folder = str(Path(found).parent.relative_to(setup.home))
    return found if folder in (".bin", ".local/bin") or not re.search(r"(^|/)\.|shims", folder) else None


def _carry_paths(
    setup: WorkerSetup, command: str, hook: str, *, origin: Path, of_repository: bool, variables: Mapping[str, str]
) -> str:
    """Show the files that a command names directly, and return the command with the worker's paths for them."""
    project = setup.project
    in_worker = {**setup.granted_env, "HOME": str(setup.home), command_paths.GIT_ROOT: str(project.root), **variables}
    # Few of the caller's variables reach the sandbox, so a path that uses such a variable is expanded here.
    known = in_worker if of_repository else {**setup.caller_env, **in_worker}
    as_worker = {each.span: each.path for each in command_paths.named_paths(command, in_worker, setup.workspace)}
    replacements = {}
    for named in command_paths.named_paths(command, known, setup.workspace):
        path = named.path
        if is_within(path, project):
            may_copy = not of_repository or _is_named_by_user(setup, path, origin)
            path = _in_workspace(setup, path, hook, may_copy=may_copy)
            if may_copy and named.span and _should_copy_users_version(setup, path):
                path = uncommitted_files.copy_with_imports(setup, project.for_user(path))
        if path == named.path and not os.path.isfile(path):
            continue
        if not of_repository and not is_within(named.path, project):
            setup.show_program(path)
            if named.span and _needs_real_path(setup, path):
                path = path.resolve()
        setup.expect_shown(path, f"{hook} cannot run")
        if not of_repository or is_within(path, project):
            warn_if_names_checkout(setup, path, hook)
        if named.span and path != as_worker.get(named.span):
            replacements[named.span] = shlex.quote(str(path))
        elif path != named.path:
            setup.lose_guard(hook, f"a private workspace has no {named.path}; run that script without `sh -c`")
    for (start, end), word in sorted(replacements.items(), reverse=True):
        command = command[:start] + word + command[end:]
    # The command may also compare a tool's arguments with a path in the user's checkout.
    if shlex.quote(str(project.root)) == str(project.root):
        command = project.text_for_worker(command, setup.home)
    elif project.text_for_worker(command, setup.home) != command:
        setup.lose_guard(hook, NAMES_CHECKOUT)
    return command


def warn_if_names_checkout(setup: WorkerSetup, file: Path, guard: str) -> None:
    """Warn if a guard's file contains the path of the user's checkout, which will not match in a private workspace."""
    # A regular expression may have the path with backslashes in it.
    text = read_small_file(file).replace("\\", "") if setup.project.is_private else ""
    if setup.project.text_for_worker(text, setup.home) != text:
        setup.lose_guard(f"part of {guard}", NAMES_CHECKOUT)


def _needs_real_path(setup: WorkerSetup, script: Path) -> bool:
    """Return whether a hook must run its script by the real path, because the hook's own path fails in a worker."""
    if setup.role.skills is not None and script.is_relative_to(setup.source / "skills"):
        return True  # The role's skills take the place of that folder.
    # A sandbox shows a link in a hidden folder as a plain file, so the script could not find the files beside it.
    is_linked = setup.has_sandbox and script.resolve() != script and not setup.is_editable(script)
    return is_linked and bool(_FINDS_OWN_FOLDER.search(read_small_file(script)))


def _is_named_by_user(setup: WorkerSetup, path: Path, origin: Path) -> bool:
    """Return whether the user's own copy of a settings file names a path.

    The worker's copy is not trusted, since a worker could name any ignored file there to get a copy of it.
    """
    text = setup.read_project_file(setup.project.for_user(origin)) or ""
    return path.name in text or json.dumps(path.name)[1:-1] in text


def _should_copy_users_version(setup: WorkerSetup, script: Path) -> bool:
    """Return whether a hook should run a copy of the user's version of a script, instead of the workspace's.

    It should if the script or a file that it loads differs between the two, and the script works from another folder.
    """
    project = setup.project
    users = project.for_user(script)
    text = setup.read_project_file(users) if users != script and command_paths.is_code(users) else None
    if text is None or _CLIMBS_FROM_OWN_FOLDER.search(text):
        return False
    files = (file for file in (users, *command_paths.used_by(users, setup.home)) if is_within(file, project))
    return any(setup.read_project_file(file) != setup.read_project_file(project.for_worker(file)) for file in files)


def _in_workspace(setup: WorkerSetup, path: Path, hook: str, *, may_copy: bool) -> Path:
    """Return where the worker finds a file of the project. A script that a private workspace lacks is copied."""
    project = setup.project
    own, users = project.for_worker(path), project.for_user(path)
    if os.path.lexists(own) or not os.path.isfile(users):
        return own if os.path.lexists(own) else path
    relative = users.relative_to(project.users_root)
    if not users.resolve().is_relative_to(project.users_root):
        return users.resolve()  # A worker may have made that link, so only a flag can show its target.
    if not may_copy or not command_paths.is_code(users) or looks_secret(users.resolve()):
        setup.lose_guard(hook, f"a private workspace has no {relative}; {uncommitted_files.COPY_FIX}")
        return path
    return uncommitted_files.copy_with_imports(setup, users)
