"""Builds the plan from which a shim sets up its sandbox and starts its harness."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import cast
from urllib.parse import parse_qsl, urlsplit

from fleet import system_programs
from fleet.config.syntax import with_each_text
from fleet.credentials.detection import secrets_in_settings, secrets_in_variables
from fleet.credentials.spawn_secrets import collect_run_secrets
from fleet.drivers.worker_setup import WorkerSetup
from fleet.entry_points import Script
from fleet.launch import role_setup
from fleet.runner.local import guard_paths, hidden_keys
from fleet.runner.local.private_workspace import Redirection
from fleet.runner.local.run_environment import environment_of
from fleet.runner.local.run_inputs import RunInputs
from fleet.runner.local.sandbox import RunSandbox
from fleet.shim.fingerprints import fingerprint_of
from fleet.shim.redact import spellings
from fleet.wire import Json
from fleet.wire_types import Plan

_OUR_COMMANDS = ("agent_fleet", "agent-fleet")
# With these, bash reads the role's `shell_rc`, and then becomes the harness.
_BASH_ARGUMENTS = ("--norc", "-c", 'exec "$@"', "bash")


def plan_of(inputs: RunInputs, setup: WorkerSetup, sandbox: RunSandbox | None) -> Plan:
    """Return the shim's plan, and add all the secrets that must be redacted to `setup.secrets`.

    For a private workspace, this also records the fingerprints of those secrets.
    """
    launch, harness, folders = inputs.launch, inputs.harness, inputs.folders
    conversation = inputs.worker.conversation
    env = environment_of(inputs, setup, sandbox)
    command = [str(setup.command), *inputs.launch_profile.args, *inputs.role.args]
    files = {str(folders.files / name): text for name, text in setup.files.items()}
    setup.warnings += guard_paths.warnings(inputs, setup, env)
    own_links = guard_paths.with_private_paths(setup.links, setup.home / harness.state_folder, setup.private_paths)
    in_state = {os.path.normpath(Path(harness.state_suffix, name)): target for name, target in own_links.items()}
    links = _links(folders.state, in_state)

    secrets = collect_run_secrets(
        inputs.paths,
        inputs.worker,
        env=env,
        explicit_names=[*setup.env, *inputs.role.env.keys() & env],
        files=files,
        from_driver={*setup.secrets, *_secrets_of(setup.servers), *setup.keys.hidden_secrets},
    )

    redirection = Redirection(launch.checkout, env, folders.files)
    env = redirection.env
    files |= redirection.files
    links += redirection.links
    if launch.has_tools:
        script = f'#!/bin/sh\nexec {shlex.join(inputs.client_command(Script.SANDBOXED_CLI))} "$@"\n'
        files |= {f"{folders.files}/bin/{name}": script for name in _OUR_COMMANDS}
        env["PATH"] = env["AGENT_FLEET_PATH"] = f"{folders.files}/bin:{env['PATH']}"
    if inputs.role.shell_rc:
        rc_file = f"{folders.files}/shell.rc"
        files[rc_file] = role_setup.shell_rc(inputs.role)
        # An outermost bash would not read the file if its input were a socket, as it is under some harnesses.
        env |= {"BASH_ENV": rc_file, "SHLVL": "2"}
        command = [system_programs.bash(), *_BASH_ARGUMENTS, *command]
    if sandbox:
        home_files, in_home = sandbox.home_contents()
        files |= home_files
        in_home = guard_paths.with_private_paths(in_home, setup.home, setup.private_paths)
        links += _links(folders.home, {**in_home, harness.state_folder: folders.state / harness.state_suffix})

    plan = Plan(
        driver=harness.driver,
        command=command,
        cwd=launch.cwd,
        env=env,
        stateFolder=str(folders.state),
        folders=sandbox.cache_folders() if sandbox else [],
        files=files,
        links=links,
        confinement=sandbox.confinement(inputs.config.sandbox.max_landlock_abi) if sandbox else None,
        proofs=[*sandbox.proofs(), *hidden_keys.key_proofs(inputs, setup)] if sandbox else [],
        secrets=[],
        loginFolder=str(setup.login_folder) if setup.login_file else None,
        model=launch.model,
        effort=launch.effort,
        metered=bool(launch.budget.cost or launch.budget.tokens or any(dict(inputs.config.daily_budget).values())),
        instructions=launch.instructions,
        instructionsChanged=launch.instructions != conversation.instructions,
        sessionId=conversation.session_id,
        costSoFar=conversation.usage.cost_usd or 0.0,
        servers=inputs.servers,
        conduct=role_setup.hook_plan(inputs.role, inputs.worker, inputs.hook_runner),
        isBare=inputs.worker.has_no_harness,
        options=setup.options,
    )
    plan = _with_placeholders(plan, setup)
    _add_secrets(plan, secrets)
    setup.secrets = set(secrets)
    return plan


def _with_placeholders(plan: Plan, setup: WorkerSetup) -> Plan:
    """Replace the copies of a hidden key that the driver does not know of, as in an MCP server's variables."""
    if not setup.keys.hidden_secrets:
        return plan
    for name, server in setup.servers.items():
        if setup.keys.with_placeholders(json.dumps(server)) != json.dumps(server):
            setup.warnings.append(
                f"the MCP server {name} gets a placeholder for a model's key, which works only for model calls: "
                "to give it the key itself, hand the key over with --env"
            )
    whole = json.dumps(plan)
    if not any(json.dumps(secret)[1:-1] in whole for secret in setup.keys.hidden_secrets):
        return plan  # This is the usual case, and one search is far quicker than a search of each text.
    return cast(Plan, with_each_text(plan, setup.keys.with_placeholders))


def _add_secrets(plan: Plan, secrets: list[str]) -> None:
    """Tell the shim what to redact. It gets only the fingerprint of a secret that is nowhere else in its plan."""
    text = json.dumps(plan)
    plan["secrets"] = [secret for secret in secrets if json.dumps(secret)[1:-1] in text]
    plan["fingerprints"] = list(map(fingerprint_of, spellings(set(secrets) - set(plan["secrets"]))))


def _secrets_of(servers: Mapping[str, Json]) -> set[str]:
    """Return the secrets in MCP servers' variables, headers, arguments and URLs, whatever their names."""
    found = set()
    for server in servers.values():
        headers = {name: str(value).rpartition(" ")[2] for name, value in server.get("headers", {}).items()}
        query = dict(parse_qsl(urlsplit(server.get("url", "")).query))
        for values in (server.get("env", {}), headers, query):
            found |= secrets_in_variables(values, of_any_name=[name for name in values if values[name][:1] != "/"])
        found |= secrets_in_settings(re.sub(r"(?<!\S)(--[\w-]+) ", r"\1=", " ".join(server.get("args", []))))
    return found


def _links(root: Path, targets: Mapping[str, Path]) -> list[list[str]]:
    """Return links in the plan's form, without any whose name lies behind another of them."""
    return [
        [str(root), name, str(target)]
        for name, target in targets.items()
        if not any(str(parent) in targets for parent in Path(name).parents)
    ]
