"""Looking at the host, for the facts that a sandbox is planned from."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleet.errors import FleetError
from fleet.paths import PACKAGE, Home, account_home
from fleet.sandbox.git import find_repository
from fleet.sandbox.plan import ALWAYS_HIDDEN, SCRATCH, TERMINALS, Surroundings

SHIM_PYTHON = Path(sys.executable).resolve()


def check_workspace(workspace: Path, home: Path, fleet: Home, secret: Iterable[Path], hidden: Iterable[Path]) -> None:
    """Refuse a workspace that would undo the sandbox."""
    hint = "go to the project's own folder, or name it with --cwd"
    if home.is_relative_to(workspace):
        raise FleetError("bad_workspace", f"cannot use {workspace} as a workspace: it holds your whole home", hint)
    off_limits = [fleet.state, fleet.config, Path(f"/run/user/{os.getuid()}"), *_existing(secret)]
    covers = _existing([*ALWAYS_HIDDEN, *SCRATCH, *hidden])
    if workspace in covers or any(map(workspace.is_relative_to, off_limits)):
        raise FleetError("bad_workspace", f"cannot use {workspace} as a workspace: the sandbox hides it", hint)


def survey(
    *,
    workspace: Path,
    writable: bool,
    home: Path,
    fleet: Home,
    runtime: Path,
    own: list[Path],
    shown: list[Path],
    hidden: list[Path],
    handed: list[Path],
    credentials: list[Path],
) -> Surroundings:
    repository = find_repository(workspace, home)
    secret = {
        **dict.fromkeys(_existing(credentials), "credentials are hidden"),
        **dict.fromkeys(_existing([fleet.state, fleet.config]), "the fleet's state is hidden"),
        **dict.fromkeys(_existing([runtime]), "the user's bus is out of reach"),
    }
    hidden = _existing([*ALWAYS_HIDDEN, home, account_home(), *hidden])
    # A link in the workspace may be a worker's own, made to have its target shown to the next run.
    out_of_its_reach = [folder for folder in hidden if folder.is_relative_to(workspace)]
    shown = [
        path for path in shown if not path.is_relative_to(workspace) or any(map(path.is_relative_to, out_of_its_reach))
    ]
    shown = [*_existing(shown), *_reached_through_links(shown, [*hidden, *_existing(SCRATCH)], list(secret))]
    # The daemon runs this code outside any sandbox.
    protected = _existing([PACKAGE, Path(sys.prefix), Path(sys.base_prefix), SHIM_PYTHON])
    protected = [path for path in protected if not any(cover.is_relative_to(path) for cover in (*hidden, *secret))]
    project_settings = (repository.root if repository else workspace) / ".agent-fleet"
    if project_settings.is_dir() and not project_settings.is_symlink():
        protected.append(project_settings)
    stats = {path: path.stat() for path in (*hidden, *secret, *_existing([*SCRATCH, TERMINALS]))}
    return Surroundings(
        workspace=workspace,
        workspace_writable=writable,
        own=own,
        # The socket's folder, not the socket, which is made anew when the daemon is replaced.
        plumbing=[fleet.worker_socket(runtime).parent, runtime / "systemd/notify", *handed],
        shown=[*shown, *([repository.root] if repository else [])],
        git=repository.metadata if repository else [],
        protected=protected,
        hidden=hidden,
        secret=secret,
        identities={path: [stat.st_dev, stat.st_ino] for path, stat in stats.items()},
        files=frozenset(path for path in secret if not path.is_dir()),
        owns_kernel=os.stat("/proc/sys/kernel").st_uid == os.getuid(),
    )


def _reached_through_links(paths: Iterable[Path], hidden: list[Path], secret: list[Path]) -> Iterator[Path]:
    """A link in a hidden folder is hidden too, so its target is also mounted under the link's own name."""
    for path in (Path(os.path.normpath(path)) for path in paths):
        if os.path.exists(path) and (target := path.resolve()) != path:
            # Under that second name, nothing would cover what is hidden inside it.
            holds_hidden = any(each.is_relative_to(target) for each in (*hidden, *secret))
            if not holds_hidden and not any(map(target.is_relative_to, secret)):
                yield path


def _existing(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(path.resolve() for path in paths if os.path.exists(path)))
