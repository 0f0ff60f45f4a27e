"""Defines the steps of a landing: passing the gates, merging and checking, moving the branch, and the last hook.

Each step takes its id last, and returns the JSON that the job stores for it. Those keys must not change, since a job
that an older release began is finished by a newer one.
"""

from __future__ import annotations

import asyncio

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import UNREADABLE_FIX, Check, Work
from fleet.wire import Json
from fleet.workspaces import (
    base_offers,
    branches,
    checks,
    commit_hooks,
    fork_points,
    landing_plan,
    messages,
    sandboxed,
    snapshots,
    strategies,
    unsynced,
)
from fleet.workspaces.commit_hooks import HookChecks
from fleet.workspaces.git import Git
from fleet.workspaces.landing_plan import Plan, Planner
from fleet.workspaces.landing_state import Landing
from fleet.workspaces.pull_requests import opening
from fleet.workspaces.signing import Signer

WORKER_CAN_FIX = (ErrorCode.CONFLICT, ErrorCode.CHECK_FAILED, ErrorCode.NOT_LANDABLE, ErrorCode.INCOMPLETE)


async def pass_role_gates(landing: Landing) -> None:
    """Check the role's `completion`, and run its hooks. A dry run runs no hook, since a hook may do anything."""
    params, phases = landing.params, []
    if params.completes and not params.dry_run:
        phases.append("before_complete")
    if landing.mode != "none" and not params.dry_run:
        phases.append("before_reintegration")
    await checks.pass_gates(landing.core, landing.worker, phases, env=landing.env, completes=params.completes)


async def pass_gates(landing: Landing, _attempt_id: str) -> Json:
    """Pass the role's gates, take a snapshot, and refuse work that cannot land. Return the work and its warnings."""
    await pass_role_gates(landing)
    lands_files = landing.mode != "none"
    work = (await snapshots.snapshot(landing.core, landing.workspace.id, landing.env, fetch=lands_files)).work
    if landing.params.tree not in (None, work.tree):
        raise FleetError(
            ErrorCode.STALE_PROOF,
            "the work has changed since it was approved",
            f"read the work again, and land it yourself: agent_fleet land {landing.params.worker}",
        )
    if work.unfinished:
        hint = "finish or abort the merge or the rebase, and commit"
        raise FleetError(ErrorCode.NOT_LANDABLE, "a merge or a rebase is under way in the workspace", hint)
    if work.unreadable and lands_files:
        message = f"git cannot read these, or refuses their names: {', '.join(work.unreadable)}"
        raise FleetError(ErrorCode.NOT_LANDABLE, message, UNREADABLE_FIX)
    if landing.mode == "artifact_only" and work.snapshot == work.since:
        await asyncio.to_thread(branches.check_has_no_dropped_work, landing.source_git(), landing.workspace, work.since)
    warnings = [*landing.params.warnings, *work.warnings, *_pass_dry_run_gate(landing, work)]
    warnings += [f"this is not landed: {each}" for each in work.aside]
    is_working = snapshots.is_in_a_turn(landing.core, landing.workspace)
    if is_working and landing.params.dry_run and not (landing.params.completes or landing.is_called_by_its_worker):
        warnings.append(f"{landing.params.worker} is still working, so this may be half of a change")
    if lands_files:
        warnings += await asyncio.to_thread(unsynced.warnings, landing.source_git(), landing.workspace, work)
    return {"work": work.model_dump(), "warnings": warnings}


def _pass_dry_run_gate(landing: Landing, work: Work) -> list[str]:
    """Refuse work that lacks the dry run which its role demands, or return a warning if the role only asks for one."""
    params, gate = landing.params, landing.rules.reintegration.dry_run_gate
    if not gate or params.dry_run or not (params.completes or gate.stage == "before_reintegration"):
        return []
    tried_tree, has_passed = landing.workspace.dry_run or (None, False)
    if tried_tree == work.tree:
        if gate.require_clean and not has_passed:
            hint = "fix what the dry run reported, and try --dry-run again"
            raise FleetError(ErrorCode.NEEDS_DRY_RUN, "the work has failed its dry run", hint)
        return []
    if gate.on_missing == "block":
        raise FleetError(ErrorCode.NEEDS_DRY_RUN, "the work as it is now has had no dry run", "try --dry-run first")
    return ["the work has had no dry run"]


