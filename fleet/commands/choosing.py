"""route, and the lists of what it chooses from."""

from __future__ import annotations

from typing import Annotated, Unpack

from fleet.commands import spawning
from fleet.commands.registry import Arg, Place, command
from fleet.wire import Json


@command(
    "route",
    where="either",
    gives="role harness profile model effort permissionProfile network cwd resumed candidates unchecked warnings",
    scope="controller",
    served="default",
    reads=True,
)
def route(place: Place, task: Annotated[str | None, spawning.TASK] = None, **options: Unpack[spawning.Options]) -> Json:
    """Show what spawn would choose, and why, from the same arguments.

    It starts nothing, and needs no systemd.
    """
    from fleet.store.database import peek_at_worker
    from fleet.workers.launch import plan_launch

    wishes, worker_id = spawning.wishes(options), options.get("id")
    earlier = peek_at_worker(place.home.database, worker_id) if worker_id is not None else None
    planned = plan_launch(
        wishes, worker_id, earlier, options.get("fresh", False), place.cwd, place.env, place.home, only_asking=True
    )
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
        "unchecked": chosen.unchecked,
        "warnings": warnings,
    }


@command("profiles", where="either", gives="profiles", scope="controller", reads=True)
def profiles(place: Place, *, harness: Annotated[str | None, Arg("Only this harness's.", "NAME")] = None) -> Json:
    """List the launch profiles: the ways to start each harness."""
    from fleet.routing import settings
    from fleet.routing.route import chosen
    from fleet.workers.launch import find_program

    known = settings.load(place.home.config, place.env)
    wanted = (name := chosen(harness)) and known.harness(name).name
    listed = [
        {
            "name": profile.name,
            "harness": profile.harness,
            "mode": "one-shot" if profile.one_shot else "persistent",
            "spawnable": profile.spawnable,
            "program": find_program(profile.command, place.env),
            "description": profile.description,
        }
        for profile in known.profiles.values()
        if wanted in (None, profile.harness)
    ]
    return {"profiles": listed}


@command("capabilities", where="either", gives="harnesses sandboxes", reads=True)
def capabilities(place: Place) -> Json:
    """List the harnesses and what each can do, and what each sandbox was last proved to hold."""
    from fleet.routing import settings
    from fleet.workers import verdicts
    from fleet.workers.launch import find_program

    known = settings.load(place.home.config, place.env)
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
    return {"harnesses": listed, "sandboxes": [verdicts.latest(place.home, name) for name in known.permission_names]}
