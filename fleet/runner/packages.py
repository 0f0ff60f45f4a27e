"""Package managers: the user's registries without their credentials, and caches that are the fleet's own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.config.syntax import shipped
from fleet.credentials.detection import without_credentials
from fleet.paths import read_small_file

_IN_A_WORKSPACE = {".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmrc", ".netrc", ".pypirc"}
# A bound on what a spawn spends looking for those.
_DEPTH, _FOLDERS = 3, 1000
# The user's proxy and folders may be out of a worker's reach. It has its own.
_NOT_CARRIED = re.compile(r"^\s*[\"']?(\w*-?proxy|prefix|cache|(cache|store|target)-?(dir|folder))\b(?<!GOPROXY)", re.I)
_CERTIFICATE = re.compile(r"^\s*(?:cafile|cert|cainfo)\s*=\s*\"?(/[^\"\n]+)", re.M)


class Packages(NamedTuple):
    env: dict[str, str]
    # By their names in the worker's home.
    files: dict[str, str]
    links: dict[str, Path]
    certificates: list[Path]
    registries: list[str]


def packages(home: Path, caller_env: Mapping[str, str], cache: Path) -> Packages:
    found = Packages({}, {}, {}, [], [])
    for manager in shipped("permissions", "shared/packages").values():
        variables = {n: without_credentials(caller_env[n]) for n in manager.get("variables", []) if n in caller_env}
        files = {name: _carried(home / name) for name in manager.get("files", []) if (home / name).is_file()}
        system = [_carried(Path(name)) for name in manager.get("systemFiles", [])]
        settings = "\n".join([*files.values(), *system, *(f"{name}={value}" for name, value in variables.items())])
        if not re.search(manager.get("replacedBy", "(?!)"), settings, re.I | re.M):
            found.registries.extend(f"https://{host}" for host in manager["hosts"])
        found.registries.extend(re.findall(r"https?://[^\s\"',|]+", settings))
        found.certificates.extend(map(Path, _CERTIFICATE.findall(settings)))
        found.env.update(variables | manager.get("environment", {}))
        found.files.update(files)
        for name, place in manager["caches"].items():
            if isinstance(place, dict):
                lines = "".join(f"{key}={cache / folder}\n" for key, folder in place.items())
                found.files[name[2:]] = found.files.get(name[2:], "") + lines
            elif name.startswith("~/"):
                found.links[name[2:]] = cache / place
            else:
                found.env[name] = str(cache / place)
    if any("://pypi.org" in url for url in found.registries):
        found.registries.append("https://files.pythonhosted.org")
    # A virtual environment links to its Python by this path, and must still work for the user afterwards.
    pythons = home / ".local/share/uv/python"
    found.env["UV_PYTHON_INSTALL_DIR"] = str(pythons.resolve() if pythons.is_dir() else cache / "uv-python")
    return found


def variable_names() -> list[str]:
    return [
        name for manager in shipped("permissions", "shared/packages").values() for name in manager.get("variables", [])
    ]


def cleaned_in_workspace(workspace: Path, repository: Path) -> dict[Path, str]:
    """Each of the project's own settings files that holds a credential, and its text without that."""
    above = [
        folder / name for folder in workspace.parents if folder.is_relative_to(repository) for name in _IN_A_WORKSPACE
    ]
    cleaned = {}
    for path in (Path(os.path.realpath(path)) for path in (*above, *_settings_files(workspace))):
        if path.is_relative_to(repository) and (text := read_small_file(path)) != without_credentials(text):
            cleaned[path] = "" if path.name == ".netrc" else without_credentials(text)
    return cleaned


def _carried(path: Path) -> str:
    lines = without_credentials(read_small_file(path)).splitlines()
    return "".join(f"{line}\n" for line in lines if not _NOT_CARRIED.match(line) and not re.match(r"\s*[#;]", line))


def _settings_files(workspace: Path) -> Iterator[Path]:
    folders = [(str(workspace), 0)]
    for folder, depth in folders:
        try:
            entries = list(os.scandir(folder))
        except OSError:
            continue
        for entry in entries:
            is_source = not entry.name.startswith(".") and entry.name != "node_modules"
            if entry.name in _IN_A_WORKSPACE:
                yield Path(entry.path)
            elif is_source and depth < _DEPTH and len(folders) < _FOLDERS and entry.is_dir(follow_symlinks=False):
                folders.append((entry.path, depth + 1))
