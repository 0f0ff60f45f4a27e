"""Finds the installation that a program belongs to, such as a virtual environment or a JDK.

The known layouts of installations are in `permissions/shared/toolchains.yaml`.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fleet.config.syntax import shipped
from fleet.sandbox.shown_paths import ShownPaths

# The system's packages need nothing from a hidden folder, so their files are not read.
SYSTEM = (
    *("/bin/", "/sbin/", "/lib/", "/lib64/", "/etc/alternatives/"),
    *("/usr/bin/", "/usr/sbin/", "/usr/lib/", "/usr/lib64/", "/usr/libexec/", "/usr/share/"),
)
# These package stores are read-only, so nobody can have put a link to a hidden folder in them.
IMMUTABLE = ("/nix/store/", "/gnu/store/", "/snap/")
PROGRAM_FOLDERS = ("bin", "sbin", "libexec")
# A JavaScript program is beside its package.json, or in a subfolder with one of these names.
_FOLDERS_OF_A_PACKAGE = ("bin", "dist", "build", "out", "lib", "scripts", "src")
_LIBRARY_FOLDER = re.compile(r"s?bin|libs?(32|64|exec)?|.*-linux-\w+|(site|dist)-packages|node_modules|perl5")


class Installations:
    """Recognizes the installations that programs belong to, and adds their folders to the paths that a sandbox shows.

    `on_found` is called with the folder of each installation that no worker can write to.
    """

    def __init__(self, shown: ShownPaths, home: Path, on_found: Callable[[str], None]) -> None:
        self._shown = shown
        self._home = str(home)
        self._on_found = on_found
        self._data = shipped("permissions", "shared/toolchains")
        self._seen_folders: set[str] = set()
        self._seen_packages: set[str] = set()
        self._is_installation: dict[str, bool] = {}
        # These installations need nothing from outside, so the programs in them are not read.
        self.complete: tuple[str, ...] = ()
        # These are the files of installations that may hold a credential.
        self.settings: list[Path] = []

    def needs_nothing(self, path: str) -> bool:
        """Return whether a path is in a system folder or a self-contained installation, and so needs no mounts."""
        return path.startswith((*self.complete, *SYSTEM, *IMMUTABLE))

    def is_known(self, folder: str) -> bool:
        """Return whether `add` has already recognized a folder as an installation."""
        return self._is_installation.get(folder, False)

    def contain(self, path: str) -> bool:
        """Return whether a path is in an installation, and so was put there by a publisher and not by the user."""
        return "/node_modules/" in path or any(
            is_known and path.startswith(f"{folder}/") for folder, is_known in self._is_installation.items()
        )

    def add_surroundings(self, folder: str) -> None:
        """Show the installation or the library folders that the programs in this folder depend on."""
        if folder in self._seen_folders or self.needs_nothing(f"{folder}/"):
            return
        self._seen_folders.add(folder)
        for layout in self._data["layouts"].values():
            prefix, found, _ = folder.partition(f"/{layout.get('packagesIn')}/")
            if found and "packagesIn" in layout and self.add(prefix):
                return
        parent, name = os.path.split(folder)
        outside, modules, _ = f"{folder}/".partition("/node_modules/")
        if modules:
            self._shown.add(f"{outside}/node_modules")
        elif name in PROGRAM_FOLDERS:
            self._shown.add(folder)
            self._add_prefix(parent)
        elif not self.add(folder):
            self.add_parts(folder, self._data["besideProgram"] if folder not in self._shown.too_wide else [])
            if name in _FOLDERS_OF_A_PACKAGE:
                self.add(parent)

    def add(self, folder: str) -> bool:
        """Show a folder if it has the layout of a known kind of installation. Return whether it has such a layout."""
        if folder in self._is_installation:
            return self._is_installation[folder]
        layouts = [] if folder in self._shown.too_wide else self._data["layouts"].values()
        layout = next((each for each in layouts if _has_layout(folder, each)), None)
        self._is_installation[folder] = layout is not None
        if layout is None:
            return False
        if "parts" in layout:
            self.add_parts(folder, layout["parts"])
        else:
            self._shown.add(folder)
        if self._shown.links.is_writable(folder):
            return True
        if layout.get("selfContained"):
            self.complete += (f"{folder}/",)
        if self._shown.is_hidden(folder):
            self.settings += [Path(folder, name) for name in layout.get("settings", [])]
        self._on_found(folder)
        return True

    def add_node_package(self, folder: str) -> None:
        """Show the code of the Node package that a JavaScript program in this folder belongs to."""
        parent, name = os.path.split(folder)
        roots = (folder, parent) if name in _FOLDERS_OF_A_PACKAGE else (folder,)
        root = next((each for each in roots if os.path.isfile(f"{each}/package.json")), None)
        if (
            root
            and root not in self._seen_packages
            and root not in self._shown.too_wide
            and "/node_modules/" not in root
        ):
            self._seen_packages.add(root)
            self.add_parts(root, self._data["nodePackageParts"])

    def add_parts(self, folder: str, patterns: list[str]) -> None:
        """Show the entries of a folder that match these glob patterns, except links to unrelated folders."""
        for pattern in patterns:
            for name in glob.glob(pattern, root_dir=folder) if "*" in pattern else [pattern]:
                if not _leads_to_other_data(f"{folder}/{name}"):
                    self._shown.add(f"{folder}/{name}")

    def _add_prefix(self, prefix: str) -> None:
        """Show the libraries under an installation prefix, which is the parent of a folder such as `bin`."""
        if prefix == self._home or prefix.endswith("/.local"):
            self.add_parts(prefix, self._data["personalPrefixParts"])
        elif not self.add(prefix):
            self.add_parts(prefix, self._data["prefixParts"])


def _has_layout(folder: str, layout: Mapping[str, Any]) -> bool:
    def has_any(names: list[str]) -> bool:
        return any(os.path.exists(f"{folder}/{name}") for name in names)

    return has_any(layout["signs"]) and ("alsoHas" not in layout or has_any(layout["alsoHas"]))


def is_library_folder(path: str) -> bool:
    """Return whether a folder has a name such as `lib` or `node_modules`, and is not a link to an unrelated folder."""
    return _LIBRARY_FOLDER.fullmatch(os.path.basename(path)) is not None and not _leads_to_other_data(path)


def _leads_to_other_data(path: str) -> bool:
    """Return whether an entry of an installation is a link to an outside folder that does not look like a library.

    A cloned repository whose `bin` is on the PATH may have a `lib` that leads to the user's documents.
    """
    if not os.path.islink(path) or not os.path.isdir(path):
        return False
    folder, name = os.path.split(path)
    target = os.path.realpath(path)
    is_same_kind = os.path.basename(target) == name or _LIBRARY_FOLDER.fullmatch(os.path.basename(target))
    return not is_same_kind and not target.startswith(f"{os.path.realpath(folder)}/")
