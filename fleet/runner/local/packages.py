"""Gives a sandbox the user's package registries without their credentials, and caches that are the fleet's own."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.config.syntax import shipped
from fleet.credentials.detection import without_credentials
from fleet.paths import read_small_file

# The user's proxy and folders may be out of a worker's reach. It has its own.
_LEFT_OUT = re.compile(r"^\s*[\"']?(\w*-?proxy|prefix|cache|(cache|store|target)-?(dir|folder))\b(?<!GOPROXY)", re.I)
_CERTIFICATE = re.compile(r"^\s*(?:cafile|cert|cainfo)\s*=\s*\"?(/[^\"\n]+)", re.M)


class Packages(NamedTuple):
    """Holds what a sandbox needs for its package managers to work."""

    env: dict[str, str]
    # The files and links are keyed by their names in the worker's home.
    files: dict[str, str]
    links: dict[str, Path]
    certificates: list[Path]
    registries: list[str]


def packages(home: Path, caller_env: Mapping[str, str], cache: Path) -> Packages:
    """Read the user's settings for each package manager, and return what a worker gets of them."""
    found = Packages(env={}, files={}, links={}, certificates=[], registries=[])
    for manager in shipped("permissions", "shared/packages").values():
        variables = {n: without_credentials(caller_env[n]) for n in manager.get("variables", []) if n in caller_env}
        files = {
            name: _settings_for_worker(home / name) for name in manager.get("files", []) if (home / name).is_file()
        }
        system = [_settings_for_worker(Path(name)) for name in manager.get("systemFiles", [])]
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
    """Return the names of the variables that configure a package manager."""
    return [
        name for manager in shipped("permissions", "shared/packages").values() for name in manager.get("variables", [])
    ]


def _settings_for_worker(path: Path) -> str:
    lines = without_credentials(read_small_file(path)).splitlines()
    return "".join(f"{line}\n" for line in lines if not _LEFT_OUT.match(line) and not re.match(r"\s*[#;]", line))
