"""spawn, and the options and steps that run and route share with it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

from fleet.commands import views
from fleet.commands.common import check_text, find_own
from fleet.commands.registry import Arg, Call, command
from fleet.errors import FleetError, unknown
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.routing.route import Wishes
    from fleet.store.records import Worker
    from fleet.workers.admission import Spawn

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


@command("spawn", gives="worker resumed taskDelivered warnings", scope="controller", served="default")
async def spawn(call: Call, task: Annotated[str | None, TASK] = None, **options: Unpack[Options]) -> Json:
    """Start a worker and give it its task. Don't send the task again.

    It returns once the harness is ready. Without a task, the worker idles. Spawning the id of an ended worker resumes
    its conversation with its earlier settings, except that the trusted permission profile never carries over. A worker
    that ended before it was ready also keeps its task.
    """
    worker = await until_ready(call, await admit(call, task, options, tethered=False))
    store = call.fleet.ledger.store
    view, has_task = views.worker(store, worker), store.message(worker.spawn_id) is not None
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
    if review and options.get("cwd"):
        raise FleetError("usage", "--cwd doesn't go with --review, which names the workspace", "leave one out")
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
    if (earlier := call.fleet.ledger.store.worker(request.worker_id or "")) and earlier.ended_at and not request.fresh:
        request, worktree = _after_earlier(call, request, earlier, options, worktree)
    worker = await making.admit(call.fleet, request, worktree, base)
    (call.fleet.keep_timer if tethered else call.leave_running)()
    return worker


def _after_earlier(
    call: Call, request: Spawn, earlier: Worker, options: Options, worktree: bool | None
) -> tuple[Spawn, bool | None]:
    """Decide what the workspace flags mean for an id that has been used. Return the request and its `worktree`."""
    from pathlib import Path

    from fleet.workers.checkouts import checkout_at

    if earlier.conversation.session_id:
        if options.get("no_worktree") and earlier.owns_checkout:
            warning = f"--no-worktree has no effect: {earlier.id} resumes in its private workspace"
            request = request._replace(warnings=[warning])
        return request, worktree
    if worktree is None:
        return request, None
    has_workspace = earlier.owns_checkout and checkout_at(Path(earlier.launch.cwd), call.home) is not None
    if worktree and has_workspace and not options.get("base"):
        return request, None  # It never started, and the workspace that was made for it still serves.
    return request._replace(leaves_workspace=bool(earlier.launch.checkout)), worktree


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
        f"## Its work\n\n{call.fleet.ledger.redact(worker, inside.excerpt(seen))}",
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
