"""Checks the landings that wait for one target together, so that a long test suite runs once for all of them.

The first landing in the queue leads a batch. It puts the work of the others on top of its own, and runs the checks on
the last commit. If they pass, the target moves to that commit in one step, so it is never at a tree that was not
checked. If they fail, the leader tries the first half of the batch, and so on. A landing is blamed only after it has
failed alone.

The leader stores the `checks` and `move` steps of the other landings' jobs, which then find those steps finished.
"""

from __future__ import annotations

import asyncio
import weakref
from dataclasses import replace
from typing import NamedTuple

from fleet.errors import FleetError
from fleet.model.job import Step
from fleet.model.workspace import Check
from fleet.wire import Json
from fleet.workspaces import branches, checks, fork_points, landing_plan, landing_steps, merge_queue, sandboxed
from fleet.workspaces.landing_plan import Plan, Planner
from fleet.workspaces.merge_queue import QueuedLanding

# How often the target may move under one attempt, each time after the checks have run.
MAX_RACES = 5

# A move outlives its leader's cancellation, and the next landing of the batch must wait for it.
_move_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()


class _Member(NamedTuple):
    """Holds one landing of a batch, with its commits on top of those of the landing before it."""

    queued: QueuedLanding
    plan: Plan


async def merge_and_check(leader: QueuedLanding, attempt_id: str) -> Json:
    """Check a landing together with as many of the waiting ones as pass, and return its `checks` step's result."""
    leader.landing.result.pop("checkedWith", None)  # An earlier batch with this work did not land.
    while len(candidates := _next_batch(leader)) > 1:
        onto = await landing_plan.find_target(leader.landing)
        assert onto
        members = await _plan_in_order(candidates, *onto)
        if len(members) < 2:
            break
        results = await _results_if_passed(members, attempt_id, tip=onto[1])
        if results is None:
            _record_failure([member.queued for member in members])
            continue
        commits = await _sign(members, tip=onto[1])
        waiting = merge_queue.queue_of(leader)
        if all(member.queued in waiting for member in members):  # Otherwise one was cancelled during the checks.
            return _store_success(members, commits, results, onto=onto)
    try:
        return await landing_steps.merge_and_check(leader.landing, leader.work, attempt_id)
    except FleetError:
        _record_failure([leader])
        raise


