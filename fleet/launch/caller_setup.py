"""Finds a harness's program, folder and variables, as the caller's environment has them."""

from __future__ import annotations

import fnmatch
import functools
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from fleet.credentials import detection
from fleet.hosts.nomad import secret_files
from fleet.paths import FleetPaths, expand, user_home
from fleet.routing import inventory
from fleet.sandbox.profiles import PermissionProfile
from fleet.sandbox.survey import Bounds
from fleet.settings import harnesses as harness_catalog
from fleet.settings.harnesses import Harness
from fleet.settings.load import Settings


def find_program(command: str, env: Mapping[str, str]) -> str | None:
    """Return a command's full path, or None if it is not installed. Relative paths and PATH entries are ignored."""
    written = expand([command], user_home(env))[0]
    if "/" in command and not written.is_absolute():
        return None
    folders = [folder for folder in env.get("PATH", os.defpath).split(":") if folder.startswith("/")]
    found = shutil.which(written, path=":".join(folders))
    return str(Path(found).parent.resolve() / Path(found).name) if found else None


def harness_folder(harness: Harness, env: Mapping[str, str], home: Path | None = None) -> Path:
    """Return the folder in which a harness keeps the user's own settings and login."""
    home = home or user_home(env)
    if named := env.get(harness.state_variable or ""):
        return home / expand([named], home)[0] / harness.state_suffix
    return home / harness.state_folder


def inventory_key(harness: Harness, settings: Settings, env: Mapping[str, str]) -> str:
    """Return a digest of all that a harness's list of models depends on: its program, its settings and its keys."""
    folder = harness_folder(harness, env)
    program = Path(find_program(harness.command, env) or os.devnull)
    files = [folder / path for path in expand(harness.settings_files, user_home(env))]
    # Its settings may name a key of any name.
    variables = _matching_variables(env, [*harness.passed_variables, "*KEY*", "*TOKEN*"])
    return inventory.cache_key([program, settings.file.path, *files], variables)


def login_key(harness: Harness, env: Mapping[str, str]) -> str:
    """Return a digest that is the same for all callers who use a harness with the same keys or login."""
    keys = detection.secrets_in_variables(_matching_variables(env, harness.passed_variables))
    return hashlib.sha256(repr([harness_folder(harness, env), sorted(keys)]).encode()).hexdigest()[:12]


def allowed_environment(env: Mapping[str, str], harness: Harness, permission: PermissionProfile) -> dict[str, str]:
    """Return the caller's variables that the harness or the permission profile lets into a sandbox."""
    return {
        name: value
        for name, value in env.items()
        if matches(name, harness.passed_variables)
        or (matches(name, permission.pass_env) and not matches(name, harness.drop_env))
    }


def bounds(permission: PermissionProfile, env: Mapping[str, str], paths: FleetPaths) -> Bounds:
    """Return the caller's folders that a sandbox must not show, which include every harness's own folder."""
    home = user_home(env)
    credentials = [*expand(permission.inaccessible_paths, home), *secret_files.read(paths)]
    return Bounds(home, paths, credentials, harness_folders(env, paths))


def harness_folders(env: Mapping[str, str], paths: FleetPaths) -> list[Path]:
    """Return the caller's own folder of every harness."""
    home = user_home(env)
    return [harness_folder(harness, env, home) for harness in harness_catalog.harnesses(paths.config).values()]


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Return whether a variable's name matches any of these shell patterns."""
    return _any_of(tuple(patterns)).match(name) is not None


@functools.lru_cache(64)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Compile shell patterns into one expression, since each spawn tests every variable against a hundred of them."""
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def _matching_variables(env: Mapping[str, str], patterns: list[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if matches(name, patterns)}
