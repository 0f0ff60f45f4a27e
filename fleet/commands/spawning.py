"""spawn and run."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated, Literal

from fleet.commands import views
from fleet.commands.common import Timeout, check_text, check_timeout, within
from fleet.commands.registry import Arg, Call, command
from fleet.errors import FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.routing.route import Wishes
    from fleet.store.records import Message, Worker

TASK = Arg("What the worker should do.", from_file=True)
NewId = Annotated[str | None, Arg("The worker's id. That of an ended worker resumes its conversation.")]
Role = Annotated[str | None, Arg("advisor, researcher, challenger, reviewer, builder, or your own.", "NAME")]
Subagents = Annotated[str | None, Arg("Whether it must have subagents: auto, required or not-required.", "NEED")]
Harness = Annotated[str | None, Arg("The coding agent to run. By default, routing chooses.", "NAME")]
Profile = Annotated[str | None, Arg("The launch profile: how the harness is started.", "NAME")]
Permission = Annotated[str | None, Arg("builder-restricted (the default), review-readonly or trusted.", "NAME")]
Model = Annotated[str | None, Arg("The model. By default, the one that the harness is set to.")]
Effort = Annotated[str | None, Arg("The reasoning effort, such as low, medium or high.")]
Instructions = Annotated[str | None, Arg("Added to the system prompt.", "TEXT", from_file=True)]
Cwd = Annotated[str | None, Arg("The workspace. By default, the current folder.", "FOLDER")]
Fresh = Annotated[bool, Arg("Start a new conversation with default settings, even if the id had one.")]
Check = Annotated[str | None, Arg("A shell command to run in the sandbox afterwards. If it fails, so does run.", "CMD")]


@command("run")
async def run(
    call: Call,
    task: Annotated[str, TASK],
    *,
    id: NewId = None,
    role: Role = None,
    harness: Harness = None,
    profile: Profile = None,
    permission_profile: Permission = None,
    model: Model = None,
    effort: Effort = None,
    subagents: Subagents = None,
    instructions: Instructions = None,
    cwd: Cwd = None,
    fresh: Fresh = False,
    timeout: Timeout = None,
    check: Check = None,
) -> Json:
    """Do one task in a new worker, print its reply, and stop it.

    If this command is interrupted or killed, the worker stops too.
    """
    import asyncio

    from fleet.commands.watching import relay_entries
    from fleet.store.records import Reason
    from fleet.store.states import State

    check_timeout(timeout)
    if check is not None and (not check.strip() or "\0" in check or len(check.encode()) > 100_000):
        raise FleetError("usage", "cannot run that check", "give --check a shell command of at most 100 kB")
    ledger = call.fleet.ledger
    wished = wishes(role, harness, profile, permission_profile, model, effort, subagents, instructions, cwd)
    worker = admit(call, task, id, wished, fresh=fresh, tethered=True)
    why = "its caller went away"

    async def work() -> tuple[Message, Message | None]:
        await until_ready(call, worker)
        answer = await ledger.until_closed(worker, call.id)
        return answer, await errand(call, worker, "check", check) if check and not answer.reason else None

    def late() -> FleetError:
        nonlocal why
        why = "it ran out of time"
        hint = f"go on from there: agent_fleet run --id {worker.id} continue"
        return FleetError("timeout", f"{worker.id} did not finish in {timeout:g} s, and was stopped", hint)

    progress = asyncio.create_task(relay_entries(call, worker, since=worker.started_at)) if call.watched else None
    with call.fleet.caller_present(worker.run_id):
        try:
            try:
                answer, checked = await within(call, timeout, work(), late)
                why = "its task ended"
            finally:
                if progress:
                    progress.cancel()
                ledger.begin_stop(worker, State.STOPPED, Reason(code="stopped", message=why))
                worker = await ledger.until_ended(worker)
        except FleetError as error:
            error.details["worker"] = views.worker(ledger.store, worker)
            raise
    for warning in worker.warnings:  # The client drops those that it has shown.
        call.note({"warning": warning})
    result = {**views.outcome(ledger.store, worker, answer), "resumed": worker.resumed, "warnings": worker.warnings}
    return _with_check(call, result, checked) if checked else result


@command("spawn")
async def spawn(
    call: Call,
    task: Annotated[str | None, TASK] = None,
    *,
    id: NewId = None,
    role: Role = None,
    harness: Harness = None,
    profile: Profile = None,
    permission_profile: Permission = None,
    model: Model = None,
    effort: Effort = None,
    subagents: Subagents = None,
    instructions: Instructions = None,
    cwd: Cwd = None,
    fresh: Fresh = False,
) -> Json:
    """Start a worker, and return once its harness is ready.

    The task is then delivered. Without one, the worker idles. Spawning the id of an ended worker resumes
    its conversation with its earlier settings, except that the trusted permission profile never carries over.
    """
    wished = wishes(role, harness, profile, permission_profile, model, effort, subagents, instructions, cwd)
    worker = admit(call, task, id, wished, fresh=fresh, tethered=False)
    worker = await until_ready(call, worker)
    view = views.worker(call.fleet.ledger.store, worker)
    return {"worker": view, "resumed": worker.resumed, "taskDelivered": task is not None, "warnings": worker.warnings}


def wishes(
    role: str | None,
    harness: str | None,
    profile: str | None,
    permission_profile: str | None,
    model: str | None,
    effort: str | None,
    subagents: str | None,
    instructions: str | None,
    cwd: str | None,
) -> Wishes:
    from fleet.routing.route import Wishes, chosen

    needs = {None: None, "required": True, "not-required": False}
    if chosen(subagents) not in needs:
        raise FleetError("usage", f"--subagents is {subagents!r}", "choose from: auto, required, not-required")
    return Wishes(
        role=chosen(role),
        harness=chosen(harness),
        profile=chosen(profile),
        permission_profile=chosen(permission_profile),
        model=chosen(model),
        effort=chosen(effort),
        needs_subagents=needs[chosen(subagents)],
        instructions=instructions,
        cwd=cwd,
    )


def admit(
    call: Call, task: str | None, worker_id: str | None, wished: Wishes, *, fresh: bool, tethered: bool
) -> Worker:
    from fleet.workers import admission

    if task is not None:
        check_text("task", task)
    request = admission.Spawn(call.id, worker_id, task, wished, fresh, tethered, call.caller, call.cwd, call.env)
    return admission.admit(call.fleet.ledger, call.fleet.home, request)


async def until_ready(call: Call, worker: Worker) -> Worker:
    from fleet.store.states import State

    ledger = call.fleet.ledger
    worker = await ledger.until_left(worker, [State.STARTING])
    if not worker.became_ready:
        worker = await ledger.until_ended(worker)
        assert worker.reason
        raise views.failure(f"{worker.id} did not start", worker.reason, {"worker": views.worker(ledger.store, worker)})
    for warning in worker.warnings:
        call.note({"warning": warning})
    if worker.resumed:
        call.note({"info": f"resumed the earlier conversation of {worker.id}; --fresh starts a new one"})
    return worker


async def errand(call: Call, worker: Worker, kind: Literal["check", "describe"], body: str) -> Message:
    """A job for the shim, which the model never sees."""
    from fleet.store.records import Message

    ledger = call.fleet.ledger
    message = Message(
        id=f"{call.id}-{kind}",
        worker=worker.id,
        run_id=worker.run_id,
        sender=call.caller,
        kind=kind,
        created_at=time.time(),
    )
    ledger.post(ledger.current(worker), message, body)
    return await ledger.until_closed(worker, message.id)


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
