"""Gives a private workspace the plugins and settings that only the user's own checkout has.

Workers write in both checkouts. Files are therefore copied, never mounted, and no link out of the project is followed.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fleet.drivers import command_paths
from fleet.drivers.linked_paths import is_within
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

COPY_FIX = "add it to the project's `copy`"
_MAX_FILES = 500
_UNCOPIED_FOLDERS = (".git", "node_modules")


class ProjectSettings(NamedTuple):
    """Holds one settings file of a project, as each checkout has it."""

    # What the harness will read by itself, or None if the worker's checkout lacks the file.
    workers: Json | None
    # What the user's checkout has, if that is different.
    users: Json | None


@contextlib.contextmanager
def named_by(setup: WorkerSetup, file: Path) -> Iterator[None]:
    """Take back what the block shows if a worker may have written this file of the user's, as in a dotfiles project."""
    shown, programs = len(setup.shown), len(setup.programs)
    yield
    if os.path.exists(file) and setup.is_editable(file):
        for path in setup.shown[shown:]:
            setup.expect_shown(path)
        del setup.shown[shown:], setup.programs[programs:]


def read_project_settings(setup: WorkerSetup, path: Path, parse: Callable[[str], object]) -> ProjectSettings:
    """Read a settings file in the worker's checkout, and the same file in the user's."""
    project = setup.project
    users_path = project.for_user(path)
    name = f"what is set in {users_path}"

    def read(file: Path) -> Json | None:
        text = setup.read_project_file(file)
        settings = text if text is None else parse(text) if text.strip() else {}
        if settings is None or isinstance(settings, dict):
            return settings
        raise ValueError("expected an object at the top")

    setup.expect_shown(path, f"{name} does not hold")
    try:
        workers = read(path)
    except ValueError:
        workers = {}  # The harness reports that itself.
    if not project.is_private or not os.path.exists(users_path):
        return ProjectSettings(workers, None)
    try:
        users = read(users_path)
    except ValueError as error:
        setup.lose_guard(name, f"the file cannot be read ({error}); correct it")
        return ProjectSettings(workers, None)
    if users is None and not os.path.exists(path):
        setup.lose_guard(name, f"it is a link out of the project; add --read {shlex.quote(str(users_path.resolve()))}")
    return ProjectSettings(workers, None if users == workers else users)


def locate(setup: WorkerSetup, path: Path, guard: str = "") -> Path:
    """Return where the worker finds a file or a folder of the project's settings. One that it lacks is copied.

    Give `guard`, such as "the plugin X", for something that may refuse a tool call. Its loss is then always reported.
    """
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
    files = list(itertools.islice(_files_in(target), _MAX_FILES + 1))
    if len(files) > _MAX_FILES:
        setup.warnings.append(f"{users} has too many files to be given to a private workspace whole: {COPY_FIX}")
    used = command_paths.used_by(target, setup.home) if target.is_file() else []
    _copy(setup, [*files, *used])
    return _copy_of(setup, target)


def only_in_users_checkout(setup: WorkerSetup, folder: Path, *patterns: str) -> list[Path]:
    """Return the paths that match under a folder of the user's checkout, and that the worker's checkout lacks."""
    project = setup.project
    if not project.is_private:
        return []
    found = (path for pattern in patterns for path in sorted(project.for_user(folder).glob(pattern)))
    return [path for path in found if not os.path.lexists(project.for_worker(path))]


def leave_in_checkout(setup: WorkerSetup, paths: Iterable[Path]) -> None:
    """Record that these files of the user's checkout stay behind."""
    for path in paths:
        setup.leave_behind(str(path), COPY_FIX)


def _files_in(path: Path) -> Iterator[Path]:
    yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if name not in _UNCOPIED_FOLDERS]
        yield from (Path(folder, name) for name in names if not name.startswith(".env"))


def _copy(setup: WorkerSetup, files: list[Path]) -> None:
    for file in files:
        text = setup.read_project_file(file) if is_within(file, setup.project) else None
        if text is not None and "\0" not in text:
            setup.files[str(_copy_of(setup, file).relative_to(setup.files_folder))] = text


def _copy_of(setup: WorkerSetup, path: Path) -> Path:
    project = setup.project
    return setup.files_folder / "checkout" / project.for_user(path).relative_to(project.users_root)
