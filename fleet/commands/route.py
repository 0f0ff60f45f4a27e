"""route, and the lists of what it chooses from."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Annotated, Unpack

from fleet.commands.call import Call
from fleet.commands.registry import Arg, LocalContext, command
from fleet.commands.sandboxed import is_sandboxed
from fleet.errors import ErrorCode, FleetError
from fleet.launch.flags import TASK, SpawnFlags, to_spawn_options
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.launch.resolve import LaunchPlan


@command(
    "route",
    where="either",
    gives="role harness profile model effort permissionProfile network cwd resumed candidates unchecked warnings",
    scope="controller",
    served="default",
    reads=True,
)
def route(place: LocalContext, task: Annotated[str | None, TASK] = None, **options: Unpack[SpawnFlags]) -> Json:
    """Show what spawn would choose, and why, from the same arguments.

    It starts nothing, and needs no systemd.
    """
    options = _with_workspace_flags(place, options)
    try:
        planned = _plan(place, options)
    except FleetError as error:
        if (
            error.code != ErrorCode.NO_FOLDER
            or (without_folder := _plan_for_released_workspace(place, options)) is None
        ):
            raise
        planned = without_folder
    launch, chosen, resumed, warnings = planned.launch, planned.route, planned.resumes, planned.warnings
    candidates = [
        {
            "rank": rank,
            "harness": candidate.harness,
            "chosen": candidate.harness == launch.harness,
            "eligible": candidate.objection is None,
            "rankedBy": candidate.ranked_by,
            "code": candidate.objection and candidate.objection.code,
            "reason": candidate.objection.message
            if candidate.objection
            else (candidate.ranked_by if candidate.harness == launch.harness else f"it ranks below {launch.harness}"),
        }
        for rank, candidate in enumerate(chosen.candidates, 1)
    ]
    unchecked = list(chosen.unchecked)
    if options.get("worktree") or options.get("base"):
        unchecked.append("that a private workspace can be made of this folder")
    return {
        "role": launch.role,
        "harness": launch.harness,
        "profile": launch.profile,
        "model": launch.model,
        "effort": launch.effort,
        "permissionProfile": launch.permission_profile,
        "network": launch.network,
        "cwd": launch.cwd,
        "resumed": resumed,
        "candidates": candidates,
        "unchecked": unchecked,
        "warnings": warnings,
    }


def _plan(place: LocalContext, options: SpawnFlags) -> LaunchPlan:
    """Plan the spawn. A controller's request goes through all the checks that its spawn would."""
    from fleet.launch.resolve import plan_launch
    from fleet.store.database import read_worker

    spawn_options, worker_id, fresh = to_spawn_options(options), options.get("id"), options.get("fresh", False)
    if isinstance(place, Call) and place.caller.worker:
        from fleet.workers import admission

        request = admission.SpawnRequest(
            spawn_id=place.id,
            worker_id=worker_id,
            task=None,
            options=spawn_options,
            fresh=fresh,
            tethered=False,
            caller=place.caller,
            caller_cwd=place.cwd,
            env=place.env,
        )
        return admission.plan(place.core.records, place.paths, request)
    earlier = read_worker(place.paths.database, worker_id) if worker_id is not None else None
    return plan_launch(spawn_options, worker_id, earlier, fresh, place.cwd, place.env, place.paths, only_asking=True)


def _plan_for_released_workspace(place: LocalContext, options: SpawnFlags) -> LaunchPlan | None:
    """Plan a resume or a review in a landed workspace whose folder is gone. Return None for any other spawn.

    A spawn makes that folder again. `route` changes nothing, so it plans in the folder that was cloned.
    """
    from pathlib import Path

    from fleet.launch.resolve import plan_launch
    from fleet.store.database import read_worker, read_workspace

    database, worker_id, review = place.paths.database, options.get("id"), options.get("review")
    fresh = options.get("fresh", False)
    worker = read_worker(database, review or worker_id or "")
    if worker is None or (checkout := worker.launch.checkout) is None or (fresh and not review):
        return None
    if (row := read_workspace(database, checkout.id)) is None or not row.may_restore:
        return None
    folder = checkout.root if review else worker.launch.cwd
    in_source = checkout.source / Path(folder).relative_to(checkout.root)
    cwd = str(in_source) if in_source.is_dir() else checkout.source
    if review:
        planned = _plan(place, {**options, "cwd": cwd})
    else:
        worker.launch.cwd, worker.launch.checkout = cwd, None
        spawn_options = to_spawn_options({**options, "cwd": None})
        planned = plan_launch(spawn_options, worker_id, worker, fresh, cwd, place.env, place.paths, only_asking=True)
    planned.launch.cwd = folder
    planned.warnings.append(f"the work of {checkout.owner} has landed, so spawn would make its workspace again")
    return planned


