"""Applies a role: saves it with a spawn, and gives each run the role's hooks, MCP servers and skills."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from fleet import system_programs
from fleet.config.keys import Config
from fleet.config.syntax import shipped, with_each_text
from fleet.credentials.drafts import Draft, synced_draft
from fleet.drivers.worker_setup import WorkerSetup
from fleet.entry_points import Script, script_command
from fleet.errors import ErrorCode, FleetError
from fleet.manifest import worker_commands
from fleet.model.launch import RolePolicy
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.roles import skills, tools
from fleet.roles.model import Hook, McpServer, Role
from fleet.wire import Json
from fleet.wire_types import HookFile, HookPlan

_LIFECYCLE = ("spawn", "run", "stop", "interrupt", "hibernate", "grant", "renew", "forget", "prune")
_STOP_HOOK_SECONDS = 5
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
SET_UP_SECONDS = 1800
# These files in a private workspace mark how far its project's setup has got.
SET_UP_BEGUN = ".git/agent-fleet-setup-begun"
_SET_UP_DONE = ".git/agent-fleet-setup-done"
# Two indexes record the files before and after the setup, so that a snapshot can tell its output from a worker's.
_SET_UP_ONCE = """cd "$AGENT_FLEET_WORKSPACE" || exit
[ -e {done} ] && exit
record() {{
  cp .git/index "$1" && git ls-files -z --modified --others --exclude-standard |
    GIT_INDEX_FILE="$1" git update-index -z --add --remove --replace --info-only --stdin
}}
: >{begun} && indexes=$(mktemp -d "$PWD/.git/agent-fleet-setup-XXXXXX") || exit
record "$indexes/before" 2>/dev/null || rm -f "$indexes/before"
{run}
status=$?
record "$indexes/after" 2>/dev/null
[ $status = 0 ] && : >{done}
exit $status
"""
_NAME_THE_FAILURE = """trap '[ $? = 0 ] || printf "the command that failed: %s\\n" "$_agent_fleet_command" >&2' EXIT"""
_NUDGE = "You have not finished. Go on until this is put right:"
# BASH_ENV is unset meanwhile, or a script that the shell_rc runs would read it again, and so on for ever.
_SHELL_RC = """_agent_fleet_rc=$BASH_ENV; unset BASH_ENV
{{ :
{text}
}} >&2 </dev/null
export BASH_ENV=$_agent_fleet_rc
"""


def draft_role(paths: FleetPaths, role: Role) -> AbstractAsyncContextManager[Draft]:
    """Write a worker's role to a temporary file, which `save_role` later moves into place."""
    return synced_draft(paths, role.model_dump_json(exclude_defaults=True))


def save_role(paths: FleetPaths, worker: Worker, draft: Draft) -> None:
    """Save a worker's role in a file. It may hold secrets, so it stays outside the database and every sandbox."""
    draft.move_to(_role_file(paths, worker))


def load_saved_role(paths: FleetPaths, worker: Worker) -> Role:
    """Return a worker's role as it was at the spawn, whatever has happened to the role's own file since."""
    if not worker.launch.role_policy.has_file:
        return Role()
    try:
        return Role.model_validate_json(_role_file(paths, worker).read_bytes())
    except (OSError, ValueError) as error:
        problem = f"cannot read the role that {worker.id} was spawned with: {error}"
        raise FleetError(ErrorCode.BAD_ROLE, problem, "start it again with --fresh") from None


def with_config_defaults(role: Role, config: Config, shell_rcs: list[str], warnings: list[str]) -> Role:
    """Return a role with the config's MCP servers and shell_rc texts filled in. Problems go into `warnings`."""
    servers = {}
    for name, server in role.mcp_servers.items():
        if server is None and name not in config.mcp_servers:
            warnings.append(f"the role's MCP server {name} is left out: the config has no mcpServers.{name}")
        elif tools.has(tools.effective(role), f"@{name}"):
            servers[name] = server or McpServer.model_validate(config.mcp_servers[name].model_dump())
    shell_rc = "\n".join(filter(None, [*shell_rcs, role.shell_rc]))
    return role.model_copy(update={"mcp_servers": servers, "shell_rc": shell_rc})


def with_setup(role: Role, commands: list[str]) -> Role:
    """Return a role with a project's setup commands as its first `on_start` hook, which runs once per workspace."""
    if not commands:
        return role
    # The setup gets the id of the workspace's owner, so that a database gets the name that the teardown expects.
    run = f"AGENT_FLEET_WORKER=$AGENT_FLEET_OWNER {in_bash(script(commands))}"
    once = _SET_UP_ONCE.format(run=run, begun=SET_UP_BEGUN, done=_SET_UP_DONE)
    on_start = [Hook(command=once, timeout=SET_UP_SECONDS), *role.hooks.get("on_start", [])]
    return role.model_copy(update={"hooks": {**role.hooks, "on_start": on_start}})


def script(commands: list[str]) -> str:
    """Join shell commands into a script that stops at the first failure.

    If there are several commands, the script also prints the command that failed.
    """
    if len(commands) == 1:
        return f"set -e\n{commands[0]}"
    lines = ["set -e", _NAME_THE_FAILURE]
    for command in commands:
        # `set -e` alone would go on after `a && b` has failed at `a`.
        lines += [f"_agent_fleet_command={shlex.quote(command)}", command, "(exit $?)"]
    return "\n".join(lines)


def in_bash(command: str) -> str:
    """Wrap a command in `bash -c`, so that the role's shell_rc is loaded. Without bash, use sh."""
    return shlex.join([system_programs.bash(), "-c", command])


