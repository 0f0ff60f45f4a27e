"""Permission profiles: ours, the user's files, and those in the config. Each adds to the one that it extends."""

from __future__ import annotations

from collections.abc import Mapping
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
_DECIDING_KEYS = ("extends", "workspace", "git", "network", "allowRegistries", "inaccessiblePaths", "piTools")


class PermissionProfile(NamedTuple):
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
    # Only those that it sets.
    limits: dict[str, Any]
    pi_tools: list[str]
    systemd_properties: dict[str, str | int | bool]


class _Layer(NamedTuple):
    given: keys.Permissions
    file: Path
    # What comes before a key's name, in that file.
    prefix: str = ""


class Profiles:
    def __init__(self, config_folder: Path, configured: Mapping[str, keys.Permissions], config_path: Path) -> None:
        self._built_in = {path.stem: path for path in data_folder("permissions").glob("*.yaml")}
        self._files: dict[str, list[Path]] = {}
        for path in sorted((config_folder / "permissions").glob("[!.]*.y*ml")):
            self._files.setdefault(path.stem, []).append(path)
        self._configured, self._config_path = configured, config_path
        self.names = sorted({*self._built_in, *self._files, *self._configured})

    def get(self, name: str) -> PermissionProfile:
        if name not in self.names:
            raise unknown("permission profile", name, self.names)
        layers, fields = self._layers(name, []), dict[str, Any]()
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

    def _layers(self, name: str, below: list[str]) -> list[_Layer]:
        """From the first that applies to the last."""
        own = self._users_layers(name)
        parent = next((layer.given.extends for layer in reversed(own) if layer.given.extends), None)
        if any(layer.given.hardened is False for layer in own) and name != _UNSANDBOXED:
            parent = parent or _UNSANDBOXED
        if name in self._built_in and parent in (None, name):
            return [*self._built_in_layers(name), *own]
        parent = parent or DEFAULT_PERMISSION_PROFILE
        if parent not in self.names or parent in (*below, name):
            problem = "leads back to itself" if parent in self.names else "does not exist"
            where, hint = own[-1], unknown("profile", parent, set(self.names) - {name}).hint
            raise config_file.mistake(where.file, f"{where.prefix}extends", f"{parent!r} {problem}", hint)
        return [*self._layers(parent, [*below, name]), *own]

    def _built_in_layers(self, name: str) -> list[_Layer]:
        """Of the user's changes to its parent it takes the hidden paths alone, so that a reviewer gains no rights."""
        layer = _Layer(keys.Permissions.model_validate(shipped("permissions", name)), self._built_in[name])
        if (parent := layer.given.extends) is None:
            return [layer]
        hidden = [
            each._replace(given=keys.Permissions.model_validate({"inaccessiblePaths": each.given.inaccessible_paths}))
            for each in self._users_layers(parent)
        ]
        return [*self._built_in_layers(parent), *hidden, layer]

    def _users_layers(self, name: str) -> list[_Layer]:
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
        raise FleetError(
            ErrorCode.CONFIG, f"cannot read {path}: it is a link to a missing file", "mend or delete the link"
        )
    deciding = {key: document[key] for key in _DECIDING_KEYS if key in document}
    deciding |= {f"limits.{key}": value for key, value in (document.get("limits") or {}).items()}
    for key, value in deciding.items():
        if value in (None, ""):
            raise config_file.mistake(path, key, "it has no value", "give it a value, or delete the line")
    if not plain:
        hint = "write the profile's settings in it, such as `extends: review-offline`, or delete the file"
        raise FleetError(ErrorCode.CONFIG, f"cannot use the permission profile {path}: the file is empty", hint)
    return keys.Permissions.model_validate(plain)


def _check(profile: PermissionProfile, layers: list[_Layer]) -> None:
    def refuse(key: str, problem: str) -> FleetError:
        setting = (each for each in reversed(layers) if key in each.given.model_dump(by_alias=True, exclude_unset=True))
        where = next(setting, layers[-1])
        message = f"{where.file}: {where.prefix}{key}: {problem}"
        return FleetError(ErrorCode.UNSUPPORTED, message, "take it out, or extend another permission profile")

    if profile.hardened != layers[0].given.hardened:
        raise refuse("hardened", "a profile is hardened if, and only if, the one that it extends is")
    if profile.hardened and profile.workspace == "host":
        raise refuse("workspace", "only a profile with `hardened: false` can write the whole host")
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
