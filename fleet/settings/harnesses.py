"""The harnesses, which are data. The user's config folder may add more."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from fleet.config.syntax import load_yaml, shipped
from fleet.errors import ErrorCode, FleetError, did_you_mean, unknown
from fleet.model.launch import Capabilities
from fleet.paths import PACKAGE, data_folder

Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,39}$")]


class _Data(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, coerce_numbers_to_str=True)


class LaunchProfile(_Data):
    description: str = ""
    mode: Literal["persistent", "one-shot"] = "persistent"
    args: list[str] = []
    needs_permission_profile: str | None = None
    # Whether the worker gets our tools. Without them, only its final replies are relayed.
    fleet_tools: bool = True
    # Commands of Agent Intercom Orchestrator. A configured profile that names one gets this profile instead.
    adapters: list[str] = []
    # Read by the harness's driver alone.
    options: dict[str, Any] = {}


class NativeInstaller(_Data):
    # Under the home.
    folder: str
    update: list[str]


class Harness(_Data):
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
    # It has no effort but those that a model lists, and can't take the nearest.
    efforts_are_variants: bool = False
    # Files that decide its models and its login, under its folder or `~/`.
    settings_files: list[str] = []
    capabilities: Capabilities = Capabilities()
    # Its own folder is ~/FOLDER, or $VARIABLE/SUFFIX where that is set.
    state_folder: Annotated[str, Field(pattern=r"^\.?[\w-][\w.-]*(/\.?[\w-][\w.-]*)*$")]
    state_variable: str | None = None
    state_suffix: str = ""
    # Whether a conversation can be resumed in another folder than it began in.
    resumes_elsewhere: bool = False
    # What it can hold a role to: see roles/fit.py.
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
        providers = shipped("harnesses", "shared/providers").values() if self.pass_provider_keys else []
        return [*self.pass_env, *(name for provider in providers for name in provider.get("variables", []))]


# For a sandbox that only runs commands. It is never listed, and never routed to.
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
    """A broken file is left out here, and is an error when its harness is asked for."""
    found = []
    for path in harness_files(config).values():
        with contextlib.suppress(FleetError):
            found.append(_read_harness(path))
    return {harness.name: harness for harness in found}


def harness(name: str, config: Path) -> Harness:
    files = harness_files(config)
    if name not in files:
        raise unknown("harness", name, files)
    return _read_harness(files[name])


def harness_files(config: Path) -> dict[str, Path]:
    """Return each harness's file. One of the user's replaces a built-in one of the same name."""
    folders = (data_folder("harnesses"), config / "harnesses")
    return {path.stem: path for folder in folders for path in sorted(folder.glob("[!.]*.y*ml"))}


def _read_harness(path: Path) -> Harness:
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
        known = [to_camel(name) for model in (Harness, LaunchProfile, Capabilities) for name in model.model_fields]
        problem = f"there is no key {misspelt[0]!r}" if misspelt else f"{key}: {first['msg']}"
        hint = did_you_mean(misspelt[0], known) if misspelt else ""
    except (OSError, ValueError, yaml.YAMLError) as error:
        problem, hint = str(error), ""
    raise FleetError(ErrorCode.HARNESS_CONFIG, f"cannot read {path}: {problem}", hint or "see docs/adding-a-harness.md")


@functools.lru_cache
def _parse_harness(path: Path, _modified: int) -> Harness:
    fields = load_yaml(path.read_bytes())
    harness = Harness.model_validate({**fields, "name": path.stem} if isinstance(fields, dict) else fields)
    if not (PACKAGE / "drivers" / harness.driver / "protocol.py").exists():
        raise ValueError(f"there is no driver {harness.driver!r}")
    if harness.driver == "acp" and harness.capabilities.steer:
        raise ValueError("capabilities.steer must be false: the protocol has no way to steer")
    return harness