def role_policy(role: Role) -> RolePolicy:
    """Return the parts of a role that the daemon's own rules need, to be kept in the launch record."""
    permitted = role.permitted_actions
    lifecycle = role.allowed_lifecycle_operations
    commands = [
        name
        for name in worker_commands()
        if tools.has(permitted, name) and (name not in _LIFECYCLE or tools.has(lifecycle, name))
    ]
    return RolePolicy(
        has_file=role != Role(),
        nudges=role.nudges,
        stall_seconds=role.stale_timeout_secs,
        restart_backoff=role.restart_backoff_secs or 1,
        commands=None if permitted is None and lifecycle is None else commands,
        tool_aliases=role.tool_aliases,
        memory=role.memory,
        skills=role.skills,
        escalates=role.escalates is not False,
        has_secrets=_has_secrets(role),
    )


def _has_secrets(role: Role) -> bool:
    """Return whether a role sets variables, or has an MCP server with variables or headers."""
    configured = [server for server in role.mcp_servers.values() if server]
    return bool(role.env) or any("$" in str(server) or server.env or server.headers for server in configured)


def start_hook_seconds(role: Role) -> float:
    """Return how much time a role's hooks may add to a start."""
    return sum(hook.timeout for hook in role.hooks.get("on_start", []))


def stop_hook_seconds(role: Role) -> float:
    """Return how much time a role's hooks may add to a stop."""
    has_stop_hooks = role.hooks.keys() & {"on_stop", "on_complete", "on_failure"}
    return _stop_seconds(role) if has_stop_hooks else 0


def hook_runner(code: Path, runtime_dir: Path) -> list[str]:
    """Return the command that runs a role's hooks in a sandbox. The phase is to be added to it."""
    return [*script_command(Script.HOOK, code), str(runtime_dir / "hooks.json")]


def hooks(role: Role, cwd: str) -> HookFile:
    """Return the contents of hooks.json, from which the hook runner reads a role's hooks and tool rules."""
    given = role.model_dump(include={"hooks", "tool_rules"})
    servers = ["fleet", *role.mcp_servers]
    return HookFile(
        phases=given["hooks"],
        rules=given["tool_rules"],
        tools=tools.effective(role),
        servers=servers,
        conventions=shipped("harnesses", "shared/hooks"),
        cwd=cwd,
    )


def hook_plan(role: Role, worker: Worker, runner: list[str]) -> HookPlan:
    """Return what the shim needs to know to run a role's hooks at the right moments."""
    return HookPlan(
        runner=runner,
        phases=list(role.hooks),
        nudge=role.stop_nudge_text or _NUDGE,
        endsByItself=not worker.is_long_lived,
        stopSeconds=_stop_seconds(role),
    )


def unset_variables(role: Role, env: Mapping[str, str]) -> list[str]:
    """Return a warning for each `${NAME}` in the role's MCP servers that has neither a value nor a default."""
    warnings = (
        f"the role's MCP server {name} uses ${{{found[1]}}}, which is not set, so it is left empty"
        for name, server in role.mcp_servers.items()
        for found in _VARIABLE.finditer(server.model_dump_json() if server else "")
        if found[1] not in env and found[2] is None
    )
    return list(dict.fromkeys(warnings))


def servers(role: Role, env: Mapping[str, str]) -> dict[str, Json]:
    """Return a role's MCP servers, with `${NAME}` and `${NAME:-default}` filled in from the caller's variables."""

    def filled(text: str) -> str:
        return _VARIABLE.sub(lambda found: env.get(found[1]) or found[2] or "", text)

    given = {name: server.model_dump(exclude_defaults=True) for name, server in role.mcp_servers.items() if server}
    return {name: with_each_text(server, filled) for name, server in given.items()}


def give_skills(role: Role, setup: WorkerSetup, paths: FleetPaths, worker: Worker) -> None:
    """Put the skills that a role names in a worker's setup, in place of all the user's other skills."""
    if role.skills is None:
        return
    setup.links = {name: to for name, to in setup.links.items() if not re.match("skills?/", name)}
    setup.shown = [path for path in setup.shown if not {"skill", "skills"} & set(path.parts[-2:])]
    if worker.launch.placement:
        files = json.loads(sent_skills_file(paths, worker.spawn_id).read_bytes())
    else:
        files = skill_files(role.skills, paths.config, setup.home, setup.warnings)
    setup.files |= {f"skills/{path}": text for path, text in files.items()}
    for name in {path.partition("/")[0] for path in files}:
        setup.links[f"skills/{name}"] = setup.files_folder / "skills" / name


def skill_files(patterns: list[str], config: Path, home: Path, warnings: list[str]) -> dict[str, str]:
    """Return the files of the user's skills that match these patterns. Each path begins with its skill's name."""
    files: dict[str, str] = {}
    for name, folder in skills.matching(patterns, config, home).items():
        files |= {f"{name}/{inner}": text for inner, text in skills.texts(folder, warnings).items()}
    if missing := [pattern for pattern in patterns if not skills.matching([pattern], config, home)]:
        warnings.append(f"no skill of yours matches {', '.join(missing)}")
    return files


def sent_skills_file(paths: FleetPaths, spawn_id: str) -> Path:
    """Return the file in which a host keeps the skills that the home has sent for a spawn's role."""
    return paths.spawn_folder(spawn_id) / "skills.json"


def shell_rc(role: Role) -> str:
    """Return the text of the file that BASH_ENV names, which runs the role's shell_rc in every shell."""
    return _SHELL_RC.format(text=role.shell_rc)


def _stop_seconds(role: Role) -> float:
    return role.stop_hook_delay or _STOP_HOOK_SECONDS


def _role_file(paths: FleetPaths, worker: Worker) -> Path:
    return paths.conversation_folder(worker.id, worker.conversation.id) / "role.json"