async def merge_and_check(landing: Landing, work: Work, attempt_id: str) -> Json:
    """Make, check and sign the commits that are to land. Return the target's tip, the message and the result."""
    core, workspace, planner = landing.core, landing.workspace, Planner(landing, work)
    onto = await landing_plan.find_target(landing)
    target, tip = onto or ("", None)
    try:
        plan = await asyncio.to_thread(planner.plan, onto)
        await asyncio.to_thread(planner.keep, plan)
        landing.warn(*plan.warnings)
        results: list[Check] = []
        if plan.commit != tip:
            hooks = await hooks_to_run(landing, plan, base=tip or work.since)
            results = await checks.run_checks(
                core,
                attempt_id,
                landing.worker,
                commit=plan.checked,
                extra_check=landing.params.check,
                env=landing.env,
                hooks=hooks,
            )
        landing.result |= {"branch": target or plan.own_branch, "checks": checks.shown(results)}
        report_failed_checks(landing, results, target=target, tip=tip)
    except FleetError as error:
        if tip and tip != workspace.bases[-1] and error.code in WORKER_CAN_FIX:
            await base_offers.offer_base(core, workspace, target=target, commit=tip, env=landing.env)
        raise
    # Only work that has passed gets the user's signature.
    commit = plan.commit if landing.params.dry_run or not plan.new else await signed(landing, plan)
    result = {**landing.result, "commit": commit}
    of_pull_request = {"ownBranch": plan.own_branch, "addsTo": plan.adds_to, "mergedHead": plan.merged_head}
    return {"tip": tip, "message": plan.message, "result": result, **of_pull_request}


async def hooks_to_run(landing: Landing, plan: Plan, *, base: str) -> HookChecks | None:
    """Return the project's commit hooks if they are to run as checks, and warn of them if nobody has decided that."""
    if landing.integration.hooks is False:
        return None
    hooks = await asyncio.to_thread(commit_hooks.find, landing.source_git())
    if hooks and landing.integration.hooks:
        return HookChecks(hooks, base, [each.id for each in plan.new if not each.is_merge or each.id == plan.commit])
    if hooks:
        landing.warn(
            f"not run: {', '.join(map(str, hooks))}. To run commit hooks as checks in the sandbox, set the project's "
            "`integration.hooks` to true; false ends this warning"
        )
    elif landing.integration.hooks:
        landing.warn("`integration.hooks` is true, but the project has no pre-commit or commit-msg hook")
    return None


async def signed(landing: Landing, plan: Plan) -> str:
    """Return the plan's commit, signed if the user's git signs or the project demands it."""
    git, workspace_id, launch = landing.source_git(), landing.workspace.id, landing.worker.launch
    writable = [str(landing.core.paths.state), *launch.grants.write]
    signer = await asyncio.to_thread(Signer, git, workspace_id, writable=writable)
    if not (signer.is_wanted or landing.integration.sign):
        return plan.commit
    try:
        return await asyncio.to_thread(signer.sign, plan.known, plan.commit)
    except FleetError as error:
        if landing.integration.sign:
            problem = f"nothing was landed, because `integration.sign` is true and signing failed: {error.message}"
            raise FleetError(error.code, problem, f"{error.hint}, and land again") from None
        landing.warn(f"the work lands unsigned, because signing failed: {error.message}; {error.hint}")
        return plan.commit


