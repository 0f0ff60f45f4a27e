"""Makes a hook that protects a path such as `$HOME/data` work in a worker, whose `$HOME` is a private folder.

The agent can reach that path through the user's home or through its own, but the hook checks only one of the two.
"""

from __future__ import annotations

import json
import re
import shlex
from pathlib import Path

from fleet.drivers.guard_scan import GuardScan
from fleet.drivers.linked_paths import is_within
from fleet.drivers.script_uses import Use
from fleet.drivers.worker_setup import WorkerSetup

NAMES_CHECKOUT = "it names your checkout, and a private workspace is elsewhere; use a path relative to the project"
_WRITES = {Use.WRITES, Use.MAKES_FOLDER}
# These stay in the worker's own home, because a version manager's shim may need to write in them.
_OWN_CACHES = 'XDG_CACHE_HOME="$HOME/.cache" XDG_STATE_HOME="$HOME/.local/state"'


def has_own_version(setup: WorkerSetup, path: Path) -> bool:
    """Return whether a path is the harness's main settings file, which the worker has only in its own home."""
    return path.parent == setup.source and path.stem in ("config", "settings")


def compared_paths(scan: GuardScan) -> list[Path]:
    """Return the paths under `$HOME` that a guard only compares as text, which are probably those that it protects."""
    used = [each.path for each in scan.named if each.uses - {Use.COMPARES, Use.UNCLEAR}]
    written = [each.path for each in scan.named if each.uses & _WRITES]
    compared = (
        each.path
        for each in scan.named
        if each.is_from_home
        and each.path not in written
        and (Use.COMPARES in each.uses or not any(path.is_relative_to(each.path) for path in used))
    )
    return list(dict.fromkeys(compared))


def with_users_paths(setup: WorkerSetup, guard: str, scan: GuardScan, command: str) -> str:
    """Wrap a hook's command so that its `$HOME` and the paths in its JSON input refer to the same home.

    The hook runs with the user's home where possible. If it needs the worker's home, its input is translated instead.
    """
    compared = compared_paths(scan)
    _warn_of_checkout(setup, guard, compared)
    if not compared or setup.worker_home is None:
        return command
    from_home = [each for each in scan.named if each.is_from_home and each.uses != {Use.COMPARES}]
    needs_own_home = scan.runs_tools or any(
        each.uses & _WRITES or has_own_version(setup, each.path) for each in from_home
    )
    if not needs_own_home:
        to_users = _sed_command({setup.worker_home: setup.home})
        return f"{to_users} | {{ export {_OWN_CACHES} HOME={shlex.quote(str(setup.home))}; {command}\n}}"
    # The input also says where the project and the transcript are, and those must stay as they are.
    kept = (setup.workspace, setup.state_folder)
    movable = [path for path in compared if not any(each.is_relative_to(path) for each in kept)]
    warn_of_comparisons(setup, guard, [path for path in compared if scan.resolves_links or path not in movable])
    moves = {path: setup.worker_home / path.relative_to(setup.home) for path in movable if setup.home in path.parents}
    return f"{_sed_command(moves)} | {{ {command}\n}}" if moves else command


def warn_of_comparisons(setup: WorkerSetup, guard: str, compared: list[Path]) -> None:
    """Warn of each protected path that the worker can reach, but that the guard will look for in the wrong home."""
    _warn_of_checkout(setup, guard, compared)
    reachable = [setup.project.root, *setup.granted_folders, *setup.granted_reads]
    for path in compared if setup.has_sandbox else []:
        overlaps = is_within(path, reachable) or any(each.is_relative_to(path) for each in reachable[1:])
        if path != setup.home and (overlaps or path == setup.project.root.parent):
            why = f"it finds {path} by way of the home, and a worker has a home of its own"
            setup.lose_guard(f"part of {guard}", f"{why}; write that path in full there")


def _warn_of_checkout(setup: WorkerSetup, guard: str, compared: list[Path]) -> None:
    if setup.project.is_private and any(path.is_relative_to(setup.project.users_root) for path in compared):
        setup.lose_guard(f"part of {guard}", NAMES_CHECKOUT)


def _sed_command(moves: dict[Path, Path]) -> str:
    """Return a `sed` command that replaces each old path in a hook's JSON input with its new path."""

    def escaped(path: Path, special: str) -> str:
        return re.sub(special, r"\\\g<0>", json.dumps(str(path), ensure_ascii=False)[1:-1])

    scripts = (
        "s|{}|{}|g".format(escaped(old, r"[\\.*^$\[]").replace("|", "[|]"), escaped(new, r"[\\&|]"))
        for old, new in moves.items()
    )
    return shlex.join(["sed", *(word for script in scripts for word in ("-e", script))])
