"""The commands that show and land the work in a private workspace: diff and reintegrate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, get_args

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.common import Timeout, WorkerId
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import find_own, within
from fleet.errors import ErrorCode, FleetError
from fleet.services.inputs import check_command
from fleet.services.request import check_timeout
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.worker import Worker
    from fleet.model.workspace import Workspace
    from fleet.workspaces.landing import LandingParams

Mode = Annotated[str | None, Arg("direct, pr_auto_merge, pr_review, pr_submit, artifact_only or none.")]
Summary = Annotated[str | None, Arg("The commit's message. MODE,recorded needs one.", "TEXT", from_file=True)]
DryRun = Annotated[bool, Arg("Rebase and check, but move nothing.")]
MoreChecks = Annotated[str | None, Arg("A shell command that must pass, besides the role's and the project's.", "CMD")]
Allow = Annotated[
    str | None,
    Arg(
        "What to land without asking: conflict-markers, large, nested-repositories, packages, secrets.",
        "KIND",
        joins=True,
    ),
]


@command("diff", gives="workspace diff", scope="controller", reads=True)
async def diff(call: Call, id: WorkerId, *, offset: Annotated[int, Arg("Characters to skip.", "N")] = 0) -> Json:
    """Show the work in a worker's private workspace, committed or not."""
    from fleet.workspaces import sandboxed

    worker = find_own(call, id, "read the work of") if call.caller.worker else call.core.records.workers.find(id)
    seen = await sandboxed.snapshot(call.core, workspace_of(call, worker).id, call.env, diff=True)
    for warning in [*seen.work.warnings, *(f"this is not in the diff: {each}" for each in seen.work.aside)]:
        call.send_progress({"warning": warning})
    if len(seen.diff.encode()) >= sandboxed.DIFF_BYTES:
        call.send_progress({"warning": f"the diff is cut at {sandboxed.DIFF_BYTES:,} bytes"})
    return {"workspace": views.workspace(seen.row), "diff": seen.diff[max(0, offset) :]}


@command("reintegrate", gives="landing", scope="controller", destroys=True, needs=("saved_settings",))
async def reintegrate(
    call: Call,
    id: WorkerId,
    *,
    mode: Mode = None,
    dry_run: DryRun = False,
    summary: Summary = None,
    target: Annotated[str | None, Arg("The branch to land on. By default, the one it came from.", "BRANCH")] = None,
    check: MoreChecks = None,
    allow: Allow = None,
    timeout: Timeout = None,
) -> Json:
    """Land the work in a worker's private workspace. Also: land.

    By default it only becomes the branch fleet/ID. A conflict or a failed check goes back to the worker, which is
    resumed for that if it has ended. The landing goes on if this command is interrupted.
    """
    from fleet.workspaces.landing import LandingParams

    check_command(check)
    worker, store = find_own(call, id, "land the work of"), call.core.records.store
    row = workspace_of(call, worker)
    if call.caller.worker and target not in (None, row.checkout.target):
        raise FleetError(ErrorCode.FORBIDDEN, "a worker can land only on the branch that the work came from", "")
    if call.caller.worker and allow:
        raise FleetError(ErrorCode.FORBIDDEN, "a worker cannot use --allow", "ask your manager to land the work")
    if not worker.launch.writes:
        raise FleetError(
            ErrorCode.USAGE, f"{worker.id} only reads that workspace", f"agent_fleet land {row.checkout.owner}"
        )
    is_under_way = store.jobs.get(f"landing-{call.id}") or any(
        job.kind == "landing" and job.params["workspace"] == row.id for job in store.jobs.open()
    )
    if (
        not is_under_way
        and not dry_run
        and worker.ended_at is None
        and not call.core.records.workers.is_at_rest(worker)
    ):
        raise FleetError(
            ErrorCode.BUSY, f"cannot land {worker.id}: it is {worker.state}", f"first: agent_fleet wait {worker.id}"
        )
    given = {"mode": mode or "", "dry_run": dry_run, "summary": summary, "target": target, "check": check}
    order = LandingParams.model_validate(
        {"worker": worker.id, "workspace": row.id, "allow": _allowances(allow), **given}
    )
    return await land_and_wait(call, order, timeout)


def _allowances(written: str | None) -> list[str]:
    from fleet.config.keys import Allowance

    kinds = [kind.strip() for kind in (written or "").split(",") if kind.strip()]
    if wrong := [kind for kind in kinds if kind not in get_args(Allowance)]:
        raise FleetError(ErrorCode.USAGE, f"--allow is {wrong[0]!r}", f"choose from: {', '.join(get_args(Allowance))}")
    return kinds


def workspace_of(call: Call, worker: Worker) -> Workspace:
    if worker.launch.checkout is None:
        hint = f"its changes are in {worker.launch.cwd}. Spawn with --worktree for one"
        raise FleetError(ErrorCode.NO_WORKSPACE, f"{worker.id} has no private workspace", hint)
    if (row := call.core.records.store.workspace_of(worker)) is None:
        raise FleetError(ErrorCode.NO_WORKSPACE, f"the workspace of {worker.id} has been deleted", "")
    return row


async def land_and_wait(call: Call, order: LandingParams, timeout: float | None) -> Json:
    """Start a landing, or join the one that is under way, and return its result."""
    from fleet.teams import board
    from fleet.workspaces import landing

    check_timeout(timeout)
    if worker := call.core.records.store.worker(order.worker):
        order.task = ((task := board.last_claimed_by(call.core.records.store, worker)) and task.id) or None
    job = landing.start(call.engine, call.id, order, call.caller, call.env)
    late = FleetError(
        ErrorCode.TIMEOUT, "the landing goes on", "call again to go on waiting; its result also comes as mail"
    )
    job = await within(call, timeout, call.engine.until_at_rest(job.id), lambda: late)
    call.dismiss(job.id, "notice", "failure")
    for warning in dict.fromkeys([*job.warnings, *job.result.get("warnings", [])]):
        call.send_progress({"warning": warning})
    if reason := job.reason:
        may_cancel = job.is_open and not call.caller.worker
        way_out = f"\nor end the landing: agent_fleet pipeline cancel {job.parent or job.id}" if may_cancel else ""
        raise FleetError(reason.code, reason.message, reason.hint + way_out, landing=job.result)
    return {"landing": job.result}
