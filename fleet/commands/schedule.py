"""schedule, and its family."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from fleet.commands import pipelines
from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.paths import write_atomically
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.team import Schedule

Name = Annotated[str, Arg("The schedule's name.")]


@command("schedule add", gives="schedule", needs=("saved_settings", "environment"))
async def add(
    call: Call,
    name: Name,
    calendar: Annotated[str, Arg("As systemd's OnCalendar: daily, 'Mon..Fri 02:00'.")],
    task: Annotated[str, Arg("What each run should do.", from_file=True)],
    *,
    role: Annotated[str | None, Arg("The role to run.", "NAME")] = None,
    pipeline: Annotated[str | None, Arg("Or the pipeline.", "NAME|FILE")] = None,
    **options: Unpack[pipelines.PipelineFlags],
) -> Json:
    """Run a role or a pipeline in this folder, at set times. A time that comes during the last run is skipped.

    Its base and target are fixed now, so switching branches later does not redirect it.
    Your variables, keys among them, are kept for it in a file that only you can read, until it is removed.
    """
    import json
    import re

    from fleet.model.team import Schedule
    from fleet.teams import pipeline_request

    table = call.core.records.store.schedules
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,29}", name):
        raise FleetError(
            ErrorCode.USAGE, f"cannot call a schedule {name[:40]!r}", "use up to 30 letters, digits, '_' or '-'"
        )
    if bool(role) == bool(pipeline):
        raise FleetError(ErrorCode.USAGE, "give --role or --pipeline, but not both", "see `agent_fleet pipeline list`")
    request = pipelines.request_for(call, pipeline, [role] if role else [], task, options)
    order = pipeline_request.order_for(call.core, request, name, call.env)
    for warning in pipeline_request.warnings_of(pipeline_request.plan(call.core, order, call.env)):
        call.send_progress({"warning": warning})
    wanted = Schedule(id=name, calendar=calendar, manager=call.caller.name, request=request.model_dump())
    start = await pipeline_request.fix_start(call.core, order, call.env) if order.worktree else None
    if start and start.target:  # With no branch checked out, it would start from the same commit for ever.
        wanted.start = start.model_dump(exclude={"warnings"})
    shown = await _view(wanted)
    taken = table.get(name)
    if taken and (
        (taken.calendar, pipeline_request.PipelineRequest.model_validate(taken.request)) != (calendar, request)
        or taken.start not in (None, wanted.start)
    ):
        raise FleetError(
            ErrorCode.ID_TAKEN, f"there is a schedule {name} already", f"first: agent_fleet schedule remove {name}"
        )
    write_atomically(_environment(call, name), json.dumps(dict(call.env)))
    table.save(taken.model_copy(update={"start": wanted.start}) if taken else wanted)
    call.ensure_background_support()
    await call.services.timers.update_schedule_timers()
    return {"schedule": shown}


@command("schedule list", gives="schedules", reads=True)
async def list_schedules(call: Call) -> Json:
    """List the schedules, with each one's next and last run."""
    store, listed = call.core.records.store, []
    await call.services.timers.update_schedule_timers()
    for each in store.schedules.all():
        last = store.jobs.get(each.last_run or "")
        listed.append({**await _view(each), "lastState": last and last.state})
    return {"schedules": listed}


@command("schedule remove", gives="name", destroys=True)
async def remove(call: Call, name: Name) -> Json:
    """Remove a schedule. A run that is under way goes on."""
    table = call.core.records.store.schedules
    if (found := table.get(name)) is None:
        raise unknown("schedule", name, (each.id for each in table.all()), "see `agent_fleet schedule list`")
    if found.manager != call.caller.name and not call.caller.is_operator:
        raise FleetError(ErrorCode.NOT_YOURS, f"cannot remove {name}: {found.manager} added it", "ask the operator")
    table.delete(name)
    _environment(call, name).unlink(missing_ok=True)
    await call.services.timers.update_schedule_timers()
    return {"name": name}


@command("schedule-due", hidden=True)
async def due(call: Call, name: Name) -> Json:
    """Start a schedule's run. Its timer calls this."""
    import json

    from fleet.jobs.engine import as_fleet_error, stable_id
    from fleet.model.inbox import InboxItem
    from fleet.teams import pipeline_request
    from fleet.workspaces.start_point import Start

    records, store, job_id = call.core.records, call.core.records.store, f"{name}-{call.id[:8]}"
    if (schedule := store.schedules.get(name)) is None or schedule.last_run == job_id:
        return {}
    if (last := store.jobs.get(schedule.last_run or "")) and last.is_open:
        store.schedules.update(name, skipped=schedule.skipped + 1)
        return {}

    def tell(kind: str, text: str) -> None:
        letter_id = stable_id(call.id, text)
        records.inboxes.add_system_notice(
            InboxItem(letter_id, schedule.manager, f"schedule-{name}", kind, text, None, time.time())
        )

    async def start_run() -> None:
        env = json.loads(_environment(call, name).read_bytes())
        order = pipeline_request.order_for(
            call.core, pipeline_request.PipelineRequest.model_validate(schedule.request), job_id, env
        )
        pipeline_request.plan(call.core, order, env)
        if schedule.start:
            order.start = Start.model_validate(schedule.start)
        elif order.worktree:
            order.start = await pipeline_request.fix_start(call.core, order, env)
        # It may have been removed, or been due again, while this waited.
        if (now := store.schedules.get(name)) and now.last_run == schedule.last_run:
            with store.transaction():
                store.schedules.update(
                    name, last_run=pipeline_request.start(call.engine, job_id, order, now.manager, env).id
                )

    def tell_of_wait(reason: str) -> None:
        tell("notice", f"the schedule {name} waits, and runs once this is mended: {reason}")

    try:
        await call.core.config_cache.carry_out(start_run, tell_of_wait)
    except (FleetError, OSError, ValueError) as error:
        failure = as_fleet_error(error)
        tell("failure", f"the schedule {name} cannot run: {failure.message}\n{failure.hint}")
        raise failure from None
    return {}


def _environment(call: Call, name: str) -> Path:
    return call.paths.state / "schedules" / f"{name}.json"


async def _view(schedule: Schedule) -> Json:
    from fleet.systemd.calendar import next_time

    request = schedule.request
    return {
        "name": schedule.id,
        "calendar": schedule.calendar,
        "next": await next_time(schedule.calendar),
        "runs": request["name"] or request["roles"][0],
        "task": request["task"][:200],
        "cwd": request["cwd"],
        "target": schedule.start and schedule.start["target"],
        "lastRun": schedule.last_run,
        "lastState": None,
        "skipped": schedule.skipped,
    }
