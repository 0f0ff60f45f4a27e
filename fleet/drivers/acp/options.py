"""Defines the options of an ACP agent's launch profile. docs/guides/adding-a-harness.md explains each of them."""

from __future__ import annotations

import re

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from fleet.wire import Json


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")


class ServerKeys(_Model):
    """Says where an agent's settings define MCP servers."""

    key: str
    # The keys under which a server's definition may have its URL.
    url_keys: list[str] = ["url"]
    # The lists of the servers that must not start, and of the only ones that may.
    excluded: str | None = None
    allowed: str | None = None
    # The JSON files in the agent's folder in which extensions define servers of their own.
    extension_files: str | None = None


class SettingsFile(_Model):
    """Describes the keys of an agent's JSON or YAML settings."""

    file: str
    project_file: str | None = None
    commands: list[str] = []
    disabled_commands: str | None = None
    project_variables: list[str] = []
    approvals_file: str | None = None
    paths: list[str] = []
    folders: list[str] = []
    guard_paths: list[str] = []
    rules: list[str] = []
    guards: list[str] = []
    allow_lists: list[str] = []
    ignored_guards: list[str] = []
    ignored: list[str] = []
    extension_hooks: str | None = None
    provider: str | None = None
    with_variables: list[str] = []
    servers: ServerKeys | None = None


class AcpOptions(_Model):
    """Describes one agent's files and quirks."""

    copied: list[str] = Field([], alias="copy")
    share: list[str] = []
    share_from_home: list[str] = []
    pointer_files: dict[str, str] = {}
    file_variables: list[str] = []
    keyed_by_project: list[str] = []
    left_behind: dict[str, str] = {}
    project_files: list[str] = []
    project_guards: list[str] = []
    rule_files: list[str] = []
    asking_rule: str | None = None
    root_owned_guards: list[str] = []
    settings: SettingsFile | None = None
    flag_for_model: str | None = Field(None, alias="modelFlag")
    usage_is_cumulative: bool = False
    trims_prompts: bool = False
    added_after_tools: str = ""
    profiles_folder: str | None = None
    provider: str | None = None
    endpoint_pattern: re.Pattern[str] | None = None
    endpoint_variables: list[str] = []
    failure_pattern: re.Pattern[str] | None = None
    notice_pattern: re.Pattern[str] | None = None
    usage_in_chunks: bool = False
    servers_file: str | None = None
    omits_usage_if_cut: bool = False
    omits_subagent_usage: bool = False
    counts_thoughts_apart: bool = False
    takes_http_servers: bool = False
    worker_settings: dict[str, Json] = {}
    closed_network_settings: dict[str, Json] = {}
