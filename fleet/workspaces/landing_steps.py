"""Defines the steps of a landing: passing the gates, merging and checking, moving the branch, and the last hook.

Each step takes its id last, and returns the JSON that the job stores for it. Those keys must not change, since a job
that an older release began is finished by a newer one.
"""

from __future__ import annotations

import asyncio
import shlex

from fleet.credentials import detection, fingerprints
from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import UNREADABLE_FIX, Check, Work, Workspace
from fleet.wire import Json
from fleet.workspaces import branches, checks, earlier_merge, filters, sandboxed, screening, squash
from fleet.workspaces.git import Git
from fleet.workspaces.github import GitHub
from fleet.workspaces.landing_state import Landing

WORKER_CAN_FIX = (ErrorCode.CONFLICT, ErrorCode.CHECK_FAILED, ErrorCode.NOT_LANDABLE, ErrorCode.INCOMPLETE)
_TASK_CHARS = 1000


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
    work = (await sandboxed.snapshot(landing.core, landing.workspace.id, landing.env, fetch=lands_files)).work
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
    warnings = [*landing.params.warnings, *work.warnings, *_pass_dry_run_gate(landing, work)]
    warnings += [f"this is not landed: {each}" for each in work.aside]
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
    """Make the commit that is to land, and check it. Return the target's tip, the message and the result."""
    core, workspace, git = landing.core, landing.workspace, landing.source_git()
    task = core.records.redactor.redact(landing.worker, core.records.store.body(landing.worker.conversation.id))
    message = await asyncio.to_thread(
        squash.message_for, git, workspace, work, task=task[:_TASK_CHARS], summary=landing.params.summary
    )
    landing.warn(*await asyncio.to_thread(_screen, landing, git, workspace=workspace, work=work, message=message))
    branch = await _own_branch(landing, git, work)
    tip, commit = None, work.snapshot
    try:
        if landing.mode != "artifact_only":
            branch, tip = await asyncio.to_thread(_find_target, landing, git, workspace)
            commit, warnings = await asyncio.to_thread(
                squash.squash, git, workspace, work, target=branch, tip=tip, message=message
            )
            landing.warn(*warnings)
            landing.warn(*await asyncio.to_thread(earlier_merge.warnings, git, workspace, work, target=branch, tip=tip))
        results: list[Check] = []
        if commit != tip:
            results = await checks.run_checks(
                core, attempt_id, landing.worker, commit=commit, extra_check=landing.params.check, env=landing.env
            )
        landing.result |= {"branch": branch, "checks": checks.shown(results)}
        _report_failed_checks(landing, results, target=branch, tip=tip)
    except FleetError as error:
        if tip and tip != workspace.bases[-1] and error.code in WORKER_CAN_FIX:
            await sandboxed.offer_base(core, workspace, target=branch, commit=tip, env=landing.env)
        raise
    return {"tip": tip, "message": message, "result": {**landing.result, "commit": commit}}


def _screen(landing: Landing, git: Git, *, workspace: Workspace, work: Work, message: str) -> list[str]:
    """Refuse work that a person should see first, and return the warnings about the rest."""
    known_secrets = fingerprints.of_workspace(landing.core.paths, workspace.id)
    known_secrets.add(detection.secrets_in_variables(landing.env))
    squash_message = None if landing.mode == "artifact_only" else message
    concerns, warnings = screening.concerns(git, workspace, work, message=squash_message, secrets=known_secrets)
    allowed = [*landing.params.allow, *landing.integration.allow]
    try:
        return [*warnings, *screening.check(concerns, allowed, _repeat_command(landing))]
    except FleetError:
        if work.tree not in workspace.landed_trees:
            git.unpin(workspace.id, work.snapshot)  # The user's `git gc` may now drop what was refused.
        raise


def _repeat_command(landing: Landing) -> str:
    """Return the command that repeats this landing, with the same checks and all that was allowed so far."""
    params = landing.params
    # A pipeline's summary holds its worker's whole reply.
    summary = None if landing.context.job.parent else params.summary
    values = {"target": params.target, "check": params.check, "summary": summary, "allow": ",".join(params.allow)}
    flags = [f"--{name}={value}" for name, value in values.items() if value]
    return shlex.join(["agent_fleet", "land", params.worker, "--mode", params.mode, *flags])


