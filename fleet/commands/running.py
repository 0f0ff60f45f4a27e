"""run: one task, from spawn to stop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Unpack, cast

from fleet.commands import views
from fleet.commands.common import Timeout, check_command, check_timeout, within
from fleet.commands.registry import Arg, Call, command
from fleet.commands.spawning import TASK, Check, Options, admit, until_ready
from fleet.errors import FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.store.records import Message, Worker


@command("run", gives="worker message reply usage resumed warnings check escalations", scope="controller")
async def run(
    call: Call,
    task: Annotated[str, TASK],
    *,
    timeout: Timeout = None,
    check: Check = None,
    ephemeral: Annotated[bool, Arg("Leave no unit, record or cache behind, as for CI.", for_people=True)] = False,
    **options: Unpack[Options],
) -> Json:
    """Do one task in a new worker, print its reply, and stop it.

    If this command is interrupted or killed, the worker stops too. If a line of the reply starts with ESCALATE, the
    task goes to a new worker one tier up, with that reply.
    """
    from fleet.workers import escalation
    from fleet.workers.jobs import token_of

    check_timeout(timeout)
    check_command(check)
    store, attempt, text, before = call.fleet.ledger.store, call, task, list[Json]()
    while True:
        result, worker = await _run_once(
            attempt, text, options, timeout=timeout, check=check, is_escalation=bool(before)
        )
        try:
            up = escalation.retry(worker, task, result["reply"] or "", call.fleet.policy.config)
            limits = _limits_left(worker) if up else {}
        except FleetError as error:
            error.details |= {**result, "escalations": before}
            raise
        if up is None:
            return {**result, "escalations": before}
        before.append({"worker": worker.id, "tier": worker.launch.tier, "usage": result["usage"]})
        call.note({"info": f"{worker.id} escalates, so {up.worker_id} takes over"})
        for warning in up.warnings:
            call.note({"warning": warning})
        attempt, text = call._replace(id=token_of(call.id, up.tier)), up.task
        same = {"harness": worker.launch.harness, "cwd": worker.launch.cwd, "role": worker.launch.role, "fresh": True}
        rights = {"permission_profile": worker.launch.permission_profile, "network": worker.launch.network}
        own = {"worktree": False, "no_worktree": True, "base": None, "review": None}
        is_free = (taken := store.worker(up.worker_id)) is None or taken.spawn_id == attempt.id
        name = up.worker_id if is_free else f"{up.worker_id[:73]}-{attempt.id[:6]}"
        upgrade = {"id": name, "tier": up.tier, "model": up.model}
        options = cast(Options, {**options, **same, **rights, **own, **limits, **upgrade})


def _limits_left(worker: Worker) -> Json:
    """Return the options that hold the worker which takes over to this one's tools, and to the rest of its budget."""
    from fleet.workers import budgets, resuming

    choices = resuming.earlier_choices(worker)
    left = budgets.left_of(choices.budget, worker)
    if used_up := [name for name, amount in left.items() if amount <= 0]:
        flag = f"--max-{used_up[0]} {getattr(choices.budget, used_up[0])}"
        message = f"{worker.id} asks to escalate, but the run has used up its budget of {flag}"
        raise FleetError("budget", message, "run the task again with a larger budget, or with a higher --tier")
    return {"tools": choices.tools, **{f"max_{name}": amount for name, amount in left.items()}}


async def _run_once(
    call: Call, task: str, options: Options, *, timeout: float | None, check: str | None, is_escalation: bool
) -> tuple[Json, Worker]:
    import asyncio
    import functools

    from fleet.commands.watching import relay_entries
    from fleet.store.records import Reason
    from fleet.store.states import State
    from fleet.workers.errands import errand
    from fleet.workers.escalation import asks_to_escalate
    from fleet.workspaces.inside import look

    ledger = call.fleet.ledger
    admitting = functools.partial(admit, call, task, options, tethered=True)
    if is_escalation:  # The task was accepted long ago, so it waits for a settings file that has since been broken.
        worker = await call.fleet.policy.carry_out(admitting, lambda why: call.note({"info": f"waiting: {why}"}))
    else:
        worker = await admitting()
    why = "its caller went away"

    async def work() -> tuple[Message, Message | None]:
        await until_ready(call, worker)
        answer = await ledger.until_closed(worker, call.id)
        is_blocked = answer.statement is not None and answer.statement.kind == "blocked"
        is_done = not answer.reason and not is_blocked and not asks_to_escalate(ledger.store.reply(answer.id) or "")
        return answer, await errand(call.fleet, worker, "check", check) if check and is_done else None

    def late() -> FleetError:
        nonlocal why
        why = "it ran out of time"
        hint = f"go on from there: agent_fleet run --id {worker.id} continue"
        return FleetError("timeout", f"{worker.id} did not finish in {timeout:g} s, and was stopped", hint)

    progress = asyncio.create_task(relay_entries(call, [worker], since=worker.started_at)) if call.watched else None
    with call.fleet.caller_present(worker.spawn_id):
        try:
            try:
                answer, checked = await within(call, timeout, work(), late)
                why = "its task ended"
            finally:
                if progress:
                    progress.cancel()
                ledger.begin_stop(worker, State.STOPPED, Reason(code="stopped", message=why))
                worker = await ledger.until_ended(worker)
                ledger.store.mail.mark_read(call.caller.mailbox, [call.id, f"{call.id}-ended"], call.id)
                call.dismiss(worker.id, "notice")
                for warning in worker.warnings:  # The client drops those that it has shown.
                    call.note({"warning": warning})
        except FleetError as error:
            error.details["worker"] = views.worker(ledger.store, worker)
            raise
    if worker.launch.writes and (row := ledger.store.workspace_of(worker)):
        try:
            if left := ", ".join((await look(call.fleet, row.id, call.env)).row.at_stake):
                call.note({"info": f"its workspace has {left}: see `agent_fleet diff {worker.id}`, and `land`"})
        except FleetError as error:
            call.note({"warning": f"cannot tell what work {worker.id} left in {worker.launch.cwd}: {error.message}"})
    result = views.outcome(ledger.store, answer, {"worker": views.worker(ledger.store, worker)})
    result |= {"resumed": worker.resumed, "warnings": worker.warnings}
    return _with_check(call, result, checked) if checked else result, worker


def _with_check(call: Call, result: Json, checked: Message) -> Json:
    store = call.fleet.ledger.store
    if checked.reason:
        raise views.failure("the check did not finish", checked.reason, result)
    output = store.reply(checked.id) or ""
    result["check"] = {"command": store.body(checked.id), "exitCode": checked.exit_code, "output": output}
    if checked.exit_code:
        hint = f"have it try again: agent_fleet run --id {checked.worker} 'the check still fails'"
        message = f"the check failed with exit status {checked.exit_code}\n{output}".rstrip()
        raise FleetError("check_failed", message, hint, **result)
    return result
