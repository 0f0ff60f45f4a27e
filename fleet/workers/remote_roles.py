"""Sends a role's skills to the host of a worker's next run, and warns of the role's programs that the host lacks."""

from __future__ import annotations

import asyncio
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping

from fleet.credentials.environment import saved_environment
from fleet.launch import role_setup
from fleet.model.worker import Worker
from fleet.paths import expand, user_home
from fleet.roles.model import Role
from fleet.runner.remote.role_calls import RoleCalls
from fleet.workers.core import Core

# One call of the link carries 32 MB, and bytes grow by a third on the way.
_MOST_SKILL_BYTES = 16 * 2**20


async def send_role_files(core: Core, worker: Worker) -> None:
    """Give a worker's host the skills of its role, and record a warning for whatever does not get there."""
    if worker.launch.is_utility or not worker.launch.role_policy.has_file:
        return
    host = worker.runs_on or ""
    connection = core.hosts.connection(host)
    role = role_setup.load_saved_role(core.paths, worker)
    env = saved_environment(core.paths, worker.spawn_id)
    warnings: list[str] = []
    if role.skills is not None:
        texts = await asyncio.to_thread(
            role_setup.skill_files, role.skills, core.paths.config, user_home(env), warnings
        )
        files = {name: text.encode(errors="surrogateescape") for name, text in texts.items()}
        if sum(map(len, files.values())) > _MOST_SKILL_BYTES:
            warnings.append(f"the role's skills are left out: {host} can be sent only {_MOST_SKILL_BYTES:,} bytes")
            files = {}
        await connection.call(RoleCalls.save_skills, worker.spawn_id, files)
    if users := await asyncio.to_thread(lambda: dict(_programs_at_home(role, env))):
        found = await connection.call(RoleCalls.has_programs, list(users))
        warnings += [
            f"the role's {user} uses {name}, which {host} does not have; install it there"
            for (name, user), is_there in zip(users.items(), found, strict=False)
            if not is_there
        ]
    if warnings:
        with core.records.workers.changing(current := core.records.workers.current(worker)):
            for warning in warnings:
                core.records.history.warn(current, warning)


def _programs_at_home(role: Role, env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each of the home's files and programs that a role's hooks and MCP servers name, with what names it."""
    commands = [(f"{phase} hook", _words(hook.command)) for phase, hooks in role.hooks.items() for hook in hooks]
    for name, server in role.mcp_servers.items():
        if server and server.command:
            commands.append((f"MCP server {name}", [server.command, *server.args]))
    for user, words in commands:
        if words and "/" not in words[0] and shutil.which(words[0], path=env.get("PATH")):
            yield words[0], user
        for word in words:
            if word.startswith(("/", "~/")) and os.path.isfile(expand([word], user_home(env))[0]):
                yield word, user


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command.replace("$HOME/", "~/"))
    except ValueError:  # The shell reports the mistake when the hook runs.
        return []
