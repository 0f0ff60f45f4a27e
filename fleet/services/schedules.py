"""Adds, lists and removes schedules, and starts a schedule's run when its timer fires."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping

from fleet.credentials.saved_environments import SavedEnvironments, synced_environment
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.jobs.engine import JobEngine, as_fleet_error, stable_id
from fleet.model.inbox import InboxItem
from fleet.model.job import Job
from fleet.model.principal import Principal
from fleet.model.reason import Reason
from fleet.model.states import OPEN
from fleet.model.team import Schedule
from fleet.model.worker import Worker
from fleet.results.pipelines import (
    ScheduleDueResult,
    ScheduleListResult,
    ScheduleRemovedResult,
    ScheduleResult,
    ScheduleView,
)
from fleet.results.tasks import ScheduleRunResult
from fleet.services import drains
from fleet.services.access import Access
from fleet.services.job_tracker import JobTracker
from fleet.services.request import RequestContext, check_timeout
from fleet.services.scheduled_action import ScheduledAction
from fleet.services.team_views import SHOWN_TASK_CHARS, pipeline_run_view
from fleet.supervisor.timers import Timers
from fleet.teams import planning
from fleet.teams.job_params import DrainParams, PipelineParams, PipelineRequest
from fleet.workers.changes import JOURNAL
from fleet.workers.core import Core
from fleet.workspaces.start_point import Start

# A name becomes part of a unit's name and of a file's name.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,29}")


class ScheduleService:
    """Serves the `schedule` commands, and keeps each schedule's record, saved environment and timer in step."""

    def __init__(self, core: Core, engine: JobEngine, *, access: Access, timers: Timers) -> None:
        self._core = core
        self._store = core.records.store
        self._engine = engine
        self._access = access
        self._tracker = JobTracker(core.records, engine, access)
        self._timers = timers
        self._environments = SavedEnvironments.of_schedules(core.paths)

    async def add(
        self, request: RequestContext, name: str, *, calendar: str, action: ScheduledAction
    ) -> ScheduleResult:
        """Store a schedule, and start its timer. Adding the same schedule again only renews its saved environment."""
        request.require_command("schedule add")
        if not _NAME.fullmatch(name):
            hint = "use up to 30 letters, digits, '_' or '-'"
            raise FleetError(ErrorCode.USAGE, f"cannot use {name[:40]!r} as a schedule's name", hint)
        action.check()
        role = action.role or (drains.DEFAULT_ROLE if action.drain else None)
        roles = [role] if role else []
        wanted = action.options.to_request(request, pipeline=action.pipeline, roles=roles, task=action.task)
        schedule = Schedule(id=name, calendar=calendar, manager=request.principal.name, request=wanted.model_dump())
        schedule.repository = self._access.repository(request)
        if action.to:
            schedule.recipient = self._persistent_worker(request.principal, action.to).id
        else:
            if action.drain:
                schedule.drain_workers = drains.DEFAULT_WORKERS if action.workers is None else action.workers
                schedule.watch = action.watch
            params, warnings = await self._plan(schedule, name, request.env)
            for warning in warnings:
                request.warn(warning)
            # A start without a branch is not saved, because every run would then begin at the same commit.
            if params.start and params.start.target:
                schedule.start = params.start.model_dump(exclude={"warnings"})
        view = await self._view(schedule)  # This refuses a calendar that systemd cannot read.
        async with synced_environment(self._core.paths, request.env) as env:
            if existing := self._store.schedules.get(name):
                _check_is_the_same(existing, schedule)
                schedule = existing.model_copy(update={"start": schedule.start})
            self._environments.save(name, env)
            self._store.schedules.save(schedule)
        self._timers.ensure_background_support(request.principal, request.send_progress)
        await self._timers.update_schedule_timers()
        return ScheduleResult(schedule=view)

    async def list_all(self, request: RequestContext) -> ScheduleListResult:
        """List the schedules, with each one's next and last run."""
        request.require_command("schedule list")
        return ScheduleListResult(schedules=[await self._view(schedule) for schedule in self._store.schedules.all()])

    async def remove(self, request: RequestContext, name: str) -> ScheduleRemovedResult:
        """Delete a schedule, its saved environment and its timer, if the caller added it or is the operator."""
        request.require_command("schedule remove")
        self._find_own(request, name, "remove")
        self._store.schedules.delete(name)
        self._environments.delete(name)
        await self._timers.update_schedule_timers()
        return ScheduleRemovedResult(name=name)

    async def run_now(
        self, request: RequestContext, name: str, *, detach: bool, timeout: float | None
    ) -> ScheduleRunResult:
        """Start a schedule's run as its timer would, and follow that run."""
        request.require_command("schedule run")
        check_timeout(timeout)
        schedule = self._find_own(request, name, "run")
        run_id = _run_id(name, request)
        if not (_has_started(schedule, run_id) or await self._start(schedule, run_id)):
            schedule = self._find_own(request, name, "run")
            hint = f"wait for it: agent_fleet pipeline status {schedule.last_job} --wait"
            if schedule.recipient:
                hint = f"wait for it: agent_fleet wait {schedule.recipient}"
            raise FleetError(ErrorCode.BUSY, f"cannot run {name}: its previous run has not ended", hint)
        if schedule.recipient:
            return ScheduleRunResult(worker=schedule.recipient)

        def show(job: Job) -> ScheduleRunResult:
            if job.kind == "drain":
                drained = drains.drain_result(self._store, request, job)
                return ScheduleRunResult(**{name: getattr(drained, name) for name in drained.model_fields_set})
            return ScheduleRunResult(run=pipeline_run_view(self._store, job))

        return await self._tracker.follow(request, self._store.jobs[run_id], show, detach=detach, timeout=timeout)

    async def start_when_due(self, request: RequestContext, name: str) -> ScheduleDueResult:
        """Start a schedule's run, unless its last run is still open. Its manager is told if the run cannot start."""
        request.require_command("schedule-due")
        run_id = _run_id(name, request)
        schedule = self._store.schedules.get(name)
        if schedule is None or _has_started(schedule, run_id):
            return ScheduleDueResult()

        def tell_manager(kind: str, text: str) -> None:
            sender = f"schedule-{name}"
            item_id = stable_id(request.id, text)
            item = InboxItem(id=item_id, mailbox=schedule.manager, sender=sender, kind=kind, text=text, at=time.time())
            self._core.records.inboxes.add_system_notice(item)
            self._store.journal.add(sender, schedule.manager, "failed" if kind == "failure" else kind, text, True)
            self._core.records.changes.notify(JOURNAL)

        def tell_of_wait(reason: str) -> None:
            tell_manager("notice", f"the schedule {name} waits, and runs once this is fixed: {reason}")

        try:
            has_started = await self._core.config_cache.carry_out(lambda: self._start(schedule, run_id), tell_of_wait)
        except (FleetError, OSError, ValueError) as error:
            failure = as_fleet_error(error)
            tell_manager("failure", f"the schedule {name} cannot run: {failure.message}\n{failure.hint}")
            if self._store.schedules.get(name):
                self._store.schedules.update(name, failure=Reason.of(failure), failed_at=time.time())
            raise failure from None
        if not has_started and (current := self._store.schedules.get(name)) and current.request == schedule.request:
            self._store.schedules.update(name, skipped=current.skipped + 1)
        return ScheduleDueResult()

    def _find_own(self, request: RequestContext, name: str, verb: str) -> Schedule:
        """Return a schedule that the caller added, or any schedule for the operator."""
        schedule = self._store.schedules.get(name)
        if schedule is None:
            known = (each.id for each in self._store.schedules.all())
            raise unknown("schedule", name, known, "see `agent_fleet schedule list`")
        if schedule.manager != request.principal.name and not request.principal.is_operator:
            problem = f"cannot {verb} {name}: {schedule.manager} added it"
            raise FleetError(ErrorCode.NOT_YOURS, problem, "ask the operator")
        return schedule

    def _persistent_worker(self, manager: Principal, worker_id: str) -> Worker:
        """Return the worker that a scheduled message goes to. It must be live, persistent and this manager's."""
        worker = self._access.find_managed(manager, worker_id, "schedule a message to")
        if worker.ended_at:
            hint = f"start it again: agent_fleet spawn --id {worker.id}"
            raise FleetError(ErrorCode.NOT_RUNNING, f"{worker.id} has ended", hint)
        if not worker.launch.persistent:
            problem = f"{worker.id} is not persistent, so it would end before a later message is due"
            hint = "spawn it with a role that has `persistent: true`, or declare it under `workers` in the config"
            raise FleetError(ErrorCode.USAGE, problem, hint)
        return worker

    async def _plan(
        self, schedule: Schedule, job_id: str, env: Mapping[str, str]
    ) -> tuple[PipelineParams | DrainParams, list[str]]:
        """Read a schedule's pipeline and roles as they are now, and return its job's parameters and any warnings."""
        wanted = PipelineRequest.model_validate(schedule.request)
        params: PipelineParams | DrainParams
        if schedule.drain_workers:
            workers = schedule.drain_workers
            params, warnings = await drains.plan_drain(self._core, wanted, env, workers=workers, watch=schedule.watch)
            params.is_scheduled = True
        else:
            params = planning.params_for(self._core, wanted, handle=job_id, env=env)
            warnings = planning.warnings_of(await planning.plan(self._core, params, env))
        if schedule.start:
            params.start = Start.model_validate(schedule.start)
        elif params.worktree or schedule.drain_workers:
            params.start = await planning.fix_start(self._core, params, env)
        return params, warnings

    async def _start(self, schedule: Schedule, run_id: str) -> bool:
        """Start a schedule's job or send its message. Return False if its previous run is still going."""
        if self._is_busy(schedule):
            return False
        if schedule.recipient:
            self._send(schedule, schedule.recipient, run_id)
            return True
        env = self._environments.load(schedule.id)
        params, _ = await self._plan(schedule, run_id, env)
        async with synced_environment(self._core.paths, env) as synced:
            # The schedule may have been removed, replaced or due again while this waited.
            current = self._store.schedules.get(schedule.id)
            if current is None or current.request != schedule.request:
                return False
            if current.last_job != schedule.last_job or self._is_busy(current):
                return current.last_job == run_id
            with self._store.transaction():
                if isinstance(params, PipelineParams):
                    planning.start_pipeline(self._engine, run_id, params, manager=current.manager, env=synced)
                else:
                    self._engine.start(self._drain_job(current, run_id, params, env), synced)
                self._store.schedules.update(schedule.id, last_job=run_id, failure=None)
        return True

    def _drain_job(self, schedule: Schedule, job_id: str, params: DrainParams, env: Mapping[str, str]) -> Job:
        return Job(
            id=job_id,
            kind="drain",
            manager=schedule.manager,
            mailbox=schedule.manager,
            repository=planning.repository_of(self._core, params.cwd, env),
            params=params.model_dump(),
            started_at=time.time(),
        )

    def _send(self, schedule: Schedule, recipient: str, run_id: str) -> None:
        manager = Principal(schedule.manager)
        worker = self._persistent_worker(manager, recipient)
        message_id = stable_id(run_id)
        with self._store.transaction():
            self._core.messaging.to_worker(manager, message_id, worker, schedule.request["task"])
            self._store.schedules.update(schedule.id, last_message=message_id, failure=None)

    def _is_busy(self, schedule: Schedule) -> bool:
        """Return whether a schedule's last job is still open, or its last message has no reply yet."""
        last_job = self._store.jobs.get(schedule.last_job or "")
        last_message = self._store.message(schedule.last_message or "")
        # A drain that waits for an answer takes no new tasks, so one question would otherwise stop every later night.
        is_waiting_drain = last_job is not None and last_job.kind == "drain" and last_job.state == "waiting"
        return bool(
            (last_job and last_job.is_open and not is_waiting_drain) or (last_message and last_message.state in OPEN)
        )

    async def _view(self, schedule: Schedule) -> ScheduleView:
        wanted = PipelineRequest.model_validate(schedule.request)
        last_run = self._store.jobs.get(schedule.last_job or "") or self._store.message(schedule.last_message or "")
        return ScheduleView(
            name=schedule.id,
            kind=schedule.kind,
            calendar=schedule.calendar,
            next=await self._core.runner.next_time(schedule.calendar),
            runs=schedule.recipient or wanted.name or wanted.roles[0],
            task=wanted.task[:SHOWN_TASK_CHARS],
            cwd=wanted.cwd,
            target=Start.model_validate(schedule.start).target if schedule.start else None,
            last_run=schedule.last_job or schedule.last_message,
            last_state=last_run.state if last_run else None,
            skipped=schedule.skipped,
        )


def _run_id(name: str, request: RequestContext) -> str:
    return f"{name}-{request.id[:8]}"


def _has_started(schedule: Schedule, run_id: str) -> bool:
    """Return whether a run has started already, which means that its request is being repeated after a crash."""
    return schedule.last_job == run_id or schedule.last_message == stable_id(run_id)


def _check_is_the_same(existing: Schedule, new: Schedule) -> None:
    """Refuse a name that another schedule has. A schedule from release 0.1.0 has no start, and matches any."""
    has_same_request = PipelineRequest.model_validate(existing.request) == PipelineRequest.model_validate(new.request)
    compared = {"calendar", "drain_workers", "watch", "recipient"}
    has_same_flags = existing.model_dump(include=compared) == new.model_dump(include=compared)
    if not (has_same_request and has_same_flags and existing.start in (None, new.start)):
        hint = f"choose another name, or remove that schedule first: agent_fleet schedule remove {new.id}"
        raise FleetError(ErrorCode.ID_TAKEN, f"there is a schedule {new.id} already", hint)
