"""Configures a worker for an ACP agent, from the options of its launch profile."""

from __future__ import annotations

import functools
import json
import os
from pathlib import Path

from pydantic import ValidationError

import fleet.old_daemon  # noqa: F401
from fleet.config.syntax import parse_json, with_each_text
from fleet.drivers import editable_settings, uncommitted_files
from fleet.drivers.acp.options import AcpOptions
from fleet.drivers.acp.settings_file import carry_settings
from fleet.drivers.acp.settings_keys import add_settings, value_at
from fleet.drivers.endpoints import UNKNOWN_CREDENTIAL, ModelEndpoint, find_endpoints, known_providers
from fleet.drivers.hook_commands import warn_if_names_checkout
from fleet.drivers.instruction_imports import share_imports
from fleet.drivers.mcp_servers import offer_servers
from fleet.drivers.provider_variables import ProviderSettings, use_providers
from fleet.drivers.role_limits import check_role_keys
from fleet.drivers.settings_files import read_json
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import ErrorCode, FleetError
from fleet.paths import read_small_file
from fleet.roles.harness_keys import AGENT_PROFILE_KEY, agent_profile
from fleet.wire import Json


def configure_worker(setup: WorkerSetup) -> None:
    """Give the worker the files that its launch profile lists, and find its model's endpoints."""
    options = _read_options(setup)
    if options.profiles_folder:
        check_role_keys(setup, AGENT_PROFILE_KEY)
        _choose_agent_profile(setup, options.profiles_folder)
    else:
        check_role_keys(setup)
    setup.options = dict(setup.profile)
    setup.billing = "unknown"
    _share_files(setup, options)
    editable_settings.refuse_links_out(setup, (setup.source / name for name in options.copied))
    setup.copy(*options.copied)
    settings = carry_settings(setup, options.settings) if options.settings else {}
    for_network = options.closed_network_settings if setup.has_closed_network else {}
    for name, additions in (*options.worker_settings.items(), *for_network.items()):
        current = parse_json(setup.files.get(name, "").lstrip("\ufeff").strip() or "{}")
        setup.write(name, json.dumps(add_settings(current or read_json(setup.source / name), additions)))
    if options.servers_file:
        file = setup.source / options.servers_file
        servers = read_json(file).get("mcpServers") or {}
        offer_servers(setup, servers, origin=file, of_repository=setup.is_editable(file))
        _write_servers(setup, options.servers_file)
    _report_missing_files(setup, options)
    _use_provider(setup, options, settings)


def _read_options(setup: WorkerSetup) -> AcpOptions:
    try:
        return AcpOptions.model_validate(setup.profile)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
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


def _share_files(setup: WorkerSetup, options: AcpOptions) -> None:
    """Show the user's files that the launch profile lists for this agent, and the paths that those files name."""
    setup.share(*options.share)
    for instructions in (name for name in list(setup.links) if name.endswith(".md") and "/" not in name):
        share_imports(setup, setup.source / instructions)
    for pattern in options.share_from_home:
        for path in setup.home.glob(pattern):
            setup.show(path)
            setup.links[f"../{path.relative_to(setup.home)}"] = path.resolve()
    for pattern, key in options.pointer_files.items():
        for file in setup.source.glob(pattern):
            if (target := str(read_json(file).get(key))).startswith("/"):
                with editable_settings.paths_named_by(setup, file):
                    setup.show(Path(target))
    setup.pass_env(options.file_variables)
    for name in options.file_variables:
        if setup.env.get(name, "").startswith(("/", "~/")):
            setup.env[name] = str(setup.path(setup.env[name], setup.home))
            setup.show(Path(setup.env[name]))
    move = functools.partial(setup.project.text_for_worker, home=setup.home)
    for name in options.keyed_by_project:
        if setup.project.is_private and (settings := read_json(setup.source / name)):
            setup.write(name, json.dumps(with_each_text(settings, move)))
    for file in (file for pattern in options.rule_files for file in sorted(setup.source.glob(pattern))):
        warn_if_names_checkout(setup, file, str(file))
        if options.asking_rule and options.asking_rule in read_small_file(file):
            why = "ACP does not say which rule asks, so every request is approved; deny it instead"
            setup.lose_guard(f"any rule with {options.asking_rule} in {file}", why)
    for pattern, what in options.left_behind.items():
        if any(setup.source.glob(pattern)):
            setup.leave_behind(what)


def _write_servers(setup: WorkerSetup, name: str) -> None:
    """Put the worker's MCP servers in a file, for an agent that does not take them all over the protocol."""
    servers = {
        each: {"type": "http", **server} if "url" in server else {"type": "stdio", "args": [], **server}
        for each, server in setup.servers.items()
    }
    setup.write(name, json.dumps({"mcpServers": servers}))
    setup.options["serversInSettings"] = list(servers)


def _report_missing_files(setup: WorkerSetup, options: AcpOptions) -> None:
    """Warn of the agent's files that a private workspace lacks, and of those that the agent ignores in a sandbox."""
    for name in options.root_owned_guards:
        file = setup.caller_env.get(name.removeprefix("$"), name)
        if setup.has_sandbox and os.getuid() != 0 and os.path.exists(file) and os.stat(file).st_uid == 0:
            why = "the agent obeys it only if root owns it, which a sandbox hides; copy its rules to your own settings"
            setup.lose_guard(file, why)
    absent = uncommitted_files.missing_in(setup, setup.workspace, *options.project_files)
    uncommitted_files.leave_behind(setup, absent)
    for path in uncommitted_files.missing_in(setup, setup.workspace, *options.project_guards):
        setup.lose_guard(str(path), f"a private workspace lacks it; {uncommitted_files.COPY_FIX}")


def _use_provider(setup: WorkerSetup, options: AcpOptions, settings: Json) -> None:
    """Set the worker's endpoints to the URLs in its copied files and its variables, or else to its provider's."""
    urls = []
    if options.endpoint_pattern:
        copied = (setup.source / name for name in options.copied)
        texts = (file.read_text(errors="replace") for file in copied if file.is_file())
        urls = options.endpoint_pattern.findall("\n".join(texts))
    urls += filter(None, map(setup.users_env.get, options.endpoint_variables))
    provider_key = options.settings and options.settings.provider
    provider = value_at(settings, provider_key) if provider_key else None
    if provider in known_providers():
        files = [setup.source / options.settings.file] if options.settings else []
        use_providers(setup, ProviderSettings(files=files, default=provider, also_used=[provider]))
    else:
        setup.endpoints = find_endpoints(setup.caller_env, chosen=options.provider, configured={}, credentials={})
    if urls:
        setup.endpoints = [ModelEndpoint(options.provider or "", url, UNKNOWN_CREDENTIAL) for url in urls]
