"""Keeps a worker's files out of the commands that the gateway runs, outside any sandbox, to get the user's logins."""

from __future__ import annotations

import os
import re
from pathlib import Path

from fleet.drivers.command_files import files_used_by
from fleet.drivers.command_paths import named_paths
from fleet.drivers.worker_setup import WorkerSetup

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "PERL5LIB", "RUBYLIB")
# These name a command's own streams. Here they may lead to a pipe, which would look like a broken link.
_OWN_STREAM = re.compile(r"/dev/std(in|out|err)|/(dev|proc/self)/fd/\d+")


def environment(setup: WorkerSetup) -> dict[str, str]:
    """Return the caller's variables, with no folder on a search path that is relative or that a worker can write."""
    env = {"PATH": os.defpath, **setup.caller_env}
    for name in filter(env.__contains__, _SEARCH_PATHS):
        folders = [each for each in env.pop(name).split(":") if each.startswith("/")]
        if kept := [each for each in folders if not is_in_reach(setup, Path(each))]:
            env[name] = ":".join(kept)
    return {"PATH": os.defpath, **env}


def editable_file_of(setup: WorkerSetup, command: str) -> Path | None:
    """Return a file that a shell command or its scripts use and that a worker can write or create, or None."""
    env = environment(setup)
    named = [each.path for each in named_paths(command, env, setup.home)]
    return next((path for path in (*named, *files_used_by(command, env, setup.home)) if is_in_reach(setup, path)), None)


def is_in_reach(setup: WorkerSetup, path: Path) -> bool:
    """Return whether a worker can change what a path leads to. A missing path counts if a worker can create it."""
    if _OWN_STREAM.fullmatch(str(path)):
        return False
    return setup.is_editable(next(each for each in (path, *path.parents) if os.path.exists(each))) or any(
        Path(os.path.realpath(path)).is_relative_to(folder) for folder in setup.untrusted_folders
    )
