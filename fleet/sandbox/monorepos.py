"""Warns a worker's manager when a package manager will need to write above the worker's folder."""

from __future__ import annotations

import glob
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from fleet.config.syntax import shipped
from fleet.paths import read_small_file


def unwritable_roots(folder: Path, limit: Path, writable: list[Path]) -> Iterator[str]:
    """Yield a warning for each monorepo that this folder is a member of, if the worker cannot write to its root.

    The search for a root goes up as far as `limit`. A root is never made writable automatically, since a worker may
    have written the file that marks it as a root.
    """
    above = [parent for parent in folder.parents if parent.is_relative_to(limit)]
    warned = set()
    for manager, files in shipped("permissions", "shared/toolchains")["monorepos"].items():
        root = next((each for each in (folder, *above) if _is_root(each, files["root"])), None)
        if root is None or root in warned or any(map(root.is_relative_to, writable)):
            continue
        inside = [each for each in (folder, *above) if root in each.parents]
        if any(glob.glob(files["member"], root_dir=each) for each in inside):
            warned.add(root)
            yield (
                f"this folder is part of the {manager} workspace at {root}, which the worker cannot write to, so "
                f"installing or building may fail; add --write {shlex.quote(str(root))}, or use --worktree"
            )


def _is_root(folder: Path, signs: dict[str, str]) -> bool:
    texts = {pattern: read_small_file(folder / name) for name, pattern in signs.items() if (folder / name).is_file()}
    return any(re.search(pattern, text.removeprefix("\ufeff"), re.M) for pattern, text in texts.items())
