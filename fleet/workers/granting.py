"""Widens a live worker's sandbox.

A host or a port is applied by the run's proxy, at once. Anything else needs a new run, so it is recorded as pending,
and the reconcile rules end the present run as soon as the worker is between turns.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from fleet.credentials import environment
from fleet.credentials.spawn_secrets import known_secrets, remember_secrets
from fleet.errors import ErrorCode, FleetError, needs_full_token
from fleet.launch.widening import Widening, WideningPlan
from fleet.model.grants import PendingGrant
from fleet.model.principal import Principal
from fleet.model.states import READY, Delivery, State
from fleet.model.worker import Worker
from fleet.paths import user_home
from fleet.routing.options import SpawnOptions
from fleet.runner.remote.grant_calls import GrantCalls
from fleet.workers import delegation, grant_notices
from fleet.workers.core import Core

# This says when a worker's grants take effect. `held` means that its own processes keep it from restarting.
Effect = Literal["now", "next_start", "after_turn", "held"]

_PROXY_SECONDS = 20
_POLL_SECONDS = 0.02


class Outcome(NamedTuple):
    """Says what a grant has added to a worker."""

    worker: Worker
    flags: list[str]
    warnings: list[str]


def can_restart(worker: Worker) -> bool:
    """Return whether a worker can be restarted with its conversation, as a grant of a path or a variable requires."""
    return not worker.has_run or (worker.is_long_lived and worker.resumable)


def effect_of(core: Core, worker: Worker) -> Effect:
    """Return when all of a worker's grants will be in effect: now, at its next start, or after a restart."""
    if worker.pending_grant is None:
        return "now"
    if worker.state not in READY:
        return "next_start"
    return "held" if worker.pending_grant.is_held and not _is_occupied(core, worker) else "after_turn"


