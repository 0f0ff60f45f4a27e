"""Finds the user's version managers and toolchains, from what `permissions/shared/toolchains.yaml` knows of them."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fleet.config.syntax import shipped
from fleet.paths import expand, read_small_file

_XDG_FOLDERS = {"XDG_CONFIG_HOME": "~/.config", "XDG_DATA_HOME": "~/.local/share", "XDG_STATE_HOME": "~/.local/state"}
_HOME_TEMPLATE = re.compile(r"^(\{\{ *env\.HOME *\}\}|\$HOME)")
_OWN_FOLDER_TEMPLATE = re.compile(r"^\{\{ *config_root *\}\}")


def variable_patterns() -> list[str]:
    """Return patterns for all the variables of the user's that matter to a toolchain."""
    trust_variables = [name for trust in _trusts() for name in (*trust["state"], trust["variable"])]
    return [*_listed("roots"), *_listed("variables"), *path_variables(), *trust_variables]


def passed_variables(caller_env: Mapping[str, str]) -> dict[str, str]:
    """Return those of the user's variables that a worker gets for its toolchains."""
    pattern = re.compile("|".join(map(fnmatch.translate, [*_listed("variables"), *path_variables()])))
    return {name: value for name, value in caller_env.items() if pattern.match(name)}


def path_variables() -> list[str]:
    """Return the names of the variables that hold a list of paths."""
    return [*_listed("paths"), *_listed("libraryPaths")]


def daemon_folders() -> list[Path]:
    """Return the folders with the sockets of daemons that would download for a worker whose network is closed."""
    return list(map(Path, _listed("daemons")))


def is_granted(path: Path, granted: Iterable[Path]) -> bool:
    """Return whether one of these resolved paths is a settings file, a part of it, or the folder that it is in.

    The user then means a worker to have it as it is, with its credentials.
    """
    target, folder = Path(os.path.realpath(path)), Path(os.path.realpath(path.parent))
    return any(each == folder or each.is_relative_to(target) for each in granted)


def version_files(folders: Iterable[Path]) -> list[Path]:
    """Return the files in these folders that choose the version of a toolchain."""
    names = _listed("versionFiles")
    return [folder / name for folder in folders for name in names if os.path.isfile(f"{folder}/{name}")]


