"""run: one task, from spawn to stop."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Annotated, Unpack, cast

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.registry import Arg, command
from fleet.commands.spawn import admit, until_ready
from fleet.commands.transitional import within
from fleet.errors import ErrorCode, FleetError
from fleet.launch.flags import TASK, Check, SpawnFlags
from fleet.services.inputs import check_command
from fleet.services.request import check_timeout
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.message import Message
    from fleet.model.worker import Worker


@command(
    "run",
    gives="worker message reply usage resumed warnings check escalations",
    scope="controller",
    needs=("saved_settings", "environment", "manager_process"),
)
async def run(
    call: Call,
    task: Annotated[str, TASK],
    *,
    timeout: Timeout = None,
    check: Check = None,
    ephemeral: Annotated[bool, Arg("Leave no unit, record or cache behind, as for CI.", for_people=True)] = False,
    **options: Unpack[SpawnFlags],
) -> Json:
    """Do one task in a new worker, print its reply, and stop it.

    If this command is interrupted or killed, the worker stops too. If a line of the reply starts with ESCALATE, the
    task goes to a new worker one tier up, with that reply.
    """
    from fleet.jobs.engine import stable_id
    from fleet.launch import escalation

    check_timeout(timeout)
    check_command(check)
    store, attempt, text, before = call.core.records.store, call, task, list[Json]()
    while True:
        result, worker = await _run_once(
            attempt, text, options, timeout=timeout, check=check, is_escalation=bool(before)
        )
        try:
            up = escalation.retry(worker, task, result["reply"] or "", call.core.config_cache.config)
            limits = _limits_left(worker) if up else {}
        except FleetError as error:
            error.details |= {**result, "escalations": before}
            raise
        if up is None:
            return {**result, "escalations": before}
        before.append({"worker": worker.id, "tier": worker.launch.tier, "usage": result["usage"]})
        call.send_progress({"info": f"{worker.id} escalates, so {up.worker_id} takes over"})
        for warning in up.warnings:
            call.send_progress({"warning": warning})
        attempt, text = Call(dataclasses.replace(call.request, id=stable_id(call.id, up.tier)), call.services), up.task
        same = {"harness": worker.launch.harness, "cwd": worker.launch.cwd, "role": worker.launch.role, "fresh": True}
        rights = {"permission_profile": worker.launch.permission_profile, "network": worker.launch.network}
        own = {"worktree": False, "no_worktree": True, "base": None, "review": None}
        is_free = (taken := store.worker(up.worker_id)) is None or taken.spawn_id == attempt.id
        name = up.worker_id if is_free else f"{up.worker_id[:73]}-{attempt.id[:6]}"
        upgrade = {"id": name, "tier": up.tier, "model": up.model}
        options = cast(SpawnFlags, {**options, **same, **rights, **own, **limits, **upgrade})


def _limits_left(worker: Worker) -> Json:
    """Return the options that hold the worker which takes over to this one's tools, and to the rest of its budget."""
    from fleet.launch import resuming
    from fleet.reconcile import budgets

    choices = resuming.earlier_choices(worker)
    left = budgets.left_of(choices.budget, worker)
    if used_up := [name for name, amount in left.items() if amount <= 0]:
        flag = f"--max-{used_up[0]} {getattr(choices.budget, used_up[0])}"
        message = f"{worker.id} asks to escalate, but the run has used up its budget of {flag}"
        raise FleetError(ErrorCode.BUDGET, message, "run the task again with a larger budget, or with a higher --tier")
    return {"tools": choices.tools, **{f"max_{name}": amount for name, amount in left.items()}}


async def _run_once(
    call: Call, task: str, options: SpawnFlags, *, timeout: float | None, check: str | None, is_escalation: bool
) -> tuple[Json, Worker]:
    import asyncio
    import functools

    from fleet.commands.status import relay_entries
    from fleet.launch.escalation import asks_to_escalate
    from fleet.model.reason import Reason
    from fleet.model.states import State
    from fleet.workers.utility_sandbox import run_in_shim
    from fleet.workspaces.sandboxed import snapshot

    records = call.core.records
    admitting = functools.partial(admit, call, task, options, tethered=True)
    if is_escalation:  # The task was accepted long ago, so it waits for a settings file that has since been broken.
        worker = await call.core.config_cache.carry_out(
            admitting, lambda why: call.send_progress({"info": f"waiting: {why}"})
        )
    else:
        worker = await admitting()
    why = "its caller went away"

    async def work() -> tuple[Message, Message | None]:
        await until_ready(call, worker)
        answer = await records.messages.until_closed(worker, call.id)
        is_blocked = answer.statement is not None and answer.statement.kind == "blocked"
        is_done = not answer.reason and not is_blocked and not asks_to_escalate(records.store.reply(answer.id) or "")
        return answer, await run_in_shim(call.core, worker, "check", check) if check and is_done else None

    def late() -> FleetError:
        nonlocal why
        why = "it ran out of time"
        hint = f"go on from there: agent_fleet run --id {worker.id} continue"
        return FleetError(ErrorCode.TIMEOUT, f"{worker.id} did not finish in {timeout:g} s, and was stopped", hint)

    progress = asyncio.create_task(relay_entries(call, [worker], since=worker.started_at)) if call.watched else None
    with call.core.callers.present(worker.spawn_id):
        try:
            try:
                answer, checked = await within(call, timeout, work(), late)
                why = "its task ended"
            finally:
                if progress:
                    progress.cancel()
                records.workers.begin_stop(worker, State.STOPPED, Reason(code=ErrorCode.STOPPED, message=why))
                worker = await records.workers.until_ended(worker)
                records.store.mail.mark_read(call.caller.mailbox, [call.id, f"{call.id}-ended"], call.id)
                call.dismiss(worker.id, "notice")
                for warning in worker.warnings:  # The client drops those that it has shown.
                    call.send_progress({"warning": warning})
        except FleetError as error:
            error.details["worker"] = views.worker(records.store, worker)
            raise
    if worker.launch.writes and (row := records.store.workspace_of(worker)):
        try:
            if left := ", ".join((await snapshot(call.core, row.id, call.env)).row.unlanded_work):
                call.send_progress(
                    {"info": f"its workspace has {left}: see `agent_fleet diff {worker.id}`, and `land`"}
                )
        except FleetError as error:
            call.send_progress(
                {"warning": f"cannot tell what work {worker.id} left in {worker.launch.cwd}: {error.message}"}
            )
    result = views.outcome(records.store, answer, {"worker": views.worker(records.store, worker)})
    result |= {"resumed": worker.resumed, "warnings": worker.warnings}
    return _with_check(call, result, checked) if checked else result, worker


def _with_check(call: Call, result: Json, checked: Message) -> Json:
    store = call.core.records.store
    if checked.reason:
        raise views.failure("the check did not finish", checked.reason, result)
    output = store.reply(checked.id) or ""
    result["check"] = {"command": store.body(checked.id), "exitCode": checked.exit_code, "output": output}
    if checked.exit_code:
        hint = f"have it try again: agent_fleet run --id {checked.worker} 'the check still fails'"
        message = f"the check failed with exit status {checked.exit_code}\n{output}".rstrip()
        raise FleetError(ErrorCode.CHECK_FAILED, message, hint, **result)
    return result
