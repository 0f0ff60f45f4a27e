"""Examines the host for the facts from which a sandbox is planned."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.mountinfo import MountTable
from fleet.paths import PACKAGE, FleetPaths, account_home
from fleet.sandbox import second_mounts, wsl
from fleet.sandbox.git import find_repository
from fleet.sandbox.plan import (
    ALWAYS_HIDDEN,
    BUS_PROMISE,
    CREDENTIALS_PROMISE,
    SCRATCH,
    STATE_PROMISE,
    TERMINALS,
    Surroundings,
)

SHIM_PYTHON = Path(sys.executable).resolve()
_KERNEL_TREES = (Path("/proc"), Path("/sys"), Path("/dev/pts"))


class Bounds(NamedTuple):
    """Lists the folders that a sandbox hides, before the workspace and any grants are added."""

    home: Path
    paths: FleetPaths
    credentials: list[Path]
    # The folders of the harnesses, with their logins and transcripts.
    harnesses: list[Path]

    def objection(self, path: Path, *, is_workspace: bool = False) -> str | None:
        """Return the reason, if any, why showing this path would undo the sandbox.

        A workspace may lie inside a harness's folder, because a harness may keep its worktrees there.
        """
        table = MountTable.read()
        windows = wsl.find_folders(table)
        homes = [self.home, account_home(), *windows.windows_homes]
        if any(home.is_relative_to(path) for home in (*homes, *second_mounts.other_names(table, homes))):
            return "it holds your whole home"
        off_limits = [self.paths.state, self.paths.config, Path(f"/run/user/{os.getuid()}")]
        off_limits += _existing([*self.credentials, *([] if is_workspace else self.harnesses)])
        off_limits += second_mounts.other_names(table, _existing(off_limits), with_parts=True)
        covers = _existing([*ALWAYS_HIDDEN, *SCRATCH, *self.harnesses, *windows.shared])
        covers += second_mounts.other_names(table, covers)
        if path in covers or any(map(path.is_relative_to, [*off_limits, *_KERNEL_TREES])):
            return "the sandbox hides it"
        return None


def survey(
    bounds: Bounds,
    *,
    workspace: Path,
    writable: bool,
    git_is_writable: bool,
    granted: list[Path],
    runtime: Path,
    own: list[Path],
    shown: list[Path],
    hidden: list[Path],
    handed: list[Path],
    borrowed: list[Path] | None = None,
    cleaned: Sequence[Path] = (),
) -> Surroundings:
    """Look up what one worker's sandbox must show and hide.

    `borrowed` is given for a private workspace, and names the user's git objects that it reads. `cleaned` are
    the files that are shown without their credentials.
    """
    home = bounds.home
    paths = bounds.paths
    table = MountTable.read()
    windows = wsl.find_folders(table)
    repository = find_repository(workspace, home) if borrowed is None else None
    secret = {
        **dict.fromkeys(_existing(bounds.credentials), CREDENTIALS_PROMISE),
        **dict.fromkeys(_existing([paths.state, paths.config]), STATE_PROMISE),
        **dict.fromkeys(_existing([runtime]), BUS_PROMISE),
    }
    hidden = _existing([*ALWAYS_HIDDEN, home, account_home(), *bounds.harnesses, *hidden])
    hidden += _existing([*windows.shared, *windows.windows_homes])
    # A worker may have made a link in a writable folder, so that its next run would be shown the link's target.
    for folder in (workspace, *granted):
        out_of_its_reach = [each for each in hidden if each.is_relative_to(folder)]
        shown = [
            path for path in shown if not path.is_relative_to(folder) or any(map(path.is_relative_to, out_of_its_reach))
        ]
    shown = [*_existing(shown), *_reached_through_links(shown, [*hidden, *_existing(SCRATCH), *cleaned], list(secret))]
    # agent-fleet's own code must be read-only, because the daemon runs it outside any sandbox.
    protected = _existing([PACKAGE, Path(sys.prefix), Path(sys.base_prefix), SHIM_PYTHON])
    protected = [path for path in protected if not any(cover.is_relative_to(path) for cover in (*hidden, *secret))]
    project_settings = (repository.root if repository else workspace) / ".agent-fleet"
    if borrowed is None and project_settings.is_dir() and not project_settings.is_symlink():
        protected.append(project_settings)
    git = repository.metadata if repository else _existing(borrowed or [])
    if git_is_writable and repository and repository.common.is_dir():
        # The config and the hooks decide which programs the user's own git runs.
        git = _existing([repository.common / "config", repository.common / "hooks"])
        granted = [*granted, repository.common]
    for folder in granted:
        other = find_repository(folder, home)
        if other and other.root == folder and other != repository:
            git = [*git, *other.metadata]
    host = Surroundings(
        workspace=workspace,
        workspace_writable=writable,
        own=own,
        runtime=runtime,
        # The socket's folder is mounted, because the socket itself is made anew when the daemon is replaced.
        runtime_dir=[paths.worker_socket(runtime).parent, runtime / "systemd/notify", *handed],
        shown=[*shown, *([repository.root] if repository else [])],
        granted=granted,
        git=git,
        protected=protected,
        hidden=hidden,
        secret=secret,
        identities={},
        files=frozenset(),
        owns_kernel=os.stat("/proc/sys/kernel").st_uid == os.getuid(),
    )
    return _with_identities(_with_second_mounts(host, table, windows.drives, cleaned))


def _with_second_mounts(
    host: Surroundings, table: MountTable, drives: list[Path], cleaned: Iterable[Path]
) -> Surroundings:
    """Also hide or protect the other mount points of each hidden or read-only path, and hide the Windows drives."""
    visible = host.visible
    drives = [drive for drive in drives if not any(map(drive.is_relative_to, visible))]
    hidden_locations = [
        *second_mounts.locate(table, [*host.hidden, *_existing([*SCRATCH, TERMINALS])]),
        *second_mounts.locate(table, drives, as_submounts=True),
    ]
    hidden = [*host.hidden, *drives, *second_mounts.paths_to_hide(table, hidden_locations, visible)]

    secret = dict.fromkeys(second_mounts.other_names(table, cleaned), CREDENTIALS_PROMISE)
    secret_locations = {}
    for promise in dict.fromkeys(host.secret.values()):
        paths = [path for path in host.secret if host.secret[path] == promise]
        locations = second_mounts.locate(table, paths, is_secret=True)
        secret |= dict.fromkeys(second_mounts.paths_to_hide(table, locations, visible), promise)
        secret_locations[promise] = locations

    def with_writable_names(paths: list[Path]) -> list[Path]:
        names = second_mounts.other_names(table, paths, with_parts=True)
        return [*paths, *(name for name in names if any(map(name.is_relative_to, host.writable)))]

    return replace(
        host,
        hidden=list(dict.fromkeys(hidden)),
        secret={**secret, **host.secret},
        git=with_writable_names(host.git),
        protected=with_writable_names(host.protected),
        hidden_locations=hidden_locations,
        secret_locations=secret_locations,
    )


def _with_identities(host: Surroundings) -> Surroundings:
    """Add the device and inode of each hidden path, by which the shim proves that it is covered."""
    covered = [*host.hidden, *host.secret]
    stats = {path: path.stat() for path in (*covered, *_existing([*SCRATCH, TERMINALS]))}
    identities = {path: [stat.st_dev, stat.st_ino] for path, stat in stats.items()}
    return replace(host, identities=identities, files=frozenset(path for path in covered if not path.is_dir()))


def _reached_through_links(paths: Iterable[Path], hidden: list[Path], secret: list[Path]) -> Iterator[Path]:
    """Yield the paths that lead through a link, and so need a mount of their own in case the link is hidden."""
    secrets = set(secret)
    holders = {folder for each in (*hidden, *secret) for folder in (each, *each.parents)}
    for path in (Path(os.path.normpath(path)) for path in paths):
        target = path.resolve() if os.path.exists(path) else path
        # Under the link's name, nothing would cover the hidden paths inside the target.
        if target != path and target not in holders and secrets.isdisjoint((target, *target.parents)):
            yield path


def pinned_identity(path: Path) -> list[int]:
    """Return the device and inode of a checked path, or raise an error if a link has appeared in it since."""
    handle = os.open(path, os.O_PATH)
    try:
        if os.readlink(f"/proc/self/fd/{handle}") != str(path):
            message = f"{path} has become a link since it was checked"
            raise FleetError(ErrorCode.BAD_PATH, message, "spawn the worker again")
        return [os.fstat(handle).st_dev, os.fstat(handle).st_ino]
    finally:
        os.close(handle)


def _existing(paths: Iterable[Path]) -> list[Path]:
    """Return those of the paths that exist, resolved and without repeats."""
    return list(dict.fromkeys(path.resolve() for path in paths if os.path.exists(path)))
