"""Reads which folders are installed as editable in a Python environment. Python itself is not run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleet.paths import read_small_file

# Besides .pth files, build tools record an editable install in a module, which maps packages to their folders.
_PATH_FILE = re.compile(r".*\.pth|.*editable.*\.py|_\w+\.py")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_QUOTED_PATH = re.compile(r"""["'](/[^"'\n]+)["']""")


def site_packages(prefix: Path) -> list[Path]:
    """Return an environment's site-packages folders, except any that is a link to a place outside the environment."""
    folders = dict.fromkeys(folder.resolve() for folder in sorted(prefix.glob("lib/python*/site-packages")))
    return [folder for folder in folders if folder.is_relative_to(prefix.resolve())]


def path_files(folder: Path) -> dict[str, str]:
    """Return the text of each file that adds to the import path in a site-packages folder. Links are left out."""
    try:
        names = sorted(each.name for each in os.scandir(folder) if each.is_file(follow_symlinks=False))
    except OSError:
        return {}
    # A module counts only if a .pth file of the same name loads it, or its name says what it is.
    wanted = [name for name in names if _PATH_FILE.fullmatch(name)]
    wanted = [name for name in wanted if "editable" in name or f"{name.rpartition('.')[0]}.pth" in names]
    return {name: read_small_file(folder / name) for name in wanted}


def editable_paths(folders: Iterable[Path]) -> Iterator[Path]:
    """Yield the outside paths that editable installs in these site-packages folders add to the import path."""
    for folder in folders:
        for name, text in path_files(folder).items():
            lines = [line.rstrip() for line in text.splitlines() if line.startswith("/")]
            paths = map(Path, lines if name.endswith(".pth") else _QUOTED_PATH.findall(text))
            yield from (path for path in paths if not path.is_relative_to(folder))


def modules_at(path: Path) -> list[Path]:
    """Return the modules and packages at the path of an editable install. A checkout's other files are left out."""
    # A folder named `src` may instead hold all of the user's checkouts, so a project file must be beside it.
    is_source = path.name == "src" and any(os.path.isfile(path.parent / name) for name in _PROJECT_FILES)
    if is_source or os.path.isfile(path / "__init__.py") or path.suffix == ".py":
        return [path]
    packages = dict.fromkeys(each.parent for name in ("__init__", "__main__") for each in path.glob(f"*/{name}.py"))
    return [path.with_name(f"{path.name}.py"), *packages, *path.glob("*.py")] if path.name else []
