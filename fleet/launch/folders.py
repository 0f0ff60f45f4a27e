"""Decides which folder a new, resumed or retried worker works in."""

from __future__ import annotations

import os
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.launch.checkouts import checkout_at, repository_of
from fleet.launch.resuming import START_OVER
from fleet.model.worker import Worker
from fleet.paths import FleetPaths, expand
from fleet.settings.load import Settings


def resolve_folder(named: str | None, caller_cwd: str | None, home: Path) -> Path:
    """Return the real path of the folder that `--cwd` names, or of the caller's own. Refuse one that is unusable."""
    folder = expand([named or "."], home)[0]
    if not folder.is_absolute() and caller_cwd is None:
        hint = "change to another folder, or name one with --cwd"
        raise FleetError(ErrorCode.NO_FOLDER, "the current folder no longer exists", hint)
    folder = Path(os.path.realpath(Path(caller_cwd or "/", folder)))
    if not os.path.isdir(folder):
        why = "it is not a folder" if os.path.exists(folder) else "there is no such folder"
        raise FleetError(ErrorCode.NO_FOLDER, f"cannot work in {folder}: {why}", "name an existing folder with --cwd")
    if str(folder) != str(folder).encode(errors="replace").decode():
        raise FleetError(ErrorCode.BAD_WORKSPACE, f"cannot work in {str(folder)!r}: its name is not UTF-8", "rename it")
    return folder


def resumed_folder(
    worker: Worker, here: Path, *, is_named: bool, home: Path, paths: FleetPaths, settings: Settings
) -> Path:
    """Return the folder in which a worker resumes, or raise an error if it cannot resume from `here`.

    The worker keeps its earlier folder, unless `is_named` says that `--cwd` asked for `here`.
    """
    earlier = worker.launch
    if earlier.checkout and not checkout_at(Path(earlier.cwd), paths):
        raise FleetError(ErrorCode.NO_FOLDER, f"cannot resume {worker.id}: its workspace has been deleted", START_OVER)
    if earlier.checkout and not here.is_relative_to(earlier.checkout.root):
        other = checkout_at(here, paths) if is_named else None
        if other:
            problem = f"cannot resume {worker.id} in the workspace of {other.owner}: it works in {earlier.cwd}"
            raise FleetError(ErrorCode.UNSUPPORTED, problem, START_OVER)
        is_named = False  # The folder only names the repository, as it did at the first spawn.
    if repository_of(here, home, paths) != earlier.repository and not here.is_relative_to(earlier.repository):
        problem = f"cannot resume {worker.id} from {here}: its conversation belongs to {earlier.cwd}"
        raise FleetError(ErrorCode.OTHER_REPOSITORY, problem, f"run this command in that folder, or {START_OVER}")
    if not is_named:
        return _earlier_folder(worker, home)
    if str(here) != earlier.cwd and not settings.harness(earlier.harness).resumes_elsewhere:
        problem = f"cannot resume {worker.id} in {here}: {earlier.title} keeps a conversation in {earlier.cwd}"
        raise FleetError(ErrorCode.UNSUPPORTED, problem, f"leave --cwd out, or {START_OVER}")
    return here


def retried_folder(
    worker: Worker, here: Path, *, is_named: bool, home: Path, paths: FleetPaths, settings: Settings
) -> Path:
    """Return the folder for a worker that never started.

    `--cwd` may move it anywhere, except that it leaves a private workspace only for another one.
    """
    if is_named and (not worker.launch.checkout or checkout_at(here, paths)):
        return here
    return resumed_folder(worker, here, is_named=False, home=home, paths=paths, settings=settings)


def _earlier_folder(worker: Worker, home: Path) -> Path:
    """Return a worker's earlier folder, unless a link has replaced it. Another worker may have made that link."""
    cwd = worker.launch.cwd
    if resolve_folder(cwd, None, home) != Path(cwd):
        problem = f"cannot resume {worker.id} in {cwd}: a link now leads from there to another folder"
        raise FleetError(ErrorCode.BAD_WORKSPACE, problem, f"name the folder with --cwd, or {START_OVER}")
    return Path(cwd)
