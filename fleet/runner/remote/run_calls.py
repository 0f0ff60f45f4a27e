"""Prepares, starts and deletes runs on a host. These are the calls whose remote form differs from the local one."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, cast

from fleet.credentials import environment
from fleet.credentials.spawn_secrets import remember_secrets
from fleet.errors import ErrorCode, FleetError
from fleet.launch import role_setup
from fleet.launch.caller_setup import find_program
from fleet.model.worker import Billing, Subscription, Worker
from fleet.paths import delete_tree, read_small_file, write_atomically
from fleet.roles.model import Role
from fleet.runner.interface import FleetUnits, SandboxKind
from fleet.runner.remote.context import HostContext, SentProfiles
from fleet.wire import Json
from fleet.wire_types import Finding

# This file in a spawn's folder names the run that the folder was last written for.
_RUN_FILE = "run"


class SpawnInputs(NamedTuple):
    """Holds what the home keeps about a spawn outside its record, as far as a host may have it."""

    role: Role
    profiles: SentProfiles
    # The variables that were granted with `--env`. The caller's other variables stay at home.
    granted_env: dict[str, str]


class PreparedRun(NamedTuple):
    """Holds the parts of a `RunSpec` that have no secret in them."""

    uses_gateway: bool
    sandbox: SandboxKind
    subscription: Subscription | None
    other_billing: Billing
    warnings: list[str]
    served_providers: dict[str, bool]


class RunCalls:
    """Answers the home's calls about runs. `Runner` documents each method under the same name."""

    def __init__(self, context: HostContext) -> None:
        self._context = context
        self._paths = context.paths
        self._runner = context.runner

    async def units(self) -> FleetUnits:
        units = await self._runner.units()
        await self._runner.note_keepers(list(units.keepers))
        return units

    async def prepare_run(self, worker: Worker, inputs: SpawnInputs, *, has_namespaces: bool) -> PreparedRun:
        await self._save_inputs(worker, inputs)
        worker = self._with_own_program(worker)
        settings = self._context.settings_of(worker)
        spec = await self._runner.prepare_run_under(worker, settings, has_namespaces=has_namespaces)
        await remember_secrets(self._paths, worker.spawn_id, {*spec.plan["secrets"], *spec.secrets})
        self._context.specs[worker.run_id] = spec
        return PreparedRun(
            uses_gateway=spec.uses_gateway,
            sandbox=spec.sandbox,
            subscription=spec.subscription,
            other_billing=spec.other_billing,
            warnings=spec.warnings,
            served_providers=dict(spec.served_providers),
        )

    async def start_run(self, unit: str) -> None:
        await self._runner.start_run(unit, self._context.specs[self._paths.run_of_unit(unit)])

    async def delete_run(self, run_id: str) -> None:
        self._context.specs.pop(run_id, None)
        for folder, its_run in self._spawn_folders():
            if its_run == run_id:
                delete_tree(folder)
        await self._runner.delete_run(run_id)

    async def delete_runs_except(self, run_ids: list[str]) -> None:
        for folder, its_run in self._spawn_folders():
            if its_run not in run_ids:
                delete_tree(folder)
        await self._runner.delete_runs_except(run_ids)

    async def renew_login(self, worker: Worker, rejected: str | None) -> None:
        await self._runner.renew_login(self._with_own_program(worker), rejected)

    async def save_sandbox_report(self, worker: Worker, findings: list[Json]) -> None:
        await self._runner.save_sandbox_report(worker, cast(list[Finding], findings))

    async def _save_inputs(self, worker: Worker, inputs: SpawnInputs) -> None:
        """Write the files that a local spawn has had since its admission, with the host's variables as the caller's."""
        paths = self._paths
        write_atomically(paths.spawn_folder(worker.spawn_id) / _RUN_FILE, worker.run_id, sync=False)
        self._context.save_profiles(worker, inputs.profiles)
        env = {**self._context.environment(), **inputs.profiles.launch.env}
        async with environment.draft_environment(paths, env, inputs.granted_env) as draft:
            environment.save_environment(paths, worker.spawn_id, draft)
        if worker.launch.role_policy.has_file:
            async with role_setup.draft_role(paths, inputs.role) as draft:
                role_setup.save_role(paths, worker, draft)

    def _with_own_program(self, worker: Worker) -> Worker:
        """Return a worker's record with the path that its harness has on this host."""
        launch = worker.launch
        if launch.is_utility:
            return worker
        program = find_program(launch.command, environment.saved_environment(self._paths, worker.spawn_id))
        if program is None:
            hint = f"install it there, and repeat `agent_fleet host add`: {launch.install}"
            raise FleetError(ErrorCode.NO_HARNESS, f"{launch.title} is no longer installed", hint)
        return worker.model_copy(update={"launch": launch.model_copy(update={"command": program})})

    def _spawn_folders(self) -> list[tuple[Path, str]]:
        """Return each spawn's folder, with the id of the run that it is for."""
        return [(folder, read_small_file(folder / _RUN_FILE)) for folder in self._paths.spawn_folder("").glob("*")]
