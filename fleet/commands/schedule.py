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

Name = Annotated[str, Arg("The schedule's name.")]


@command("schedule add", needs=("saved_settings", "environment"))
async def add(
    call: Call,
    name: Name,
    calendar: Annotated[str, Arg("As systemd's OnCalendar: daily, 'Mon..Fri 02:00'.")],
    task: Annotated[str, Arg("What each run should do.", from_file=True)],
    *,
    role: Annotated[str | None, Arg("The role to run.", "NAME")] = None,
    pipeline: Annotated[str | None, Arg("Or the pipeline.", "NAME|FILE")] = None,
    **options: Unpack[PipelineFlags],
) -> ScheduleResult:
    """Run a role or a pipeline in this folder, at set times. A time that comes during the last run is skipped.

    Its base and target are fixed now, so switching branches later does not redirect it.
    Your variables, keys among them, are kept for it in a file that only you can read, until it is removed.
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
    """List the schedules, with each one's next and last run."""
    return await call.services.schedules.list_all(call.request)


@command("schedule remove", destroys=True)
async def remove(call: Call, name: Name) -> ScheduleRemovedResult:
    """Remove a schedule. A run that is under way goes on."""
    return await call.services.schedules.remove(call.request, name)


@command("schedule-due", hidden=True)
async def due(call: Call, name: Name) -> ScheduleDueResult:
    """Start a schedule's run. Its timer calls this."""
    return await call.services.schedules.start_due_run(call.request, name)
