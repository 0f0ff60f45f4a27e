"""Finds the user's version managers and toolchains, as `permissions/shared/toolchains.yaml` describes them."""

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
    """Return glob patterns for the names of all environment variables that affect a toolchain."""
    trust_variables = [name for trust in _trust_settings() for name in (*trust["state"], trust["variable"])]
    return [*_catalog_entries("roots"), *_catalog_entries("variables"), *path_variables(), *trust_variables]


def passed_variables(caller_env: Mapping[str, str]) -> dict[str, str]:
    """Return the user's environment variables that a worker inherits so that its toolchains work."""
    pattern = re.compile("|".join(map(fnmatch.translate, [*_catalog_entries("variables"), *path_variables()])))
    return {name: value for name, value in caller_env.items() if pattern.match(name)}


def path_variables() -> list[str]:
    """Return the names of the variables that hold a list of paths."""
    return [*_catalog_entries("paths"), *_catalog_entries("libraryPaths")]


def daemon_folders() -> list[Path]:
    """Return the folders with the sockets of package daemons, through which a worker could bypass a closed network."""
    return list(map(Path, _catalog_entries("daemons")))


def is_granted(path: Path, granted: Iterable[Path]) -> bool:
    """Return whether the user has granted the settings file at `path`, a path inside it, or its parent folder.

    The worker then gets the file unchanged, with its credentials. The `granted` paths must already be resolved.
    """
    target, folder = Path(os.path.realpath(path)), Path(os.path.realpath(path.parent))
    return any(each == folder or each.is_relative_to(target) for each in granted)


def version_files(folders: Iterable[Path]) -> list[Path]:
    """Return the files in these folders that choose the version of a toolchain."""
    names = _catalog_entries("versionFiles")
    return [folder / name for folder in folders for name in names if os.path.isfile(f"{folder}/{name}")]


class Toolchains:
    """Locates the toolchains of one user, given the user's home folder and environment variables."""

    def __init__(self, home: Path, caller_env: Mapping[str, str]) -> None:
        self._home = home
        self._env = caller_env
        self._folders: dict[str, Path] = {}
        roots = [each.get("roots", {}) for each in _catalog()]
        for defaults in (_XDG_FOLDERS, *roots, *(trust["state"] for trust in _trust_settings())):
            for name, default in defaults.items():
                given = caller_env.get(name, "")
                self._folders[name] = Path(given) if given.startswith("/") else self._expand(default)
        self.roots = {
            name: self._folders[name] for name in _catalog_entries("roots") if os.path.isdir(self._folders[name])
        }

    def folders(self) -> list[Path]:
        """Return the toolchains' own files and folders, which may not exist."""
        return [*self.roots.values(), *map(self._expand, _catalog_entries("shown"))]

    def paths_in_variables(self) -> list[Path]:
        """Return the absolute paths in variables such as JAVA_HOME and PKG_CONFIG_PATH."""
        return self._paths_in(_catalog_entries("paths"))

    def library_folders(self) -> list[Path]:
        """Return the absolute paths in variables such as LD_LIBRARY_PATH and PYTHONPATH."""
        return self._paths_in(_catalog_entries("libraryPaths"))

    def links(self) -> list[Path]:
        """Return the symbolic links in toolchains' folders that point to a version or a setting kept elsewhere."""
        return [path for path in self._matching(_catalog_entries("links")) if path.is_symlink()]

    def settings(self) -> list[Path]:
        """Return the toolchains' files that may hold a credential."""
        return self._matching(_catalog_entries("settings"))

    def credentials(self) -> list[Path]:
        """Return the paths at which the toolchains keep their logins."""
        return self._matching(_catalog_entries("credentials"))

    def variable_files(self, version_files: list[Path]) -> list[Path]:
        """Return the files such as `.env` that toolchains load because of their settings or `version_files`."""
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
        """Return the variables that make a version manager trust the same config files in `copy` as in `project`.

        A version manager records trust by path, and in the user's home, so its own record does not apply in a sandbox.
        For a worker in the user's checkout, `copy` and `project` are the same folder.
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
    """Return the paths that a TOML file gives under these dotted keys.

    A value may be a string, a list, or a table with a `path` key.
    """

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


def _catalog_entries(key: str) -> list[str]:
    """Return the entries that all the toolchains in the catalog list under one key."""
    return [item for toolchain in _catalog() for item in toolchain.get(key, [])]


def _trust_settings() -> list[dict[str, Any]]:
    return [toolchain["trust"] for toolchain in _catalog() if "trust" in toolchain]
