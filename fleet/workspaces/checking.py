"""What work must pass before it lands: its role's gates in its own workspace, and the checks in a new one."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path

from fleet.accepted import reading_settings
from fleet.config.keys import Project
from fleet.errors import FleetError
from fleet.paths import user_home
from fleet.roles.landing import Completion, rules
from fleet.sandbox.grants import project_at
from fleet.store.records import Worker
from fleet.store.workspaces import Check, Workspace
from fleet.wire import Json
from fleet.workers import casting, checkouts
from fleet.workers.supervisor import Supervisor
from fleet.workspaces import inside, keeping, making


def project_of(fleet: Supervisor, worker: Worker, env: Mapping[str, str]) -> Project:
    config = fleet.policy.config
    with reading_settings():
        if fault := fleet.policy.fault:  # The last config that could be read may lack a check.
            raise fault
    return project_at(checkouts.in_source(Path(worker.launch.cwd), fleet.home), config.projects, user_home(env))


async def pass_gates(
    fleet: Supervisor, worker: Worker, phases: list[str], env: Mapping[str, str], *, completes: bool
) -> None:
    """The role's `completion` if it `completes`, and then its hooks of these phases."""
    role = casting.kept_role(fleet.home, worker)
    asked = rules(role)
    needs, phases = asked.completion if completes else Completion(), list(filter(role.hooks.get, phases))
    if not (phases or needs.files or needs.command):
        return
    async with inside.sandbox(fleet, worker.launch.cwd, worker, env) as box:
        for name in needs.files:
            if (await box.run(shlex.join(["test", "-e", name]))).exit_code:
                raise FleetError("incomplete", f"the work is not complete: {name} does not exist", "make it")
        if needs.command:
            done = await inside.check(box, needs.command, asked.reintegration_checks.timeout_secs)
            if done.exit_code != needs.exit_status:
                message = f"the work is not complete: `{done.command}` exited with {done.exit_code}\n{done.output}"
                raise FleetError("incomplete", message.strip(), "put that right")
        for phase in phases:
            if problem := await inside.run_hooks(box, role, phase):
                raise FleetError("incomplete", problem, "put that right")


async def run_checks(
    fleet: Supervisor, token: str, worker: Worker, commit: str, more: str | None, env: Mapping[str, str]
) -> list[Check]:
    """In a new checkout of that commit, set up as a worker's is. It stops at the first failure that counts."""
    row, project = fleet.ledger.store.workspace_of(worker), project_of(fleet, worker, env)
    assert row
    of_role = rules(casting.kept_role(fleet.home, worker)).reintegration_checks
    # A role, which may be a repository's, can make light only of its own checks.
    counts = dict.fromkeys(of_role.commands, of_role.abort_on_failure)
    counts |= dict.fromkeys(filter(None, [*project.integration.checks, more]), True)
    if left := fleet.ledger.store.workspaces.get(token):  # By a daemon that died. Its checks may have changed it.
        await keeping.delete(fleet, left, env)
    if not counts:
        return []
    own = {"id": token, "owner": f"{row.checkout.owner}-check", "base": commit, "borrowed": [], "is_scratch": True}
    fresh = Workspace.model_validate(
        row.model_dump(include={"made_at", "permission_profile", "network"})
        | {"id": token, "checkout": row.checkout.model_copy(update=own), "bases": [commit]}
    )
    scratch, checks = (await making.make(fleet, fresh, {}, project.copy_files, env))[0], []
    try:
        async with inside.sandbox(fleet, scratch.checkout.root, worker, env) as box:
            for command in counts:
                checks.append(done := await inside.check(box, command, of_role.timeout_secs))
                done.counts = counts[command]
                if done.exit_code and done.counts:
                    break
    except FleetError as error:
        if error.code != "cannot_start":
            raise
        checks.append(Check(command="the project's setup", exit_code=1, output=error.message))
    finally:
        for warning in await keeping.delete(fleet, scratch, env):
            with fleet.ledger.changing(now := fleet.ledger.find(worker.id)):
                fleet.ledger.warn(now, warning)
    fleet.ledger.store.workspaces.update(row.id, checks=checks)
    return checks


def shown(checks: list[Check]) -> list[Json]:
    return [{"command": each.command, "exitCode": each.exit_code, "output": each.output} for each in checks]
