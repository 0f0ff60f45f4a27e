"""Records what a worker's latest sandbox showed, and suggests flags for the paths on which its commands failed.

The results reveal which of the user's files exist, so they must never be sent into a sandbox.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from fleet.errors import FleetError
from fleet.model.worker import SandboxDenial
from fleet.paths import FleetPaths
from fleet.sandbox import sockets
from fleet.sandbox.failed_paths import Attempt, FailedPath, failed_paths
from fleet.sandbox.grants import grantable_target
from fleet.sandbox.plan import Access, Surroundings
from fleet.sandbox.survey import Bounds

# This file is in the conversation's folder, beside the worker's home, where the worker cannot reach it.
_FILE = "visibility.json"
_MOST_PATHS_TRIED = 2000
_MOST_DENIALS = 10


def save(worker_home: Path, mounts: Mapping[Path, Access], host: Surroundings, bounds: Bounds) -> None:
    """Record a run's mounts for `explain`.

    They cannot be planned again later, because the caller's environment is deleted when the worker ends.
    """
    facts = {
        "mounts": {str(path): access.value for path, access in mounts.items()},
        "protected": [*host.git, *host.protected],
        "workerHome": worker_home,
        "home": bounds.home,
        "credentials": bounds.credentials,
        "harnesses": bounds.harnesses,
    }
    (worker_home.parent / _FILE).write_text(json.dumps(facts, default=str))


def explain(paths: FleetPaths, conversation: Path, cwd: Path, attempts: Iterable[Attempt]) -> list[SandboxDenial]:
    """Find the paths on which these commands failed because of the sandbox, each with the flag that would grant it.

    `conversation` is the folder of the worker's conversation. A path that no flag can grant is left out.
    """
    try:
        sandbox = _Sandbox(paths, conversation, cwd)
    except (OSError, ValueError, KeyError):  # The worker has had no run yet, or an earlier release started it.
        return []
    candidates = (failed for attempt in attempts for failed in failed_paths(attempt))
    denials: dict[str, SandboxDenial] = {}
    for failed in itertools.islice(dict.fromkeys(candidates), _MOST_PATHS_TRIED):
        # A loop of links gives a RuntimeError.
        with contextlib.suppress(FleetError, OSError, RuntimeError, ValueError):
            if denial := sandbox.denial_of(failed):
                denials.setdefault(denial.hint, denial)
        if len(denials) == _MOST_DENIALS:
            break
    # `--write` also allows reading, so `--read` is not suggested for the same path.
    written = {hint.replace("--write", "--read", 1) for hint in denials if hint.startswith("--write")}
    return [denial for hint, denial in denials.items() if hint not in written]


class _Sandbox:
    """Tells whether a path of the host was hidden or read-only in the recorded sandbox of one run."""

    def __init__(self, paths: FleetPaths, conversation: Path, cwd: Path) -> None:
        facts = json.loads((conversation / _FILE).read_bytes())
        self._cwd = cwd
        self._mounts = {Path(path): Access(access) for path, access in facts["mounts"].items()}
        self._protected = list(map(Path, facts["protected"]))
        self._worker_home = Path(facts["workerHome"])
        self._bounds = Bounds(
            home=Path(facts["home"]),
            paths=paths,
            credentials=list(map(Path, facts["credentials"])),
            harnesses=list(map(Path, facts["harnesses"])),
        )

    def denial_of(self, failed: FailedPath) -> SandboxDenial | None:
        """Explain how the sandbox blocked a path, or return None if the sandbox did not cause the failure.

        Raise a FleetError if no flag can grant the path.
        """
        path, is_lost_with_home = self._on_host(failed.written)
        if failed.writes and not os.path.exists(path):
            path = self._nearest_existing_parent(path)
        if not os.access(path, os.W_OK if failed.writes else os.R_OK):
            return None  # The user's own command would have failed too.
        target = path.resolve()
        # A grant shows a link's target and not the link, so the worker has to be told to use the target.
        is_link_lost = path != target and (is_lost_with_home or self._access(path) is Access.HIDDEN)
        is_lost_with_home &= not is_link_lost
        is_hidden = is_lost_with_home or self._access(target) is Access.HIDDEN
        if is_hidden and target.is_socket():
            return self._socket_denial(target)
        if failed.writes:
            is_denied = is_hidden or self._access(target) is Access.READ
            if not is_denied or not self._could_be_writable(target):
                return None
        elif not is_hidden or (not is_lost_with_home and self._leads_to_a_mount(target)):
            return None
        grantable_target(target, self._cwd, self._bounds, writes=failed.writes)
        named = path if path == target else f"{path}, a link to {target}"
        if is_lost_with_home:
            cause = "is not in the worker's own home"
        else:
            cause = "the sandbox hides" if is_hidden else "is read-only in the sandbox"
        if is_link_lost:
            cause += "; even with the flag, the worker must use the link's target"
        flag = "--write" if failed.writes else "--read"
        return _denial(f"a command failed on {named}, which {cause}", flag, target)

    def _socket_denial(self, target: Path) -> SandboxDenial | None:
        sockets.grantable(target, self._cwd, self._bounds)
        return _denial(f"a command failed on the socket {target}, which the sandbox hides", "--socket", target)

    def _on_host(self, written: str) -> tuple[Path, bool]:
        """Translate a path that a worker used into a path on the host.

        The second result is true if the path is missing from the worker's private home. The first is then the matching
        path in the user's home.
        """
        path = self._worker_home / written[2:] if written.startswith("~/") else self._cwd / written
        path = Path(os.path.normpath(path))
        # A landing's checks run in a sandbox that is like the worker's, and has a home of its own.
        depth = len(self._worker_home.parts)
        if path.is_relative_to(self._worker_home.parents[2]) and path.parts[depth - 1 : depth] == ("home",):
            path = self._worker_home.joinpath(*path.parts[depth:])
        if not path.is_relative_to(self._worker_home):
            return path, False
        in_user_home = self._bounds.home / path.relative_to(self._worker_home)
        # Each path that the sandbox shows from the user's home has a link in the worker's home.
        if not path.resolve().is_relative_to(self._worker_home.resolve()):
            return path.resolve(), False
        return (path, False) if os.path.lexists(path) else (in_user_home, True)

    def _nearest_existing_parent(self, path: Path) -> Path:
        """Return the closest existing folder above a path that has not been created yet."""
        return next(folder for folder in path.parents if os.path.isdir(folder))

    def _access(self, path: Path) -> Access:
        return next((self._mounts[each] for each in (path, *path.parents) if each in self._mounts), Access.READ)

    def _leads_to_a_mount(self, folder: Path) -> bool:
        """Return whether a hidden folder still exists in the sandbox, because a path inside it is mounted."""
        return any(path.is_relative_to(folder) for path, access in self._mounts.items() if access is not Access.HIDDEN)

    def _could_be_writable(self, path: Path) -> bool:
        is_plain = path.is_dir() or path.is_file()
        return is_plain and not any(map(path.is_relative_to, self._protected))


def _denial(message: str, flag: str, path: Path) -> SandboxDenial | None:
    """Return a denial that suggests this flag, or None if its text has characters that are unsafe in a terminal."""
    hint = f"{flag} {shlex.quote(str(path))}"
    return SandboxDenial(kind="path", message=message, hint=hint) if (message + hint).isprintable() else None
