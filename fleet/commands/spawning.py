"""spawn and run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack, cast

from fleet.commands import views
from fleet.commands.common import Timeout, check_command, check_text, check_timeout, find_own, within
from fleet.commands.registry import Arg, Call, command
from fleet.errors import FleetError, unknown
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.routing.route import Wishes
    from fleet.store.records import Message, Worker

TASK = Arg("What the worker should do.", from_file=True)
Harness = Annotated[str | None, Arg("The coding agent to run. By default, routing chooses.", "NAME")]
Permission = Annotated[str | None, Arg("What it may touch. By default, builder-restricted.", "NAME")]
Cwd = Annotated[str | None, Arg("The workspace. By default, the current folder.", "FOLDER")]
Check = Annotated[str | None, Arg("A shell command to run in the sandbox afterwards. If it fails, so does run.", "CMD")]


class Options(TypedDict, total=False):
    """Of run, spawn and route."""

    id: Annotated[str | None, Arg("Its name. That of an ended worker resumes its conversation.")]
    role: Annotated[str | None, Arg("Such as builder or reviewer. Commas stack several.", "NAME", joins=True)]
    tools: Annotated[str | None, Arg("In place of the role's, such as fs_read,fs_list.", "LIST")]
    harness: Harness
    profile: Annotated[str | None, Arg("The launch profile.", "NAME")]
    permission_profile: Permission
    model: Annotated[str | None, Arg("By default, the harness's own.")]
    effort: Annotated[str | None, Arg("Such as low, medium or high.")]
    tier: Annotated[str | None, Arg("flash, pro or max: the model that the config's `tiers` names.", for_people=True)]
    subagents: Annotated[str | None, Arg("auto, required or not-required.", "NEED")]
    instructions: Annotated[str | None, Arg("Added to the system prompt.", "TEXT", from_file=True)]
    cwd: Cwd
    worktree: Annotated[bool, Arg("Give it a private clone and branch.")]
    no_worktree: Annotated[bool, Arg("Don't, even if that is the project's default.", for_people=True)]
    base: Annotated[str | None, Arg("The commit for --worktree.", "REF")]
    review: Annotated[str | None, Arg("A worker whose private workspace it is to review.", "ID")]
    fresh: Annotated[bool, Arg("Start anew, even if the id had a conversation.")]
    scope: Annotated[str | None, Arg("worker; or project_controller or cluster_controller, which may spawn.")]
    read: Annotated[list[str] | None, Arg("More paths to read.", "PATH")]
    write: Annotated[list[str] | None, Arg("More paths to write.", "PATH")]
    env: Annotated[list[str] | None, Arg("Variables to give it: NAME for yours, or NAME=VALUE.", "NAME[=VALUE]")]
    network: Annotated[str | None, Arg("open, allowlist or none.", "MODE")]
    allow_host: Annotated[list[str] | None, Arg("More hosts for an allowlist.", "HOST[:PORT]")]
    restart: Annotated[str | None, Arg("never, failure or always.", "WHEN")]
    on_limit: Annotated[str | None, Arg("At a usage limit: wait, or fail as run does.", "WHAT")]
    max_cost: Annotated[float | None, Arg("A budget in US dollars.", "USD")]
    max_tokens: Annotated[int | None, Arg("A budget of tokens, in and out.", "N")]
    max_turns: Annotated[int | None, Arg("A budget of calls to the model.", "N")]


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
        result, worker = await _run_once(attempt, text, timeout, check, options)
        try:
            up = escalation.retry(worker, task, result["reply"] or "", call.fleet.policy.config)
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
        options = cast(Options, {**options, **same, **rights, **own, "id": name, "tier": up.tier, "model": up.model})


async def _run_once(
    call: Call, task: str, timeout: float | None, check: str | None, options: Options
) -> tuple[Json, Worker]:
    import asyncio
    import contextlib

    from fleet.commands.watching import relay_entries
    from fleet.store.records import Reason
    from fleet.store.states import State
    from fleet.workers.errands import errand
    from fleet.workers.escalation import asks_to_escalate
    from fleet.workspaces.inside import look

    ledger = call.fleet.ledger
    worker = await admit(call, task, options, tethered=True)
    why = "its caller went away"

    async def work() -> tuple[Message, Message | None]:
        await until_ready(call, worker)
        answer = await ledger.until_closed(worker, call.id)
        is_done = not answer.reason and not asks_to_escalate(ledger.store.reply(answer.id) or "")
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
        except FleetError as error:
            error.details["worker"] = views.worker(ledger.store, worker)
            raise
    for warning in worker.warnings:  # The client drops those that it has shown.
        call.note({"warning": warning})
    if worker.launch.writes and (row := ledger.store.workspace_of(worker)):
        with contextlib.suppress(FleetError):
            if left := ", ".join((await look(call.fleet, row.id, call.env)).row.at_stake):
                call.note({"info": f"its workspace has {left}: see `agent_fleet diff {worker.id}`, and `land`"})
    result = views.outcome(ledger.store, answer, {"worker": views.worker(ledger.store, worker)})
    result |= {"resumed": worker.resumed, "warnings": worker.warnings}
    return _with_check(call, result, checked) if checked else result, worker


@command("spawn", gives="worker resumed taskDelivered warnings", scope="controller", served="default")
async def spawn(call: Call, task: Annotated[str | None, TASK] = None, **options: Unpack[Options]) -> Json:
    """Start a worker and give it its task. Don't send the task again.

    It returns once the harness is ready. Without a task, the worker idles. Spawning the id of an ended worker resumes
    its conversation with its earlier settings, except that the trusted permission profile never carries over.
    """
    worker = await until_ready(call, await admit(call, task, options, tethered=False))
    view, has_task = views.worker(call.fleet.ledger.store, worker), task is not None or bool(options.get("review"))
    return {"worker": view, "resumed": worker.resumed, "taskDelivered": has_task, "warnings": worker.warnings}


def wishes(options: Options, *, is_trial: bool = False) -> Wishes:
    from fleet.config.keys import TIERS, Project
    from fleet.routing.route import Wishes, chosen
    from fleet.store.records import Budget

    needs = {None: None, "required": True, "not-required": False}
    if (subagents := chosen(options.get("subagents"))) not in needs:
        raise FleetError("usage", f"--subagents is {subagents!r}", "choose from: auto, required, not-required")
    if (tier := chosen(options.get("tier"))) not in (None, *TIERS):
        raise unknown("tier", tier or "", TIERS)
    return Wishes(
        role=chosen(options.get("role")),
        harness=chosen(options.get("harness")),
        profile=chosen(options.get("profile")),
        permission_profile=chosen(options.get("permission_profile")),
        model=chosen(options.get("model")),
        effort=chosen(options.get("effort")),
        tier=tier,
        needs_subagents=needs[subagents],
        instructions=options.get("instructions"),
        cwd=options.get("cwd"),
        restart=chosen(options.get("restart")),
        on_limit=chosen(options.get("on_limit")),
        budget=Budget(cost=options.get("max_cost"), tokens=options.get("max_tokens"), turns=options.get("max_turns")),
        tools=chosen(options.get("tools")),
        scope=chosen(options.get("scope")),
        network=chosen(options.get("network")),
        grants=Project.model_construct(
            read=options.get("read") or [],
            write=options.get("write") or [],
            env=options.get("env") or [],
            allow_hosts=options.get("allow_host") or [],
        ),
        is_trial=is_trial,
    )


async def admit(call: Call, task: str | None, options: Options, *, tethered: bool) -> Worker:
    from fleet.workers import admission
    from fleet.workspaces import making

    if task is not None:
        check_text("task", task)
    base, review = options.get("base"), options.get("review")
    worktree = True if options.get("worktree") or base else False if options.get("no_worktree") or review else None
    if worktree and (review or options.get("no_worktree")):
        raise FleetError("usage", "--worktree and --base don't go with --review or --no-worktree", "leave one out")
    if review and not call.fleet.ledger.store.worker_of_spawn(call.id):
        task, options = await _for_review(call, review, task, options)
    request = admission.Spawn(
        call.id,
        options.get("id"),
        task,
        wishes(options),
        options.get("fresh", False),
        tethered,
        call.caller,
        call.cwd,
        call.env,
    )
    worker = await making.admit(call.fleet, request, worktree, base)
    (call.fleet.keep_timer if tethered else call.leave_running)()
    return worker


async def _for_review(call: Call, worker_id: str, task: str | None, options: Options) -> tuple[str, Options]:
    from fleet.commands.landing import workspace_of
    from fleet.routing import settings
    from fleet.workspaces import inside

    worker = find_own(call, worker_id, "review") if call.caller.worker else call.fleet.ledger.find(worker_id)
    row, profile = workspace_of(call, worker), options.get("permission_profile") or "review-readonly"
    if settings.load(call.home.config, call.env).permission(profile).workspace != "read-only":
        raise FleetError("usage", f"a reviewer is read-only, and {profile} is not", "leave --permission-profile out")
    seen = await inside.look(call.fleet, row.id, call.env, diff=True)
    parts = [
        task or f"Review the work of {worker.id}. You are in its checkout, which you can only read.",
        f"## The task of {worker.id}\n\n{call.fleet.ledger.store.body(worker.conversation.id) or '(none)'}",
        f"## Its work\n\n{inside.excerpt(seen)}",
    ]
    return "\n\n".join(parts), {**options, "cwd": row.checkout.root, "permission_profile": profile}


async def until_ready(call: Call, worker: Worker) -> Worker:
    """Or until it must wait for room, if its caller need not stay."""
    from fleet.store.states import State

    def has_news() -> Worker | None:
        now = ledger.current(worker)
        return None if now.state is State.STARTING or (now.state is State.QUEUED and not now.held_by) else now

    ledger = call.fleet.ledger
    if (worker := await ledger.until([worker.id], has_news)).state is State.QUEUED:
        call.note({"info": f"{worker.id} is queued: {worker.held_by}"})
        if not worker.tethered:
            return worker
        worker = await ledger.until_left(worker, [State.QUEUED, State.STARTING])
    if not worker.became_ready:
        worker = await ledger.until_ended(worker)
        assert worker.reason
        ledger.store.mail.mark_read(call.caller.mailbox, [call.id, f"{call.id}-ended"], call.id)
        raise views.failure(f"{worker.id} did not start", worker.reason, {"worker": views.worker(ledger.store, worker)})
    for warning in worker.warnings:
        call.note({"warning": warning})
    if worker.resumed:
        call.note({"info": f"resumed the earlier conversation of {worker.id}; --fresh starts a new one"})
    return worker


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