def _with_workspace_flags(place: LocalContext, options: SpawnFlags) -> SpawnFlags:
    """Refuse the workspace flags that spawn would refuse, and turn --review into a folder and a permission profile."""
    from fleet.commands.transitional import find_own
    from fleet.settings import load as settings
    from fleet.store.database import read_worker

    review = options.get("review")
    if (options.get("worktree") or options.get("base")) and (review or options.get("no_worktree")):
        raise FleetError(
            ErrorCode.USAGE, "--worktree and --base don't go with --review or --no-worktree", "leave one out"
        )
    if not review:
        return options
    if options.get("cwd"):
        raise FleetError(ErrorCode.USAGE, "--cwd doesn't go with --review, which names the workspace", "leave one out")
    if isinstance(place, Call) and place.caller.worker:
        find_own(place, review, "review")
    reviewed = read_worker(place.paths.database, review)
    if reviewed is None:
        raise FleetError(ErrorCode.UNKNOWN_WORKER, f"cannot find worker {review!r}", "see `agent_fleet list`")
    if reviewed.launch.checkout is None:
        raise FleetError(
            ErrorCode.NO_WORKSPACE, f"{reviewed.id} has no private workspace", "name its folder with --cwd"
        )
    profile = options.get("permission_profile") or "review-readonly"
    if settings.load(place.paths.config, place.env).permission(profile).workspace != "read-only":
        raise FleetError(
            ErrorCode.USAGE, f"a reviewer is read-only, and {profile} is not", "leave --permission-profile out"
        )
    return {**options, "cwd": reviewed.launch.checkout.root, "permission_profile": profile}


@command("profiles", where="either", gives="profiles", scope="controller", reads=True)
def profiles(
    place: LocalContext, *, harness: Annotated[str | None, Arg("Only this harness's.", "NAME")] = None
) -> Json:
    """List the launch profiles: the ways to start each harness."""
    from fleet.launch.caller_setup import find_program
    from fleet.routing.route import none_if_auto
    from fleet.settings import load as settings

    known = settings.load(place.paths.config, place.env)
    wanted = (name := none_if_auto(harness)) and known.harness(name).name

    def program(command: str) -> str | None:
        found = find_program(command, place.env)
        return os.path.basename(found) if found and is_sandboxed(place) else found

    listed = [
        {
            "name": profile.name,
            "harness": profile.harness,
            "mode": "one-shot" if profile.one_shot else "persistent",
            "spawnable": profile.spawnable,
            "program": program(profile.command),
            "description": profile.description,
        }
        for profile in known.profiles.values()
        if wanted in (None, profile.harness)
    ]
    return {"profiles": listed}


@command("capabilities", where="either", gives="harnesses sandboxes", reads=True)
def capabilities(place: LocalContext) -> Json:
    """List the harnesses and what each can do, and what each sandbox was last proved to hold."""
    from fleet.launch.caller_setup import find_program
    from fleet.runner import sandbox_reports
    from fleet.settings import load as settings

    known = settings.load(place.paths.config, place.env)
    routing = known.config.routing
    listed = [
        {
            "name": name,
            "title": harness.title,
            "program": find_program(harness.command, place.env),
            "disabled": name in known.config.disabled_harnesses,
            "explicitOnly": name in routing.explicit_only,
            "subagents": name in routing.capabilities.requires_subagents,
            "efforts": harness.efforts,
            **harness.capabilities.model_dump(by_alias=True),
        }
        for name, harness in known.harnesses.items()
    ]
    return {
        "harnesses": listed,
        "sandboxes": [sandbox_reports.latest(place.paths, name) for name in known.permission_names],
    }
