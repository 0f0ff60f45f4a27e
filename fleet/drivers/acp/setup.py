"""Configures a worker for an ACP agent, from the options of its launch profile."""

from __future__ import annotations

import json
import re

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

import fleet.old_daemon  # noqa: F401
from fleet.drivers.endpoints import UNKNOWN_CREDENTIAL, ModelEndpoint, find_endpoints
from fleet.drivers.worker_setup import WorkerSetup, read_json
from fleet.errors import ErrorCode, FleetError
from fleet.roles.harness_keys import AGENT_PROFILE_KEY, agent_profile
from fleet.wire import Json


class AcpOptions(BaseModel):
    """Describes one agent's files and quirks. docs/guides/adding-a-harness.md explains each option."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")

    copied: list[str] = Field([], alias="copy")
    share: list[str] = []
    flag_for_model: str | None = Field(None, alias="modelFlag")
    usage_is_cumulative: bool = False
    trims_prompts: bool = False
    added_after_tools: str = ""
    profiles_folder: str | None = None
    provider: str | None = None
    endpoint_pattern: re.Pattern[str] | None = None
    failure_pattern: re.Pattern[str] | None = None
    omits_usage_if_cut: bool = False
    omits_subagent_usage: bool = False
    counts_thoughts_apart: bool = False
    takes_http_servers: bool = False
    closed_network_settings: dict[str, Json] = {}


def configure_worker(setup: WorkerSetup) -> None:
    """Give the worker the files that its launch profile lists, and find its model's endpoints."""
    options = _read_options(setup)
    if options.profiles_folder:
        setup.check_role_keys(AGENT_PROFILE_KEY)
        _choose_agent_profile(setup, options.profiles_folder)
    else:
        setup.check_role_keys()
    setup.copy(*options.copied)
    if setup.has_closed_network:
        for name, additions in options.closed_network_settings.items():
            setup.write(name, json.dumps(_add_settings(read_json(setup.source / name), additions)))
    setup.share(*options.share)
    setup.options = setup.profile
    setup.billing = "unknown"
    setup.endpoints = _endpoints(setup, options)


def _read_options(setup: WorkerSetup) -> AcpOptions:
    try:
        return AcpOptions.model_validate(setup.profile)
    except ValidationError as error:
        problem = "{loc[0]}: {msg}".format(**error.errors()[0])
        message = f"cannot use the launch profile's options: {problem}"
        hint = "see docs/guides/adding-a-harness.md in agent-fleet's source"
        raise FleetError(ErrorCode.HARNESS_CONFIG, message, hint) from error


def _choose_agent_profile(setup: WorkerSetup, profiles_folder: str) -> None:
    """Take the settings from the agent's own profile that the role names, if it names one."""
    if name := agent_profile(setup.role):
        setup.source = setup.source / profiles_folder / name
        if not setup.source.is_dir():
            message = f"the harness has no profile of its own named {name}: {setup.source} is missing"
            raise FleetError(ErrorCode.HARNESS_CONFIG, message, "create that folder, or correct the name in the role")


def _endpoints(setup: WorkerSetup, options: AcpOptions) -> list[ModelEndpoint]:
    """Return the URLs that `endpointPattern` finds in the copied files, or else those of the agent's provider."""
    if options.endpoint_pattern:
        urls = options.endpoint_pattern.findall("\n".join(setup.files.values()))
        if urls:
            return [ModelEndpoint(options.provider or "", url, UNKNOWN_CREDENTIAL) for url in urls]
    return find_endpoints(setup.caller_env, chosen=options.provider, configured={}, credentials={})


def _add_settings(settings: Json, additions: Json) -> Json:
    """Merge `additions` into the settings. Lists are joined, so that the user's own exclusions still hold."""
    merged = dict(settings)
    for key, value in additions.items():
        if isinstance(value, dict):
            merged[key] = _add_settings(settings.get(key, {}), value)
        elif isinstance(value, list):
            merged[key] = [*settings.get(key, []), *value]
        else:
            merged[key] = value
    return merged
