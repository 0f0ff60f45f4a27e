"""What work must pass before it lands: its role's gates in its own workspace, and the checks in a new one."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path

from fleet.accepted_work import reading_settings
from fleet.config.keys import Project
from fleet.errors import ErrorCode, FleetError
from fleet.launch import checkouts, role_setup
from fleet.model.worker import Worker
from fleet.model.workspace import Check, Workspace
from fleet.paths import user_home
from fleet.roles.landing import Completion, rules
from fleet.sandbox.grants import project_at
from fleet.wire import Json
from fleet.workers.core import Core
from fleet.workspaces import create, delete, sandboxed


def project_of(core: Core, worker: Worker, env: Mapping[str, str]) -> Project:
    config = core.config_cache.config
    with reading_settings():
        if fault := core.config_cache.fault:  # The last config that could be read may lack a check.
            raise fault
    return project_at(checkouts.in_source(Path(worker.launch.cwd), core.paths), config.projects, user_home(env))


async def pass_gates(core: Core, worker: Worker, phases: list[str], env: Mapping[str, str], *, completes: bool) -> None:
    """The role's `completion` if it `completes`, and then its hooks of these phases."""
    role = role_setup.load_saved_role(core.paths, worker)
    asked = rules(role)
    needs, phases = asked.completion if completes else Completion(), list(filter(role.hooks.get, phases))
    if not (phases or needs.files or needs.command):
        return
    async with sandboxed.sandbox(core, worker.launch.cwd, worker, env) as box:
        for name in needs.files:
            if (await box.run(shlex.join(["test", "-e", name]))).exit_code:
                raise FleetError(ErrorCode.INCOMPLETE, f"the work is not complete: {name} does not exist", "make it")
        if needs.command:
            done = await sandboxed.check(box, needs.command, asked.reintegration_checks.timeout_secs)
            if done.exit_code != needs.exit_status:
                message = f"the work is not complete: `{done.command}` exited with {done.exit_code}\n{done.output}"
                raise FleetError(ErrorCode.INCOMPLETE, message.strip(), "put that right")
        for phase in phases:
            if problem := await sandboxed.run_hooks(box, role, phase):
                raise FleetError(ErrorCode.INCOMPLETE, problem, "put that right")


async def run_checks(
    core: Core, token: str, worker: Worker, commit: str, more: str | None, env: Mapping[str, str]
) -> list[Check]:
    """In a new checkout of that commit, set up as a worker's is. It stops at the first failure that counts."""
    row, project = core.records.store.workspace_of(worker), project_of(core, worker, env)
    assert row
    of_role = rules(role_setup.load_saved_role(core.paths, worker)).reintegration_checks
    # A role, which may be a repository's, can make light only of its own checks.
    counts = dict.fromkeys(of_role.commands, of_role.abort_on_failure)
    counts |= dict.fromkeys(filter(None, [*project.integration.checks, more]), True)
    if left := core.records.store.workspaces.get(token):  # By a daemon that died. Its checks may have changed it.
        await delete.delete(core, left, env)
    if not counts:
        return []
    own = {"id": token, "owner": f"{row.checkout.owner}-check", "base": commit, "borrowed": [], "is_scratch": True}
    fresh = Workspace.model_validate(
        row.model_dump(include={"made_at", "permission_profile", "network"})
        | {"id": token, "checkout": row.checkout.model_copy(update=own), "bases": [commit]}
    )
    scratch, checks = (await create.make(core, fresh, {}, project.copy_files, env))[0], []
    try:
        async with sandboxed.sandbox(core, scratch.checkout.root, worker, env) as box:
            for command in counts:
                checks.append(done := await sandboxed.check(box, command, of_role.timeout_secs))
                done.counts = counts[command]
                if done.exit_code and done.counts:
                    break
    except FleetError as error:
        if error.code != ErrorCode.CANNOT_START:
            raise
        checks.append(Check(command="the project's setup", exit_code=1, output=error.message))
    finally:
        for warning in await delete.delete(core, scratch, env):
            with core.records.workers.changing(now := core.records.workers.find(worker.id)):
                core.records.history.warn(now, warning)
    core.records.store.workspaces.update(row.id, checks=checks)
    return checks


def shown(checks: list[Check]) -> list[Json]:
    return [{"command": each.command, "exitCode": each.exit_code, "output": each.output} for each in checks]
