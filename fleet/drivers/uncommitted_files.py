"""Finds and copies the harness's files that the user's checkout has and a private workspace lacks.

Workers write in both checkouts. Files are therefore copied, never mounted, and no link out of the project is followed.
"""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleet.drivers import command_paths
from fleet.drivers.guard_needs import carry_script_needs
from fleet.drivers.linked_paths import is_within
from fleet.drivers.private_names import looks_secret
from fleet.drivers.worker_setup import WorkerSetup

COPY_FIX = "add it to the project's `copy`"
_MAX_FILES = 500
_UNCOPIED_FOLDERS = (".git", "node_modules")


def missing_in(setup: WorkerSetup, folder: Path, *patterns: str) -> list[Path]:
    """Return the files that match these patterns in the user's checkout, and that a private workspace lacks.

    The patterns are relative to `folder`, which is given as a path in the workspace.
    """
    project = setup.project
    if not project.is_private:
        return []
    found = (path for pattern in patterns for path in sorted(project.for_user(folder).glob(pattern)))
    return [path for path in found if not os.path.lexists(project.for_worker(path))]


def missing_paths(setup: WorkerSetup, *patterns: str) -> list[Path]:
    """Return the matching files that only the user's checkout has, in the worker's folder and its parents."""
    folders = setup.project.folders_down_to(setup.workspace)
    return [path for folder in folders for path in missing_in(setup, folder, *patterns)]


def missing_texts(setup: WorkerSetup, *patterns: str, are_guards: bool = False) -> dict[Path, str]:
    """Return the text of each matching file that only the user's checkout has.

    A file that may hold secrets, or is a link out of the project, is not read. It is recorded for a warning instead.
    """
    texts = {}
    for file in filter(os.path.isfile, missing_paths(setup, *patterns)):
        text = setup.read_project_file(file)
        flag = f"--read {shlex.quote(str(file.resolve()))}"
        if text is not None:
            texts[file] = text
        elif is_within(file.resolve(), setup.project):
            _report_uncopied(setup, file, str(file) if are_guards else "")
        elif are_guards:
            setup.lose_guard(str(file), f"it is a link out of the project; add {flag}")
        else:
            setup.leave_behind(str(file), flag)
    return texts


def leave_behind(setup: WorkerSetup, paths: Iterable[Path]) -> None:
    """Record, for the spawn's warning, that the worker does not get these files of the user's checkout."""
    for path in paths:
        setup.leave_behind(str(path), COPY_FIX)


def leave_missing_behind(setup: WorkerSetup, *patterns: str) -> None:
    """Record, for the spawn's warning, the matching files that a worker lacks.

    Such a file is either only in the user's checkout, or is a link to a path that the sandbox hides.
    """
    for folder in setup.project.folders_down_to(setup.workspace):
        for path in (path for pattern in patterns for path in sorted(folder.glob(pattern))):
            setup.expect_shown(path)
    names = [str(path.relative_to(setup.project.users_root)) for path in missing_paths(setup, *patterns)]
    if names:
        setup.leave_behind(f"the uncommitted {', '.join(names)}", "the project's `copy`")


def locate(setup: WorkerSetup, path: Path, guard: str = "") -> Path:
    """Return the path at which the worker finds a file or folder of the project, copying it if the workspace lacks it.

    If the file can refuse tool calls, pass its name for warnings as `guard`, such as "the plugin X". Every spawn then
    warns if the worker cannot have the file.
    """
    found = _find_or_copy(setup, path, guard)
    if guard:
        carry_script_needs(setup, found, guard, origin=setup.project.for_user(path))
    return found


def _find_or_copy(setup: WorkerSetup, path: Path, guard: str) -> Path:
    project = setup.project
    consequence = f"{guard} cannot load" if guard else ""
    own, users = project.for_worker(path), project.for_user(path)
    if os.path.lexists(own) or not os.path.exists(users):
        setup.expect_shown(own, consequence)
        if guard and setup.read_project_file(users) not in (None, setup.read_project_file(own)):
            setup.lose_guard(f"your version of {users}", "the private workspace has another; commit your changes")
        return own
    target = users.resolve()
    if not is_within(target, project):
        setup.expect_shown(target, consequence)
        return target
    if looks_secret(target) or target in project:
        _report_uncopied(setup, users, guard)
        return own
    return copy_with_imports(setup, target)


def copy_with_imports(setup: WorkerSetup, path: Path) -> Path:
    """Copy a folder, or a script and its imports, from the user's checkout for the worker. Return the copy's path."""
    project = setup.project
    wanted = [path, *command_paths.used_by(path, setup.home)] if path.is_file() else [path]
    found = (file for each in wanted if is_within(each, project) for file in _files_in(each))
    files = list(itertools.islice(found, _MAX_FILES + 1))
    if len(files) > _MAX_FILES:
        setup.warnings.append(f"{path} has too many files to be given to a private workspace whole: {COPY_FIX}")
    for file in files:
        text = setup.read_project_file(file)
        if text is not None and "\0" not in text:
            setup.files[_name_of_copy(setup, file)] = project.text_for_worker(text, setup.home)
    return setup.files_folder / _name_of_copy(setup, path)


def _report_uncopied(setup: WorkerSetup, path: Path, guard: str) -> None:
    if guard:
        setup.lose_guard(guard, f"{path} may hold secrets, so it is not copied to a private workspace; {COPY_FIX}")
    else:
        leave_behind(setup, [path])


def _files_in(path: Path) -> Iterator[Path]:
    yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if name not in _UNCOPIED_FOLDERS]
        yield from (Path(folder, name) for name in names)


def _name_of_copy(setup: WorkerSetup, path: Path) -> str:
    project = setup.project
    return f"checkout/{project.for_user(path).relative_to(project.users_root)}"
