"""Identifies the installed code by its content, so that the home and a host can tell whether they match."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterator

from fleet import __version__
from fleet.paths import PACKAGE, data_folder

_DATA_FOLDERS = ("harnesses", "permissions", "profiles", "units")


@functools.cache
def build_id() -> str:
    """Return the version with a digest of the package's code and data, such as `0.2.0+1a2b3c4d5e6f`."""
    digest = hashlib.sha256()
    for name, path in sorted(package_files().items()):
        with open(path, "rb", buffering=0) as file:
            digest.update(os.fsencode(name) + b"\0" + file.read() + b"\0")
    return f"{__version__}+{digest.hexdigest()[:12]}"


def package_files() -> dict[str, str]:
    """Return the path of each file of the running package, by the name that the file has in a wheel's `fleet/`."""
    files = {name: path for name, path in _files_under(str(PACKAGE), "") if not name.startswith("data/")}
    for folder in _DATA_FOLDERS:
        files.update(_files_under(str(data_folder(folder)), f"data/{folder}/"))
    return files


def _files_under(folder: str, prefix: str) -> Iterator[tuple[str, str]]:
    for entry in list(os.scandir(folder)):
        # Bytecode, and the files that an editor leaves in a checkout, are no part of a build.
        if entry.name == "__pycache__" or entry.name.startswith((".", "#")) or entry.name.endswith("~"):
            continue
        if entry.is_dir():
            yield from _files_under(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file():
            yield prefix + entry.name, entry.path
