"""Loads the permission profiles: the built-in ones, the user's files, and the config's. Each can extend another."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fleet.config import file as config_file
from fleet.config import keys
from fleet.config.syntax import shipped
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.paths import data_folder
from fleet.sandbox.limits import extra_properties

DEFAULT_PERMISSION_PROFILE = "builder-restricted"
_UNSANDBOXED = "trusted"
_PATH_FIELDS = {"inaccessible_paths", "readable_paths", "writable_paths"}
# How alike two names must be for one to count as a misspelling of the other.
_SIMILARITY = 0.8


class PermissionProfile(NamedTuple):
    """Describes a permission profile, merged with all those that it extends.

    docs/reference/permissions.md explains each field.
    """

    name: str
    description: str
    hardened: bool
    workspace: Literal["host", "read-only", "read-write"]
    git: Literal["full", "read-only"]
    network: keys.Network
    allow_hosts: list[str]
    allow_registries: bool | None
    readable_paths: list[str]
    writable_paths: list[str]
    inaccessible_paths: list[str]
    pass_env: list[str]
    path_env: list[str]
    environment: dict[str, str]
    # This has only the limits that the profile sets.
    limits: dict[str, Any]
    native_tools: list[str]
    systemd_properties: dict[str, str | int | bool]


class _Layer(NamedTuple):
    """Describes the settings that one file, or one entry in the config, adds to a profile."""

    given: keys.Permissions
    file: Path
    # What comes before a key's name, in that file.
    prefix: str = ""


class Profiles:
    """Finds permission profiles by name. A profile is checked in full only when it is asked for."""

    def __init__(self, config_folder: Path, configured: Mapping[str, keys.Permissions], config_path: Path) -> None:
        self._built_in = {path.stem: path for path in data_folder("permissions").glob("*.yaml")}
        self._files: dict[str, list[Path]] = {}
        for path in sorted((config_folder / "permissions").glob("[!.]*.y*ml")):
            self._files.setdefault(path.stem, []).append(path)
        self._configured = configured
        self._config_path = config_path
        self.names = sorted({*self._built_in, *self._files, *self._configured})

    def get(self, name: str) -> PermissionProfile:
        """Return a profile with its layers merged. Lists and maps add up, and any other later value wins."""
        if name not in self.names:
            raise unknown("permission profile", name, self.names)
        layers = self._layers(name, [])
        fields: dict[str, Any] = {}
        for layer in layers:
            for key, value in layer.given:
                value = value.model_dump(exclude_none=True) if key == "limits" else value
                if isinstance(value, list):
                    fields[key] = [*fields.get(key, []), *value]
                elif isinstance(value, dict):
                    fields[key] = fields.get(key, {}) | value
                elif value is not None or key not in fields:
                    fields[key] = value
        del fields["extends"]
        profile = PermissionProfile(name, **fields)
        _check(profile, layers)
        return profile

    def misspelt_names(self) -> Iterator[str]:
        """Warn of each new profile that has nearly a built-in's name, and so may be meant to change that built-in."""
        for name in sorted(set(self.names) - set(self._built_in)):
            near = difflib.get_close_matches(name.lower(), self._built_in, 1, _SIMILARITY)
            try:
                layers = self._users_layers(name) if near else []
            except FleetError as error:
                yield error.message  # A misspelt profile may never be used, so its error is reported here.
                continue
            if layers and not any(layer.given.extends for layer in layers):
                yield (
                    f"{layers[-1].file}: the permission profile {name} does not change {near[0]}; "
                    "correct the name or, if you mean another permission profile, give it `extends`"
                )

    def _layers(self, name: str, children: list[str]) -> list[_Layer]:
        """Return a profile's layers in the order in which they apply. `children` are the profiles that led here."""
        own = self._users_layers(name)
        parent = next((layer.given.extends for layer in reversed(own) if layer.given.extends), None)
        if any(layer.given.hardened is False for layer in own) and name != _UNSANDBOXED:
            parent = parent or _UNSANDBOXED
        if name in self._built_in and parent in (None, name):
            return [*self._built_in_layers(name), *own]
        parent = parent or DEFAULT_PERMISSION_PROFILE
        if parent not in self.names or parent in (*children, name):
            problem = "leads back to itself" if parent in self.names else "does not exist"
            hint = unknown("profile", parent, set(self.names) - {name}).hint
            raise config_file.mistake(own[-1].file, f"{own[-1].prefix}extends", f"{parent!r} {problem}", hint)
        return [*self._layers(parent, [*children, name]), *own]

    def _built_in_layers(self, name: str) -> list[_Layer]:
        """Return a built-in profile's layers.

        It takes only the hidden paths from the user's changes to its parent, so that a reviewer gains no rights.
        """
        layer = _Layer(keys.Permissions.model_validate(shipped("permissions", name)), self._built_in[name])
        if (parent := layer.given.extends) is None:
            return [layer]
        hidden = [
            each._replace(given=keys.Permissions.model_validate({"inaccessiblePaths": each.given.inaccessible_paths}))
            for each in self._users_layers(parent)
        ]
        return [*self._built_in_layers(parent), *hidden, layer]

    def _users_layers(self, name: str) -> list[_Layer]:
        """Return what the user has written under this name: the profile's file, and then its entry in the config."""
        layers = []
        if paths := self._files.get(name):
            if len(paths) > 1:
                message = f"the permission profile {name} has two files: {paths[0]} and {paths[1]}"
                raise FleetError(ErrorCode.CONFIG, message, "keep one of them")
            layers.append(_Layer(_read(paths[0]), paths[0]))
        if name in self._configured:
            layers.append(_Layer(self._configured[name], self._config_path, f"permissionProfiles.{name}."))
        return layers


