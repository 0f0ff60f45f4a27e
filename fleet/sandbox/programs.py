"""Finds what must be visible for a program to run, wherever it was installed."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

_MAX_HOPS = 10
_SIGNS_OF_A_PREFIX = ("pyvenv.cfg", "conda-meta", "lib/node_modules", "include/node", "pkg/tool")


def search_path(path: str, workspace: Path) -> str:
    """Return the caller's PATH with each folder resolved, since the sandbox may hide a link on the way to it.

    Links in the workspace are not followed, because a worker may have made them.
    """
    folders = (Path(entry) for entry in path.split(":") if entry.startswith("/"))
    resolved = (str(folder) if folder.is_relative_to(workspace) else os.path.realpath(folder) for folder in folders)
    return ":".join(dict.fromkeys(resolved))


def needed_by(program: Path, path: str, home: Path) -> list[Path]:
    """Return the folders that hold a program, the links that lead to it, and its interpreter."""
    folders = []
    for _ in range(_MAX_HOPS):
        written = program.parent
        program = written.resolve() / program.name
        folders += [written, installation(written, home), installation(program.parent, home)]
        if program.is_symlink():
            program = program.parent / program.readlink()
        elif interpreter := _interpreter(program, path):
            program = interpreter
        else:
            return [*folders, program]
    return folders


def installation(folder: Path, home: Path) -> Path:
    """Return the tree from which the programs in a folder load their libraries."""
    if "node_modules" in folder.parts:
        return Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    prefix = folder.parent
    # The home and ~/.local look like prefixes too, and hold every application's data.
    is_prefix = folder.name == "bin" and prefix not in (home, home / ".local")
    return prefix if is_prefix and any(os.path.exists(prefix / name) for name in _SIGNS_OF_A_PREFIX) else folder


def _interpreter(script: Path, path: str) -> Path | None:
    """Return the program that a script's `#!` line names, if there is one."""
    try:
        with script.open("rb") as file:
            first_line = file.readline(256)
    except OSError:
        return None
    words = os.fsdecode(first_line[2:]).split() if first_line.startswith(b"#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    found = shutil.which(words[0], path=path) if words else None
    return Path(found) if found else None
