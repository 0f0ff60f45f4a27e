"""Making a run's files and links.

The shim does it, not the daemon, because these folders are the worker's: an earlier run may have left
symlinks in them that lead to the user's own files.
"""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleet.wire_types import Plan


def write_files(plan: Plan) -> None:
    for folder in plan["folders"]:
        with contextlib.suppress(OSError):  # Another worker has put something else there, and only its tool will mind.
            os.makedirs(folder, exist_ok=True)
    for path, text in plan["files"].items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
        os.chmod(path, 0o700 if text.startswith("#!") else 0o600)
    for root, name, target in plan["links"]:
        *folders, last = name.split("/")
        for folder in folders:
            root = os.path.join(root, folder)
            if os.path.islink(root) or os.path.isfile(root):
                os.unlink(root)
            os.makedirs(root, exist_ok=True)
        link = os.path.join(root, last)
        try:
            os.unlink(link)
        except FileNotFoundError:
            pass
        except IsADirectoryError:
            continue  # The worker made this one, and it stays the worker's.
        os.symlink(target, link)
