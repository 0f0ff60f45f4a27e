"""Adds, lists and removes schedules, and starts a schedule's run when its timer fires."""

from __future__ import annotations

import re
import time

from fleet.credentials.saved_environments import SavedEnvironments, synced_environment
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.jobs.engine import JobEngine, as_fleet_error, stable_id
from fleet.model.inbox import InboxItem
from fleet.model.team import Schedule
from fleet.results.pipelines import (
    ScheduleDueResult,
    ScheduleListResult,
    ScheduleRemovedResult,
    ScheduleResult,
    ScheduleView,
)
from fleet.services.access import Access
from fleet.services.pipeline_options import PipelineOptions
from fleet.services.request import RequestContext
from fleet.services.team_views import SHOWN_TASK_CHARS
from fleet.supervisor.timers import Timers
from fleet.teams import planning
from fleet.teams.job_params import PipelineRequest
from fleet.workers.core import Core
from fleet.workspaces.start_point import Start

# A name becomes part of a unit's name and of a file's name.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,29}")


class ScheduleService:
    """Keeps each schedule's record, its saved environment and its timer together."""

    def __init__(self, core: Core, engine: JobEngine, *, access: Access, timers: Timers) -> None:
        self._core = core
        self._store = core.records.store
        self._engine = engine
        self._access = access
        self._timers = timers
        self._environments = SavedEnvironments.of_schedules(core.paths)

    async def add(
        self,
        request: RequestContext,
        name: str,
        *,
        calendar: str,
        task: str,
        role: str | None,
        pipeline: str | None,
        options: PipelineOptions,
    ) -> ScheduleResult:
        """Store a schedule, and start its timer. Adding the same schedule again only renews its saved environment."""
        request.require_command("schedule add")
        if not _NAME.fullmatch(name):
            hint = "use up to 30 letters, digits, '_' or '-'"
            raise FleetError(ErrorCode.USAGE, f"cannot use {name[:40]!r} as a schedule's name", hint)
        if role and pipeline:
            problem = "a schedule runs a role or a pipeline, but not both"
            raise FleetError(ErrorCode.USAGE, problem, "leave out --role or --pipeline")
        if not role and not pipeline:
            hint = (
                "add --role NAME or --pipeline NAME; `agent_fleet role list` and `agent_fleet pipeline list` name them"
            )
            raise FleetError(ErrorCode.USAGE, "a schedule needs a role or a pipeline to run its task", hint)
        wanted = options.to_request(request, pipeline=pipeline, roles=[role] if role else [], task=task)
        params = planning.params_for(self._core, wanted, handle=name, env=request.env)
        for warning in planning.warnings_of(await planning.plan(self._core, params, request.env)):
            request.warn(warning)
        schedule = Schedule(id=name, calendar=calendar, manager=request.principal.name, request=wanted.model_dump())
        start = await planning.fix_start(self._core, params, request.env) if params.worktree else None
        if start and start.target:  # With no branch checked out, it would start from the same commit for ever.
            schedule.start = start.model_dump(exclude={"warnings"})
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
        principal = request.principal
        schedule = self._store.schedules.get(name)
        if schedule is None:
            known = (each.id for each in self._store.schedules.all())
            raise unknown("schedule", name, known, "see `agent_fleet schedule list`")
        if schedule.manager != principal.name and not principal.is_operator:
            problem = f"cannot remove {name}: {schedule.manager} added it"
            raise FleetError(ErrorCode.NOT_YOURS, problem, "ask the operator")
        self._store.schedules.delete(name)
        self._environments.delete(name)
        await self._timers.update_schedule_timers()
        return ScheduleRemovedResult(name=name)

    async def start_due_pipeline(self, request: RequestContext, name: str) -> ScheduleDueResult:
        """Start a schedule's run, unless its last run is still open. Its manager is mailed if it cannot start."""
        request.require_command("schedule-due")
        job_id = f"{name}-{request.id[:8]}"
        schedule = self._store.schedules.get(name)
        if schedule is None or schedule.last_job == job_id:
            return ScheduleDueResult()
        if self._has_open_job(schedule):
            self._store.schedules.update(name, skipped=schedule.skipped + 1)
            return ScheduleDueResult()

        def tell_manager(kind: str, text: str) -> None:
            item = InboxItem(
                id=stable_id(request.id, text),
                mailbox=schedule.manager,
                sender=f"schedule-{name}",
                kind=kind,
                text=text,
                at=time.time(),
            )
            self._core.records.inboxes.add_system_notice(item)

        def tell_of_wait(reason: str) -> None:
            tell_manager("notice", f"the schedule {name} waits, and runs once this is fixed: {reason}")

        try:
            await self._core.config_cache.carry_out(lambda: self._start_pipeline(schedule, job_id), tell_of_wait)
        except (FleetError, OSError, ValueError) as error:
            failure = as_fleet_error(error)
            tell_manager("failure", f"the schedule {name} cannot run: {failure.message}\n{failure.hint}")
            raise failure from None
        return ScheduleDueResult()

    async def _start_pipeline(self, schedule: Schedule, job_id: str) -> None:
        env = self._environments.load(schedule.id)
        wanted = PipelineRequest.model_validate(schedule.request)
        params = planning.params_for(self._core, wanted, handle=job_id, env=env)
        await planning.plan(self._core, params, env)
        if schedule.start:
            params.start = Start.model_validate(schedule.start)
        elif params.worktree:
            params.start = await planning.fix_start(self._core, params, env)
        async with synced_environment(self._core.paths, env) as synced:
            # It may have been removed, replaced or due again while this waited.
            current = self._store.schedules.get(schedule.id)
            if current is None or current.request != schedule.request or current.last_job == job_id:
                return
            if current.last_job != schedule.last_job or self._has_open_job(current):
                self._store.schedules.update(schedule.id, skipped=current.skipped + 1)
                return
            with self._store.transaction():
                planning.start_pipeline(self._engine, job_id, params, manager=current.manager, env=synced)
                self._store.schedules.update(schedule.id, last_job=job_id)

    def _has_open_job(self, schedule: Schedule) -> bool:
        last_job = self._store.jobs.get(schedule.last_job or "")
        return last_job is not None and last_job.is_open

    async def _view(self, schedule: Schedule) -> ScheduleView:
        wanted = PipelineRequest.model_validate(schedule.request)
        last_job = self._store.jobs.get(schedule.last_job or "")
        return ScheduleView(
            name=schedule.id,
            calendar=schedule.calendar,
            next=await self._core.runner.next_time(schedule.calendar),
            runs=wanted.name or wanted.roles[0],
            task=wanted.task[:SHOWN_TASK_CHARS],
            cwd=wanted.cwd,
            target=Start.model_validate(schedule.start).target if schedule.start else None,
            last_run=schedule.last_job,
            last_state=last_job.state if last_job else None,
            skipped=schedule.skipped,
        )


def _check_is_the_same(existing: Schedule, new: Schedule) -> None:
    """Refuse a name that another schedule has. A schedule from release 0.1.0 has no start, and matches any."""
    has_same_request = PipelineRequest.model_validate(existing.request) == PipelineRequest.model_validate(new.request)
    if not (has_same_request and existing.calendar == new.calendar and existing.start in (None, new.start)):
        hint = f"choose another name, or remove that schedule first: agent_fleet schedule remove {new.id}"
        raise FleetError(ErrorCode.ID_TAKEN, f"there is a schedule {new.id} already", hint)