async def _own_branch(landing: Landing, git: Git, work: Work) -> str:
    """Return the branch that the worker's commits would become. Refuse to merge files that need a git filter."""
    workspace = landing.workspace
    branch = await asyncio.to_thread(branches.branch_for, git, workspace, work.snapshot)
    if landing.mode == "artifact_only" and branch != (workspace.published_as or workspace.checkout.branch):
        landing.warn(f"the name {workspace.checkout.branch} is no longer free, so the branch is {branch}")
    if problem := await asyncio.to_thread(filters.bypassed, git, work.since, work.snapshot):
        by_hand = f"`git merge --squash {branch}`, then `git add --renormalize .`"
        if landing.mode != "artifact_only":
            hint = f"land it with --mode artifact_only, and merge it by {by_hand}"
            raise FleetError(ErrorCode.FILTERED, problem, hint)
        landing.warn(f"{problem}. Merge it by {by_hand}")
    return branch


def _find_target(landing: Landing, git: Git, workspace: Workspace) -> tuple[str, str]:
    """Return the branch to land on, and its tip. For a pull request, that is the remote's tip."""
    target = landing.params.target or workspace.checkout.target
    if target is None or git.maybe("check-ref-format", f"refs/heads/{target}") is None:
        problem = f"{target!r} is not a valid name for a branch" if target else "the workspace was made from no branch"
        raise FleetError(ErrorCode.USAGE, f"cannot tell where to land: {problem}", "name a branch with --target")
    if landing.mode != "direct":
        return target, GitHub(git, landing.integration).tip_of(target, workspace.id)
    tip = git.commit_of(f"refs/heads/{target}")
    if tip is None:
        raise FleetError(
            ErrorCode.USAGE,
            f"cannot land on {target}: there is no such branch",
            "name an existing branch with --target",
        )
    return target, tip


def _report_failed_checks(landing: Landing, results: list[Check], *, target: str, tip: str | None) -> None:
    """Raise an error for a failed check that holds the work back, and warn of any other."""
    for failed in (each for each in results if each.exit_code):
        where = f" on the work as merged with {target}" if tip else ""
        problem = f"`{failed.command}` failed{where}, with exit status {failed.exit_code}\n{failed.output}".strip()
        if failed.counts:
            needs_merge = tip and tip not in landing.workspace.bases
            first = f"commit, run `git merge origin/{target}`, and " if needs_merge else ""
            raise FleetError(ErrorCode.CHECK_FAILED, problem, f"in the workspace: {first}make that check pass")
        landing.warn(problem)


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
    tags = await _add_tags(landing, git, work)
    moved: Json = {"branch": branch}
    if landing.mode.startswith("pr_"):
        moved = await _open_pull_request(landing, git, work=work, tags=tags, message=checked["message"])
    return {**moved, "warnings": landing.result["warnings"]}


async def _add_tags(landing: Landing, git: Git, work: Work) -> list[str]:
    """Put the worker's new tags on the landed commit, if its role says so, and return those that are there now."""
    wanted = work.tags if landing.rules.reintegration.push_tags and work.head != work.since else []
    made = await asyncio.to_thread(branches.add_tags, git, wanted, landing.result["commit"])
    for tag in wanted:
        if tag not in made:
            landing.warn(f"the tag {tag} was not made, since you have one of that name")
    return made


async def _open_pull_request(landing: Landing, git: Git, *, work: Work, tags: list[str], message: str) -> Json:
    params, tasks = landing.params, landing.context.store.tasks
    commit, target = landing.result["commit"], landing.result["branch"]
    is_for_task = landing.mode == "pr_submit" and params.task
    branch = f"fleet/task-{params.task}" if is_for_task else landing.workspace.checkout.branch
    github = await asyncio.to_thread(GitHub, git, landing.integration)
    await asyncio.to_thread(github.push, commit, branch, tags)
    auto_merge = landing.mode == "pr_auto_merge"
    pull_request = await asyncio.to_thread(github.pull_request, branch, target, message, auto_merge=auto_merge)
    landing.record_landed(work, commit)
    if task := tasks.get(params.task or ""):
        tasks.update(task.id, pull_request=pull_request["url"])
    return {"branch": branch, "pullRequest": pull_request}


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
