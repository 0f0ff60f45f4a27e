"""schedule, and its family."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from fleet.commands import pipelines
from fleet.commands.registry import Arg, Call, command
from fleet.errors import FleetError, unknown
from fleet.paths import write_atomically
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.store.teams import Schedule

Name = Annotated[str, Arg("The schedule's name.")]


@command("schedule add", gives="schedule")
async def add(
    call: Call,
    name: Name,
    calendar: Annotated[str, Arg("As systemd's OnCalendar: daily, 'Mon..Fri 02:00'.")],
    task: Annotated[str, Arg("What each run should do.", from_file=True)],
    *,
    role: Annotated[str | None, Arg("The role to run.", "NAME")] = None,
    pipeline: Annotated[str | None, Arg("Or the pipeline.", "NAME|FILE")] = None,
    **options: Unpack[pipelines.Options],
) -> Json:
    """Run a role or a pipeline in this folder, at set times. A time that comes during the last run is skipped.

    Your variables, keys among them, are kept for it in a file that only you can read, until it is removed.
    """
    import json
    import re

    from fleet.store.teams import Schedule
    from fleet.teams import orders

    table = call.fleet.ledger.store.schedules
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,29}", name):
        raise FleetError("usage", f"cannot call a schedule {name[:40]!r}", "use up to 30 letters, digits, '_' or '-'")
    if bool(role) == bool(pipeline):
        raise FleetError("usage", "give --role or --pipeline, but not both", "see `agent_fleet pipeline list`")
    request = pipelines.request_for(call, pipeline, [role] if role else [], task, options)
    orders.plan(call.fleet, orders.order_for(call.fleet, request, name, call.env), call.env)
    wanted = Schedule(id=name, calendar=calendar, manager=call.caller.name, request=request.model_dump())
    shown = await _view(wanted)
    if (taken := table.get(name)) and (taken.calendar, taken.request) != (calendar, wanted.request):
        raise FleetError(
            "id_taken", f"there is a schedule {name} already", f"first: agent_fleet schedule remove {name}"
        )
    write_atomically(_environment(call, name), json.dumps(dict(call.env)))
    table.save(taken or wanted)
    call.leave_running()
    await call.fleet.keep_schedules()
    return {"schedule": shown}


@command("schedule list", gives="schedules", reads=True)
async def list_schedules(call: Call) -> Json:
    """List the schedules, with each one's next and last run."""
    store, listed = call.fleet.ledger.store, []
    await call.fleet.keep_schedules()
    for each in store.schedules.all():
        last = store.jobs.get(each.last_run or "")
        listed.append({**await _view(each), "lastState": last and last.state})
    return {"schedules": listed}


@command("schedule remove", gives="name", destroys=True)
async def remove(call: Call, name: Name) -> Json:
    """Remove a schedule. A run that is under way goes on."""
    table = call.fleet.ledger.store.schedules
    if (found := table.get(name)) is None:
        raise unknown("schedule", name, (each.id for each in table.all()), "see `agent_fleet schedule list`")
    if found.manager != call.caller.name and not call.caller.is_operator:
        raise FleetError("not_yours", f"cannot remove {name}: {found.manager} added it", "ask the operator")
    table.delete(name)
    _environment(call, name).unlink(missing_ok=True)
    await call.fleet.keep_schedules()
    return {"name": name}


@command("schedule-due", hidden=True)
async def due(call: Call, name: Name) -> Json:
    """What its timer calls."""
    import json

    from fleet.store.mail import Letter
    from fleet.teams import orders

    ledger, store, job_id = call.fleet.ledger, call.fleet.ledger.store, f"{name}-{call.id[:8]}"
    if (found := store.schedules.get(name)) is None or found.last_run == job_id:
        return {}
    if (last := store.jobs.get(found.last_run or "")) and last.is_open:
        store.schedules.update(name, skipped=found.skipped + 1)
        return {}
    env = json.loads(_environment(call, name).read_bytes())
    try:
        order = orders.order_for(call.fleet, orders.Request.model_validate(found.request), job_id, env)
        orders.plan(call.fleet, order, env)
    except FleetError as error:
        text = f"the schedule {name} cannot run: {error.message}\n{error.hint}"
        ledger.deliver(Letter(call.id, found.manager, f"schedule-{name}", "failure", text, None, ledger.now()))
        raise
    with store.transaction():
        store.schedules.update(name, last_run=orders.start(call.fleet, job_id, order, found.manager, env).id)
    return {}


def _environment(call: Call, name: str) -> Path:
    return call.home.state / "schedules" / f"{name}.json"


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
        "lastRun": schedule.last_run,
        "lastState": None,
        "skipped": schedule.skipped,
    }