def _read(path: Path) -> keys.Permissions:
    """Read a profile's file. A missing value is an error, because the default may give more rights than were meant."""
    document = config_file.read(path)
    plain, _ = config_file.check(document, config_file.ConfigFile(path), keys.Permissions)
    if not path.exists():
        message = f"cannot read {path}: it is a link to a missing file"
        raise FleetError(ErrorCode.CONFIG, message, "correct or delete the link")
    if blank := list(config_file.keys_without_value(document, config_file.RESTRICTING_PROFILE_KEYS)):
        raise config_file.mistake(path, blank[0], "it has no value", "give it a value, or delete the line")
    if not plain:
        hint = "write its settings in it, such as `extends: review-offline`, or delete the file"
        raise FleetError(ErrorCode.CONFIG, f"cannot use the permission profile {path}: the file is empty", hint)
    return keys.Permissions.model_validate(plain)


def _check(profile: PermissionProfile, layers: list[_Layer]) -> None:
    """Refuse a profile with a setting that cannot be enforced, and name the file that sets it."""

    def refuse(key: str, problem: str) -> FleetError:
        setting = (each for each in reversed(layers) if key in each.given.model_dump(by_alias=True, exclude_unset=True))
        where = next(setting, layers[-1])
        message = f"{where.file}: {where.prefix}{key}: {problem}"
        return FleetError(ErrorCode.UNSUPPORTED, message, "take it out, or extend another permission profile")

    if profile.hardened != layers[0].given.hardened:
        raise refuse("hardened", "this must be the same as in the permission profile that it extends")
    if profile.hardened and profile.workspace == "host":
        raise refuse("workspace", "only a permission profile with `hardened: false` can write the whole host")
    needs_a_sandbox = {
        "workspace": profile.workspace == "read-only",
        "git": profile.git == "read-only",
        "network": profile.network != "open",
        "inaccessiblePaths": profile.inaccessible_paths,
    }
    for key, is_set in needs_a_sandbox.items():
        if is_set and not profile.hardened:
            raise refuse(key, "this cannot be enforced without a sandbox")
    for layer in layers:
        for key, paths in layer.given.model_dump(by_alias=True, include=_PATH_FIELDS).items():
            if pattern := next((path for path in paths if "*" in path), None):
                problem = f"{pattern!r} is a pattern, and only exact paths are matched"
                raise config_file.mistake(layer.file, f"{layer.prefix}{key}", problem, "name each path, or its folder")
    try:
        extra_properties(profile.systemd_properties)
    except ValueError as error:
        raise refuse("systemdProperties", str(error)) from None