def report_failed_checks(landing: Landing, results: list[Check], *, target: str, tip: str | None) -> None:
    """Raise an error for a failed check that holds the work back, and warn of any other."""
    for failed in (each for each in results if each.exit_code):
        where = f" on the work as merged with {target}" if tip else ""
        problem = f"`{failed.command}` failed{where}, with exit status {failed.exit_code}\n{failed.output}".strip()
        if failed.counts and commit_hooks.refused_message(failed):
            error = _refused_message(landing, failed, problem)
            if error.code == ErrorCode.USAGE:  # The message was not the worker's, so the work has failed no check.
                landing.update_workspace(checks=[each for each in results if each is not failed])
            raise error
        if failed.counts:
            needs_merge = tip and tip not in landing.workspace.bases
            update = strategies.how_to_update("merge" if landing.params.is_fix else landing.params.strategy, target)
            first = f"commit, run `{update}`, and " if needs_merge else ""
            raise FleetError(ErrorCode.CHECK_FAILED, problem, f"in the workspace: {first}make that check pass")
        landing.warn(problem)
    if any(commit_hooks.EDIT_NOTICE in each.output for each in results):
        landing.warn(commit_hooks.EDIT_NOTICE)


def _refused_message(landing: Landing, failed: Check, problem: str) -> FleetError:
    """Return the error for a message that a hook has refused, with advice for whoever wrote that message."""
    refused = commit_hooks.refused_message(failed).strip()
    is_our_merge = refused.startswith('Merge "') and refused.endswith(f'" into {landing.result["branch"]}')
    if is_our_merge and landing.params.strategy == "merge":  # Nothing that the worker does can change this message.
        hint = "use --strategy squash or rebase, or word the merge with --summary once all of the work is committed"
        return FleetError(ErrorCode.USAGE, problem, hint)
    is_summary = landing.summary and messages.subject_of(landing.summary) in commit_hooks.refused_message(failed)
    if is_summary and not landing.context.job.parent:
        return FleetError(ErrorCode.USAGE, problem, "try again with a --summary that the hook accepts")
    hint = "in the workspace: commit all of the work, and reword your commits so that the hook accepts each message"
    return FleetError(ErrorCode.CHECK_FAILED, problem, hint, summaryRefused=bool(is_summary))


async def move(landing: Landing, work: Work, checked: Json, _attempt_id: str) -> Json:
    """Put the checked commit on its branch. Return the keys to add to the result, or none if the target has moved."""
    git = landing.source_git()
    commit, branch = landing.result["commit"], landing.result["branch"]
    if landing.mode == "artifact_only":
        await asyncio.to_thread(branches.publish, git, landing.workspace, branch=branch, commit=commit)
        landing.record_landed(work, commit, published=commit, published_as=branch)
    elif landing.mode == "direct":
        if not await asyncio.to_thread(branches.move, git, branch, checked["tip"], commit):
            return {}
        landing.record_landed(work, commit, merged=(work.snapshot, commit))
        await fork_points.share_landing(landing.context.store, git, landing.workspace.id, commit)
    tags = await _add_tags(landing, git, work)
    moved: Json = {"branch": branch}
    if landing.mode.startswith("pr_"):
        moved = await opening.push_and_open(landing, work=work, tags=tags, checked=checked)
    return {**moved, "warnings": landing.result["warnings"]} if moved else {}


async def _add_tags(landing: Landing, git: Git, work: Work) -> list[str]:
    """Put the worker's new tags on the landed commit, if its role says so, and return those that are there now."""
    wanted = work.tags if landing.rules.reintegration.push_tags and work.head != work.since else []
    made = await asyncio.to_thread(branches.add_tags, git, wanted, landing.result["commit"])
    for tag in wanted:
        if tag not in made:
            landing.warn(f"the tag {tag} was not made, since you have one of that name")
    return made


async def run_merge_hooks(landing: Landing, _attempt_id: str) -> Json:
    """Run the role's `on_merge_commit` hooks. The work has landed by then, so a failure is only a warning."""
    core, worker = landing.core, landing.worker
    if not landing.role.hooks.get("on_merge_commit"):
        return {}
    try:
        async with sandboxed.sandbox(core, worker.launch.cwd, worker, landing.env) as sandbox:
            problem = await sandboxed.run_hooks(sandbox, landing.role, "on_merge_commit")
    except FleetError as error:
        problem = error.message
    if not problem:
        return {}
    core.records.history.append_transcript(worker, "notice", "", problem)
    return {"warnings": [f"the work has landed, but then {problem}"]}
