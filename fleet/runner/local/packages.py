"""Gives a sandbox the user's package registries without their credentials, and caches that are the fleet's own."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fleet.config.syntax import shipped
from fleet.credentials import java_settings
from fleet.credentials.detection import without_credentials
from fleet.paths import decode_file, read_small_file
from fleet.sandbox import toolchains
from fleet.sandbox.network import PROXY_PORT

# The settings that name the user's proxy and folders are left out, because a worker has its own.
_LEFT_OUT = re.compile(r"^\s*[\"']?(\w*-?proxy|prefix|cache|(cache|store|target)-?(dir|folder))\b(?<!GOPROXY)", re.I)
_CERTIFICATE = re.compile(
    r"^\s*(?:cafile|cert|cainfo|systemProp\.javax\.net\.ssl\.trustStore)\s*=\s*\"?(/[^\"\n]+)", re.M
)
_JDK = re.compile(r"(?:<jdkHome>|^org\.gradle\.java\.(?:home|installations\.paths)=)\s*(/[^<\n]+)", re.M)
_FORMATS = {
    "maven": java_settings.maven_settings,
    "gradle-properties": java_settings.gradle_properties,
    "gradle-script": java_settings.gradle_script,
}


class Packages(NamedTuple):
    """Holds what a sandbox needs for its package managers to work."""

    env: dict[str, str]
    # The files and links are keyed by their names in the worker's home.
    files: dict[str, str]
    links: dict[str, Path]
    # These are the user's own files and folders that a grant puts in the place of a copy or a cache.
    originals: dict[str, Path]
    # These are the certificates and the JDKs that the settings name.
    shown: list[Path]
    registries: list[str]
    warnings: list[str]


def packages(
    home: Path,
    caller_env: Mapping[str, str],
    cache: Path,
    *,
    is_open: bool,
    granted: Sequence[Path] = (),
    hidden: Sequence[Path] = (),
) -> Packages:
    """Read the user's settings for each package manager, and return what a worker gets of them.

    `granted` has the resolved paths that the user lets the worker see, and `hidden` has those that the profile hides.
    """
    found = Packages(env={}, files={}, links={}, originals={}, shown=[], registries=[], warnings=[])
    for manager in shipped("permissions", "shared/packages").values():
        variables = {n: without_credentials(caller_env[n]) for n in manager.get("variables", []) if n in caller_env}
        sources = _user_files(manager.get("files", []), manager, home, caller_env)
        files = {name: _settings_for_worker(path) for name, path in sources}
        for pattern, format_name in manager.get("formats", {}).items():
            own = {n: p for n, p in _user_files([pattern], manager, home, caller_env) if not _is_within(p, hidden)}
            files |= _converted(pattern, own, format_name, is_open=is_open, warnings=found.warnings)
            found.originals.update(_granted(own, granted))
        in_home = {name[2:]: home / name[2:] for name in manager.get("grantable", [])}
        found.originals.update(_granted(in_home, granted))
        system = [_settings_for_worker(Path(name)) for name in manager.get("systemFiles", [])]
        settings = "\n".join([*files.values(), *system, *(f"{name}={value}" for name, value in variables.items())])
        if not re.search(manager.get("replacedBy", "(?!)"), settings, re.I | re.M):
            found.registries.extend(f"https://{host}" for host in manager["hosts"])
        found.registries.extend(re.findall(r"https?://[^\s\"',|<]+", settings.replace("\\:", ":")))
        found.shown.extend(map(Path, _CERTIFICATE.findall(settings)))
        jdks = (Path(path.strip()) for listed in _JDK.findall(settings) for path in listed.split(","))
        found.shown.extend(jdk for jdk in jdks if (jdk / "bin/java").is_file())
        found.env.update(variables | manager.get("environment", {}))
        found.files.update(files)
        for name, place in (
            manager["caches"] | manager.get("cachesIfOpen" if is_open else "cachesIfClosed", {})
        ).items():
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
    pythons = Path(caller_env.get("XDG_DATA_HOME") or home / ".local/share", "uv/python")
    found.env["UV_PYTHON_INSTALL_DIR"] = str(pythons.resolve() if pythons.is_dir() else cache / "uv-python")
    return found


def variable_names() -> list[str]:
    """Return patterns for the names of the variables that configure a package manager or a toolchain."""
    managers = shipped("permissions", "shared/packages").values()
    names = [name for each in managers for name in (*each.get("variables", []), *each.get("folders", {}).values())]
    return [*names, *toolchains.variable_patterns()]


def _user_files(
    patterns: list[str], manager: Mapping[str, Any], home: Path, caller_env: Mapping[str, str]
) -> Iterator[tuple[str, Path]]:
    """Find the user's settings files for a package manager. Yield each as its name in a home, and its full path."""
    moved_by = {".config": "XDG_CONFIG_HOME", **manager.get("folders", {})}
    for pattern in patterns:
        first, _, rest = pattern.partition("/")
        moved = caller_env.get(moved_by.get(first, ""), "")
        folder = Path(moved) if moved.startswith("/") else home / first
        for path in sorted(folder.glob(rest)) if rest else [folder]:
            if os.path.isfile(path):
                yield str(first / path.relative_to(folder)), path


def _is_within(path: Path, folders: Sequence[Path]) -> bool:
    """Return whether a path lies in one of these folders, as it is written or through links."""
    names = (f"{path}/", f"{os.path.realpath(path)}/")
    existing = [folder for folder in folders if os.path.exists(folder)]
    starts = tuple(f"{name}/" for folder in existing for name in (folder, os.path.realpath(folder)))
    return any(name.startswith(starts) for name in names)


def _granted(paths: Mapping[str, Path], granted: Sequence[Path]) -> dict[str, Path]:
    """Return the target of each of these paths that is itself granted."""
    targets = {name: Path(os.path.realpath(path)) for name, path in paths.items()}
    return {name: target for name, target in targets.items() if target in granted}


def _converted(
    pattern: str, sources: Mapping[str, Path], format_name: str, *, is_open: bool, warnings: list[str]
) -> dict[str, str]:
    """Return the worker's version of each of these files. One that cannot be converted is left out, with a warning."""
    convert = _FORMATS[format_name]
    # Java ignores the proxy variables, so in a closed network these files are needed even if the user has none.
    proxy_port = None if is_open else PROXY_PORT
    is_needed = proxy_port and "*" not in pattern and "toolchains" not in pattern
    files = {pattern: convert("", proxy_port)} if is_needed else {}
    for name, path in sources.items():
        try:
            files[name] = convert(_decoded(path.read_bytes()), proxy_port)
        except (OSError, ValueError) as error:
            warnings.append(f"the worker does not get {path}: {error}")
    return files


def _decoded(raw: bytes) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        return decode_file(raw)
    return raw.decode("latin-1")  # This is the traditional encoding of Java's properties.


def _settings_for_worker(path: Path) -> str:
    lines = without_credentials(read_small_file(path).removeprefix("\ufeff")).splitlines()
    return "".join(f"{line}\n" for line in lines if not _LEFT_OUT.match(line) and not re.match(r"\s*[#;]", line))