class Toolchains:
    """Describes the toolchains of a user with this home and these variables."""

    def __init__(self, home: Path, caller_env: Mapping[str, str]) -> None:
        self._home = home
        self._env = caller_env
        self._folders: dict[str, Path] = {}
        roots = [each.get("roots", {}) for each in _catalog()]
        for defaults in (_XDG_FOLDERS, *roots, *(trust["state"] for trust in _trusts())):
            for name, default in defaults.items():
                given = caller_env.get(name, "")
                self._folders[name] = Path(given) if given.startswith("/") else self._expand(default)
        self.roots = {name: self._folders[name] for name in _listed("roots") if os.path.isdir(self._folders[name])}

    def folders(self) -> list[Path]:
        """Return the toolchains' own files and folders, which may not exist."""
        return [*self.roots.values(), *map(self._expand, _listed("shown"))]

    def paths_in_variables(self) -> list[Path]:
        """Return the absolute paths in variables such as JAVA_HOME and PKG_CONFIG_PATH."""
        return self._paths_in(_listed("paths"))

    def library_folders(self) -> list[Path]:
        """Return the absolute paths in variables such as LD_LIBRARY_PATH and PYTHONPATH."""
        return self._paths_in(_listed("libraryPaths"))

    def links(self) -> list[Path]:
        """Return the links by which a version or a setting is kept outside its toolchain's folder."""
        return [path for path in self._matching(_listed("links")) if path.is_symlink()]

    def settings(self) -> list[Path]:
        """Return the toolchains' files that may hold a credential."""
        return self._matching(_listed("settings"))

    def credentials(self) -> list[Path]:
        """Return the paths at which the toolchains keep their logins."""
        return self._matching(_listed("credentials"))

    def variable_files(self, version_files: list[Path]) -> list[Path]:
        """Return the files of variables that the toolchains' settings, or these version files, have them load."""
        found: list[Path] = []
        for toolchain in (each for each in _catalog() if "envFiles" in each):
            # A relative path in the global settings starts from the home.
            starts = dict.fromkeys(self._matching(toolchain["settings"]), self._home)
            starts |= {file: file.parent for file in version_files if file.name in toolchain["versionFiles"]}
            for file, start in starts.items():
                for written in _strings_at(file, toolchain["envFiles"]):
                    path = _HOME_TEMPLATE.sub("~", _OWN_FOLDER_TEMPLATE.sub(".", written))
                    found += map(Path, sorted(glob.glob(str(start / expand([path], self._home)[0]))))
        return found

    def shared_site_packages(self) -> list[Path]:
        """Return the site-packages folders that a Python may use without being a virtual environment."""
        return self._matching(shipped("permissions", "shared/toolchains")["sharedSitePackages"])

    def trust_variables(self, project: Path, copy: Path) -> dict[str, str]:
        """Return variables that have a version manager trust in `copy` what the user has trusted in `project`.

        Its own record of that is by path, and in the user's home. For a worker in the user's checkout, the two folders
        are the same.
        """
        variables = {}
        for toolchain in (each for each in _catalog() if "trust" in each):
            trusted = []
            for path in self._trusted_paths(toolchain):
                if path.is_relative_to(project):
                    trusted.append(copy / path.relative_to(project))
                elif project.is_relative_to(path):
                    trusted += [path, copy]
                elif copy.is_relative_to(path):
                    trusted.append(path)
            if trusted:
                variables[toolchain["trust"]["variable"]] = ":".join(map(str, dict.fromkeys(trusted)))
        return variables

    def _trusted_paths(self, toolchain: Mapping[str, Any]) -> Iterator[Path]:
        trust = toolchain["trust"]
        written = self._env.get(trust["variable"], "").split(":")
        for file in self._matching(toolchain["settings"]):
            written += _strings_at(file, [trust["key"]])
        yield from (Path(os.path.realpath(path)) for path in expand(written, self._home) if path.is_absolute())
        yield from (link.readlink() for link in self._matching([trust["links"]]) if link.is_symlink())

    def _paths_in(self, variables: list[str]) -> list[Path]:
        entries = (entry for name in variables for entry in self._env.get(name, "").split(":"))
        return [Path(entry) for entry in entries if entry.startswith("/")]

    def _expand(self, written: str) -> Path:
        start, _, rest = written.partition("/")
        return self._folders[start[1:]] / rest if start.startswith("$") else expand([written], self._home)[0]

    def _matching(self, patterns: Iterable[str]) -> list[Path]:
        found = []
        for pattern in patterns:
            start, _, rest = pattern.partition("/")
            folder = self._expand(start)
            found += [folder / name for name in sorted(glob.glob(rest, root_dir=folder, include_hidden=True))]
        return found


def _strings_at(file: Path, keys: list[str]) -> list[str]:
    """Return the paths at these dotted keys of a TOML file. Each may be in a list, or in a table as its `path`."""

    def strings(value: Any, parts: list[str]) -> list[str]:
        if isinstance(value, list):
            return [found for each in value for found in strings(each, parts)]
        if isinstance(value, dict):
            return strings(value.get(parts[0] if parts else "path"), parts[1:])
        return [value] if isinstance(value, str) and not parts and "\0" not in value else []

    try:
        settings = tomllib.loads(read_small_file(file).removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError:
        return []
    return [found for key in keys for found in strings(settings, key.split("."))]


def _catalog() -> list[dict[str, Any]]:
    return list(shipped("permissions", "shared/toolchains")["toolchains"].values())


def _listed(key: str) -> list[str]:
    return [item for toolchain in _catalog() for item in toolchain.get(key, [])]


def _trusts() -> list[dict[str, Any]]:
    return [toolchain["trust"] for toolchain in _catalog() if "trust" in toolchain]
