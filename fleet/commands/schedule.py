"""Defines the `schedule` commands."""

from __future__ import annotations

from typing import Annotated, Unpack

from fleet.commands.call import Call
from fleet.commands.pipeline_flags import PipelineFlags
from fleet.commands.registry import Arg, command
from fleet.results.pipelines import (
    ScheduleDueResult,
    ScheduleListResult,
    ScheduleRemovedResult,
    ScheduleResult,
)
from fleet.services.pipeline_options import PipelineOptions

Name = Annotated[str, Arg("The name of the schedule.")]


@command("schedule add", needs=("saved_settings", "environment"))
async def add(
    call: Call,
    name: Name,
    calendar: Annotated[
        str, Arg("The times to run at, in the format of systemd's OnCalendar, such as `daily` or `Mon..Fri 02:00`.")
    ],
    task: Annotated[str, Arg("The task that each run should do.", from_file=True)],
    *,
    role: Annotated[
        str | None,
        Arg("Give the task to a worker with this role. A schedule needs either a role or a pipeline.", "NAME"),
    ] = None,
    pipeline: Annotated[
        str | None, Arg("Take the task through this pipeline, instead of giving it to one role.", "NAME|FILE")
    ] = None,
    **options: Unpack[PipelineFlags],
) -> ScheduleResult:
    """Run a role or a pipeline in this folder at set times.

    If the previous run is still going at the scheduled time, the new run is skipped. The base and the target are fixed
    when you add the schedule, so switching branches later does not affect it.

    Your environment variables, including any API keys, are kept in a file that only you can read until you remove the
    schedule.
    """
    return await call.services.schedules.add(
        call.request,
        name,
        calendar=calendar,
        task=task,
        role=role,
        pipeline=pipeline,
        options=PipelineOptions(**options),
    )


@command("schedule list", reads=True)
async def list_schedules(call: Call) -> ScheduleListResult:
    """List the schedules, with the next and the last run of each."""
    return await call.services.schedules.list_all(call.request)


@command("schedule remove", destroys=True)
async def remove(call: Call, name: Name) -> ScheduleRemovedResult:
    """Remove a schedule. A run that has already started goes on."""
    return await call.services.schedules.remove(call.request, name)


@command("schedule-due", hidden=True)
async def due(call: Call, name: Name) -> ScheduleDueResult:
    """Start a schedule's run. The schedule's timer calls this command."""
    return await call.services.schedules.start_due_pipeline(call.request, name)
