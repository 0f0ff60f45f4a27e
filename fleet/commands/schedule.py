"""Defines the `schedule` commands."""

from __future__ import annotations

from typing import Annotated, Unpack

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.pipeline_flags import Detach, PipelineFlags
from fleet.commands.registry import Arg, command
from fleet.results.pipelines import (
    ScheduleDueResult,
    ScheduleListResult,
    ScheduleRemovedResult,
    ScheduleResult,
)
from fleet.results.tasks import ScheduleRunResult
from fleet.services.pipeline_options import PipelineOptions
from fleet.services.scheduled_action import ScheduledAction

Name = Annotated[str, Arg("The name of the schedule.")]


@command("schedule add", needs=("saved_settings", "environment"))
async def add(
    call: Call,
    name: Name,
    calendar: Annotated[
        str, Arg("The times to run at, in the format of systemd's OnCalendar, such as `daily` or `Mon..Fri 02:00`.")
    ],
    task: Annotated[
        str | None, Arg("The task that each run should do, or the message to send. A drain has none.", from_file=True)
    ] = None,
    *,
    role: Annotated[
        str | None,
        Arg("Give the task to a worker with this role.", "NAME"),
    ] = None,
    pipeline: Annotated[
        str | None, Arg("Take the task through this pipeline, instead of giving it to one role.", "NAME|FILE")
    ] = None,
    drain: Annotated[bool, Arg("Drain the task board, as `task drain` does, instead of running one task.")] = False,
    workers: Annotated[int | None, Arg("Have the drain work on this many tasks at the same time.", "N")] = None,
    watch: Annotated[bool, Arg("Have the drain keep waiting for new tasks, until it reaches a limit.")] = False,
    to: Annotated[str | None, Arg("Send the task as a message to this persistent worker.", "ID")] = None,
    **options: Unpack[PipelineFlags],
) -> ScheduleResult:
    """Run a role, a pipeline or a drain in this folder at set times, or send a worker a message.

    If the previous run is still going at the scheduled time, the new run is skipped. The base and the target are fixed
    when you add the schedule, so switching branches later does not affect it.

    Your environment variables, including any API keys, are kept in a file that only you can read until you remove the
    schedule.
    """
    action = ScheduledAction(
        task=task,
        role=role,
        pipeline=pipeline,
        drain=drain,
        workers=workers,
        watch=watch,
        to=to,
        options=PipelineOptions(**options),
    )
    return await call.services.schedules.add(call.request, name, calendar=calendar, action=action)


@command("schedule run", needs=("saved_settings",))
async def run(call: Call, name: Name, *, detach: Detach = False, timeout: Timeout = None) -> ScheduleRunResult:
    """Run a schedule now, with the folder and the variables that its timer would use."""
    return await call.services.schedules.run_now(call.request, name, detach=detach, timeout=timeout)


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
    return await call.services.schedules.start_when_due(call.request, name)
