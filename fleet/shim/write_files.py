"""Makes a run's files and links.

The shim does it, not the daemon, because these folders are the worker's: an earlier run may have left
symlinks in them that lead to the user's own files.
"""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Plan

# The file in a sandbox's home that has the user's git settings. `sandbox/gitconfig.py` writes its text.
_GIT_SETTINGS = ".gitconfig-of-user"


def write_files(plan: Plan) -> None:
    """Make the plan's folders, files and links. A file that starts with `#!` is made executable."""
    for folder in plan["folders"]:
        # Another worker may have put a file there. Only the tool that uses the folder is then affected.
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
    for path, text in plan["files"].items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
        os.chmod(path, 0o700 if text.startswith("#!") else 0o600)
    for root, name, target in plan["links"]:
        _make_link(root, name, target)
        if name == _GIT_SETTINGS:
            _include_in_git_config(root)


def _include_in_git_config(home: str) -> None:
    """Add an include of the user's git settings to the top of the worker's `~/.gitconfig`, and keep the rest."""
    path = os.path.join(home, ".gitconfig")
    include = f"[include]\n\tpath = ~/{_GIT_SETTINGS}\n"
    own = ""
    # The worker may have left anything at this path. A failure here affects only the worker's own git.
    with contextlib.suppress(OSError):
        if os.path.islink(path):
            if os.path.exists(path):
                return  # The sandbox shows the user's own file.
            os.unlink(path)
        if os.path.lexists(path):
            if not os.path.isfile(path):
                return
            with open(path, encoding="utf-8", errors="surrogateescape") as file:
                own = file.read()
        if include not in own:
            with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
                file.write(include + own)


def _make_link(root: str, name: str, target: str) -> None:
    """Make a link under `root`, in place of whatever an earlier run has left there."""
    *folders, last = name.split("/")
    parent = root
    for folder in folders:
        parent = os.path.join(parent, folder)
        if os.path.islink(parent) or os.path.isfile(parent):
            os.unlink(parent)
        os.makedirs(parent, exist_ok=True)
    link = os.path.join(parent, last)
    try:
        os.unlink(link)
    except FileNotFoundError:
        pass
    except IsADirectoryError:
        _set_aside(link, root)
    os.symlink(target, link)


def _set_aside(folder: str, root: str) -> None:
    """Move away a folder that the worker made where a link belongs. It is not deleted, since it may hold work."""
    kept = os.path.join(root, f".set-aside-{os.urandom(4).hex()}")
    os.mkdir(kept)
    os.chmod(folder, 0o700)  # Only a writable folder can be moved to another.
    os.rename(folder, os.path.join(kept, os.path.basename(folder)))
