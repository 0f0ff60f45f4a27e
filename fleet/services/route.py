"""Shows what a spawn would choose, with or without the daemon. It starts nothing and changes nothing."""

from __future__ import annotations

from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import eligibility, registry
from fleet.launch.flags import SpawnFlags, to_spawn_options, wants_worktree
from fleet.launch.resolve import LaunchPlan, plan_launch
from fleet.model.launch import Launch, Placement
from fleet.model.worker import Worker
from fleet.results.routing import CandidateView, HostCandidateView, PlacementView, RouteResult
from fleet.routing.route import READ_ONLY_PROFILE, Candidate
from fleet.services.local_context import CallerContext
from fleet.settings.load import load
from fleet.store.database import read_worker, read_workspace


def preview_spawn(caller: CallerContext, flags: SpawnFlags) -> RouteResult:
    """Return the choices that a spawn with these flags would make, or raise the error that it would give."""
    caller.require_command("route")
    asks_for_workspace = wants_worktree(flags)
    if reviewed_id := flags.get("review"):
        flags = _flags_for_review(caller, flags, reviewed_id)
    try:
        planned = _plan(caller, flags)
    except FleetError as error:
        in_source = _plan_for_released_workspace(caller, flags) if error.code == ErrorCode.NO_FOLDER else None
        if in_source is None:
            raise
        planned = in_source
    launch = planned.launch
    unchecked = list(planned.route.unchecked)
    if asks_for_workspace:
        unchecked.append("that a private workspace can be made of this folder")
    if launch.placement:
        unchecked.append("that a host is reachable and has room")
    result = RouteResult(
        role=launch.role,
        harness=launch.harness,
        profile=launch.profile,
        model=launch.model,
        effort=launch.effort,
        permission_profile=launch.permission_profile,
        network=launch.network,
        cwd=launch.cwd,
        resumed=planned.resumes,
        candidates=[
            _candidate_view(candidate, rank, launch.harness)
            for rank, candidate in enumerate(planned.route.candidates, 1)
        ],
        unchecked=unchecked,
        warnings=planned.warnings,
    )
    if launch.placement:
        result.placement = _placement_view(caller, launch, launch.placement)
    return result


def _placement_view(caller: CallerContext, launch: Launch, placement: Placement) -> PlacementView:
    """Say of each host whether it could take a remote worker, as far as that is known without asking the host."""
    hosts = registry.read_all(caller.paths)
    workspace = read_workspace(caller.paths.database, launch.checkout.id) if launch.checkout else None
    pinned = hosts.get(workspace.host or "") if workspace else None
    if pinned and not eligibility.is_asked_for(pinned, placement):
        pinned = None
    views = []
    for host in hosts.values():
        if objection := eligibility.objection_to(host, launch):
            problem = f"it {objection.problem}"
        elif pinned and host is not pinned:
            problem = f"the workspace is on {pinned.name}"
        else:
            problem = f"it is drained (agent_fleet host resume {host.name})" if host.draining else ""
        fits = f"it has {launch.harness}, and {host.memory_mb:,} MiB for workers in all"
        reason = problem or ("the workspace is there" if pinned else fits)
        views.append(HostCandidateView(host=host.name, eligible=not problem, reason=reason))
    return PlacementView(reserved_mib=launch.reserved_mb, hosts=views)


def _candidate_view(candidate: Candidate, rank: int, chosen_harness: str) -> CandidateView:
    objection = candidate.objection
    is_chosen = candidate.harness == chosen_harness
    if objection:
        reason = objection.message
    elif is_chosen:
        reason = candidate.ranked_by
    else:
        reason = f"it ranks below {chosen_harness}"
    return CandidateView(
        rank=rank,
        harness=candidate.harness,
        chosen=is_chosen,
        eligible=objection is None,
        ranked_by=candidate.ranked_by,
        code=objection.code if objection else None,
        reason=reason,
    )


def _flags_for_review(caller: CallerContext, flags: SpawnFlags, reviewed_id: str) -> SpawnFlags:
    """Add the folder and the read-only permission profile that --review stands for."""
    if caller.worker:
        caller.worker.check_manages(reviewed_id, "review")
    reviewed = read_worker(caller.paths.database, reviewed_id)
    if reviewed is None:
        raise FleetError(ErrorCode.UNKNOWN_WORKER, f"cannot find worker {reviewed_id!r}", "see `agent_fleet list`")
    if reviewed.launch.checkout is None:
        problem = f"{reviewed.id} has no private workspace"
        raise FleetError(ErrorCode.NO_WORKSPACE, problem, "name its folder with --cwd")
    profile = flags.get("permission_profile") or READ_ONLY_PROFILE
    if load(caller.paths.config, caller.env).permission(profile).workspace != "read-only":
        problem = f"a reviewer is read-only, but the permission profile {profile} can write"
        raise FleetError(ErrorCode.USAGE, problem, "leave --permission-profile out")
    return {**flags, "cwd": reviewed.launch.checkout.root, "permission_profile": profile}


def _plan(caller: CallerContext, flags: SpawnFlags) -> LaunchPlan:
    """Plan the spawn. A controller's request goes through all the checks that its spawn would."""
    worker_id = flags.get("id")
    if caller.worker:
        return caller.worker.plan_spawn(to_spawn_options(flags), worker_id, fresh=flags.get("fresh", False))
    earlier = None if worker_id is None else read_worker(caller.paths.database, worker_id)
    return _plan_after(earlier, caller, flags)


def _plan_after(earlier: Worker | None, caller: CallerContext, flags: SpawnFlags) -> LaunchPlan:
    """Plan the spawn of an id whose last worker is `earlier`, without any check of the caller's authority."""
    return plan_launch(
        to_spawn_options(flags),
        worker_id=flags.get("id"),
        earlier=earlier,
        fresh=flags.get("fresh", False),
        caller_cwd=caller.cwd,
        env=caller.env,
        paths=caller.paths,
        only_asking=True,
    )


def _plan_for_released_workspace(caller: CallerContext, flags: SpawnFlags) -> LaunchPlan | None:
    """Plan a resume or a review in a landed workspace whose folder is gone. Return None for any other spawn.

    A spawn makes that folder again. `route` changes nothing, so it plans in the folder that was cloned.
    """
    reviewed_id = flags.get("review")
    if flags.get("fresh") and not reviewed_id:
        return None
    worker = read_worker(caller.paths.database, reviewed_id or flags.get("id") or "")
    if worker is None or worker.launch.checkout is None:
        return None
    checkout = worker.launch.checkout
    workspace = read_workspace(caller.paths.database, checkout.id)
    if workspace is None or not workspace.may_restore:
        return None
    folder = checkout.root if reviewed_id else worker.launch.cwd
    in_source = checkout.source / Path(folder).relative_to(checkout.root)
    cwd = str(in_source) if in_source.is_dir() else checkout.source
    if reviewed_id:
        planned = _plan(caller, {**flags, "cwd": cwd})
    else:
        worker.launch.cwd = cwd
        worker.launch.checkout = None
        planned = _plan_after(worker, caller._replace(cwd=cwd), {**flags, "cwd": None})
    planned.launch.cwd = folder
    planned.warnings.append(f"the work of {checkout.owner} has landed, so spawn would make its workspace again")
    return planned
