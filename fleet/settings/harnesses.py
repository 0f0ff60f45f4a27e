"""Loads the harness catalog. Each harness is one YAML file, in this package or in the user's config folder."""

from __future__ import annotations

import contextlib
import functools
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from fleet.config import suggestions
from fleet.config.syntax import shipped
from fleet.config.yaml_reader import load_yaml
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.model.launch import Capabilities
from fleet.paths import PACKAGE, data_folder

Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,39}$")]


class _Data(BaseModel):
    """Serves as the base of each part of a harness file."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, coerce_numbers_to_str=True)


class LaunchProfile(_Data):
    """Describes one way to start a harness, as its file describes it."""

    description: str = ""
    mode: Literal["persistent", "one-shot"] = "persistent"
    args: list[str] = []
    needs_permission_profile: str | None = None
    # Whether the worker gets our tools. Without them, only its final replies are relayed.
    fleet_tools: bool = True
    # Commands of Agent Intercom Orchestrator. A configured profile that names one gets this profile instead.
    adapters: list[str] = []
    # Only the harness's driver reads these.
    options: dict[str, Any] = {}


class NativeInstaller(_Data):
    """Says where a harness's own installer puts it, and the arguments with which it updates itself."""

    # This is relative to the user's home.
    folder: str
    update: list[str]


class Harness(_Data):
    """Describes the facts about one coding agent. docs/guides/adding-a-harness.md explains each key."""

    name: Name
    title: str
    driver: Name
    command: str
    install: str = "see its own instructions"
    login: str = "check its key"
    # The leading parts of the versions that are tested.
    tested: str | None = None
    python_package: str | None = None
    native_installer: NativeInstaller | None = None
    efforts: list[str] = []
    # Whether the harness accepts only the efforts that the model lists, and cannot use the nearest one instead.
    efforts_are_variants: bool = False
    # Files that decide its models and its login, under its folder or `~/`.
    settings_files: list[str] = []
    capabilities: Capabilities = Capabilities()
    # Its own folder is ~/FOLDER, or $VARIABLE/SUFFIX where that is set.
    state_folder: Annotated[str, Field(pattern=r"^\.?[\w-][\w.-]*(/\.?[\w-][\w.-]*)*$")]
    state_variable: str | None = None
    state_suffix: str = ""
    # The folders in it that hold a conversation. A fork gets copies of them, or a transcript if there are none.
    session_folders: list[Annotated[str, Field(pattern=r"^[\w-][\w.-]*$")]] = []
    # Globs for any other files and folders in it that a conversation needs when its worker moves to another host.
    session_files: list[Annotated[str, Field(pattern=r"^[\w*-][\w.*-]*(/[\w*-][\w.*-]*)*$")]] = []
    # Whether a conversation can be resumed in another folder than it began in.
    resumes_elsewhere: bool = False
    # The parts of a role that it can enforce. roles/requirements.py describes each.
    enforces: list[Literal["toolLimits", "readWithoutShell", "toolHooks", "skills", "mcpServers", "nativeAgent"]] = []
    instruction_files: list[str] = []
    pass_env: list[str] = []
    pass_provider_keys: bool = False
    drop_env: list[str] = []
    env: dict[str, str] = {}
    # The first is the default.
    profiles: Annotated[dict[str, LaunchProfile], Field(min_length=1)]

    @property
    def passed_variables(self) -> list[str]:
        """Return patterns for the caller's variables that a restricted worker of this harness gets."""
        providers = shipped("harnesses", "shared/providers").values() if self.pass_provider_keys else []
        return [*self.pass_env, *(name for provider in providers for name in provider.get("variables", []))]


# This stands in for a harness in a sandbox that only runs commands. It is never listed, and never routed to.
NO_HARNESS = Harness.model_validate(
    {
        "name": "none",
        "title": "cat",
        "driver": "none",
        "command": "cat",
        "stateFolder": ".none",
        "profiles": {"none": {}},
    }
)


def harnesses(config: Path) -> dict[str, Harness]:
    """Return all harnesses by name. A broken file is left out here, and is an error when its harness is asked for."""
    found = []
    for path in harness_files(config).values():
        with contextlib.suppress(FleetError):
            found.append(_read_harness(path))
    return {harness.name: harness for harness in found}


def harness(name: str, config: Path) -> Harness:
    """Return one harness, or raise an error that says why it is unknown or its file is broken.

    The name may also be a provider's name in CLI Agent Orchestrator, which adds `_cli` or `_code` to ours.
    """
    files = harness_files(config)
    own_name = name if name in files else re.sub(r"[-_](cli|code)$", "", name.lower())
    if own_name in files:
        return _read_harness(files[own_name])
    error = unknown("harness", name, files)
    for recipe in (data_folder("harnesses") / "recipes").glob("*.yaml"):
        if recipe.stem == own_name:
            folder = shlex.quote(str(config / "harnesses"))
            hint = f"there is an untested recipe for it: mkdir -p {folder} && cp {shlex.quote(str(recipe))} {folder}"
            raise FleetError(error.code, error.message, hint)
    raise error


def harness_files(config: Path) -> dict[str, Path]:
    """Return each harness's file. One of the user's replaces a built-in one of the same name."""
    folders = (data_folder("harnesses"), config / "harnesses")
    return {path.stem: path for folder in folders for path in sorted(folder.glob("[!.]*.y*ml"))}


def _read_harness(path: Path) -> Harness:
    """Read a harness file, and turn any fault into an error that names the file."""
    twin = path.with_suffix(".yml" if path.suffix == ".yaml" else ".yaml")
    if twin.exists():
        raise FleetError(
            ErrorCode.HARNESS_CONFIG, f"there are two files for one harness: {twin} and {path}", "keep one of them"
        )
    try:
        return _parse_harness(path, path.stat().st_mtime_ns)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "the top"
        misspelt = [str(each["loc"][-1]) for each in error.errors() if each["type"] == "extra_forbidden"]
        problem = f"there is no key {misspelt[0]!r}" if misspelt else f"{key}: {first['msg']}"
        hint = suggestions.for_error(Harness, error)
    except (OSError, ValueError) as error:
        problem = str(error)
        hint = ""
    hint = hint or "see docs/guides/adding-a-harness.md in agent-fleet's source"
    raise FleetError(ErrorCode.HARNESS_CONFIG, f"cannot read {path}: {problem}", hint)


@functools.lru_cache
def _parse_harness(path: Path, _modified: int) -> Harness:
    """Parse and check a harness file. The time of its last change is an argument so that it is in the cache's key."""
    # A launch profile's options have no schema, and users' files rely on `no` and `off` being false there.
    fields = load_yaml(path.read_bytes(), as_yaml_1_1=True)
    harness = Harness.model_validate({**fields, "name": path.stem} if isinstance(fields, dict) else fields)
    if not (PACKAGE / "drivers" / harness.driver / "protocol.py").exists():
        raise ValueError(f"there is no driver {harness.driver!r}")
    for capability, reason in shipped("harnesses", "shared/drivers").get(harness.driver, {}).items():
        if getattr(harness.capabilities, capability):
            raise ValueError(f"capabilities.{to_camel(capability)} must be false: {reason}")
    return harness