def _next_batch(leader: QueuedLanding) -> list[QueuedLanding]:
    """Return the landings to check next: the first half of a batch that has failed, or else all that can be joined."""
    if not _can_be_batched(leader):
        return [leader]
    recipe = _check_recipe(leader)
    others = [
        each
        for each in merge_queue.queue_of(leader)
        if each is not leader and _can_be_batched(each) and _next_step_numbers(each) and _check_recipe(each) == recipe
    ]
    if leader.failed_batch:
        suspects = [leader, *(each for each in others if each in leader.failed_batch)]
        return suspects[: max(1, len(suspects) // 2)]
    return [leader, *(each for each in others if not each.failed_batch)]


def _can_be_batched(queued: QueuedLanding) -> bool:
    """Return whether a landing moves a local branch, and has checks whose time a batch would save."""
    landing = queued.landing
    role_checks = landing.rules.reintegration_checks.commands
    has_checks = any([landing.params.check, landing.integration.checks, landing.integration.hooks, role_checks])
    return queued.moves_target and has_checks and not queued.goes_alone


def _check_recipe(queued: QueuedLanding) -> tuple[object, ...]:
    """Return all that decides how a landing is checked. Only landings that agree on it may share their checks.

    The rights are part of it, because a restricted worker's code must not run in another worker's wider sandbox.
    """
    landing, workspace = queued.landing, queued.landing.workspace
    launch = landing.worker.launch
    return (
        (workspace.checkout.source, landing.params.target or workspace.checkout.target, landing.integration),
        (landing.params.check, landing.rules.reintegration_checks, landing.role.env, landing.role.shell_rc),
        (launch.cwd.removeprefix(workspace.checkout.root), workspace.sparse_for_work, landing.env.get("PATH")),
        (launch.permission_profile, launch.hardened, launch.network, sandboxed.grants_of(landing.core, landing.worker)),
        # A granted path means a folder on the machine that the worker runs on.
        launch.placement if launch.grants.read or launch.grants.write or launch.grants.sockets else None,
    )


def _next_step_numbers(queued: QueuedLanding) -> str | None:
    """Return the numbers, such as "1.2", of a waiting landing's next `checks` step, or None if that has begun."""
    context = queued.landing.context
    for race in range(1, MAX_RACES + 1):
        numbers = f"{queued.attempt}.{race}"
        if context.store.steps.get(Step.id_for(context.job.id, f"checks {numbers}")) is None:
            return numbers
        if context.result_of(f"move {numbers}") != {}:  # An empty result means that the target had moved.
            return None
    return None


async def _plan_in_order(candidates: list[QueuedLanding], target: str, tip: str) -> list[_Member]:
    """Put each landing's work on top of the work before it. Return no members if the leader's own cannot land.

    A landing that has a conflict or nothing to add is left out. It finds that out again when its own turn comes.
    """
    members: list[_Member] = []
    shared_work: set[str] = set()
    for queued in candidates:
        forked_at = await asyncio.to_thread(fork_points.names, queued.landing.source_git(), queued.landing.workspace.id)
        if forked_at & shared_work:
            continue  # A fork's plan depends on whether the work that it shares has landed.
        shared_work |= forked_at
        planner = Planner(queued.landing, queued.work)
        below = members[-1].plan.commit if members else tip
        try:
            plan = await asyncio.to_thread(planner.plan, (target, below))
            await asyncio.to_thread(planner.keep, plan)
        except FleetError:
            plan = None
        if plan and plan.commit != below:
            members.append(_Member(queued, plan))
        elif not members:
            break
    return members


async def _results_if_passed(members: list[_Member], attempt_id: str, *, tip: str) -> list[Check] | None:
    """Run the checks on a batch's last commit. Return their results, or None if they fail or cannot be run."""
    landing = members[0].queued.landing
    # The commit hooks see all of the batch's changes and messages.
    hooks = [await landing_steps.hooks_to_run(each.queued.landing, each.plan, base=tip) for each in members]
    all_commits = [commit for each in hooks if each for commit in each.commits]
    own_results = landing.workspace.checks
    try:
        results = await checks.run_checks(
            landing.core,
            attempt_id,
            landing.worker,
            commit=members[-1].plan.checked,
            extra_check=landing.params.check,
            env=landing.env,
            hooks=hooks[0]._replace(commits=all_commits) if hooks[0] else None,
        )
    except FleetError:  # Any member's files may be the cause. A landing that meets it alone reports it.
        return None
    landing.update_workspace(checks=own_results)  # A failure may not be the leader's.
    return None if any(each.exit_code and each.counts for each in results) else results


def _record_failure(failed: list[QueuedLanding]) -> None:
    """Mark a batch's landings as suspects, and clear the rest of the larger batch that it was split from."""
    for queued in failed[0].failed_batch:
        queued.failed_batch = []
    for queued in failed:
        queued.failed_batch = failed


async def _sign(members: list[_Member], *, tip: str) -> list[str]:
    """Return each member's last commit, signed if the user signs. The commits stay in one line of history."""
    leader = members[0].queued.landing
    warnings_before = list(leader.result["warnings"])
    top = members[-1].plan
    if await landing_steps.signed(leader, replace(top, known=[tip])) == top.commit:
        for member in members:  # The only new warning can be that signing has failed.
            member.queued.landing.warn(*(each for each in leader.result["warnings"] if each not in warnings_before))
        return [member.plan.commit for member in members]
    # The signed copies were kept, so these calls only look them up.
    return [await landing_steps.signed(leader, replace(member.plan, known=[tip])) for member in members]


def _store_success(members: list[_Member], commits: list[str], results: list[Check], *, onto: tuple[str, str]) -> Json:
    """Store the `checks` step of each landing but the leader, and return the result for the leader's own step."""
    target, tip = onto
    leader = members[0].queued
    leader_steps = leader.landing.context.store.steps.of(leader.landing.context.job.id, only_open=True)
    step_numbers = {leader.landing.context.job.id: leader_steps[-1].key.removeprefix("checks ")}
    step_numbers |= {each.queued.landing.context.job.id: _next_step_numbers(each.queued) or "" for each in members[1:]}
    workers = [member.queued.landing.params.worker for member in members]
    checked = []
    for (queued, plan), commit in zip(members, commits, strict=True):
        landing = queued.landing
        landing.warn(*plan.warnings)
        landing.update_workspace(checks=results)
        landing.result |= {"branch": target, "checks": checks.shown(results)}
        landing_steps.report_failed_checks(landing, results, target=target, tip=tip)
        others = [worker for worker in workers if worker != landing.params.worker]
        result = {**landing.result, "commit": commit, "checkedWith": others}
        batch = {"top": commits[-1], "stepNumbers": step_numbers}
        checked.append({"tip": tip, "message": plan.message, "ownBranch": "", "result": result, "batch": batch})
        if queued is not leader:
            landing.context.store_result(f"checks {step_numbers[landing.context.job.id]}", checked[-1])
    return checked[0]


async def move(mover: QueuedLanding, checked: Json, attempt_id: str) -> Json:
    """Move the target to the last commit of a batch, and store the `move` step of each of the batch's landings.

    Return the keys to add to this landing's result, or none if the batch must be checked again.
    """
    context, step_numbers = mover.landing.context, checked["batch"]["stepNumbers"]
    async with _move_locks.setdefault(context.job.repository, asyncio.Lock()):
        if (stored := context.result_of(f"move {step_numbers[context.job.id]}")) is not None:
            return stored
        members = [each for each in merge_queue.queue_of(mover) if _awaits_move(each, checked["batch"])]
        has_moved = await _move_target(mover, members, checked)
        for member in (each for each in members if each is not mover):
            other = member.landing
            numbers = step_numbers[other.context.job.id]
            moved: Json = {}
            if has_moved:
                own_checked = other.context.result_of(f"checks {numbers}") or {}
                other.result |= own_checked["result"]
                moved = await landing_steps.move(other, member.work, own_checked, attempt_id)
            other.context.store_result(f"move {numbers}", moved)
            if moved:
                member.may_go_on.set()
        return await landing_steps.move(mover.landing, mover.work, checked, attempt_id) if has_moved else {}


def _awaits_move(queued: QueuedLanding, batch: Json) -> bool:
    """Return whether a queued landing has passed its checks in this batch, and has no result of the move yet."""
    context = queued.landing.context
    numbers = batch["stepNumbers"].get(context.job.id)
    checked = context.result_of(f"checks {numbers}") or {}
    return checked.get("batch") == batch and context.result_of(f"move {numbers}") is None


async def _move_target(mover: QueuedLanding, members: list[QueuedLanding], checked: Json) -> bool:
    """Move the target to a batch's last commit, and return whether the target has that commit afterwards."""
    git, branch, top = mover.landing.source_git(), checked["result"]["branch"], checked["batch"]["top"]
    if _is_still_wanted(mover, checked["batch"]):
        try:
            return await asyncio.to_thread(branches.move, git, branch, checked["tip"], top)
        except FleetError:
            # The cause, such as a file that the user has edited, may concern only one of the landings.
            for member in members:
                member.goes_alone = True
    return await asyncio.to_thread(git.contains, f"refs/heads/{branch}", top)


def _is_still_wanted(mover: QueuedLanding, batch: Json) -> bool:
    """Return whether every landing of a batch still waits for it. One may have been cancelled, or lost in a crash."""
    store = mover.landing.context.store
    for job_id, numbers in batch["stepNumbers"].items():
        job = store.jobs.get(job_id)
        checked, moved = (store.steps.get(Step.id_for(job_id, f"{kind} {numbers}")) for kind in ("checks", "move"))
        if not (job and job.is_open and checked and checked.result.get("batch") == batch):
            return False
        if moved and moved.state == "done":
            return False
    return True