class Granter:
    """Carries out grants. Its caller has checked that the principal manages the worker."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._records = core.records
        self._paths = core.paths

    async def widen(
        self,
        caller: Principal,
        worker: Worker,
        asked: Widening,
        *,
        env: Mapping[str, str],
        inform: Callable[[str], None],
    ) -> Outcome:
        """Add the grants in `asked` to a worker, or raise an error and add none. Repeating the call is safe."""
        if caller.access != "full":
            raise needs_full_token(f"widen the sandbox of {worker.id}")
        if caller.worker:
            await self._check_request(caller.worker, asked, env)
        plan = None
        while plan is None:
            worker = await self._until_settled(worker, inform)
            plan = await self._try_to_record(caller, worker, asked, env)
        if asked.grants.allow_hosts or asked.ports or asked.network:
            await self._update_proxy(worker, plan)
        worker = await self._until_restarted_if_idle(worker)
        return Outcome(worker, [*plan.live_flags, *plan.restart_flags], plan.warnings)

    async def _check_request(self, controller: Worker, asked: Widening, env: Mapping[str, str]) -> None:
        """Refuse a controller that tries to grant a right which it lacks itself.

        This comes before any look at the host, so that an error cannot reveal which hidden paths exist.
        """
        options = SpawnOptions(cwd=controller.launch.cwd, grants=asked.grants)
        await delegation.check_request(
            self._records.store, controller, options, caller_cwd=asked.base, env=env, paths=self._paths
        )
        if asked.ports and controller.launch.network != "open":
            problem = "cannot give a worker what you lack yourself: a port on the host's loopback"
            raise FleetError(ErrorCode.FORBIDDEN, problem, "ask your manager")

    async def _until_settled(self, worker: Worker, inform: Callable[[str], None]) -> Worker:
        """Wait until a worker is neither starting nor stopping, and return its record.

        A run that is starting was planned without the new grant, so the grant must be applied after that start.
        """
        workers = self._records.workers
        if workers.current(worker).state is State.STARTING:
            inform(f"waiting until {worker.id} has started")
        workers.check_is_live(workers.current(worker), "widen the sandbox of")
        worker = await workers.until_left(worker, [State.STARTING, State.STOPPING])
        workers.check_is_live(worker, "widen the sandbox of")
        return worker

    async def _try_to_record(
        self, caller: Principal, worker: Worker, asked: Widening, env: Mapping[str, str]
    ) -> WideningPlan | None:
        """Plan a grant and store it. Return None, having changed nothing, if the worker has changed meanwhile."""
        paths, spawn_id = self._paths, worker.spawn_id
        saved = self._saved_environments(worker)
        if saved is None:
            raise FleetError(ErrorCode.NOT_RUNNING, f"cannot widen the sandbox of {worker.id}: it is being stopped", "")
        # A controller's own variables were never its manager's, and may be passed on by name.
        held = environment.saved_environment(paths, caller.worker.spawn_id, "granted") if caller.worker else {}
        plan = await self._core.runner.plan_widening(worker, asked, {**env, **held})
        if caller.worker:
            self._check_plan(caller.worker, worker, asked, plan, env)
        if worker.runs_on or worker.host:
            await self._check_on_host(worker, plan)
        if plan.restart_flags or (asked.force and worker.pending_grant):
            await self._check_can_restart(worker, plan, force=asked.force)

        values = "\n".join(plan.granted_env.values())
        passed_on = self._records.redactor.find(caller.worker, values) if caller.worker else []
        # A value that is replaced stays a secret.
        await remember_secrets(paths, spawn_id, {*known_secrets(paths, spawn_id), *passed_on})
        async with environment.draft_environment(paths, saved[0], plan.granted_env) as draft:
            current = self._records.workers.current(worker)
            if not _is_same_run(current, worker) or self._saved_environments(worker) != saved:
                return None
            # The values come last. After a failure in between, the worker lacks them, and a repeat finds them new.
            self._record(caller, current, plan, force=asked.force)
            environment.save_environment(paths, spawn_id, draft)
        return plan

    def _saved_environments(self, worker: Worker) -> tuple[dict[str, str], dict[str, str]] | None:
        """Return a spawn's own variables and its granted ones, or None if it has been stopped."""
        paths, spawn_id = self._paths, worker.spawn_id
        if environment.is_revoked(paths, spawn_id):
            return None
        return environment.saved_environment(paths, spawn_id), environment.saved_environment(paths, spawn_id, "granted")

    def _check_plan(
        self, controller: Worker, worker: Worker, asked: Widening, plan: WideningPlan, env: Mapping[str, str]
    ) -> None:
        delegation.check_grant(
            controller,
            plan.launch.model_copy(update={"grants": plan.named}),
            asked=asked.grants,
            opens_network=plan.launch.network != worker.launch.network,
            settings=plan.settings,
            home=user_home(env),
        )

    async def _check_on_host(self, worker: Worker, plan: WideningPlan) -> None:
        """Have a remote worker's host refuse the paths and servers that it cannot give, and add its warnings."""
        named = plan.named
        has_paths = bool(named.read or named.write or named.sockets)
        if not (has_paths or worker.runs_on or named.mcp):
            return
        connection = self._core.hosts.connection(worker.runs_on or worker.host or "")
        if has_paths:
            profile = plan.settings.permission(worker.launch.permission_profile)
            plan.warnings.extend(await connection.call(GrantCalls.check_paths, worker, named, profile))
        new_servers = [name for name in named.mcp if name not in worker.launch.grants.mcp]
        if new_servers and worker.state in READY:
            await connection.call(GrantCalls.check_servers, worker, new_servers)
        elif new_servers:  # Only a prepared run can tell, and a name that is wrong must not keep the worker asleep.
            plan.launch.optional_mcp += new_servers
            plan.warnings.append(f"{connection.host.name} looks for these MCP servers when {worker.id} next starts")

    async def _check_can_restart(self, worker: Worker, plan: WideningPlan, *, force: bool) -> None:
        needed = " ".join(plan.restart_flags)
        if not can_restart(worker):
            problem = f"cannot give {worker.id} {needed}: that takes a restart, after which this worker could not go on"
            hint = f"when it has ended, add the flags to: agent_fleet spawn --id {worker.id}"
            raise FleetError(ErrorCode.UNSUPPORTED, problem, hint)
        # During a turn, a command that is still running looks the same as one that will be left running.
        if force or worker.state not in READY or _is_occupied(self._core, worker):
            return
        if leftovers := await self._core.runner_of(worker).leftover_processes(worker):
            problem = f"{needed} takes a restart of {worker.id}, which would end its processes: {', '.join(leftovers)}"
            raise FleetError(ErrorCode.BUSY, problem, "nothing was granted. To end those processes, add --force")

    def _record(self, caller: Principal, worker: Worker, plan: WideningPlan, *, force: bool) -> None:
        flags = [*plan.live_flags, *plan.restart_flags]
        with self._records.workers.changing(worker):
            worker.launch = plan.launch
            worker.published_ports = plan.ports
            if worker.has_run and (plan.restart_flags or (force and worker.pending_grant)):
                _add_pending(worker, plan.restart_flags, force=force)
            if plan.live_flags:
                worker.add_notice(grant_notices.GRANTED.format(" ".join(plan.live_flags)))
            if flags:
                self._records.renew_lease(worker)
                self._records.history.append_transcript(
                    worker, "notice", "", f"{caller.name} granted {' '.join(flags)}"
                )
                self._records.history.log_event(worker, "granted", " ".join(flags))

    async def _update_proxy(self, worker: Worker, plan: WideningPlan) -> None:
        """Apply the worker's granted hosts and ports to its running proxy, and wait until they are in force."""
        current = self._records.workers.current(worker)
        if current.state not in READY or current.launch.network == "open":
            return
        if current.runs_on:
            forwarded = await self._core.hosts.connection(current.runs_on).call(GrantCalls.widen_proxy, current)
        else:
            forwarded = await self._core.runner.widen_proxy(current, plan.settings)
        if forwarded is None:  # An earlier release started this run.
            if plan.live_flags:
                current = self._records.workers.current(worker)
                with self._records.workers.changing(current):
                    _add_pending(current, plan.live_flags, force=False)
            return
        runner = self._core.runner_of(current)
        try:
            async with asyncio.timeout(_PROXY_SECONDS):
                await self._core.shims.send_to_shim(current, {"type": "network", "forwarded": forwarded})
                while self._is_running(current) and not await runner.proxy_is_current(current):
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            if self._is_running(current):
                problem = f"the grant is stored, but the network proxy of {worker.id} has not confirmed it"
                raise FleetError(ErrorCode.TIMEOUT, problem, "run the same command again") from None

    def _is_running(self, worker: Worker) -> bool:
        current = self._records.workers.current(worker)
        return current.state in READY and current.run_id == worker.run_id

    async def _until_restarted_if_idle(self, worker: Worker) -> Worker:
        def find_done() -> Worker | None:
            current = self._records.workers.current(worker)
            pending = current.pending_grant
            if pending is None or pending.is_held:
                return current
            is_due = current.state in READY and not _is_occupied(self._core, current) and can_restart(current)
            return None if is_due or current.state is State.STOPPING else current

        return await self._records.changes.until([worker.id], find_done)


def _add_pending(worker: Worker, flags: list[str], *, force: bool) -> None:
    earlier = worker.pending_grant or PendingGrant(flags=[])
    worker.pending_grant = PendingGrant(flags=[*earlier.flags, *flags], force=force or earlier.force)


def _is_occupied(core: Core, worker: Worker) -> bool:
    """Return whether a worker is in a turn or a check, or a person has it at a terminal."""
    messages = core.records.store.open_messages(worker.spawn_id)
    return bool(worker.at_terminal) or any(message.state is not Delivery.QUEUED for message in messages)


def _is_same_run(current: Worker, planned: Worker) -> bool:
    """Return whether a worker's run, state and grants are still what they were when a grant was planned."""
    is_same_state = current.state is planned.state or {current.state, planned.state} <= READY
    fields = ("run_id", "launch", "published_ports")
    return is_same_state and all(getattr(current, name) == getattr(planned, name) for name in fields)
