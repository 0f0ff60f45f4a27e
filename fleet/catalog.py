"""The harnesses and permission profiles that ship as data."""

from __future__ import annotations

import functools
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from fleet.errors import unknown
from fleet.paths import data_folder

DEFAULT_PERMISSION_PROFILE = "builder-restricted"


class _Data(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)


class LaunchProfile(_Data):
    description: str
    args: list[str] = []
    needs_permission_profile: str | None = None
    # Read by the harness's driver alone.
    options: dict[str, Any] = {}


class Harness(_Data):
    name: str
    title: str
    driver: str
    command: str
    install: str
    login: str
    # Without a choice, the installed harness with the lowest rank is taken.
    rank: int
    efforts: list[str]
    state_variable: str
    state_folder: str
    instruction_files: list[str] = []
    pass_env: list[str] = []
    drop_env: list[str] = []
    env: dict[str, str] = {}
    # The first is the default.
    profiles: dict[str, LaunchProfile]


class PermissionProfile(_Data):
    name: str
    description: str
    hardened: bool
    workspace: Literal["host", "read-only", "read-write"]
    pass_env: list[str] = []
    path_env: list[str] = []
    environment: dict[str, str] = {}
    readable_paths: list[str] = []
    inaccessible_paths: list[str] = []


@functools.cache
def harnesses() -> dict[str, Harness]:
    found = [Harness.model_validate(fields) for fields in _read("harnesses").values()]
    return {harness.name: harness for harness in sorted(found, key=lambda harness: harness.rank)}


@functools.cache
def permission_profiles() -> dict[str, PermissionProfile]:
    files = _read("permissions")

    def expand(name: str) -> dict[str, Any]:
        own = dict(files[name])
        return {**expand(own.pop("extends")), **own} if "extends" in own else own

    return {name: PermissionProfile.model_validate(expand(name)) for name in files}


def harness(name: str) -> Harness:
    if name not in harnesses():
        raise unknown("harness", name, harnesses())
    return harnesses()[name]


def harness_of_profile(profile: str) -> Harness:
    owners = {name: harness for harness in harnesses().values() for name in harness.profiles}
    if profile not in owners:
        raise unknown("profile", profile, owners)
    return owners[profile]


def permission_profile(name: str) -> PermissionProfile:
    if name not in permission_profiles():
        raise unknown("permission profile", name, permission_profiles())
    return permission_profiles()[name]


def _read(folder: str) -> dict[str, dict[str, Any]]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    paths = sorted(data_folder(folder).glob("*.yaml"))
    return {path.stem: {"name": path.stem, **yaml.load(path.read_bytes(), loader)} for path in paths}
